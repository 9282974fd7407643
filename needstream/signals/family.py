"""The Family protocol, and its input: a batch of posts with tokens, tags and sentences."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Indices
from needstream.text.tokens import SENTENCE_END, Tokens

HASH_BITS = 21
NGRAMS_PER_WORD = 3
_PREFIX_LENGTH = 4  # bytes
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)

_QUANTIZATION_STEPS = 128  # per unit of a stored feature


@dataclass(frozen=True)
class Sentences:
    """The tokens of a batch, split into sentences, without the sentence separators."""

    lowercase_types: pl.Series  # the distinct tokens, in lowercase
    type_indices: NDArray[np.uint32]  # for each word, its index in `lowercase_types`
    starts: Indices  # sentence i has the words starts[i]:starts[i + 1]
    text_starts: Indices  # text i has the sentences text_starts[i]:text_starts[i + 1], at least one

    @staticmethod
    def from_tokens(tokens: Tokens) -> "Sentences":
        ends = np.flatnonzero(tokens.evaluate_per_type(pl.col("word") == SENTENCE_END))
        ends_before = np.searchsorted(ends, tokens.starts)
        starts = np.sort(np.concatenate([tokens.starts - ends_before, ends - np.arange(len(ends))]))
        text_starts = ends_before + np.arange(len(tokens.starts))
        return Sentences(tokens.types.str.to_lowercase(), np.delete(tokens.type_indices, ends), starts, text_starts)

    def get_text_indices(self, word_indices: Indices) -> Indices:
        """Return the index of the text that contains each word."""
        return np.searchsorted(self.starts[self.text_starts], word_indices, side="right") - 1

    def get_previous(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return, for each word, the value of the previous word in its sentence, or 0 for the first word."""
        shifted = np.concatenate([np.zeros(1, values.dtype), values])
        shifted[self.starts] = 0
        return shifted[:-1]

    @cached_property
    def buckets(self) -> NDArray[np.uint32]:
        """Hash buckets of shape (words, NGRAMS_PER_WORD): the word, its prefix, and its bigram with the previous word.

        The bundled sentence models are trained on these values. `intent.linear` uses a different hash function.
        """
        encoded = self.lowercase_types.cast(pl.Binary).to_list()
        word_hashes = np.fromiter(map(crc32, encoded), np.uint32, len(encoded))[self.type_indices]
        prefix_hashes = np.array([crc32(word[:_PREFIX_LENGTH], 1) for word in encoded], np.uint32)[self.type_indices]
        previous_hashes = (self.get_previous(word_hashes) + np.uint32(1)) * _HASH_MULTIPLIER
        return np.stack(
            [word_hashes, prefix_hashes, (previous_hashes ^ previous_hashes >> 15) + word_hashes], axis=1
        ) * _HASH_MULTIPLIER >> np.uint32(32 - HASH_BITS)


@dataclass(frozen=True)
class TaggedBatch:
    """A batch of rows, each with the sentences of one post that match one category."""

    rows: pl.DataFrame  # the post's fields; `text` is cleaned, with one sentence per line
    tokens: Tokens
    tags: NDArray[np.uint8]
    parse: pl.DataFrame | None = None  # from a full spaCy pipeline: each row's lists `pos` and `dep`

    @cached_property
    def sentences(self) -> Sentences:
        return Sentences.from_tokens(self.tokens)


class Family(Protocol):
    """A feature extractor. List a new one in `profiles.py`, and tests/signals/test_family_contract.py checks it."""

    name: str
    version: str  # must change whenever `measure` would return different values

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        """Return one row per row of `batch`, in Float32 or Boolean columns, with null where an input is missing.

        A row's values must be independent of the other rows, and no column may have the name of a post field. A column
        named FAMILY.FEATURE yields series automatically: four statistics for a number, and a share for a Boolean.
        """


def build_rounded_columns(prefix: str, features: Iterable[object], values: NDArray[Any]) -> pl.DataFrame:
    """Return `values` of shape (rows, features) as columns named `prefix` + feature, with null for NaN.

    Rounding to 1/128 is below the error of every model here, and compresses to about one byte per value.
    """
    rounded = np.asfortranarray(
        np.rint(values * _QUANTIZATION_STEPS) / _QUANTIZATION_STEPS + 0.0, np.float32
    )  # adding 0.0 turns -0.0 into 0.0
    return pl.DataFrame(
        [pl.Series(f"{prefix}{feature}", rounded[:, index], nan_to_null=True) for index, feature in enumerate(features)]
    )
