"""Detects posts that are clearly not English. Ambiguous posts, such as 'Oak, cherry, vanilla', count as English."""

from functools import cache
from importlib.resources import files

import polars as pl

_MAX_CHARACTERS = 1_500  # a prefix of this length is as informative as the whole post
_NON_WORD_PATTERN = r"https?://\S+|www\.\S+|<[^<>]*>|&#?[A-Za-z0-9]+;|@[A-Za-z0-9_]+|[a-z]\.[a-z.]+/\S*"
_NON_LATIN_PATTERN = r"[\p{L}--[\p{Latin}\p{Common}]]{2}"
_ENGLISH_OR_UNKNOWN = r"(?i)^(?:en|eng|english|und|unknown|undefined|other|zxx|art|q[a-t][a-z])(?:$|[^a-z])|[^a-z_ -]"
_WEIGHT_BY_SECTION = {"english": -1.0, "neutral": 0.0, "weak": 0.3, "foreign": 1.0}
_ACCENTED_WORD_WEIGHT = 0.5  # for an unlisted word with an accent, unless it is capitalized
_MIN_FOREIGN_SHARE = 0.08  # of all words, so that one French product name does not make a post French
_CLEARLY_ENGLISH_SCORE = -3


def is_non_english(texts: pl.Series, declared: pl.Series) -> pl.Series:
    """Return whether each text is not English, from the weights of its common words and from its script.

    A `declared` language other than English is accepted unless the text is clearly English.
    """
    is_declared_foreign = ~declared.str.contains(_ENGLISH_OR_UNKNOWN).fill_null(True)
    candidate_rows = (texts.str.contains(_build_foreign_pattern()) | is_declared_foreign).arg_true()
    result = pl.zeros(texts.len(), pl.Boolean, eager=True)
    if candidate_rows.is_empty():
        return result
    text = texts.gather(candidate_rows).str.head(_MAX_CHARACTERS).str.replace_all(_NON_WORD_PATTERN, " ")
    words = text.str.extract_all(r"[\p{Latin}']+")
    default_weight = pl.element().str.contains(r"^\p{Ll}.*[^\x00-\x7f]") * _ACCENTED_WORD_WEIGHT
    foreign_score = words.list.eval(
        pl.element().str.to_lowercase().replace_strict(_load_word_weights(), default=default_weight)
    ).list.sum()
    letter_count = words.list.join("").str.len_chars()
    is_foreign = (foreign_score >= (words.list.len() * _MIN_FOREIGN_SHARE).clip(1)) | (
        is_declared_foreign.gather(candidate_rows) & (foreign_score > _CLEARLY_ENGLISH_SCORE)
    )
    return result.scatter(
        candidate_rows, is_foreign | (text.str.count_matches(_NON_LATIN_PATTERN) * 3 > letter_count + 2)
    )


@cache
def _load_word_weights() -> dict[str, float]:
    """Return each word's weight from common_words.txt, whose section headings are keys of _WEIGHT_BY_SECTION."""
    weights: dict[str, float] = {}
    for section in files(__package__).joinpath("common_words.txt").read_text("utf-8").split("# ")[1:]:
        heading, _, words = section.partition("\n")
        weights |= dict.fromkeys(words.split(), _WEIGHT_BY_SECTION[heading.split(":")[0]])
    return weights


@cache
def _build_foreign_pattern() -> str:
    """Return a prefilter regex that matches a common foreign word or a non-ASCII letter."""
    words = "|".join(sorted(word for word, weight in _load_word_weights().items() if weight >= 1 and word.isascii()))
    return rf"(?i-u:\b(?:{words})\b)|[\u00c0-\u1fff\u3040-\ud7af]"
