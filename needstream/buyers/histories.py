"""Build histories (an author's posts of 60 days, as a sequence) and label them by whether a purchase followed."""

from datetime import timedelta

import numpy as np
import polars as pl

from needstream.buyers.networks import Sequences
from needstream.core.arrays import concatenate_ranges
from needstream.ml.vectors import load_word_vectors

HISTORY_DURATION = timedelta(days=60)
MAX_POST_COUNT = 100  # more mentions than this in 60 days mark an advertiser
AUTHOR_COLUMNS = ("category", "author")


def add_history_columns(mentions: pl.DataFrame) -> pl.DataFrame:
    """Sort by author and date, and add `row`, `person` and `posts`, the length of the history ending at the row."""
    mentions = mentions.sort(*AUTHOR_COLUMNS, "date", maintain_order=True).with_row_index("row")
    mentions = mentions.with_columns(person=pl.struct(AUTHOR_COLUMNS).rle_id().cast(pl.Int64))
    sort_keys = mentions.select(pl.col("person") * 2**36 + pl.col("date").dt.epoch("s")).to_series().to_numpy()
    first_rows = np.searchsorted(sort_keys, sort_keys - int(HISTORY_DURATION.total_seconds()), side="right")
    return mentions.with_columns(posts=np.arange(len(first_rows)) - first_rows + 1)


def get_history_rows(last_posts: pl.DataFrame) -> np.ndarray:
    """Return the concatenated row indices of the histories that end at `last_posts`."""
    lengths = last_posts["posts"].to_numpy()
    return concatenate_ranges(last_posts["row"].to_numpy().astype(np.int64) - lengths + 1, lengths)


def build_post_sequences(mentions: pl.DataFrame, last_posts: pl.DataFrame, with_relevance: bool) -> Sequences:
    """Encode each post as its summed word vectors and, if `with_relevance`, its relevance and cues."""
    distinct_rows, item_indices = np.unique(get_history_rows(last_posts), return_inverse=True)
    posts = mentions[distinct_rows]
    items = load_word_vectors().embed(posts["text"])
    has_cue = np.zeros(len(distinct_rows), bool)
    if with_relevance:
        items = np.c_[items, posts.select("relevance", "want", "gave_up").cast(pl.Float32).to_numpy()]
        has_cue = (posts["want"] | posts["gave_up"]).to_numpy()
    return Sequences(
        items, has_cue, item_indices, last_posts["posts"].to_numpy(), np.zeros((last_posts.height, 0), np.float32)
    )


def label_by_later_posts(mentions: pl.DataFrame) -> pl.DataFrame:
    """Return each post before its author's first "I bought it", with `label`: whether that came within 60 days.

    The last 60 days of the data are excluded. Their negative labels are not known yet, and using only the positive ones
    would bias every probability upward.
    """
    date, purchase_date = pl.col("date"), _get_first_purchase_date()
    return mentions.with_columns(label=(purchase_date <= date + HISTORY_DURATION).fill_null(False)).filter(
        (date < purchase_date).fill_null(True), date + HISTORY_DURATION <= date.max()
    )


def label_by_outcomes(mentions: pl.DataFrame) -> pl.DataFrame:
    """Return the last post before any purchase of each author with an `outcome`, with its `label`."""
    purchase_date = pl.min_horizontal(_get_first_purchase_date(), "purchased")
    is_within_horizon = (pl.col("purchased") <= pl.col("date") + HISTORY_DURATION).fill_null(True)
    return (
        mentions.filter(pl.col("outcome").is_not_null(), (pl.col("date") < purchase_date).fill_null(True))
        .unique("person", keep="last", maintain_order=True)
        .with_columns(label=pl.col("outcome") & is_within_horizon)
    )


def _get_first_purchase_date() -> pl.Expr:
    return pl.when("bought").then("date").min().over("person")
