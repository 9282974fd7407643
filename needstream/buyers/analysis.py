"""Find likely buyers in posts, and build the report section of the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import polars as pl

from needstream.buyers.histories import HISTORY_DURATION, MAX_POST_COUNT, add_history_columns
from needstream.buyers.mentions import find_best_sentences, find_mentions
from needstream.buyers.model import BASIS_DESCRIPTIONS, BuyersModel, score_authors
from needstream.buyers.settings import DEFAULT_SETTINGS, BuyersSettings
from needstream.buyers.training import describe_scores, train_purchase, train_relevance
from needstream.core.errors import NeedstreamError
from needstream.posts.categories import get_default_category, normalize_category_names
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import Inputs, get_table_options, read_all_posts
from needstream.posts.tables import Column, read_table
from needstream.store.sections import Section, build_section_table
from needstream.store.settings import Category

TableInput = str | Path | pl.DataFrame
_OUTCOME_COLUMNS = {
    "author": Column("text", ("user", "username", "user_id", "customer", "customer_id")),
    "bought": Column("flag", ("purchased", "outcome", "converted", "paid", "label"), required=False),
    "date": Column("date", ("purchase_date", "bought_on", "order_date"), required=False),
    "category": Column("text", required=False),
}


@dataclass(frozen=True)
class BuyersResult:
    """The result of `find_buyers`.

    Attributes:
        buyers: category, author, probability, basis, last_post, posts, wants and evidence, by descending probability.
        posts: Each mention: category, author, id, date, want, bought, gave_up, relevance and text.
        scores: Metrics on held-out authors. Empty unless a purchase model was trained.
        model: The trained or given model. `model.save(directory)` stores it.
        notes: Messages about the input, the excluded authors and the meaning of the probability.
    """

    buyers: pl.DataFrame
    posts: pl.DataFrame
    scores: pl.DataFrame
    model: BuyersModel
    notes: list[str]


def find_buyers(
    inputs: Inputs,
    categories: Sequence[Category] = (),
    *,
    outcomes: TableInput | None = None,
    relevance_labels: TableInput | None = None,
    as_of: date | None = None,
    settings: BuyersSettings = DEFAULT_SETTINGS,
    model: BuyersModel | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> BuyersResult:
    """Estimate each author's probability of buying within 60 days of their latest post.

    The result lists the authors who mentioned a category in the 60 days up to `as_of` and have not bought.

    Args:
        inputs: Files or a frame of posts with authors and dates.
        categories: The product categories to match. If empty, all posts that name no category form one.
        outcomes: Training labels: author, bought, and optionally date and category. If None, later "I bought it" posts
            are the labels. With too few of those, the probability is a heuristic.
        relevance_labels: A table of text and relevant, to train a replacement for the bundled relevance model.
        as_of: Ignore the posts after this date. The default is the date of the last post.
        settings: The methods to train.
        model: A trained model to apply. If None, a model is trained.
        options: How to read the input tables.

    Returns:
        A `BuyersResult`. The column `basis` of its `buyers` names the labels that the probability was fitted to.

    Raises:
        NeedstreamError: If an input is unreadable, no post has an author or mentions a category, a label class is too
            small, or `model` is combined with labels.

    Examples:
        >>> categories = [needstream.parse_category("camera")]
        >>> result = needstream.find_buyers("camera-posts.csv", categories, outcomes="outcomes.csv")
        >>> result.buyers.select("category", "basis").unique().rows()
        [('camera', 'outcomes')]
    """
    if model and not (outcomes is None and relevance_labels is None):
        raise NeedstreamError(
            "model (--buyers-model) is not retrained, so it cannot be combined with outcomes (--outcomes) or "
            "relevance_labels (--relevance-labels). Omit the model to train a new one."
        )
    posts, notes = read_all_posts(inputs, options)
    cutoff = as_of or date.max
    posts = posts.filter(pl.col("date").dt.date() <= cutoff)
    if posts["author"].is_null().all():
        scope = f" up to as_of (--as-of) {as_of}" if as_of else ""
        raise NeedstreamError(
            f"None of the {posts.height:,} posts{scope} has an author, and buyers are identified by column `author`. "
            "Map it with options.columns (--column author=HEADER)."
        )
    active_model = model or BuyersModel(settings)
    if relevance_labels is not None:
        active_model = replace(
            active_model, relevance=train_relevance(relevance_labels, settings.relevance_method, options)
        )
    all_mentions = add_history_columns(
        find_mentions(posts, categories, get_default_category(inputs), active_model.relevance)
    )
    if all_mentions.is_empty():
        raise NeedstreamError(
            "No post with an author mentions a category. Check the phrases in categories (--category)."
        )
    is_advertiser = pl.col("posts").max().over("person") > MAX_POST_COUNT
    mentions = _join_outcomes(add_history_columns(all_mentions.filter(~is_advertiser).drop("row")), outcomes, options)
    scores = pl.DataFrame()
    if model is None:
        active_model, scores = train_purchase(active_model, mentions, outcomes is not None)
    reference_date = as_of or posts.select(pl.col("date").max().dt.date()).item()
    has_purchased = pl.col("purchased").dt.date().is_between(reference_date - HISTORY_DURATION, cutoff).fill_null(True)
    scored_authors = score_authors(active_model, mentions).with_columns(
        left_out=pl.when(pl.col("date").dt.date() <= reference_date - HISTORY_DURATION)
        .then(pl.lit(f"have no mention in the 60 days to {reference_date}"))
        .when(pl.col("outcome") & has_purchased)
        .then(pl.lit("have bought"))
        .otherwise("left_out")
    )
    advertiser_count = all_mentions.filter(is_advertiser)["person"].n_unique()
    reason_counts = scored_authors["left_out"].drop_nulls().value_counts().sort("left_out")
    exclusion_counts = {
        "posts without an author": posts["author"].null_count(),
        f"advertisers, with over {MAX_POST_COUNT} mentions in 60 days": advertiser_count,
        **{f"authors who {reason}": count for reason, count in reason_counts.rows()},
    }
    notes += [
        *(f"Left out: {count:,} {description}." for description, count in exclusion_counts.items() if count),
        *describe_scores(scores),
        BASIS_DESCRIPTIONS[active_model.basis],
    ]
    buyers = scored_authors.filter(pl.col("left_out").is_null())
    buyers = buyers.with_columns(
        evidence=find_best_sentences(active_model.relevance, buyers["evidence"])["sentence"].str.head(200)
    )
    last_post = pl.col("date").dt.date().alias("last_post")
    buyers = buyers.select("category", "author", "probability", "basis", last_post, "posts", "wants", "evidence")
    return BuyersResult(
        buyers.sort(-pl.col("probability"), "category", "author"),
        mentions.select("category", "author", "id", "date", "want", "bought", "gave_up", "relevance", "text"),
        scores,
        active_model,
        notes,
    )


def _join_outcomes(mentions: pl.DataFrame, source: TableInput | None, options: ReadOptions) -> pl.DataFrame:
    """Add `outcome` and `purchased`, which are null where unknown. An author's earliest purchase is used."""
    if source is None:
        return mentions.with_columns(outcome=pl.lit(None, pl.Boolean), purchased=pl.lit(None, mentions["date"].dtype))
    table = read_table(source, _OUTCOME_COLUMNS, get_table_options(options, "outcomes", _OUTCOME_COLUMNS))
    table = table.drop_nulls("bought").with_columns(normalize_category_names(pl.col("category")))
    if table.is_empty():
        raise NeedstreamError(
            "Column `bought` of outcomes (--outcomes) is missing or empty. "
            "Map it with options.columns (--column bought=HEADER)."
        )
    keys = ["author"] if table["category"].is_null().all() else ["category", "author"]
    author_outcomes = table.group_by(keys).agg(
        outcome=pl.col("bought").any(), purchased=pl.col("date").filter("bought").min()
    )
    return mentions.join(author_outcomes, on=keys, how="left", maintain_order="left")


def build_buyers_section(result: BuyersResult, *, name_authors: bool = True) -> Section:
    """Build the report section. Unless `name_authors` is set, it has only counts: no author names or posts."""
    probability = pl.col("probability")
    counts = result.buyers.group_by("category").agg(
        authors=pl.len(), likely=(probability >= 0.5).sum(), mean_probability=probability.mean()
    )
    tables = {
        "Likeliest buyers": result.buyers.head(50) if name_authors else pl.DataFrame(),
        "Authors who have not bought yet": counts.sort("category"),
        "On held-out authors; feed-forward is blind to order": result.scores,
    }
    section_tables = [build_section_table(title, frame) for title, frame in tables.items() if frame.width]
    return Section("buyers", "Who will buy", result.notes[::-1], tables=section_tables)
