"""Bundled static word vectors. A text's embedding is independent of its batch."""

from functools import cache, cached_property

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from needstream.core.arrays import Floats32, Indices
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, load_model

# A word with this frequency rank has half the weight of a rare word, so "the" contributes little.
HALF_WEIGHT_RANK = 300


class VectorSettings(msgspec.Struct):
    source: str


class WordVectors:
    """Product-quantized vectors of lowercase words, by descending frequency. Row 0 is all zeros, for unknown words."""

    def __init__(self, words: list[str], codes: NDArray[np.uint8], codebooks: Floats32) -> None:
        self.words = words
        self._row_by_word = {word: row for row, word in enumerate(words, start=1)}
        self._codes, self._codebooks = codes, codebooks
        self.width = codebooks.shape[0] * codebooks.shape[2]

    @cached_property
    def matrix(self) -> Floats32:
        return self.decode_vectors(np.arange(len(self._codes) + 1))

    def decode_vectors(self, rows: Indices) -> Floats32:
        """Return the unit-length vectors of `rows`. Each stored byte selects a subvector from its codebook."""
        codebook_count = len(self._codebooks)
        decoded = self._codebooks[np.arange(codebook_count), self._codes[rows - 1]].reshape(len(rows), self.width)
        return normalize_vectors(decoded * (rows > 0)[:, None])

    def get_row(self, word: str) -> int:
        return self._row_by_word.get(word, 0)

    def get_rows(self, words: pl.Series) -> Indices:
        return np.fromiter((self._row_by_word.get(word, 0) for word in words.to_list()), np.int64, len(words))

    def embed(self, texts: pl.Series) -> Floats32:
        """Return the L2-normalized weighted mean of each text's word vectors, or zeros if it has no known word."""
        words = texts.fill_null("").str.to_lowercase().str.extract_all(r"[\p{L}\p{N}]+")
        starts = np.concatenate([[0], words.list.len().to_numpy().cumsum(dtype=np.int64)])
        rows = self.get_rows(words.explode(empty_as_null=False))
        unique_rows, columns = np.unique(rows, return_inverse=True)
        weights = compute_word_weights(rows)
        return normalize_vectors(
            sparse.csr_array((weights, columns, starts), (len(texts), len(unique_rows)))
            @ self.decode_vectors(unique_rows)
        )


def compute_word_weights(rows: Indices) -> Floats32:
    """Return the weight of each word in a mean: 0 for an unknown word, and close to 1 for a rare one."""
    return (rows / (rows + HALF_WEIGHT_RANK)).astype(np.float32)


def normalize_vectors(vectors: Floats32) -> Floats32:
    normalized: Floats32 = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    return normalized


@cache
def load_word_vectors() -> WordVectors:
    _, arrays = load_model(BUNDLED_MODELS_DIRECTORY / "vectors", "vectors", VectorSettings)
    return WordVectors(arrays["words"].tobytes().decode().split("\n"), arrays["codes"], arrays["codebooks"])
