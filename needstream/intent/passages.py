"""Splitting of posts into passages, and normalization of their words.

Intent is expressed in a few words, so each passage is scored separately and a post gets its highest score. Word classes
let a model generalize from "won't reorder" to "wouldn't rebuy".
"""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Indices, gather_ranges

FILLER = "FILLER"
OTHER = "OTHER"

_CLASS_MEMBERS = {
    FILLER: "definitely def deff certainly surely absolutely totally really honestly gladly happily just even very so "
    "most highly seriously actually also still simply personally truly easily quite pretty be do",
    "I": "i we im me us",
    "MY": "my our",
    "YOU": "you your youll youd youre u yourself anyone anybody everyone people others someone",
    "THEY": "he she they",
    "WILL": "will ill shall gonna",
    "WOULD": "would id wed wld",
    "WONT": "wont wouldnt shant",
    "MIGHT": "might may",
    "MAYBE": "probably prob probs maybe perhaps possibly likely eventually hopefully",
    "SHOULD": "should must gotta",
    "CANT": "cant cannot couldnt",
    "NOT": "not dont doesnt arent aint",
    "DIDNT": "didnt hadnt havent wasnt",
    "NEVER": "never nor",
    "DOUBT": "doubt unlikely doubtful refuse hesitate",
    "HAVE": "have ive weve",
    "BE": "is are am its thats",
    "WAS": "was were",
    "BUY": "buy purchase order reorder rebuy repurchase lease rent book rebook subscribe resubscribe renew preorder "
    "restock shop invest",
    "BUYING": "buying purchasing ordering reordering rebuying repurchasing leasing renting booking subscribing "
    "renewing preordering restocking shopping investing stocking",
    "BOUGHT": "bought purchased ordered reordered leased rented booked subscribed renewed preordered got owned",
    "GET": "get grab pick own choose snag try",
    "GETTING": "getting grabbing picking choosing owning trying",
    "VISIT": "visit revisit stay eat dine fly come return hire drink",
    "VISITING": "visiting staying eating dining flying coming returning hiring",
    "SWITCH": "switch change move trade ditch dump cancel unsubscribe quit stop sell",
    "SWITCHING": "switching changing moving trading ditching dumping cancelling canceling unsubscribing quitting "
    "leaving selling",
    "PLAN": "plan planning intend intending hope hoping ready tempted saving decided",
    "WANT": "want wanna wanting",
    "CONSIDER": "consider considering thinking debating eyeing contemplating",
    "AGAIN": "again anymore",
    "ANOTHER": "another second 2nd",
    "ELSE": "else elsewhere different other competitor",
    "SOON": "soon tomorrow asap future someday shortly payday",
    "IT": "it this these them that those one",
    "A": "a an some any",
    "GOODS": "product products brand item model car vehicle truck suv phone camera tablet game wine place restaurant "
    "hotel company store seller service",
    "WISH": "wish wished wishing wishes",
    "NEEDS": "needs lacks lacking missing miss",
    "ADD": "add include offer improve provide bring fix implement",
    "ADDED": "added included offered improved provided available optional",
    "NICE": "nice nicer great perfect helpful awesome cool handy useful ideal",
    "LIKE": "like love prefer liked loved preferred appreciate appreciated",
    "BIGGER": "bigger larger longer smaller wider higher stronger louder brighter lighter faster softer easier",
}
# Each of these words is its own class.
_LITERAL_WORDS = (
    "to for from of if but and or with back next last first time more better no only could can had going go look "
    "looking forward wait afford recommend keep continue stick sticking done use need see think ever until when "
    "than as up in on out here there new same instead away customer money please option about , ?"
)
_CLASS_BY_WORD = {word: word for word in _LITERAL_WORDS.split()} | {
    word: name for name, members in _CLASS_MEMBERS.items() for word in members.split()
}

MAX_PASSAGE_WORDS = 48  # including commas; a longer sentence is split into equal parts

_WORD_PATTERN = r"[\p{L}\p{N}]+(?:'\p{L}+)?|[,?]"
# A question keeps its short answer: "Would I buy it again? No."
_SHORT_ANSWER_PATTERN = r"(?m)\?\n((?:\S+ ){0,7}\S+)$"


def _list_deletions(word: str) -> list[str]:
    return [word[:index] + word[index + 1 :] for index in range(1, len(word))]


# Only words long enough that a one-letter typo is rarely another valid word.
_SPELLING_FIXES = {
    typo: word
    for word in ("definitely", "purchase", "purchasing", "probably", "another", "recommend", "absolutely", "subscribe")
    for typo in (word, *_list_deletions(word))
} | {"bye": "buy", "agian": "again", "agin": "again", "woud": "would", "wil": "will", "defiantly": "definitely"}


def normalize_spelling(word: str) -> str:
    """Remove apostrophes and fix common typos: "neverrr" -> "never", "definately" -> "definitely"."""
    word = {"we'll": "ill", "we're": "im"}.get(word) or re.sub(r"(\D)\1{2,}", r"\1", word.replace("'", ""))
    if word in _CLASS_BY_WORD or word in _SPELLING_FIXES or not 7 <= len(word) <= 11:
        return _SPELLING_FIXES.get(word, word)
    return next((_SPELLING_FIXES[typo] for typo in _list_deletions(word) if typo in _SPELLING_FIXES), word)


def get_word_class(normalized: str) -> str:
    return _CLASS_BY_WORD.get(normalized, OTHER)


@dataclass(frozen=True)
class Passages:
    words: pl.Series  # the lowercase words of all passages, concatenated
    starts: Indices  # passage i is words[starts[i] : starts[i + 1]]
    rows: Indices  # each passage's post row

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def passage_indices(self) -> Indices:
        """The passage index of each word."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def select(self, indices: Indices) -> "Passages":
        word_indices, lengths = gather_ranges(self.starts, indices)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        return Passages(self.words.gather(word_indices), starts, self.rows[indices])

    def to_texts(self) -> list[str]:
        words = self.words.to_list()
        return [" ".join(words[start:end]) for start, end in zip(self.starts, self.starts[1:], strict=False)]

    def find_best_per_post(self, scores: NDArray[np.floating]) -> Indices:
        """Return the index of each post's highest-scoring passage; the first on ties. Empty posts are omitted."""
        order = np.lexsort((-scores, self.rows))
        return order[np.flatnonzero(np.diff(self.rows, prepend=-1))]


def split_passages(cleaned: pl.Series) -> Passages:
    """Split `cleaned` texts, which have one sentence per line. A post without words has no passage."""
    lines = (
        cleaned.cast(pl.String)
        .fill_null("")
        .str.replace_all(_SHORT_ANSWER_PATTERN, "? $1")
        .str.to_lowercase()
        .str.split("\n")
    )
    sentences = lines.explode(empty_as_null=False).str.extract_all(_WORD_PATTERN)
    sentence_rows = np.repeat(np.arange(len(cleaned)), lines.list.len().to_numpy())
    lengths = sentences.list.len().to_numpy().astype(np.int64)
    passage_counts = -(-lengths // MAX_PASSAGE_WORDS)
    sentence_indices = np.repeat(np.arange(len(lengths)), passage_counts)
    part_indices = np.arange(len(sentence_indices)) - (np.cumsum(passage_counts) - passage_counts)[sentence_indices]
    starts = (np.cumsum(lengths) - lengths)[sentence_indices] + part_indices * lengths[
        sentence_indices
    ] // passage_counts[sentence_indices]
    return Passages(
        sentences.explode(empty_as_null=False), np.append(starts, lengths.sum()), sentence_rows[sentence_indices]
    )
