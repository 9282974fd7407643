"""Merges keyphrases that are different names of one need."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np

from needstream.ml.vectors import load_word_vectors

# Words that add nothing to a need: "navigation system" is "navigation".
_FILLERS = {
    *("feature", "option", "system", "function", "functionality", "capability", "support", "technology"),
    *("note", "flavor", "flavour", "scent", "aroma", "element", "mechanic", "aspect", "hint", "touch"),
}
_LEAD_INS = {"add", "added", "adding", "include", "included", "including", "featuring", "offering", "using"}
_NUMERALS = {"two": "2", "three": "3", "four": "4", "five": "5", "six": "6", "second": "2nd", "third": "3rd"}
_ENDING = re.compile(r"(?<=...)(?:ings?|ed|ers?|ations?|ions?|ivity|ance|ness|e|y)$")
_VERBAL_SUFFIX = re.compile(r"...(?:ing|ed|er)$")
_MIN_CLIPPING_LENGTH = 3
_CLIPPING_SIMILARITY = 0.3
_SYNONYM_SIMILARITY = 0.35
_MIN_STEMMED_LENGTH = 14  # letters
_COMMON_WORDS = 15_000  # initials that spell one of these are no acronym

Words = tuple[str, ...]
_memoize = lru_cache(maxsize=200_000)


@_memoize
def strip_filler_words(lemmas: Words) -> Words:
    """Remove filler words from both ends, leaving at least one word."""
    words = [_NUMERALS.get(word, word) for word in lemmas]
    if len(words) > 2 and words[0] in _FILLERS and words[1] == "of":
        del words[:2]
    if len(words) > 1 and words[0] in _LEAD_INS:
        del words[0]
    while len(words) > 1 and words[-1] in _FILLERS:
        words.pop()
    return tuple(words)


@_memoize
def compute_need_id(lemmas: Words) -> str:
    """Return an id that ignores spacing, filler words and, in a long phrase, the suffix."""
    joined = "".join(strip_filler_words(lemmas))
    return _stem_word(joined) if len(joined) >= _MIN_STEMMED_LENGTH else joined


def assign_canonical_indices(needs: Sequence[Words]) -> list[int]:
    """For `needs` in descending frequency, return the index of each one's first synonym, which may be its own."""
    by_name: dict[str, int] = {}
    by_wildcard: dict[str, list[tuple[str, int]]] = defaultdict(list)
    canonical_indices = []
    for index, lemmas in enumerate(needs):
        names, wildcard_keys = _build_match_keys(lemmas), _build_wildcard_keys(lemmas)
        matches = (
            other
            for wildcard, word, loose in wildcard_keys
            for other_word, other in by_wildcard[wildcard]
            if _are_synonyms(word, other_word, loose)
        )
        canonical_index = next((by_name[name] for name in names if name in by_name), None)
        canonical_index = min(matches, default=index) if canonical_index is None else canonical_index
        for name in (*names, *_build_shortened_keys(lemmas)):
            by_name.setdefault(name, canonical_index)
        for wildcard, word, _ in wildcard_keys if canonical_index == index else ():
            by_wildcard[wildcard].append((word, index))
        canonical_indices.append(canonical_index)
    return canonical_indices


def has_overlap(lemmas: Words, other: Words) -> bool:
    """Return whether one phrase contains the other, such as "sunroof" and "panoramic sunroof"."""
    if _get_stems(lemmas) <= _get_stems(other) or _get_stems(other) <= _get_stems(lemmas):
        return True
    return compute_need_id(lemmas) in _compute_subphrase_ids(other) or compute_need_id(other) in _compute_subphrase_ids(
        lemmas
    )


@_memoize
def _build_match_keys(lemmas: Words) -> Words:
    """Return the keys of a phrase. Phrases that share any key are merged."""
    words, names = strip_filler_words(lemmas), [compute_need_id(lemmas)]
    stems = [_stem_word(word) for word in words]
    if len(words) > 1:  # "steering" is no "steer"
        names.append(" ".join(stems))
        if any(
            map(_VERBAL_SUFFIX.search, words)
        ):  # "seat heater" is "heated seat", but "chocolate milk" is not turned round
            names.append("+".join(sorted(stems)))
    if (
        len(words) > 2
        and not 0 < load_word_vectors().get_row(initials := "".join(word[0] for word in words)) < _COMMON_WORDS
    ):
        names.append(initials)
    return tuple(names)


def _build_shortened_keys(lemmas: Words) -> Words:
    """Return a three-word phrase without its middle word, so that a rarer "apple play" joins "apple car play"."""
    words = strip_filler_words(lemmas)
    return (words[0] + words[2],) if len(words) == 3 else ()


@_memoize
def _build_wildcard_keys(lemmas: Words) -> tuple[tuple[str, str, bool], ...]:
    """Return, per word: the phrase with a wildcard for it, the word, and whether it is last after two or more."""
    words = strip_filler_words(lemmas)
    if len(words) == 1:
        return ((words[0][:_MIN_CLIPPING_LENGTH], words[0], False),)
    return tuple(
        (f"{''.join(words[:index])}_{''.join(words[index + 1 :])}", word, 2 <= index == len(words) - 1)
        for index, word in enumerate(words)
    )


@_memoize
def _are_synonyms(word: str, other: str, loose: bool) -> bool:
    """Return whether two phrases that differ only in these words have the same meaning.

    Embeddings put "cherry" as near to "plum" as to a synonym, so similarity requires a second signal: one word is a
    rarer prefix of the other (cam, but not grape), or the preceding words name the need (blind spot warning).
    """
    short, long = sorted((word, other), key=len)
    vectors = load_word_vectors()
    rows = np.array([vectors.get_row(short), vectors.get_row(long)])
    clipped = _MIN_CLIPPING_LENGTH <= len(short) < len(long) - 1 and long.startswith(short) and rows[0] > rows[1]
    min_similarity = _CLIPPING_SIMILARITY if clipped else _SYNONYM_SIMILARITY
    return (clipped or loose) and bool(vectors.decode_vectors(rows).prod(axis=0).sum() >= min_similarity)


def _stem_word(word: str) -> str:
    """'speedrunning' -> 'speedrun'."""
    return re.sub(r"(.)\1$", r"\1", _ENDING.sub("", word))


@_memoize
def _get_stems(lemmas: Words) -> frozenset[str]:
    return frozenset(_stem_word(word) for word in strip_filler_words(lemmas))


@_memoize
def _compute_subphrase_ids(lemmas: Words) -> frozenset[str]:
    """Return the id of every contiguous subphrase, so that "touchscreen" matches in "large touch screen"."""
    return frozenset(compute_need_id(lemmas[first:end]) for first, end in combinations(range(len(lemmas) + 1), 2))
