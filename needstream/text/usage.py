"""Encodes the context of each keyphrase occurrence as a bit mask, with one bit per name in USAGE.

These features distinguish a need from a name, a defect or a fragment.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Indices
from needstream.text.tagging import TAGS
from needstream.text.tokens import SENTENCE_END, Tokens

# Cues for the word that immediately precedes the phrase.
_PREVIOUS_WORD_CUES = {
    "after_the": "the",
    "after_a": "a an",
    "after_possessive": "my our his her this these",
    "after_degree": "very so too really more quite pretty extremely",
    "after_of": "of",
}
# Cues for the word that precedes the phrase's determiners and adjectives.
_GOVERNOR_CUES = {
    "after_having": "with has have had having includes including features featuring offers supports add added adds",
    "after_lacking": "no without lack lacks lacking missing needs need want",
    "after_liking": "like likes love loves loved liked enjoy prefer appreciate especially",
    "after_purpose": "for during while",
    "after_place": "in at from to on into by",
    "after_owning": "than vs bought buy own owned purchased ordered tried",
}
_NEXT_WORD_CUES = {"before_verb": "is are was were works work makes", "before_list": ", and &"}
# Cues for any word of the sentence.
_SENTENCE_CUES = {
    "wish": "wish wished wishes hope hoping lacks lack lacking missing miss needs please",
    "praise": "love loves loved great awesome excellent amazing favorite nice best perfect fantastic wonderful",
    "complaint": (
        "problem problems issue issues broke broken failed fix fixed replaced worst terrible bad poor annoying"
    ),
    "feature": "feature features option options mode modes ingredient ingredients flavor flavour scent technology",
    "novelty": "new newer finally latest now modern",
}
_GRAMMAR_FEATURES = (
    *("noun_end", "adjective_end", "verb_end", "verb_start", "proper", "capitalised", "plural"),
    *("after_noun", "after_adjective", "after_number", "before_noun", "sentence_start"),
)
USAGE_BITS = (*_GRAMMAR_FEATURES, *_PREVIOUS_WORD_CUES, *_GOVERNOR_CUES, *_NEXT_WORD_CUES, *_SENTENCE_CUES)

_WORD = pl.col("word")
_BIT_BY_FEATURE = {name: np.uint32(1 << index) for index, name in enumerate(USAGE_BITS)}
_DETERMINERS = ["a", "an", "the", "some", "any", "its", "this", "of"]
_MAX_GOVERNOR_DISTANCE = 3


def compute_usage_bits(tokens: Tokens, tags: NDArray[np.uint8], first: Indices, last: Indices) -> NDArray[np.uint32]:
    """Return the bit mask of each inclusive token span from `first` to `last`."""
    starts_text = np.zeros(len(tags) + 1, bool)
    starts_text[tokens.starts] = True
    starts_sentence = starts_text[:-1] | np.roll(tokens.evaluate_per_type(_WORD == SENTENCE_END), 1)

    def get_previous(bits: NDArray[np.uint32]) -> NDArray[np.uint32]:
        return np.where(starts_sentence, np.uint32(0), np.roll(bits, 1))

    def match_tags(feature: str, *tag_names: str) -> NDArray[np.uint32]:
        return (np.isin(TAGS, tag_names) * _BIT_BY_FEATURE[feature])[tags]

    governor_bits = _match_cues(tokens, _GOVERNOR_CUES)
    is_skipped = tokens.evaluate_per_type(_WORD.str.to_lowercase().is_in(_DETERMINERS)) | (tags == TAGS.index("ADJ"))
    for _ in range(_MAX_GOVERNOR_DISTANCE - 1):
        governor_bits |= get_previous(governor_bits) * is_skipped
    neighbor_bits = (
        match_tags("after_noun", "NOUN", "PROPN")
        | match_tags("after_adjective", "ADJ")
        | match_tags("after_number", "NUM")
    )
    bits_by_sentence = np.bitwise_or.reduceat(_match_cues(tokens, _SENTENCE_CUES), np.flatnonzero(starts_sentence))
    sentence_bits = bits_by_sentence[starts_sentence.cumsum() - 1]
    proper_bits = match_tags("proper", "PROPN")
    start_bits = get_previous(governor_bits | neighbor_bits | _match_cues(tokens, _PREVIOUS_WORD_CUES))
    start_bits |= sentence_bits | proper_bits
    start_bits |= match_tags("verb_start", "VERB") | starts_sentence * _BIT_BY_FEATURE["sentence_start"]

    next_word_bits = _match_cues(tokens, _NEXT_WORD_CUES) | match_tags("before_noun", "NOUN", "PROPN")
    end_bits = np.roll(next_word_bits * ~starts_sentence, -1) | proper_bits
    end_bits |= match_tags("noun_end", "NOUN") | match_tags("adjective_end", "ADJ") | match_tags("verb_end", "VERB")
    is_capitalized = tokens.evaluate_per_type(_WORD.str.contains(r"^\p{Lu}")) & ~starts_sentence
    end_bits |= is_capitalized * _BIT_BY_FEATURE["capitalised"]
    end_bits |= tokens.evaluate_per_type(_WORD.str.contains(r"[^su]s$")) * _BIT_BY_FEATURE["plural"]
    bits: NDArray[np.uint32] = start_bits[first] | end_bits[last]
    return bits


def _match_cues(tokens: Tokens, cues: Mapping[str, str]) -> NDArray[np.uint32]:
    bits = {word: int(_BIT_BY_FEATURE[name]) for name, words in cues.items() for word in words.split()}
    return tokens.evaluate_per_type(
        _WORD.str.to_lowercase().replace_strict(bits, default=0, return_dtype=pl.UInt32)
    ).copy()
