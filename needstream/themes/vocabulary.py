"""A window's supported keyphrases, with their usage features and their nesting in longer keyphrases."""

from dataclasses import dataclass

import numba
import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.aggregates.window import Window, hash_keys
from needstream.core.arrays import Floats, Indices
from needstream.text.lemmas import lemmatize_phrases
from needstream.text.usage import USAGE_BITS

MIN_POST_COUNT = 5  # in a window, for a keyphrase to be listed
USAGE_FEATURES = (
    *USAGE_BITS,
    "log_posts",
    "log_share",
    "extended_left",
    "extended_right",
    "of_start",
    "of_end",
    "word_count",
)
_USAGE_PRIOR_POSTS = 2.0
_MIN_NESTED_SHARE = 0.7


@dataclass(frozen=True)
class Vocabulary:
    keyphrases: pl.DataFrame  # hash, posts, phrase, key, lemmas; in the order of `phrase`
    usage_features: Floats  # keyphrases by `USAGE_FEATURES`
    inside: Indices  # pairs of rows: a keyphrase, and a longer one that holds nearly all of its posts


def read_vocabulary(window: Window, min_posts: int = MIN_POST_COUNT) -> Vocabulary:
    keyphrases = window.find_supported_keyphrases(min_posts).with_row_index("group")
    return build_vocabulary(keyphrases, window.find_occurrences(keyphrases, "usage"), int(window.volume.sum()))


def build_vocabulary(keyphrases: pl.DataFrame, uses: pl.DataFrame, all_posts: int) -> Vocabulary:
    """`keyphrases` has group (its row), hash, posts and phrase. `uses` has a group and a usage for each mention."""
    keyphrases = keyphrases.with_columns(lemmas=lemmatize_phrases(keyphrases["phrase"]))
    keyphrases = keyphrases.with_columns(key=pl.col("lemmas").list.join(""))
    posts = keyphrases["posts"].to_numpy().astype(np.float64)
    counts = _count_bits(uses["group"].to_numpy(), uses["usage"].to_numpy(), keyphrases.height)[:, : len(USAGE_BITS)]
    mean_usage = counts.sum(axis=0) / max(posts.sum(), 1)
    shares = (counts + _USAGE_PRIOR_POSTS * mean_usage) / (posts[:, None] + _USAGE_PRIOR_POSTS)
    size = [np.log(posts), np.log(posts / all_posts)]
    nesting, inside = _compute_nesting(keyphrases, posts)
    usage_features = np.column_stack([shares, *size, *nesting, keyphrases["lemmas"].list.len()])
    return Vocabulary(keyphrases.drop("group"), usage_features, inside)


def _compute_nesting(keyphrases: pl.DataFrame, posts: Floats) -> tuple[list[Floats], Indices]:
    """How much of a phrase lies inside one longer phrase, and how much of its own parts lie inside it.

    "spot monitor" is nearly always "blind spot monitor", so it is a fragment; "auto" is seldom "android auto".
    """
    lemmas = pl.col("lemmas")
    extended, of_part, inside = [], [], []
    for part in (lemmas.list.slice(1), lemmas.list.head(lemmas.list.len() - 1)):
        hashes = hash_keys(keyphrases.select(part.list.join("")).to_series()).to_frame()
        rows = hashes.join(keyphrases.select("hash", "group"), on="hash", how="left", maintain_order="left")["group"]
        longer, shorter = np.flatnonzero(rows.is_not_null()), rows.drop_nulls().to_numpy()
        share = np.zeros(len(posts))
        share[longer] = np.minimum(posts[longer] / posts[shorter], 1)
        max_share = np.zeros(len(posts))
        np.maximum.at(max_share, shorter, share[longer])
        extended.append(max_share)
        of_part.append(np.sqrt(share))
        inside.append(np.column_stack([shorter, longer])[share[longer] >= _MIN_NESTED_SHARE])
    return [*extended, *reversed(of_part)], np.concatenate(inside)


@numba.njit(cache=True)
def _count_bits(groups: NDArray[np.uint32], usage: NDArray[np.uint32], size: int) -> NDArray[np.uint32]:
    counts = np.zeros((size, 32), np.uint32)
    for mention in range(len(groups)):
        row, bits = counts[groups[mention]], usage[mention]
        for bit in range(32):
            row[bit] += (bits >> np.uint32(bit)) & np.uint32(1)
    return counts
