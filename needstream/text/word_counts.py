"""Bag-of-words counts, in which a negated word is a separate term."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

_NEGATION_PATTERN = r"(?-u:\b)(?:not|never|no|hardly|[a-z]+n't)(?: (?:a|an|be|that|the|so|too|very|really|at all))* "


def extract_words(cleaned_texts: pl.Series) -> pl.LazyFrame:
    """Return the columns `index` (of the text) and `word`. "It isn't very good" gives it and not_good."""
    words = pl.col("word").str.to_lowercase().str.replace_all(_NEGATION_PATTERN, "not_").str.extract_all(r"[\p{L}_]+")
    return cleaned_texts.to_frame("word").lazy().with_row_index().with_columns(words).explode("word")


def count_words(cleaned_texts: pl.Series, vocabulary: list[str]) -> csr_array:
    """Return counts of shape (texts, vocabulary)."""
    column = pl.col("word").cast(pl.Enum(vocabulary), strict=False).to_physical()
    occurrences = extract_words(cleaned_texts).with_columns(column).drop_nulls().collect(engine="streaming")
    coordinates = (occurrences["index"].to_numpy().astype(np.int32), occurrences["word"].to_numpy().astype(np.int32))
    return csr_array((np.ones(occurrences.height), coordinates), shape=(len(cleaned_texts), len(vocabulary)))
