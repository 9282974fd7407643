"""Mention counts of each need, and their distribution over sources.

Within a month, all mentions by one author count as one effective mention. So do those in one thread, and those in
copies of one text.
"""

from dataclasses import dataclass

import numba
import numpy as np
import polars as pl

from needstream.aggregates.window import Mentions, Window
from needstream.core.arrays import Floats, Indices, Mask
from needstream.core.months import WINDOW_MONTHS

YEAR = 12
SOURCES = ("author", "thread", "wording", "product")


@dataclass(frozen=True)
class MentionStatistics:
    """Arrays are needs by months, unless a comment gives another shape."""

    posts: Floats
    effective_mentions: Floats
    words: Floats  # by month only: the total word count, with copies of a text counted once
    mentions_excluding_top_product: Floats  # without the product that has the most mentions in the last year
    words_excluding_top_product: Floats
    products: Floats  # needs by years, oldest first: the number of products with a mention
    all_products: Floats  # by year only
    top_source_share: Floats  # needs by `SOURCES`: the top value's share of the need's posts in the last 36 months
    baseline_top_source_share: Floats  # the same value's share of all posts


def compute_mention_statistics(window: Window, mentions: Mentions) -> MentionStatistics:
    rows = window.read_posts("words", *SOURCES)
    codes = np.stack([_encode_values(rows[name]) for name in SOURCES])
    month_indices, month_count = window.month_indices, len(window)
    all_posts_group = np.array([0, len(month_indices)]), np.arange(len(month_indices))

    mention_weights = _compute_mention_weights(mentions.starts, mentions.posts, month_indices, codes[:3])
    words = rows["words"].to_numpy() * _compute_mention_weights(*all_posts_group, month_indices, codes[2:3])
    month_words = np.bincount(month_indices, words, month_count).astype(np.float64)

    product_codes = codes[3]
    in_year, in_window = month_indices >= month_count - YEAR, month_indices >= month_count - WINDOW_MONTHS
    top_products, _ = _find_top_codes(mentions.starts, mentions.posts, np.where(in_year, product_codes, -1))
    # Do not exclude a product that has over half of all posts: too little data would remain.
    top_products[_compute_code_shares(product_codes[in_year], top_products) > 0.5] = -1
    is_other_product = (product_codes[mentions.posts] != top_products[mentions.groups]) | (
        top_products[mentions.groups] < 0
    )
    bin_indices = (product_codes + 1) * month_count + month_indices
    product_words = np.bincount(
        bin_indices, words * (product_codes >= 0), (product_codes.max() + 2) * month_count
    ).reshape(-1, month_count)

    top_sources = [
        _find_top_codes(mentions.starts, mentions.posts, np.where(in_window, source_codes, -1))
        for source_codes in codes
    ]
    posts = window.sum_by_month(mentions)
    year_indices = (month_indices + -month_count % YEAR) // YEAR
    year_count = -(-month_count // YEAR)
    window_posts = np.maximum(posts[:, -WINDOW_MONTHS:].sum(1), 1)
    return MentionStatistics(
        posts=posts,
        effective_mentions=window.sum_by_month(mentions, mention_weights),
        words=month_words,
        mentions_excluding_top_product=window.sum_by_month(mentions, mention_weights * is_other_product),
        words_excluding_top_product=np.maximum(month_words - product_words[top_products + 1], 0),
        products=_count_distinct_codes(mentions.starts, mentions.posts, year_indices, product_codes, year_count),
        all_products=_count_distinct_codes(*all_posts_group, year_indices, product_codes, year_count)[0],
        top_source_share=np.column_stack([count for _, count in top_sources]) / window_posts[:, None],
        baseline_top_source_share=np.column_stack(
            [
                _compute_code_shares(source_codes[in_window], top_codes)
                for source_codes, (top_codes, _) in zip(codes, top_sources, strict=True)
            ]
        ),
    )


def is_dominated_by_product(window: Window, mentions: Mentions, months: int) -> Mask:
    """Return whether one product, or one author if no post has a product, dominates each need in the last `months`."""
    rows = window.read_posts("product", "author")
    source_codes = _encode_values(rows["author" if rows["product"].null_count() == rows.height else "product"])
    is_recent = window.month_indices >= len(window) - months
    top_codes, max_counts = _find_top_codes(mentions.starts, mentions.posts, np.where(is_recent, source_codes, -1))
    return is_dominant_share(
        max_counts / np.maximum(window.sum_by_month(mentions)[:, -months:].sum(axis=1), 1),
        _compute_code_shares(source_codes[is_recent], top_codes),
    )


def is_dominant_share(share: Floats, baseline_share: Floats) -> Mask:
    """Return whether `share` exceeds one half, or a higher threshold for a source with a large `baseline_share`."""
    return share > (1 + baseline_share) / 2


def _encode_values(values: pl.Series) -> Indices:
    """Return one integer code per distinct value, and -1 for null. No result may depend on the codes' order."""
    return (values.hash().rank("dense").cast(pl.Int64) - 1).set(values.is_null(), -1).to_numpy()


def _compute_code_shares(codes: Indices, selected_codes: Indices) -> Floats:
    counts = np.bincount(codes + 1, minlength=selected_codes.max(initial=0) + 2)
    return np.where(selected_codes >= 0, counts[selected_codes + 1] / max(len(codes), 1), 0)


@numba.njit(cache=True)
def _compute_mention_weights(starts: Indices, posts: Indices, month_indices: Indices, codes: Indices) -> Floats:
    """Return 1 / n for each mention: n is the largest number of its need's mentions that month with a shared source."""
    max_counts = np.ones(len(posts))
    counts = np.zeros(codes.shape[1] + 1, np.int64)
    for source_codes in codes:
        for group in range(len(starts) - 1):
            start = starts[group]
            while start < starts[group + 1]:
                end = start
                while end < starts[group + 1] and month_indices[posts[end]] == month_indices[posts[start]]:
                    counts[source_codes[posts[end]]] += source_codes[posts[end]] >= 0
                    end += 1
                for mention in range(start, end):
                    max_counts[mention] = max(max_counts[mention], counts[source_codes[posts[mention]]])
                for mention in range(start, end):
                    counts[source_codes[posts[mention]]] = 0
                start = end
    return 1 / max_counts


@numba.njit(cache=True)
def _find_top_codes(starts: Indices, posts: Indices, source_codes: Indices) -> tuple[Indices, Indices]:
    """Return each need's most frequent code, and its count. A tie goes to the code that reaches the count first."""
    top_codes, max_counts = np.full(len(starts) - 1, -1), np.zeros(len(starts) - 1, np.int64)
    counts = np.zeros(len(source_codes) + 1, np.int64)
    for group in range(len(starts) - 1):
        for post in posts[starts[group] : starts[group + 1]]:
            counts[source_codes[post]] += source_codes[post] >= 0
            if counts[source_codes[post]] > max_counts[group]:
                top_codes[group], max_counts[group] = source_codes[post], counts[source_codes[post]]
        for post in posts[starts[group] : starts[group + 1]]:
            counts[source_codes[post]] = 0
    return top_codes, max_counts


@numba.njit(cache=True)
def _count_distinct_codes(
    starts: Indices, posts: Indices, year_indices: Indices, source_codes: Indices, year_count: int
) -> Floats:
    counts = np.zeros((len(starts) - 1, year_count))
    last_seen = np.full(len(source_codes) + 1, -1)
    for group in range(len(starts) - 1):
        for post in posts[starts[group] : starts[group + 1]]:
            if source_codes[post] >= 0 and last_seen[source_codes[post]] != group * year_count + year_indices[post]:
                last_seen[source_codes[post]] = group * year_count + year_indices[post]
                counts[group, year_indices[post]] += 1
    return counts
