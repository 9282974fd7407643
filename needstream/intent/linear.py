"""A linear model over hashed n-grams of words and word classes. It scores passages and finds their trigger words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Floats, Indices
from needstream.intent.labels import MAX_TRIGGER_WORDS
from needstream.intent.passages import FILLER, OTHER, Passages, get_word_class, normalize_spelling
from needstream.store.corrections import LABELS

HASH_BITS = 20
HASH_BUCKETS = 1 << HASH_BITS

# A shape lists the backward offsets of an n-gram's other words: (2,) is a bigram that skips one word.
_WORD_SHAPES = ((), (1,), (2,), (1, 2))
_CLASS_SHAPES = ((), (1,), (2,), (3,), (4,), (1, 2), (1, 3), (2, 3), (1, 2, 3))
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)

WEIGHT_STEP = 1 / 2048  # weights are integer multiples of this, so sums are exact in any order


@dataclass(frozen=True)
class Ngrams:
    """All n-grams of one shape. `end_indices` are the indices of their last words in `Passages.words`."""

    end_indices: Indices
    shape: tuple[int, ...]
    buckets: NDArray[np.uint32]


def hash_ngrams(passages: Passages) -> Iterator[Ngrams]:
    words = passages.words.to_list()
    codes = np.fromiter(map(_encode_word, words), np.uint64, len(words))
    spellings, classes = (codes >> np.uint64(32)).astype(np.uint32), codes.astype(np.uint32)
    passage_indices = passages.passage_indices
    yield from _hash_shapes(spellings, np.arange(len(words)), passage_indices, _WORD_SHAPES)

    # Drop FILLER words and collapse runs of OTHER, so that one n-gram spans "will surely buy this fine soap again".
    word_indices = np.flatnonzero(classes != crc32(FILLER.encode()))
    is_other = classes[word_indices] == crc32(OTHER.encode())
    continues_run = np.zeros(len(word_indices), bool)
    continues_run[1:] = is_other[1:] & is_other[:-1] & (np.diff(passage_indices[word_indices]) == 0)
    word_indices = word_indices[~continues_run]
    yield from _hash_shapes(classes[word_indices], word_indices, passage_indices[word_indices], _CLASS_SHAPES)


@lru_cache(maxsize=200_000)
def _encode_word(word: str) -> int:
    """Return the hash of the spelling of `word` in the upper 32 bits, and the hash of its class in the lower 32."""
    normalized = normalize_spelling(word)
    return crc32(b" " + normalized.encode()) << 32 | crc32(get_word_class(normalized).encode())


def _hash_shapes(
    codes: NDArray[np.uint32], word_indices: Indices, passage_indices: Indices, shapes: tuple[tuple[int, ...], ...]
) -> Iterator[Ngrams]:
    shifted_codes = {}
    for distance in {distance for shape in shapes for distance in shape}:
        shifted_codes[distance] = np.zeros_like(codes)  # 0 pads the start of a passage
        shifted_codes[distance][distance:] = codes[:-distance] * (
            passage_indices[distance:] == passage_indices[:-distance]
        )
    for shape in shapes:
        hashes = codes * _HASH_MULTIPLIER
        for distance in shape:
            hashes = ((hashes ^ (hashes >> 15)) + shifted_codes[distance] + np.uint32(distance)) * _HASH_MULTIPLIER
        yield Ngrams(word_indices, shape, hashes >> np.uint32(32 - HASH_BITS))


@dataclass(frozen=True)
class LinearModel:
    weights: NDArray[np.int16]  # shape (HASH_BUCKETS, LABELS)
    bias: Floats

    def compute_logits(self, passages: Passages) -> Floats:
        """Return logits of shape (passages, LABELS)."""
        totals = np.zeros((len(passages.words) + 1, len(LABELS)), np.int64)
        sums: dict[int, tuple[Indices, NDArray[np.int32]]] = {}
        for ngrams in hash_ngrams(passages):
            _, total = sums.setdefault(
                id(ngrams.end_indices), (ngrams.end_indices, np.zeros((len(ngrams.end_indices), len(LABELS)), np.int32))
            )
            total += self.weights.take(ngrams.buckets, axis=0)
        for word_indices, total in sums.values():
            totals[word_indices + 1] += total
        return np.diff(totals.cumsum(axis=0)[passages.starts], axis=0) * WEIGHT_STEP + self.bias

    def compute_word_contributions(self, passages: Passages) -> Floats:
        """Return an array of shape (words, LABELS), in which each n-gram's weight is split among its words."""
        passage_indices = passages.passage_indices
        contributions = np.zeros((len(passage_indices), len(LABELS)))
        for ngrams in hash_ngrams(passages):
            contribution = self.weights[ngrams.buckets] * (WEIGHT_STEP / (len(ngrams.shape) + 1))
            contributions[ngrams.end_indices] += contribution
            for distance in ngrams.shape:
                earlier, later = ngrams.end_indices[:-distance], ngrams.end_indices[distance:]
                contributions[earlier] += (
                    contribution[distance:] * (passage_indices[earlier] == passage_indices[later])[:, None]
                )
        return contributions

    def find_trigger_words(self, passages: Passages, labels: Indices) -> pl.DataFrame:
        """Return the words that contribute most to each passage's entry in `labels`, as (row, label, word)."""
        passage_indices = passages.passage_indices
        contributions = self.compute_word_contributions(passages)[
            np.arange(len(passage_indices)), labels[passage_indices]
        ]
        contribution = pl.col("contribution")
        return (
            pl.DataFrame(
                {"row": passages.rows[passage_indices], "label": labels[passage_indices], "word": passages.words}
            )
            .with_columns(pl.col("row").cast(pl.UInt32), contribution=contributions, passage=passage_indices)
            .filter(~pl.col("word").is_in([",", "?"]))
            .filter(
                (contribution.rank("ordinal", descending=True) <= MAX_TRIGGER_WORDS).over("passage"),
                (contribution >= pl.min_horizontal(contribution.max() / 4, contribution.max())).over("passage"),
            )
            .select("row", "label", "word")
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        used_buckets = np.flatnonzero(self.weights.any(axis=1))
        return {
            "gaps": np.diff(used_buckets, prepend=0).astype(np.uint32),
            "weights": self.weights[used_buckets].T,
            "bias": self.bias,
        }

    @classmethod
    def restore(cls, arrays: Mapping[str, NDArray[Any]]) -> "LinearModel":
        weights = np.zeros((HASH_BUCKETS, len(LABELS)), np.int16)
        weights[arrays["gaps"].cumsum()] = arrays["weights"].T
        return cls(weights, arrays["bias"])
