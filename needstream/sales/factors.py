"""S-PLSA: probabilistic latent semantic analysis of a review's appraisal words."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from needstream.core.arrays import Floats

_MAX_REVIEW_COUNT = 20_000  # the factors converge on far fewer reviews


@cache
def load_appraisal_words() -> list[str]:
    """Return each appraisal word and its negated form: 'good' and 'not_good'."""
    words = Path(__file__).with_name("appraisal_words.txt").read_text(encoding="utf-8").split()
    return [*words, *(f"not_{word}" for word in words)]


def fit_factors(counts: csr_array, factor_count: int) -> Floats:
    """Return P(word | factor), one row per factor, most frequent first. NMF with KL loss is equivalent to PLSA."""
    counts = counts[np.random.default_rng(0).permutation(counts.shape[0])[:_MAX_REVIEW_COUNT]]
    word_indices = np.unique(counts.indices)
    # With random initialization, short reviews lead to local optima that mix positive and negative words.
    initialization = "nndsvda" if factor_count <= min(counts.shape[0], len(word_indices)) else "random"
    model = NMF(
        factor_count, init=initialization, solver="mu", beta_loss="kullback-leibler", max_iter=100, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixtures = model.fit_transform(counts[:, word_indices])
    word_probabilities = np.zeros((factor_count, counts.shape[1]))
    word_probabilities[:, word_indices] = model.components_
    return _normalize_rows(
        word_probabilities[np.argsort(-mixtures.sum(axis=0) * word_probabilities.sum(axis=1), kind="stable")]
    )


def infer_factor_mixtures(counts: csr_array, word_probabilities: Floats, iteration_count: int = 15) -> Floats:
    """Return P(factor | review). `iteration_count` is fixed, so that no review's mixture depends on another."""
    mixtures = np.full((counts.shape[0], len(word_probabilities)), 1 / len(word_probabilities))
    for _ in range(iteration_count):
        mixtures = _normalize_rows(
            mixtures * (_compute_count_ratios(counts, mixtures, word_probabilities) @ word_probabilities.T)
        )
    return mixtures


def get_top_words(word_probabilities: Floats, count: int = 10) -> list[list[str]]:
    """Return for each factor up to `count` words that are both frequent in it and specific to it."""
    word_scores = word_probabilities * np.log(word_probabilities / word_probabilities.mean(axis=0))
    return [
        [load_appraisal_words()[i].replace("_", " ") for i in np.argsort(-row, kind="stable")[:count] if row[i] > 1e-6]
        for row in word_scores
    ]


def _compute_count_ratios(counts: csr_array, mixtures: Floats, word_probabilities: Floats) -> csr_array:
    """Divide each count by the probability that the model assigns to its word."""
    lengths = np.diff(counts.indptr)
    expected = sum(
        np.repeat(mixture, lengths) * row[counts.indices]
        for mixture, row in zip(mixtures.T, word_probabilities, strict=True)
    )
    return csr_array((counts.data / expected, counts.indices, counts.indptr), shape=counts.shape)


def _normalize_rows(weights: Floats) -> Floats:
    weights = weights + 1e-12  # a review without appraisal words gets equal shares
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
