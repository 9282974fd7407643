"""Lemmatization, and the key under which the spellings of a keyphrase are counted together."""

import json
from functools import cache

import polars as pl

from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY

LEMMAS_PATH = BUNDLED_MODELS_DIRECTORY / "tagger" / "lemmas.json"


def strip_regular_suffix(word: pl.Expr) -> pl.Expr:
    """Remove a regular plural or third-person suffix from a lowercase word."""
    return (
        word.str.replace(r"^(.{2,})ies$", "${1}y")
        .str.replace(r"^(.+(?:ch|sh|ss|x))es$", "${1}")
        .str.replace(r"^(.{2,}[^sui])s$", "${1}")
    )


@cache
def _build_lemma_expression() -> pl.Expr:
    word = pl.col("word")
    return word.replace_strict(json.loads(LEMMAS_PATH.read_bytes()), default=strip_regular_suffix(word))


def lemmatize(words: pl.Series) -> pl.Series:
    """Return the lemmas of lowercase `words`. Participles are unchanged: "cooled seats" are not "cool seats"."""
    return words.to_frame("word").select(_build_lemma_expression()).to_series()


def lemmatize_phrases(phrases: pl.Series) -> pl.Series:
    """'Back-up Cameras' -> ['back', 'up', 'camera']."""
    words = phrases.str.to_lowercase().str.extract_all(r"[\p{L}\p{N}]+")
    unique_words = words.explode(empty_as_null=False).unique()
    return words.list.eval(pl.element().replace_strict(unique_words, lemmatize(unique_words), return_dtype=pl.String))


def compute_keyphrase_keys(phrases: pl.Series) -> pl.Series:
    """'Back-up Cameras', 'back up camera' and 'backup camera' -> 'backupcamera'."""
    return lemmatize_phrases(phrases).list.join("")
