"""The paper's features: cleaning, lemmas, dependency bigrams, cue selection, and neighbourhoods around the cues."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy import sparse

from needstream.core.arrays import Floats, Indices, Mask
from needstream.core.errors import NeedstreamError
from needstream.text.cleaning import apply_replacements

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Token


_MAX_TEXT_CHARACTERS = 100_000  # the parser needs about 1 GB for a text of this length
_CLEANING_RULES = (
    (r"\S*\d\S*", " "),
    (r"\bwon't\b", "will not"),
    (r"\b(?:can't|cannot)\b", "can not"),
    (r"\bshan't\b", "shall not"),
    (r"n't\b", " not"),
    *((rf"'{short}\b", f" {full}") for short, full in {"ll": "will", "d": "would", "m": "am", "re": "are"}.items()),
    (r"'ve\b", " have"),
    (r"\b(it|that|there|he|she)'s\b", "$1 is"),
    (r"'", ""),
    (r"\n", " . "),  # sentence boundaries improve the parse
    (r"[^\p{L}.]+", " "),
    (r" ?\.[. ]*", " . "),
    *((f"{letter}{{3,}}", letter * 2) for letter in "abcdefghijklmnopqrstuvwxyz"),
)
_TERM_POS_TAGS = {"VERB", "AUX", "ADV", "ADJ"}

Z = 1.96  # for a 95% confidence interval
MAX_CUE_COUNT = 200
MIN_POST_COUNT = 3  # rarer terms often have one label only, which gives an interval of zero width
WINDOW_RADIUS = 3  # words on each side, which gives the paper's window of 7


@dataclass(frozen=True)
class PreparedPost:
    lemmas: list[str]
    terms: list[tuple[int, str]]  # verbs, adverbs, adjectives and bigrams, each with its index in `lemmas`


def apply_paper_cleaning(cleaned: pl.Series) -> pl.Series:
    """'I won't buy 2x, sooooo bad!' -> 'i will not buy soo bad'. Stop words stay, since negations are among them."""
    return apply_replacements(
        cleaned.str.slice(0, _MAX_TEXT_CHARACTERS).str.to_lowercase(), _CLEANING_RULES
    ).str.strip_chars(" .")


def prepare_posts(cleaned: pl.Series, pipeline: str | None) -> list[PreparedPost]:
    texts = apply_paper_cleaning(cleaned.cast(pl.String).fill_null(""))
    return [prepare_doc(doc) for doc in _load_parser(pipeline).pipe(texts, batch_size=64)]


def prepare_doc(doc: "Doc") -> PreparedPost:
    words = [token for token in doc if token.is_alpha]
    terms = []
    for index, token in enumerate(words):
        if token.pos_ in _TERM_POS_TAGS:
            terms.append((index, _get_lemma(token)))
        terms += [(index, bigram) for bigram in _extract_bigrams(token)]
    return PreparedPost([_get_lemma(token) for token in words], terms)


def _extract_bigrams(head: "Token") -> list[str]:
    """Return the bigrams of `head`. If negated, only "not buy": "will not buy" shares no bigram with "will buy"."""
    if any(child.dep_ == "neg" or child.lower_ in ("no", "not", "never") for child in head.children):
        return [f"not {_get_lemma(head)}"]
    return [
        f"{_get_lemma(child)} {_get_lemma(head)}" for child in head.children if child.dep_ in ("advmod", "amod", "aux")
    ]


def _get_lemma(token: "Token") -> str:
    return (token.lemma_ or token.text).lower()


@cache
def _load_parser(pipeline: str | None) -> "Language":
    remedy = "Set pipeline (--pipeline), for example to en_core_web_sm after `python -m spacy download en_core_web_sm`."
    if pipeline is None:
        raise NeedstreamError(f"The paper's methods need a spaCy pipeline with a dependency parser. {remedy}")
    import spacy

    try:
        nlp = spacy.load(pipeline, exclude=["ner"])
    except OSError as error:
        raise NeedstreamError(
            f"The spaCy pipeline {pipeline!r} is not installed and is not a directory. {remedy}"
        ) from error
    if not any("token.dep" in nlp.get_pipe_meta(name).assigns for name in nlp.pipe_names):
        raise NeedstreamError(f"The spaCy pipeline {pipeline!r} has no dependency parser. {remedy}")
    return nlp


def compute_lower_bound(labelled_count: int, post_count: int) -> float:
    """Return the lower 95% confidence bound of P(label | term): 0.55 for 8 of 10, and 0.72 for 80 of 100."""
    share = labelled_count / post_count
    return share - Z * math.sqrt(share * (1 - share) / post_count)


def select_cues(posts: Sequence[PreparedPost], targets: Mask) -> list[str]:
    """Return the terms whose lower bound of PMI with the label is positive, highest first."""
    terms = [{term for _, term in post.terms} for post in posts]
    post_counts = Counter(term for post_terms in terms for term in post_terms)
    labelled_counts = Counter(
        term for post_terms, has_label in zip(terms, targets, strict=True) if has_label for term in post_terms
    )
    bounds = {
        term: compute_lower_bound(labelled_counts[term], count)
        for term, count in post_counts.items()
        if count >= MIN_POST_COUNT
    }
    base_rate = targets.mean()
    pmi = {term: math.log(bound / base_rate) for term, bound in bounds.items() if bound > base_rate}
    return sorted(pmi, key=lambda term: (-pmi[term], term))[:MAX_CUE_COUNT]


def build_vocabulary(bags: Iterable[Iterable[str]]) -> list[str]:
    """Return the sorted words that occur in at least two bags."""
    return sorted(word for word, count in Counter(word for bag in bags for word in set(bag)).items() if count >= 2)


def encode_one_hot(bags: Sequence[Iterable[str]], columns: Sequence[str]) -> sparse.csr_matrix:
    """Encode `bags` as binary rows. Column 0 is always empty, so an empty vocabulary still gives a column."""
    index = {word: column for column, word in enumerate(columns, start=1)}
    rows = [sorted({index[word] for word in bag if word in index}) for bag in bags]
    column_indices = np.array([column for row in rows for column in row], np.int32)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_matrix(
        (np.ones(len(column_indices)), column_indices, starts), shape=(len(rows), len(columns) + 1)
    )


@dataclass(frozen=True)
class Neighbourhoods:
    """The bags of post i are bags[starts[i] : starts[i + 1]]. A post without a cue has one empty bag."""

    bags: list[set[str]]
    starts: Indices

    def reduce_max(self, scores: Floats) -> Floats:
        return np.maximum.reduceat(scores, self.starts[:-1])

    def compute_max_gradient(self, scores: Floats) -> Floats:
        """Return the gradient of `reduce_max`: 1 for each post's best neighbourhood, split equally on ties."""
        best = (scores == self.expand_to_bags(self.reduce_max(scores))).astype(float)
        return np.asarray(best / self.expand_to_bags(np.add.reduceat(best, self.starts[:-1])))

    def expand_to_bags(self, by_post: Floats) -> Floats:
        return np.repeat(by_post, np.diff(self.starts))


def build_neighbourhoods(posts: Sequence[PreparedPost], cues: Iterable[str]) -> Neighbourhoods:
    cues, bags, starts = set(cues), [], [0]
    for post in posts:
        terms_by_index: list[list[str]] = [[lemma] for lemma in post.lemmas]
        for index, term in post.terms:
            terms_by_index[index].append(term)
        centres = sorted({index for index, term in post.terms if term in cues})
        windows = [
            terms_by_index[max(centre - WINDOW_RADIUS, 0) : centre + WINDOW_RADIUS + 1] for centre in centres
        ] or [[]]
        bags += [{term for terms in window for term in terms} for window in windows]
        starts.append(len(bags))
    return Neighbourhoods(bags, np.array(starts))
