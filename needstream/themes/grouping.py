"""Excludes fragments and concatenations of needs, and groups a window's remaining keyphrases into needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from needstream.aggregates.window import Window, hash_keys
from needstream.core.arrays import Floats, Mask
from needstream.text.lemmas import lemmatize_phrases
from needstream.themes.merging import assign_canonical_indices, compute_need_id
from needstream.themes.vocabulary import USAGE_FEATURES, Vocabulary

_MIN_PLAUSIBLE_PROBABILITY = 0.1  # a longer phrase below this, such as "bluetooth works", absorbs no fragment
_MIN_ENUMERATION_SHARE = 0.2  # of a phrase's uses
_MAX_COOCCURRENCE_SHARE = 0.35  # of the rarer part's posts; parts that meet more often than this are a compound

MIN_NEED_PROBABILITY = 0.3  # the need model's probability from which a keyphrase is a need
_MIN_PRODUCT_WORD_RATIO = 0.7


def exclude_fragments(need: Floats, vocabulary: Vocabulary) -> Floats:
    """Return the need probabilities `need`, with 0 for fragments and concatenations."""
    return np.where(_find_concatenations(need, vocabulary), 0, _zero_fragments(need.copy(), vocabulary))


def _zero_fragments(need: Floats, vocabulary: Vocabulary) -> Floats:
    """Transfer a fragment's probability to its whole phrase, if "caramel" occurs only in "salted caramel"."""
    fragments, wholes = vocabulary.inside.T
    words = vocabulary.usage_features[fragments, USAGE_FEATURES.index("word_count")]
    pairs = [(fragments[words == count], wholes[words == count]) for count in np.unique(words)]
    for fragment, whole in pairs:
        plausible = need[whole] >= _MIN_PLAUSIBLE_PROBABILITY
        np.maximum.at(need, whole[plausible], need[fragment[plausible]])
    around = need.copy()
    for fragment, whole in reversed(pairs):
        np.maximum.at(around, fragment, around[whole])
    need[fragments[around[wholes] >= need[fragments]]] = 0
    return need


def _find_concatenations(need: Floats, vocabulary: Vocabulary) -> Mask:
    """Find enumerations without commas, such as "oak vanilla": often enumerated needs that rarely co-occur."""
    usage, keyphrases = dict(zip(USAGE_FEATURES, vocabulary.usage_features.T, strict=True)), vocabulary.keyphrases
    listed = np.flatnonzero((need >= 0.5) & (usage["before_list"] >= _MIN_ENUMERATION_SHARE))
    posts = dict(keyphrases.select("key", "posts")[listed].iter_rows())
    nouns = dict(keyphrases.select("key", "posts")[listed[usage["noun_end"][listed] >= 0.4]].iter_rows())
    longer = np.flatnonzero((need >= _MIN_PLAUSIBLE_PROBABILITY) & (usage["word_count"] > 1))

    def can_split(words: list[str], post_count: int) -> bool:
        return any(
            _MAX_COOCCURRENCE_SHARE * nouns.get("".join(words[:index]), 0) > post_count  # "sour cherry" is no list
            and (
                _MAX_COOCCURRENCE_SHARE * posts.get("".join(words[index:]), 0) > post_count
                or can_split(words[index:], post_count)
            )
            for index in range(1, len(words))
        )

    is_concatenation = np.zeros(len(need), bool)
    is_concatenation[longer] = [can_split(*row) for row in keyphrases.select("lemmas", "posts")[longer].iter_rows()]
    return is_concatenation


@dataclass(frozen=True)
class Groups:
    needs: pl.DataFrame  # id, phrase, lemmas, variants, need, hidden, and `row`, its vocabulary index
    members: pl.DataFrame  # each keyphrase's hash and `group`, its row in `needs`


def group_needs(
    window: Window,
    vocabulary: Vocabulary,
    need: Floats,
    aliases: Mapping[str, str],
    ignored: Sequence[str],
) -> Groups:
    """Group keyphrases. A need's phrase is its alias target, or else its most frequent variant in the last year."""
    keyphrases = vocabulary.keyphrases.with_columns(need=need).with_row_index("row")
    sources, targets = _parse_user_phrases(tuple(aliases)), _parse_user_phrases(tuple(aliases.values()))

    # Alias targets come first, so that they are canonical. They count as needs even if only an alias occurs.
    alias_targets = targets.with_columns(source=sources["hash"]).join(
        keyphrases.select("hash", "row", "posts"), "hash", "left"
    )
    alias_targets = alias_targets.join(keyphrases.select(source="hash", source_row="row"), "source", "left")
    alias_targets = alias_targets.with_columns(row=pl.coalesce("row", "source_row"), need=1.0).drop_nulls("row")
    alias_targets = alias_targets.sort("phrase", "row").unique("hash", keep="first", maintain_order=True)
    accepted = keyphrases.filter(pl.col("need") >= MIN_NEED_PROBABILITY).join(targets, "hash", "anti")
    columns = ("hash", "phrase", "lemmas", "row", "need")
    accepted = pl.concat(
        [alias_targets.select(columns), accepted.sort("posts", "phrase", descending=[True, False]).select(columns)]
    )

    lemmas = list(map(tuple, accepted["lemmas"].to_list()))
    canonical_indices = np.array(assign_canonical_indices(lemmas), np.int64)
    row_by_hash = {key: row for row, key in enumerate(accepted["hash"])}
    for source, target in zip(sources["hash"], targets["hash"], strict=True):
        if source in row_by_hash and target in row_by_hash:  # its variants go with it
            canonical_indices[canonical_indices == canonical_indices[row_by_hash[source]]] = canonical_indices[
                row_by_hash[target]
            ]
    first, group = np.unique(canonical_indices, return_inverse=True)
    accepted = accepted.with_columns(group=group, stated=np.arange(accepted.height) < alias_targets.height)
    alias_sources = sources.with_columns(target=targets["hash"]).join(accepted.select("group", target="hash"), "target")
    members = pl.concat([alias_sources.select("hash", "phrase", "group"), accepted.select("hash", "phrase", "group")])
    members = members.sort("group", maintain_order=True).unique("hash", keep="first", maintain_order=True)

    representatives = accepted.with_columns(
        recent_posts=window.slice_last(12).count_posts(accepted["hash"].to_numpy()).sum(axis=1)
    )
    representatives = representatives.sort(
        "group", "stated", "recent_posts", descending=[False, True, True], maintain_order=True
    )
    representatives = representatives.unique("group", keep="first", maintain_order=True)
    hidden = pl.col("hash").is_in(_parse_user_phrases(tuple(ignored))["hash"].implode()).any()
    group_attributes = members.group_by("group", maintain_order=True).agg(variants="phrase", hidden=hidden)
    lemma_column = pl.col("lemmas")
    names_product = (lemma_column.list.len() > 1) & lemma_column.list.last().is_in(
        _find_product_words(vocabulary, need)
    )
    distinctive_lemmas = (
        pl.when(names_product).then(lemma_column.list.head(lemma_column.list.len() - 1)).otherwise(lemma_column)
    )
    needs = representatives.select("phrase", distinctive_lemmas, "row", "need").with_columns(
        id=pl.Series([compute_need_id(lemmas[row]) for row in first], dtype=pl.String),
        variants=group_attributes["variants"],
        hidden=group_attributes["hidden"],
    )
    return Groups(needs, members.select("hash", "group"))


def _find_product_words(vocabulary: Vocabulary, need: Floats) -> list[str]:
    """Return the category's words for the product itself. With "phone", "prepaid phone" reduces to "prepaid"."""
    usage = dict(zip(USAGE_FEATURES, vocabulary.usage_features.T, strict=True))
    nouns = vocabulary.keyphrases.filter(
        (usage["word_count"] == 1) & (usage["noun_end"] > 0.7) & (need < MIN_NEED_PROBABILITY)
    )
    return nouns.filter(pl.col("posts") >= _MIN_PRODUCT_WORD_RATIO * pl.col("posts").max())["key"].to_list()


@lru_cache(maxsize=8)
def _parse_user_phrases(phrases: tuple[str, ...]) -> pl.DataFrame:
    typed = pl.Series("phrase", phrases, pl.String).str.strip_chars()
    lemmas = lemmatize_phrases(typed)
    return pl.DataFrame({"hash": hash_keys(lemmas.list.join("")), "phrase": typed, "lemmas": lemmas})
