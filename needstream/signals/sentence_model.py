"""A linear model over each sentence's hashed n-grams, and the two signal families that use it.

For each label, a text's score is the maximum over its sentences.
"""

from functools import cache
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit

from needstream.core.arrays import Floats, Floats32, Indices
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, compute_model_version, load_model
from needstream.signals.family import HASH_BITS, NGRAMS_PER_WORD, Sentences, TaggedBatch, build_rounded_columns
from needstream.text.tokens import tokenize

MODEL_KIND = "sentences"


class SentenceSettings(msgspec.Struct, frozen=True):
    labels: list[str]
    biases: list[float]
    thresholds: list[float]  # the minimum probability for each label
    step: float  # weights are integer multiples of this, so their sums are exact in any order
    unanimous: list[str] = []  # labels, such as "neutral", that use the minimum over sentences instead


class SentenceModel:
    def __init__(self, settings: SentenceSettings, arrays: dict[str, NDArray[Any]], version: str = "") -> None:
        self.settings, self.version = settings, version
        self._row_by_bucket = np.zeros(1 << HASH_BITS, np.int32)
        self._row_by_bucket[arrays["slot_gaps"].cumsum()] = np.arange(1, len(arrays["slot_gaps"]) + 1)
        self._weights = np.ascontiguousarray(np.pad(arrays["weights"], ((0, 0), (1, 0))).T, np.float32)
        self._signs = np.where(np.isin(settings.labels, settings.unanimous), -1, 1).astype(np.float32)

    def predict_probabilities(self, sentences: Sentences) -> Floats:
        """Return shape (texts, labels)."""
        rows = self._row_by_bucket[sentences.buckets.ravel()]
        offsets = (sentences.starts * NGRAMS_PER_WORD).astype(np.int32)
        counts = csr_array((np.ones(len(rows), np.float32), rows, offsets), (len(offsets) - 1, len(self._weights)))
        sums = counts @ self._weights * compute_length_normalization(np.diff(sentences.starts))[:, None]
        pooled = np.maximum.reduceat(sums * self._signs, sentences.text_starts[:-1]) * self._signs
        probabilities: Floats = expit(pooled.astype(float) * self.settings.step + self.settings.biases)
        return probabilities

    def label(self, cleaned_texts: pl.Series) -> pl.DataFrame:
        """Return one Boolean column per label."""
        probabilities = self.predict_probabilities(Sentences.from_tokens(tokenize(cleaned_texts.fill_null(""))))
        return pl.DataFrame(probabilities >= self.settings.thresholds, self.settings.labels, orient="row")


def compute_length_normalization(word_counts: Indices) -> Floats32:
    """Return the factor for each sentence's logits that prevents overconfidence on long sentences."""
    return (1 / np.sqrt(word_counts + 8)).astype(np.float32)


@cache
def load_bundled_sentence_model(name: str) -> SentenceModel:
    directory = BUNDLED_MODELS_DIRECTORY / name
    return SentenceModel(*load_model(directory, MODEL_KIND, SentenceSettings), compute_model_version(directory))


class Emotions:
    """The probability of each of the 28 GoEmotions labels."""

    name = "emotions"

    def __init__(self) -> None:
        self._model = load_bundled_sentence_model("emotions")
        self.version = self._model.version

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        return build_rounded_columns(
            "emotions.", self._model.settings.labels, self._model.predict_probabilities(batch.sentences)
        )


class Questions:
    """Whether a post asks a question, and the probability that it does."""

    name = "question"

    def __init__(self) -> None:
        self._model = load_bundled_sentence_model("questions")
        self.version = self._model.version

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        probabilities = self._model.predict_probabilities(batch.sentences)
        is_question = pl.Series("question.asks", probabilities[:, 0] >= self._model.settings.thresholds[0])
        return build_rounded_columns("question.", ["probability"], probabilities).with_columns(is_question)
