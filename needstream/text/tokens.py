"""Tokenizes cleaned texts into one flat array of indices, so that later steps can be vectorized."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Indices

_TOKEN_PATTERN = (
    r"[A-Za-z]+n't|'(?:s|re|ve|ll|d|m)(?-u:\b)|[0-9]+(?:[.,][0-9]+)+[A-Za-z]*|[A-Za-z][/&][A-Za-z](?-u:\b)"
    r"|[\p{L}\p{N}]+|[^ ]"
)
HYPHEN, DASH, SENTENCE_END = "-", "\u2013", "\n"


@dataclass(frozen=True)
class Tokens:
    texts: pl.Series  # a dash that joins no words is replaced by DASH, so HYPHEN always joins two words
    types: pl.Series  # the distinct tokens, with their original case
    type_indices: NDArray[np.uint32]  # for each token, its index in `types`
    starts: Indices  # text i has the tokens starts[i]:starts[i + 1]

    @cached_property
    def text_indices(self) -> NDArray[np.uint32]:
        return np.repeat(np.arange(len(self.texts), dtype=np.uint32), np.diff(self.starts))

    def evaluate_per_type(self, expression: pl.Expr) -> NDArray[Any]:
        """Evaluate `expression` on `pl.col("word")` once per distinct token, and return its value for every token."""
        return self.types.to_frame("word").select(expression).to_series().to_numpy()[self.type_indices]


def tokenize(cleaned_texts: pl.Series) -> Tokens:
    """Tokenize each text: "It's a plug-in - nice" -> It, 's, a, plug, -, in, DASH, nice."""
    texts = cleaned_texts.str.replace_all(r"--+| -|- |(?m:^-|-$)", f" {DASH} ")
    words = texts.str.extract_all(_TOKEN_PATTERN)
    all_words = words.explode(empty_as_null=False)
    types = all_words.unique(maintain_order=True)
    return Tokens(
        texts=texts,
        types=types,
        type_indices=all_words.cast(pl.Enum(types)).to_physical().to_numpy().astype(np.uint32),
        starts=np.concatenate([[0], words.list.len().to_numpy().cumsum(dtype=np.int64)]),
    )
