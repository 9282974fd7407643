"""Score reviews by sentiment factor and quality, aggregate them by period, and classify and cluster them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.cluster import KMeans
from sklearn.tree import DecisionTreeClassifier

from needstream.core.arrays import Floats
from needstream.sales.factors import fit_factors, get_top_words, infer_factor_mixtures
from needstream.sales.reviews import Reviews, append_rating_features, fit_quality

_FACTOR_COLUMNS = cs.starts_with("factor_")
_RULE_SCHEMA = pl.Schema(
    {"predicts": pl.String(), "rule": pl.String(), "label": pl.String(), "reviews": pl.Int64(), "right": pl.Float64()}
)
_MAX_REVIEW_COUNT = 20_000


@dataclass(frozen=True)
class ReviewModel:
    words: Floats  # P(word | factor)
    quality: Floats  # a weight for each review feature
    mean_features: Floats
    mean_opinion: Floats  # the mean of each factor, then the mean and standard deviation of the rating

    def score_reviews(self, reviews: Reviews) -> pl.DataFrame:
        """Add each review's `quality` (1 is average) and its P(factor | review) as factor_1, factor_2, ..."""
        mixtures = infer_factor_mixtures(reviews.appraisals, self.words)
        features = append_rating_features(reviews.style_features, reviews.rows["rating"], *self.mean_opinion[-2:])
        quality = np.exp((features - self.mean_features) @ self.quality)
        factors = {f"factor_{k + 1}": mixture for k, mixture in enumerate(mixtures.T)}
        return reviews.rows.with_columns(quality=quality, **factors)

    def aggregate_opinions(self, scored_reviews: pl.DataFrame) -> pl.DataFrame:
        """Return product, step, mean factors, quality-weighted factors, rating and volume. 0 is average or unknown."""
        *mean_mixture, mean_rating, rating_std = self.mean_opinion
        factors = [pl.col(f"factor_{k + 1}") - mean for k, mean in enumerate(mean_mixture)]
        quality = pl.col("quality")
        return scored_reviews.group_by("product", "step").agg(
            *(factor.mean() for factor in factors),
            *(((factor * quality).sum() / quality.sum()).name.prefix("weighted_") for factor in factors),
            ((pl.col("rating").mean() - mean_rating) / rating_std / 4).fill_null(0),
            volume=pl.len().log1p() / 4,
        )


def fit_review_model(reviews: Reviews, factor_count: int) -> ReviewModel:
    words = fit_factors(reviews.appraisals, factor_count)
    ratings = reviews.rows["rating"].drop_nulls().to_numpy()
    rating_moments = [ratings.mean(), ratings.std() or 1] if len(ratings) else [0, 1]
    mean_opinion = np.r_[infer_factor_mixtures(reviews.appraisals[-5000:], words).mean(axis=0), rating_moments]
    features = append_rating_features(reviews.style_features, reviews.rows["rating"], *rating_moments)
    return ReviewModel(words, fit_quality(reviews.rows, features), features.mean(axis=0), mean_opinion)


def describe_factors(scored_reviews: pl.DataFrame, word_probabilities: Floats) -> pl.DataFrame:
    """Return each factor's share of all sentiment, its weighted mean rating and its top words."""
    rating = (_FACTOR_COLUMNS * pl.col("rating")).sum() / _FACTOR_COLUMNS.filter(pl.col("rating").is_not_null()).sum()
    return pl.DataFrame(
        {
            "factor": scored_reviews.select(_FACTOR_COLUMNS).columns,
            "share": scored_reviews.select(_FACTOR_COLUMNS.mean()).row(0),
            "rating": pl.Series(scored_reviews.select(rating).row(0), dtype=pl.Float64).fill_nan(None),
            "words": pl.Series(get_top_words(word_probabilities), dtype=pl.List(pl.String)),
        }
    )


def classify_reviews(scored_reviews: pl.DataFrame) -> pl.DataFrame:
    """Return the rules of two decision trees, which predict the dominant factor and an above-average rating.

    The columns `reviews` and `right` (accuracy) are computed on every fourth review, which is held out of training.
    """
    scored_reviews = scored_reviews.gather_every(scored_reviews.height // _MAX_REVIEW_COUNT + 1)
    mixtures, rated = scored_reviews.select(_FACTOR_COLUMNS), scored_reviews.drop_nulls("rating")
    is_above_mean = rated.select(pl.col("rating") >= pl.col("rating").mean()).to_series().to_numpy()
    dominant_factors = np.array(mixtures.columns)[mixtures.to_numpy().argmax(axis=1)]
    rules = [
        *_extract_tree_rules("leading factor", mixtures, dominant_factors, max_leaves=2 * mixtures.width),
        *_extract_tree_rules(
            "rating", rated.select(_FACTOR_COLUMNS), np.where(is_above_mean, "liked", "disliked"), max_leaves=6
        ),
    ]
    return pl.DataFrame(rules, schema=_RULE_SCHEMA, orient="row")


def cluster_reviews(scored_reviews: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """Run k-means with one cluster per factor. Return each review's cluster, and the clusters with examples."""
    mixtures = scored_reviews.select(_FACTOR_COLUMNS).to_numpy()
    sample = mixtures[:: len(mixtures) // _MAX_REVIEW_COUNT + 1]
    cluster_count = min(mixtures.shape[1], len(np.unique(sample.round(3), axis=0)))
    distances = KMeans(cluster_count, n_init=3, random_state=0).fit(sample).transform(mixtures)
    cluster_labels = pl.Series("cluster", distances.argmin(axis=1) + 1)
    example = pl.col("text").get(pl.col("distance").arg_min()).str.replace_all("\n", " ").str.head(200)
    clusters = (
        scored_reviews.with_columns(cluster_labels, distance=distances.min(axis=1))
        .group_by("cluster")
        .agg(pl.len().alias("reviews"), pl.col("rating").mean(), _FACTOR_COLUMNS.mean(), example=example)
    )
    return cluster_labels, clusters.sort("cluster")


def _extract_tree_rules(
    target_name: str, mixtures: pl.DataFrame, labels: np.ndarray, max_leaves: int
) -> Iterator[tuple[object, ...]]:
    if mixtures.height < 20:
        return
    is_validation, values = np.arange(mixtures.height) % 4 == 0, mixtures.to_numpy()
    model = DecisionTreeClassifier(max_leaf_nodes=max_leaves, min_samples_leaf=0.02, random_state=0)
    tree = model.fit(values[~is_validation], labels[~is_validation]).tree_
    leaf_indices = model.apply(values[is_validation])
    paths: list[tuple[int, dict[str, float]]] = [(0, {})]
    while paths:
        node, conditions = paths.pop()
        if tree.children_left[node] >= 0:
            name, threshold = mixtures.columns[tree.feature[node]], tree.threshold[node]
            paths.append((tree.children_left[node], {**conditions, f"{name} <=": threshold}))
            paths.append((tree.children_right[node], {**conditions, f"{name} >": threshold}))
            continue
        label = str(model.classes_[tree.value[node].argmax()])
        is_correct = labels[is_validation][leaf_indices == node] == label
        rule = " and ".join(f"{condition} {threshold:.2f}" for condition, threshold in conditions.items()) or "always"
        yield target_name, rule, label, len(is_correct), float(is_correct.mean()) if len(is_correct) else None
