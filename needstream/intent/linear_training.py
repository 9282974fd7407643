"""Training of the linear model from passage-level or post-level labels."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from needstream.core.arrays import Floats, Mask
from needstream.intent.linear import HASH_BUCKETS, WEIGHT_STEP, LinearModel, hash_ngrams
from needstream.intent.passages import Passages
from needstream.store.corrections import LABELS

_REFIT_ROUNDS = 2
_QUANTIZATION_STEPS = 16  # weights are rounded to this many WEIGHT_STEPs, so most are 0 and the file is small


def count_ngrams(passages: Passages) -> sparse.csr_array:
    """Return n-gram counts of shape (passages, HASH_BUCKETS)."""
    passage_indices = passages.passage_indices
    all_ngrams = list(hash_ngrams(passages))
    rows = np.concatenate([passage_indices[ngrams.end_indices] for ngrams in all_ngrams]).astype(np.int32)
    buckets = np.concatenate([ngrams.buckets for ngrams in all_ngrams]).astype(np.int32)
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, buckets)), shape=(len(passages), HASH_BUCKETS))


def fit_linear(passages: Passages, targets: Mask, inverse_regularization: float = 0.15) -> LinearModel:
    """Fit one logistic regression per label by multiple-instance learning. `targets` has shape (posts, LABELS).

    All passages of a negative post are negative, and at least one passage of a positive post is positive. The first
    round splits a positive post's weight among its passages; later rounds use only its top-scoring passage.
    """
    counts = count_ngrams(passages)
    used_buckets = np.flatnonzero(np.bincount(counts.indices, minlength=HASH_BUCKETS) >= 2)
    counts = counts[:, used_buckets]
    weights, bias = np.zeros((HASH_BUCKETS, len(LABELS)), np.int16), np.full(len(LABELS), -20.0)
    for label in range(len(LABELS)):
        has_label = targets[passages.rows, label]
        if has_label.all() or not has_label.any():
            continue
        with threadpool_limits(1, "blas"):  # more BLAS threads only slow liblinear down
            coefficients, bias[label] = _fit_label(counts, passages, has_label, inverse_regularization)
        weights[used_buckets, label] = np.clip(
            np.round(coefficients / WEIGHT_STEP / _QUANTIZATION_STEPS) * _QUANTIZATION_STEPS, -32000, 32000
        )
    return LinearModel(weights, bias)


def _fit_label(
    counts: sparse.csr_array, passages: Passages, has_label: Mask, inverse_regularization: float
) -> tuple[Floats, float]:
    # Scale each n-gram by its log-count ratio between the two classes (Wang and Manning, 2012).
    sample_weights = np.where(has_label, 1 / np.bincount(passages.rows)[passages.rows], 1.0)
    for _ in range(_REFIT_ROUNDS + 1):
        positive_counts, negative_counts = (
            1 + counts.T @ (sample_weights * has_label),
            1 + counts.T @ (1.0 * ~has_label),
        )
        scale = (
            np.abs(np.log(positive_counts / positive_counts.sum() * negative_counts.sum() / negative_counts)) * 0.5
            + 0.25
        )
        scaled = counts @ sparse.diags_array(scale)
        train_rows = np.flatnonzero(sample_weights)
        regression = LogisticRegression(
            C=inverse_regularization, solver="liblinear", tol=1e-2, intercept_scaling=10, random_state=0
        )
        regression.fit(
            scaled[train_rows], has_label[train_rows], sample_weight=(sample_weights * (1 + has_label))[train_rows]
        )
        sample_weights = 1.0 * ~has_label
        sample_weights[passages.find_best_per_post(regression.decision_function(scaled))] = 1
    return regression.coef_[0] * scale, float(regression.intercept_[0])
