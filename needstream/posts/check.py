"""Report how an input would be read, and whether it has enough history for a forecast."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from needstream.core.coverage import find_covered_months, has_forecast, is_provisional
from needstream.core.months import MIN_PROVISIONAL_MONTHS, WINDOW_MONTHS, format_month, to_month_number
from needstream.posts.categories import get_default_category, normalize_category_name, select_target_sentences
from needstream.posts.identity import (
    get_tombstone_keys,
    identify_posts,
    identify_skipped_edits,
    select_current_versions,
)
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import Inputs, read_posts_with_mappings
from needstream.posts.schema import DELETED, NO_CATEGORY, POST_SCHEMA, PostBatch
from needstream.store.settings import Category

MIN_POSTS_PER_MONTH = 100  # with fewer, a phrase in one post of fifty is too rare to show a trend
_CATEGORY_SUMMARY_SCHEMA = {
    "category": str,
    "posts": int,
    "first": str,
    "last": str,
    "history": int,
    "per_month": int,
    "forecast": str,
}


@dataclass(frozen=True)
class CheckResult:
    """How an input would be read. read = counted + duplicate + skipped rows + rejected rows.

    Attributes:
        read: The number of input rows.
        counted: The number of distinct posts about at least one category.
        duplicate: The number of rows that repeat a post, or are superseded by another version of it.
        first_date: The date of the earliest counted post, if any.
        last_date: The date of the latest counted post, if any.
        columns: The column mapping: file, source, field, column.
        skipped: reason, rows.
        rejected: cause, rows, first (the location of the first such row).
        months: category, month, posts.
        categories: category, posts, first and last (months), history (months with enough posts), per_month (their
            median post count), forecast (whether the history is enough).
    """

    read: int
    counted: int
    duplicate: int
    first_date: datetime | None
    last_date: datetime | None
    columns: pl.DataFrame
    skipped: pl.DataFrame
    rejected: pl.DataFrame
    months: pl.DataFrame
    categories: pl.DataFrame


def check_posts(
    inputs: Inputs,
    categories: Sequence[Category] = (),
    options: ReadOptions = DEFAULT_OPTIONS,
    now: datetime | None = None,
) -> CheckResult:
    """Read `inputs` as a run would, without storing anything.

    Args:
        inputs: A data frame, or one or more files, directories or archives. "-" is standard input.
        categories: Categories from `parse_category`, for posts without a category column.
        options: Overrides for the inferred columns and formats.
        now: The current time, which determines future dates and closed months. Defaults to the system time.

    Returns:
        The row counts, the column mapping, and each category's history.

    Raises:
        NeedstreamError: An input is missing, corrupt, lacks a text or date column, or has no readable row.

    Examples:
        >>> result = needstream.check_posts("reviews.csv")
        >>> result.categories.select("category", "history").rows()
        [('headphones', 14), ('snack bars', 14)]
    """
    now = now or datetime.now(UTC)
    read_count = matched_count = 0
    columns: dict[tuple[str, str, str, str], None] = {}
    skipped, cause_counts = Counter[str](), Counter[str]()
    first_locations: dict[str, str] = {}
    empty_batch = PostBatch(POST_SCHEMA.to_frame())
    versions = [_identify_targets(empty_batch.posts, categories, None)]
    tombstone_keys = [get_tombstone_keys(empty_batch.deletions)]
    skipped_edits = [empty_batch.skipped_edits]
    for file, mappings, batch in read_posts_with_mappings(inputs, options, True, now):
        for mapping in mappings:
            columns |= {
                (file, mapping.source, name, header): None
                for name in POST_SCHEMA
                for header in mapping.get_headers(name)
            }
        for row in batch.rejected:
            cause_counts[row.cause] += 1
            first_locations.setdefault(row.cause, row.place)
        versions.append(_identify_targets(batch.posts, categories, get_default_category(inputs)))
        tombstone_keys.append(get_tombstone_keys(batch.deletions))
        is_unmatched = ~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(versions[-1]["row"].implode())
        skipped_edits += [batch.skipped_edits, batch.posts.filter(is_unmatched, pl.col("edited_at").is_not_null())]
        batch_matched_count = versions[-1]["row"].n_unique()
        read_count, matched_count = read_count + batch.read, matched_count + batch_matched_count
        skipped += batch.skipped + Counter({NO_CATEGORY: batch.posts.height - batch_matched_count})

    current = select_current_versions(
        pl.concat(versions), pl.concat(tombstone_keys), identify_skipped_edits(pl.concat(skipped_edits))
    )
    skipped += Counter({DELETED: current.deleted_count})
    month_sizes = current.rows.group_by("category", pl.col("date").dt.truncate("1mo")).len()
    post_counts = {(category, to_month_number(day)): posts for category, day, posts in month_sizes.iter_rows()}
    first_date, last_date = current.rows.select(first=pl.min("date"), last=pl.max("date")).row(0)
    by_category: dict[str, dict[int, int]] = {normalize_category_name(category.name): {} for category in categories}
    for (category, month), posts in sorted(post_counts.items()):
        by_category.setdefault(category, {})[month] = posts
    month_rows = [(name, format_month(month), posts) for (name, month), posts in sorted(post_counts.items())]
    rejected = [(cause, rows, first_locations[cause]) for cause, rows in cause_counts.most_common()]
    return CheckResult(
        read_count,
        current.post_count,
        matched_count - current.post_count - current.deleted_count,
        first_date,
        last_date,
        pl.DataFrame(list(columns), dict.fromkeys(("file", "source", "field", "column"), str), orient="row"),
        pl.DataFrame(skipped.most_common(), {"reason": str, "rows": int}, orient="row"),
        pl.DataFrame(rejected, {"cause": str, "rows": int, "first": str}, orient="row"),
        pl.DataFrame(month_rows, {"category": str, "month": str, "posts": int}, orient="row"),
        pl.DataFrame(
            [_summarize_category(name, counts, now) for name, counts in sorted(by_category.items())],
            _CATEGORY_SUMMARY_SCHEMA,
            orient="row",
        ),
    )


def _identify_targets(posts: pl.DataFrame, categories: Sequence[Category], default: str | None) -> pl.DataFrame:
    """Return the keys, `row` and `date` of each post, once for each `category` that it is about."""
    targets = select_target_sentences(posts, categories, default)
    identified = identify_posts(posts).with_columns(posts["date"])
    return identified[targets["row"]].with_columns(targets["row"], targets["category"])


def _summarize_category(category: str, post_counts: dict[int, int], now: datetime) -> tuple[object, ...]:
    """Return a row of `_CATEGORY_SUMMARY_SCHEMA` from `post_counts` per month.

    `history` counts the covered months of the latest forecast's window or, without one, of the last closed month's.
    """
    if not post_counts:
        return category, 0, None, None, 0, 0, "no: no post matches its phrases"
    closed_months = [month for month in post_counts if month < to_month_number(now)]
    forecast_months = [month for month in closed_months if has_forecast(post_counts, month)]
    last_month = max(forecast_months or closed_months, default=0)
    covered_counts = sorted(post_counts[month] for month in find_covered_months(post_counts, last_month))
    median = covered_counts[len(covered_counts) // 2] if covered_counts else 0
    if not forecast_months:
        forecast_status = f"no: it takes {MIN_PROVISIONAL_MONTHS} past months with enough posts"
    else:
        forecast_status = (
            f"provisional: a full one takes {WINDOW_MONTHS} months"
            if is_provisional(post_counts, last_month)
            else "yes"
        )
        forecast_status += f"; thin at under {MIN_POSTS_PER_MONTH} posts a month" * (median < MIN_POSTS_PER_MONTH)
    return (
        category,
        sum(post_counts.values()),
        format_month(min(post_counts)),
        format_month(max(post_counts)),
        len(covered_counts),
        median,
        forecast_status,
    )
