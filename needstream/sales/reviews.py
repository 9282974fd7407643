"""Read reviews, assign each to a product and period, and estimate its helpfulness from its style and rating.

Helpful votes are the training target of that estimate, and never an input.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from needstream.core.arrays import Floats
from needstream.posts.options import ReadOptions
from needstream.posts.reading import Inputs, read_all_posts
from needstream.sales.factors import load_appraisal_words
from needstream.sales.history import DEFAULT_PRODUCT, PRODUCT_KEY, SalesHistory
from needstream.text.cleaning import clean_posts
from needstream.text.word_counts import count_words

_MIN_VOTED_REVIEWS = 50


def compute_style_features(reviews: pl.DataFrame) -> Floats:
    """Return length, punctuation and pronoun features. `reviews` has cleaned `text` and an `appraisals` count."""
    text = pl.col("text").str
    word_count, sentence_count = text.count_matches(" ", literal=True) + 1, text.count_matches("\n", literal=True) + 1
    features = [
        word_count.log(),
        word_count.log() ** 2 / 10,
        (word_count / sentence_count).log1p(),
        (text.len_bytes() / word_count).clip(3, 9),
        pl.col("appraisals").log1p(),
        (pl.col("appraisals") / word_count).clip(0, 0.3) * 10,
        *(
            text.count_matches(token, literal=True).log1p()
            for token in ("!", "?", ",", '"', "...", " i ", " I ", "you")
        ),
    ]
    return reviews.select(feature.cast(pl.Float64).alias(str(i)) for i, feature in enumerate(features)).to_numpy()


def append_rating_features(features: Floats, ratings: pl.Series, mean_rating: float, rating_std: float) -> Floats:
    """Append the standardized rating, which predicts votes better than style: readers upvote ratings they share."""
    z_scores = ((ratings - mean_rating) / rating_std).clip(-3, 3).fill_null(0).to_numpy()
    return np.column_stack([features, z_scores, np.abs(z_scores), ratings.is_null().to_numpy()])


def fit_quality(reviews: pl.DataFrame, features: Floats) -> Floats:
    """Return a weight for each feature, or zeros if fewer than `_MIN_VOTED_REVIEWS` reviews have usable votes.

    Early reviews of popular products get the most votes regardless of content. So a review is compared only with those
    of its product and period, which had the same readers.
    """
    table = pl.DataFrame(features).with_columns(votes=reviews["score"].clip(lower_bound=0).log1p())
    group_columns = ("product", "step")
    centered = (
        table.with_columns(reviews.select(group_columns))
        .drop_nulls("votes")
        .filter(pl.len().over(group_columns) > 1)
        .select(pl.col(table.columns) - pl.col(table.columns).mean().over(group_columns))
    )
    if centered.height < _MIN_VOTED_REVIEWS:
        return np.zeros(features.shape[1])
    return np.asarray(Ridge(alpha=10).fit(centered.drop("votes").to_numpy(), centered["votes"].to_numpy()).coef_)


@dataclass(frozen=True)
class Reviews:
    """`rows` has id, product, step, date, rating, score and cleaned text. The arrays have the same row order."""

    rows: pl.DataFrame
    appraisals: csr_array
    style_features: Floats
    notes: list[str]

    def filter(self, predicate: pl.Expr) -> "Reviews":
        row_indices = np.flatnonzero(self.rows.select(predicate).to_series().to_numpy())
        return Reviews(
            self.rows[row_indices], self.appraisals[row_indices], self.style_features[row_indices], self.notes
        )


def read_reviews(inputs: Inputs, history: SalesHistory, options: ReadOptions) -> Reviews:
    posts, notes = read_all_posts(inputs, options)
    products = history.rows.select("product", "launch").unique(maintain_order=True)
    if products.height == 1 and (products["product"][0] == DEFAULT_PRODUCT or posts["product"].is_null().all()):
        posts = posts.with_columns(product=pl.lit(products["product"][0]))
    name = PRODUCT_KEY.alias("name")
    rows = posts.with_columns(name).drop("product").join(products.with_columns(name), on="name")
    if rows.height < posts.height:
        unmatched_names = (
            posts.with_columns(name).join(products.select(name), on="name", how="anti")["product"].drop_nulls()
        )
        detail = f"such as {unmatched_names[0][:80]!r}" if len(unmatched_names) else "or name no `product`"
        notes.append(f"Left out {posts.height - rows.height:,} reviews that are of products without sales, {detail}.")
    day = pl.col("date").dt.date()
    rows = rows.select(
        "id", "product", history.period.to_step(day, pl.col("launch")).alias("step"), day, "rating", "score",
        clean_posts(rows).alias("text"),
    ).sort("date", "product", "text", "rating")  # fmt: skip
    appraisals = count_words(rows["text"], load_appraisal_words())
    style_features = compute_style_features(rows.with_columns(appraisals=appraisals.sum(axis=1)))
    return Reviews(rows, appraisals, style_features, notes)
