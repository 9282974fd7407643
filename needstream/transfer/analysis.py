"""Find the needs that a target product shares with a source (rival) product, and build the report section."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.categories import normalize_category_name, select_target_sentences
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import Inputs, read_all_posts
from needstream.store.sections import Section, build_section_table
from needstream.store.settings import Category
from needstream.text.cleaning import clean_posts
from needstream.transfer.model import TransferModel, train_transfer
from needstream.transfer.needs import compute_phrase_rates, find_shared_needs

ReviewSource = str | Path | pl.DataFrame
_RATING_SCALES = (1, 5, 10, 100)

MIN_REVIEWS_PER_CLASS = 8
SELECTED_SHARE = 0.05
_MAX_REVIEWS_FOR_NEEDS = 30_000


class ReviewFinder:
    """Resolves a `ReviewSource`: a category of `posts`, or else a separate file or frame."""

    def __init__(self, posts: Inputs | None, categories: Sequence[Category], options: ReadOptions) -> None:
        self.notes: list[str] = []
        self._options, self._has_posts = options, posts is not None
        self._by_category = pl.DataFrame(schema={"category": pl.String()})
        if posts is not None:
            all_posts = self._read_posts(posts)
            targets = select_target_sentences(all_posts, categories, None)
            self._by_category = all_posts[targets["row"]].with_columns(targets["category"], targets["text"])

    def find_reviews(self, source: ReviewSource) -> pl.DataFrame:
        """Return id, rating, cleaned text and `good`, which is null for a neutral or missing rating."""
        category_names = sorted(self._by_category["category"].unique())
        if isinstance(source, str) and normalize_category_name(source) in category_names:
            reviews = self._by_category.filter(category=normalize_category_name(source))
        elif self._has_posts and isinstance(source, str) and not Path(source).exists():
            available = (
                ", ".join(category_names[:20]) or "none. Add a `category` column, or set categories (--category)"
            )
            raise NeedstreamError(f"{source!r} is neither a file nor a category of the input, which has {available}.")
        else:
            reviews = self._read_posts(source)
            reviews = reviews.with_columns(clean_posts(reviews))
        # A duplicate review could be in both the training and the test set.
        reviews = reviews.unique(["text", "rating", "author", "date"], keep="first", maintain_order=True)
        rating, max_rating = pl.col("rating"), reviews["rating"].fill_null(0).to_numpy().max(initial=0)
        scale = next((maximum for maximum in _RATING_SCALES if max_rating <= maximum), max_rating)
        good = pl.when(rating >= 0.7 * scale).then(True).when(rating <= 0.5 * scale).then(False)
        return reviews.select("id", "rating", "text", good=good)

    def _read_posts(self, inputs: Inputs) -> pl.DataFrame:
        posts, notes = read_all_posts(inputs, self._options, need_date=False)
        self.notes += notes
        return posts


@dataclass(frozen=True)
class TransferResult:
    """The result of `transfer_needs`.

    Attributes:
        needs: verdict, rank, need, praised, criticised, source_share, topic, examples and review_ids.
        topics: topic, source_share, reviews, good and words, by descending source_share.
        reviews: id, rating, verdict, shared, topic and text of the target reviews that the model selects.
        scores: The accuracy on held-out target reviews. Empty if a model was given.
        model: The trained or given model. `model.save(directory)` stores it.
        notes: Messages about the input and the model.
    """

    needs: pl.DataFrame
    topics: pl.DataFrame
    reviews: pl.DataFrame
    scores: pl.DataFrame
    model: TransferModel
    notes: list[str]


def transfer_needs(
    target: ReviewSource,
    source: ReviewSource | None = None,
    posts: Inputs | None = None,
    categories: Sequence[Category] = (),
    *,
    topics: int = 50,
    trees: int = 500,
    top: int = 10,
    model: TransferModel | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> TransferResult:
    """List the needs that a target product shares with a rival, and that its reviews praise or criticize.

    Args:
        target: A file or frame of the target product's rated reviews, or a category of `posts`.
        source: The rival product's reviews, in the same forms. Required unless `model` is set.
        posts: Files or a frame of reviews, in which `target` and `source` may name categories.
        categories: Category definitions, for the `posts` that name no category.
        topics: The number of topics, from 2 to 300.
        trees: The number of trees in each of the two forests, from 5 to 5000.
        top: The maximum length of the praised list and of the criticized list.
        model: A trained model to apply instead of `source`. The target then needs no ratings.
        options: How to read the input tables.

    Returns:
        A `TransferResult` with the needs, the topics, the selected reviews and the model.

    Raises:
        NeedstreamError: If an input is unreadable or names an unknown category, a number is out of range, both or
            neither of `source` and `model` are set, or a product has fewer than 8 good or 8 bad reviews.

    Examples:
        >>> result = needstream.transfer_needs("phone", "camera", "rival-reviews.csv", topics=16, trees=50)
        >>> result.needs.select("verdict", "need").row(0)
        ('praised', 'picture quality')
    """
    if not (2 <= topics <= 300 and 5 <= trees <= 5000):
        raise NeedstreamError(
            f"topics (--topics) is {topics} and trees (--trees) is {trees}. Their ranges are 2 to 300 and 5 to 5000."
        )
    finder = ReviewFinder(posts, categories, options)
    reviews, scores = finder.find_reviews(target), pl.DataFrame()
    if model is None and source is not None:
        model, scores = _train_model(reviews, finder.find_reviews(source), topics, trees)
    elif model is None or source is not None:
        raise NeedstreamError("Set exactly one of source (--rival) and model (--transfer-model).")
    if reviews.is_empty():
        raise NeedstreamError("target (--target) has no reviews with a text.")
    scored_reviews = reviews.hstack(model.score_reviews(reviews["text"]))
    scored_reviews = scored_reviews.with_columns(pl.col("good").fill_null(pl.col("vote") > 0.5))
    needs = find_shared_needs(
        scored_reviews.sample(min(scored_reviews.height, _MAX_REVIEWS_FOR_NEEDS), seed=0), model, top
    )
    forest_summary = f"{len(model.forest.trees)} trees, {model.pooled_trees} of them grown with the rival's reviews"
    notes = [*finder.notes, f"Read {scored_reviews.height:,} target reviews with a vote of {forest_summary}."]
    if needs.is_empty():
        notes.append("No need is clearly judged in two target reviews and as common in the rival's. Give more reviews.")
    predicted_label = pl.when(pl.col("vote") > 0.5).then(pl.lit("good")).otherwise(pl.lit("bad")).alias("verdict")
    selected = select_reviews(scored_reviews).select("id", "rating", predicted_label, "shared", "topic", "text")
    return TransferResult(needs, _describe_topics(scored_reviews, model), selected, scores, model, notes)


def select_reviews(scored_reviews: pl.DataFrame) -> pl.DataFrame:
    """Return the top 5% by weight on the source's topics times agreement of the trees. No word list is used."""
    strength = pl.col("shared") * (2 * pl.col("vote") - 1).abs()
    return (
        scored_reviews.filter(strength > 0)
        .sort(-strength, "id")
        .head(max(round(scored_reviews.height * SELECTED_SHARE), 10))
    )


def _train_model(
    target: pl.DataFrame, source: pl.DataFrame, topic_count: int, tree_count: int
) -> tuple[TransferModel, pl.DataFrame]:
    if target["text"].equals(source["text"]):
        raise NeedstreamError(
            "target (--target) and source (--rival) are the same reviews. Set two different products."
        )
    for name, reviews in (("target", target), ("rival", source)):
        good_count, bad_count = (reviews.filter(good=label).height for label in (True, False))
        if min(good_count, bad_count) < MIN_REVIEWS_PER_CLASS:
            raise NeedstreamError(
                f"Of the {name}'s {reviews.height:,} reviews, {good_count:,} are rated good and {bad_count:,} bad. "
                f"Training needs {MIN_REVIEWS_PER_CLASS} of each. "
                "Map the ratings with options.columns (--column rating=HEADER)."
            )
    rated = target.drop_nulls("good").sample(fraction=1, shuffle=True, seed=0)
    is_test = pl.int_range(pl.len()).over("good") % 5 == 0
    training = train_transfer(rated.filter(~is_test), source.drop_nulls("good"), topic_count, tree_count)
    test_reviews = rated.filter(is_test)
    accuracies = training.compute_accuracies(test_reviews)
    scores = [
        {"model": name, "reviews": test_reviews.height, "accuracy": accuracy} for name, accuracy in accuracies.items()
    ]
    return replace(training.model, source_phrases=compute_phrase_rates(source["text"])), pl.DataFrame(scores)


def _describe_topics(scored_reviews: pl.DataFrame, model: TransferModel) -> pl.DataFrame:
    topics = pl.DataFrame(
        {
            "topic": np.arange(len(model.source_share)) + 1,
            "source_share": model.source_share,
            "words": model.topics.get_top_words(6),
        }
    )
    topic_counts = scored_reviews.group_by("topic").agg(pl.len().alias("reviews"), pl.col("good").mean())
    described = topics.join(topic_counts, on="topic", how="left").sort(-pl.col("source_share"), "topic")
    return described.select("topic", "source_share", pl.col("reviews").fill_null(0), "good", "words")


def select_first_example(needs: pl.DataFrame) -> pl.DataFrame:
    """Replace the columns `examples` and `review_ids` with the first `example`."""
    return needs.select(pl.exclude("examples", "review_ids"), example=pl.col("examples").list.first())


def build_transfer_section(result: TransferResult) -> Section:
    reviews = result.reviews.head(20).with_columns(pl.col("text").str.replace_all("\n", " ").str.head(300))
    tables = {
        "Needs shared with the rival product": select_first_example(result.needs),
        "Topics, the rival's own first": result.topics.head(15),
        "Reviews that dwell on the rival's topics": reviews,
        "Telling good from bad, on held-out reviews": result.scores,
    }
    section_tables = [build_section_table(title, frame) for title, frame in tables.items() if frame.width]
    return Section("transfer", "What a rival product teaches", result.notes, tables=section_tables)
