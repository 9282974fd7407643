"""Reads labels from a user's file: a table of trending needs, or descriptions of launched products."""

from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.identity import MONTH
from needstream.backtest.dataset import format_month_range, get_closed_tables
from needstream.backtest.metrics import MonthPredictions
from needstream.backtest.scope import Scope
from needstream.core.errors import NeedstreamError
from needstream.core.progress import Progress
from needstream.forecast.training.labels import (
    FIRST_OUTCOME_MONTH,
    LAST_OUTCOME_MONTH,
    LAUNCHES,
    LabelSource,
    MentionGrowthLabels,
    TrendingTableLabels,
)
from needstream.posts.categories import normalize_category_names, select_target_sentences
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.posts.schema import NO_CATEGORY
from needstream.posts.tables import Column, read_table
from needstream.store.protocol import Store
from needstream.store.settings import Category, ExtractionSettings, Models
from needstream.text.cleaning import clean_text

_LAUNCH_COLUMNS = {
    "date": Column("date", ("launch date", "release date", "launched", "released", "date published", "month")),
    "text": Column("text", ("description", "product description", "claims"), required=False),
    "title": Column("text", ("name", "product name"), required=False),
    "product": Column("text", ("product id",), required=False),
    "category": Column("text", ("product category",), required=False),
}


def read_trending(scope: Scope, categories: Collection[str]) -> tuple[TrendingTableLabels, list[str]]:
    """Return the labels, and notes on what was read. The category column is optional if there is one category."""
    assert scope.trending is not None
    columns = {
        "category": Column("text", ("product category",), required=len(categories) > 1),
        "month": Column("month", ("date", "period", "year month")),
        "phrase": Column("text", ("need", "keyphrase", "keyword", "trend", "term")),
    }
    rows = read_table(scope.trending, columns, scope.options).rename({"month": "date"})
    category = normalize_category_names(pl.col("category")).fill_null(min(categories))
    phrase = clean_text(rows["phrase"]).str.to_lowercase().str.replace_all(r"\s", " ")
    rows = rows.select(category=category, month=MONTH, phrase=phrase)
    rows, notes = _select_known_categories(rows, categories, "the table of trending needs")
    for (name,), category_rows in rows.group_by("category", maintain_order=True):
        month_range = format_month_range(category_rows["month"].sort().to_list())
        notes.append(
            f"The table holds {category_rows['phrase'].n_unique():,} different phrases for {name}, from {month_range}."
        )
    return TrendingTableLabels(rows), notes


def read_launches(
    scope: Scope, categories: Collection[str], settings: ExtractionSettings, scratch_store: Store, progress: Progress
) -> tuple[MentionGrowthLabels, list[str]]:
    """Extract the descriptions' keyphrases into the empty `scratch_store`, with the workspace's tagger."""
    from needstream.ingest.file_loader import load_posts

    assert scope.launches is not None
    posts = read_table(scope.launches, _LAUNCH_COLUMNS, scope.options)
    if posts["text"].is_null().all():
        raise NeedstreamError(
            "The launches have no descriptions. Name their column in options.columns (--column text=HEADER)."
        )
    posts = posts.with_columns(pl.col("text").fill_null(""))
    defined_categories = {category.name: category for category in settings.categories}
    target_categories = (
        [defined_categories.get(name) or Category(name, (name,)) for name in categories] if len(categories) > 1 else []
    )
    # Every sentence of a description is about its product, so the category phrases only select the category.
    targets = select_target_sentences(posts, target_categories, min(categories))
    categorized_posts, notes = _select_known_categories(
        posts[targets["row"]].with_columns(targets["category"]), categories, "the launches"
    )
    load_result = load_posts(
        scratch_store, categorized_posts, DEFAULT_OPTIONS, (), Models(settings.models.pipeline), None, progress
    )

    skipped = Counter(load_result.accounts.skipped) + Counter({NO_CATEGORY: posts.height - targets["row"].n_unique()})
    skipped.update(load_result.rejected["cause"])
    if causes := ", ".join(f"{count:,} ({cause})" for cause, count in skipped.most_common(4)):
        notes.append(f"Launches that were left out: {causes}.")
    tables = get_closed_tables(read_catalog(scratch_store))
    for name, category_tables in tables.items():
        if count := sum(table.posts for table in category_tables.values()):
            notes.append(
                f"There are {count:,} launches for {name}, from {format_month_range(sorted(category_tables))}."
            )
    return MentionGrowthLabels(scratch_store, tables, LAUNCHES), notes


def describe_label_coverage(label_source: LabelSource, months: Sequence[MonthPredictions]) -> list[str]:
    """Return a note on how many trending phrases match a need, since recall ignores those that match none."""
    if not isinstance(label_source, TrendingTableLabels):
        return []
    labeled_months = [month.labeled_month for month in months]
    forecast_months = pl.DataFrame(
        [(month.category, month.month) for month in labeled_months], ["category", "listed"], orient="row"
    )
    is_in_outcome_period = (pl.col("month") - pl.col("listed")).is_between(FIRST_OUTCOME_MONTH, LAST_OUTCOME_MONTH)
    phrase_count = (
        label_source.rows.join(forecast_months.unique(), "category")
        .filter(is_in_outcome_period)
        .n_unique(["category", "phrase"])
    )
    hit_needs = {
        (month.category, need_id) for month in labeled_months for need_id in month.needs["id"].filter(month.hits)
    }
    return [
        f"The table's {phrase_count:,} phrases for these months match {len(hit_needs):,} needs that had enough "
        "posts to be listed. Recall counts only those."
    ]


def _select_known_categories(
    rows: pl.DataFrame, categories: Collection[str], source_name: str
) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows whose category is in `categories`, and a note on the others."""
    is_known = pl.col("category").is_in(list(categories))
    unknown_categories = rows.filter(~is_known)["category"]
    unknown_names = ", ".join(unknown_categories.unique().sort().head(5))
    if unknown_categories.len() == rows.height:
        raise NeedstreamError(
            f"No row of {source_name} is about a category of the workspace: {', '.join(categories)}."
            + (
                f" The rows name {unknown_names}. Rename them, or give `--column category=` to ignore them."
                * bool(unknown_names)
            )
        )
    notes = [
        f"{unknown_categories.len():,} rows of {source_name} are about categories that the workspace lacks, "
        f"such as {unknown_names}."
    ]
    return rows.filter(is_known), notes if unknown_names else []
