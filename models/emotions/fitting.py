"""Training of a SentenceModel, shared by the emotion and question recipes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from sklearn.linear_model import LogisticRegression

from needstream.signals.family import NGRAMS_PER_WORD, Sentences
from needstream.signals.sentence_model import SentenceModel, SentenceSettings, compute_length_normalization
from needstream.text.cleaning import clean_text
from needstream.text.tokens import tokenize

Arrays = dict[str, NDArray[Any]]
MIN_NGRAM_COUNT = 2


def split_sentences(texts: pl.Series) -> Sentences:
    return Sentences.from_tokens(tokenize(clean_text(texts)))


def fit_sentence_model(
    sentences: Sentences, targets: NDArray[np.bool_], labels: Sequence[str], inverse_regularization: float
) -> tuple[SentenceSettings, Arrays]:
    """Fit one logistic regression per label on whole texts. The L1 penalty keeps the model sparse and small."""
    buckets, columns, ngram_counts = np.unique(sentences.buckets.ravel(), return_inverse=True, return_counts=True)
    bounds = sentences.starts[sentences.text_starts]
    counts = csr_array((np.ones(len(columns)), columns.astype(np.int32), (bounds * NGRAMS_PER_WORD).astype(np.int32)))
    counts.sum_duplicates()
    counts, buckets = counts[:, ngram_counts >= MIN_NGRAM_COUNT], buckets[ngram_counts >= MIN_NGRAM_COUNT]
    features = diags_array(compute_length_normalization(np.diff(bounds)), dtype=float) @ counts
    weights, biases = np.zeros((len(labels), len(buckets))), []
    for label, has_label in enumerate(targets.T):
        regression = LogisticRegression(
            C=inverse_regularization, l1_ratio=1, solver="liblinear", intercept_scaling=10, random_state=0
        )
        regression.fit(features, has_label)
        weights[label] = regression.coef_[0]
        biases.append(round(float(regression.intercept_[0]), 4))
    step = float(abs(weights).max() / 2047)
    quantized = np.rint(weights / step).astype(np.int16)
    is_nonzero = quantized.any(axis=0)
    arrays: Arrays = {
        "slot_gaps": np.diff(buckets[is_nonzero], prepend=0).astype(np.uint32),
        "weights": quantized[:, is_nonzero],
    }
    return SentenceSettings(list(labels), biases, [0.5] * len(labels), step), arrays


def tune_thresholds(
    settings: SentenceSettings, arrays: Arrays, sentences: Sentences, targets: NDArray[np.bool_]
) -> SentenceSettings:
    """Set each label's threshold to maximize F1, smoothed over nearby thresholds because rare labels are noisy."""
    probabilities = SentenceModel(settings, arrays).predict_probabilities(sentences)
    grid = np.arange(2, 90) / 100
    scores = np.array([compute_f1(probabilities >= threshold, targets) for threshold in grid])
    kernel = np.exp(-0.5 * (np.log(grid[:, None] / grid) / 0.25) ** 2) / grid
    return replace(settings, thresholds=grid[(kernel @ scores / kernel.sum(axis=1)[:, None]).argmax(axis=0)].tolist())


def compute_f1(predicted: NDArray[np.bool_], targets: NDArray[np.bool_]) -> NDArray[np.float64]:
    return 2 * (predicted & targets).sum(axis=0) / np.maximum(predicted.sum(axis=0) + targets.sum(axis=0), 1)
