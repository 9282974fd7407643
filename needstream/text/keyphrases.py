"""Extracts keyphrases: spans of one to four words whose word classes match one of PATTERNS."""

import itertools
import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray
from spacy.lang.en.stop_words import STOP_WORDS

from needstream.core.arrays import Indices, Mask
from needstream.text.tagging import TAGS
from needstream.text.tokens import HYPHEN, Tokens
from needstream.text.usage import compute_usage_bits

MAX_PHRASE_WORDS = 4
# N noun, J adjective, G participle, V other verb, R adverb, D number, h part of a hyphenated word,
# u particle, i in or on, o of, t to, x anything else.
CLASSES = "xNJGVRDhuiot"
PATTERNS = (
    "[NJGV]",  # charcoal, waterproof, whitening
    "[NJGVh]{2}",  # heated seats, gluten free, remote start, plug-in
    "[NJGVh]{2,3}[NGh]",  # lane keep assist, adaptive cruise control
    "D[NGh]{1,3}",  # 6 speed, all wheel drive
    "RGN?",  # procedurally generated
    "[NJGV]uN{1,2}",  # heads up display
    "[GV]iN{1,2}",  # leave in conditioner
    "NoN",  # ease of use
    "Jt[VN]",  # easy to clean
)
_CLASS_BY_TAG = {"X": "x", "NOUN": "N", "PROPN": "N", "ADJ": "J", "VERB": "V", "ADV": "R", "NUM": "D"}
_EXTRA_STOP_WORDS = (
    "im ive dont didnt doesnt cant wont isnt thats etc got gets getting having comes came goes going went makes "
    "thing things needs lacks wants includes"
)
# spaCy stop words that occur in product features
_ALLOWED_STOP_WORDS = "bottom call empty first front full keep made name part side third top whole"
_EXCLUDED_WORDS = (STOP_WORDS | set(_EXTRA_STOP_WORDS.split())) - set(_ALLOWED_STOP_WORDS.split())
_CLASS_BY_WORD = {
    **dict.fromkeys(_EXCLUDED_WORDS, "x"),
    **dict.fromkeys(["all", "one", "two", "three", "four", "five", "six", "eight"], "D"),
    **dict.fromkeys(["up", "off", "out", "down", "through"], "u"),
    **{"in": "i", "on": "i", "of": "o", "to": "t", "back": "J"},
}

RULES_VERSION = "1"  # increment when tokenization, patterns or usage cues change, so that rows are never mixed
KEYPHRASE_COLUMNS = pl.Schema({"keyphrases": pl.List(pl.String), "usage": pl.List(pl.UInt32)})


@dataclass(frozen=True)
class Spans:
    """Inclusive word spans. Hyphens are not words, so `first` and `last` index `words`, which indexes the tokens."""

    words: Indices
    joined: Mask  # for each word, whether a hyphen joins it to the previous word
    first: Indices
    last: Indices


@cache
def _build_pattern_table(length: int) -> Mask:
    """Return whether each class sequence of `length` matches PATTERNS, indexed by its digits in base len(CLASSES)."""
    pattern = re.compile("|".join(PATTERNS))
    return np.array(
        [bool(pattern.fullmatch("".join(sequence))) for sequence in itertools.product(CLASSES, repeat=length)]
    )


def _classify_tokens(tokens: Tokens, tags: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return each token's index in CLASSES."""
    word = pl.col("word").str.to_lowercase()
    classes = np.array([CLASSES.index(_CLASS_BY_TAG[tag]) for tag in TAGS], np.int32)[tags]
    is_content_word = np.isin(classes, [CLASSES.index(name) for name in "NJV"])
    classes[is_content_word & tokens.evaluate_per_type(word.str.contains(r"...(?:ing|[^e]ed)$"))] = CLASSES.index("G")
    classes[is_content_word & tokens.evaluate_per_type(word.str.len_chars() == 1)] = CLASSES.index("N")  # vitamin c
    classes[tokens.evaluate_per_type(word.str.contains(r"^[0-9.,]+$"))] = CLASSES.index("D")
    overrides = tokens.evaluate_per_type(
        word.replace_strict({key: CLASSES.index(name) for key, name in _CLASS_BY_WORD.items()}, default=-1)
    )
    classes = np.where(overrides >= 0, overrides, classes)
    classes[tokens.evaluate_per_type(word.str.contains(r"'|^[^\p{L}\p{N}]|.{31}|^[0-9.,]{4,}$"))] = CLASSES.index("x")
    return classes


def find_spans(tokens: Tokens, tags: NDArray[np.uint8]) -> Spans:
    is_word = tokens.evaluate_per_type(pl.col("word").str.contains(r"^[\p{L}\p{N}][^']{0,29}$"))
    is_hyphen = tokens.evaluate_per_type(pl.col("word") == HYPHEN) & np.roll(is_word, 1) & np.roll(is_word, -1)
    words = np.flatnonzero(~is_hyphen)
    joined = np.roll(is_hyphen, 1)[words]
    joins_next = np.roll(joined, -1)
    classes = np.where(joined | joins_next, CLASSES.index("h"), _classify_tokens(tokens, tags)[words])
    text_indices = tokens.text_indices[words]
    is_single_letter = tokens.evaluate_per_type(pl.col("word").str.len_chars() == 1)[words]

    firsts, lasts = [], []
    sequence_codes = np.zeros(len(words), np.int32)
    for length in range(1, MAX_PHRASE_WORDS + 1):
        sequence_codes = sequence_codes[: max(len(words) - length + 1, 0)] * len(CLASSES) + classes[length - 1 :]
        first = np.flatnonzero(_build_pattern_table(length)[sequence_codes])
        last = first + length - 1
        is_valid = (
            (text_indices[first] == text_indices[last])
            & ~joined[first]
            & ~joins_next[last]
            & ~(is_single_letter[first] & (length == 1))
        )
        firsts.append(first[is_valid])
        lasts.append(last[is_valid])
    return Spans(words, joined, np.concatenate(firsts), np.concatenate(lasts))


def extract_keyphrases(tokens: Tokens, tags: NDArray[np.uint8]) -> pl.DataFrame:
    """Return one row per text: its distinct keyphrases in lowercase, and the usage bits of their last occurrences."""
    texts = pl.DataFrame({"text": np.arange(len(tokens.texts), dtype=np.uint32)})
    if not len(tags):
        return KEYPHRASE_COLUMNS.to_frame().clear(texts.height).fill_null([])
    spans = find_spans(tokens, tags)
    lower = tokens.types.str.to_lowercase()
    # Each token type in three forms (initial, after a space, after a hyphen), then "" to pad short phrases.
    forms = pl.concat([lower, " " + lower, "-" + lower, pl.Series([""])])
    initial_forms = tokens.type_indices[spans.words]
    continuation_forms = initial_forms + len(lower) * (1 + spans.joined)
    fragments = [forms.gather(initial_forms[spans.first])]
    for offset in range(1, MAX_PHRASE_WORDS):
        word = np.minimum(spans.first + offset, spans.last)
        fragments.append(forms.gather(np.where(word == spans.first + offset, continuation_forms[word], len(forms) - 1)))
    first, last = spans.words[spans.first], spans.words[spans.last]
    occurrences = pl.DataFrame(
        {"text": tokens.text_indices[first], "usage": compute_usage_bits(tokens, tags, first, last)}
    )
    occurrences = occurrences.with_columns(keyphrases=pl.concat_str(map(pl.lit, fragments)))[
        np.argsort(first, kind="stable")
    ]
    lists = occurrences.unique(["text", "keyphrases"], keep="last", maintain_order=True).group_by("text").all()
    return texts.join(lists, on="text", how="left", maintain_order="left").select(*KEYPHRASE_COLUMNS).fill_null([])
