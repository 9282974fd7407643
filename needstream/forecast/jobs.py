"""Finds the forecasts that are due, and resolves a user's category and month arguments.

Due jobs are derived from the store on each call, so a lost job is always created again.
"""

import hashlib
import math
from collections.abc import Mapping
from functools import cache

import msgspec

from needstream.aggregates.catalog import Catalog, TableMetadata, read_catalog
from needstream.core.coverage import find_covered_months, get_min_post_count, has_forecast, is_covered
from needstream.core.errors import NeedstreamError
from needstream.core.months import MIN_PROVISIONAL_MONTHS, WINDOW_MONTHS, format_month, parse_month
from needstream.forecast.curation import Curation, read_curation
from needstream.forecast.repository import read_latest_revisions
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, compute_model_version
from needstream.posts.categories import normalize_category_name
from needstream.store.protocol import Store

LOOKBACK_MONTHS = 60  # months that a ranking reads; candidates come from the last WINDOW_MONTHS only
RULES_VERSION = "2"  # increment it when the same tables and weights would give a different forecast


class WindowJob(msgspec.Struct, frozen=True):
    """The message on the windows topic. It names all inputs of a forecast, so that any scorer can compute it."""

    category: str
    month: int
    revision: int
    signature: str  # a digest of the tables' contents, the curation and the scorer version
    tables: dict[int, TableMetadata]
    curation: Curation
    schema_version: int = 1


def get_post_counts(tables: Mapping[int, TableMetadata]) -> dict[int, int]:
    return {month: table.posts for month, table in tables.items()}


def count_history_months(tables: Mapping[int, TableMetadata], month: int) -> int:
    """Count the covered months in the window that ends at `month`."""
    return len(find_covered_months(get_post_counts(tables), month))


def list_forecast_months(catalog: Catalog, category: str) -> list[int]:
    """Return the closed months that are covered and have enough history, oldest first."""
    post_counts = get_post_counts(catalog.tables.get(category, {}))
    closed_months = (month for month in post_counts if catalog.closed is not None and month <= catalog.closed)
    return sorted(month for month in closed_months if has_forecast(post_counts, month))


def create_window_job(catalog: Catalog, curation: Curation, category: str, month: int, revision: int) -> WindowJob:
    category_tables = catalog.tables[category]
    # The online ranker trains on all months. Others need LOOKBACK_MONTHS + 1: `previous_rank` ranks the prior month.
    is_online = (curation.ranker or "").startswith("online")
    first_month = min(category_tables) if is_online else month - LOOKBACK_MONTHS
    tables = {
        table_month: category_tables[table_month]
        for table_month in range(first_month, month + 1)
        if table_month in category_tables
    }
    inputs = (
        _compute_scorer_version(),
        curation,
        [(table_month, table.digest) for table_month, table in tables.items()],
    )
    signature = hashlib.sha256(msgspec.msgpack.encode(inputs, order="sorted")).hexdigest()[:16]
    return WindowJob(category, month, revision, signature, tables, curation)


def list_due_windows(store: Store, min_revision: int = 1) -> list[WindowJob]:
    """Return a job for each month whose stored forecast is missing or has outdated inputs, oldest first."""
    catalog, curation = read_catalog(store), read_curation(store)
    jobs = []
    for category in catalog.tables:
        revisions = read_latest_revisions(store, category)
        for month in list_forecast_months(catalog, category):
            if month < catalog.retention_start_month:  # past retention, a forecast is final
                continue
            latest = revisions.get(month)
            job = create_window_job(
                catalog, curation, category, month, max(min_revision, latest.revision + 1 if latest else 0)
            )
            if not latest or latest.signature != job.signature:
                jobs.append(job)
    return jobs


@cache
def _compute_scorer_version() -> tuple[str, ...]:
    return (
        RULES_VERSION,
        compute_model_version(BUNDLED_MODELS_DIRECTORY / "needs"),
        compute_model_version(BUNDLED_MODELS_DIRECTORY / "rankers"),
    )


def resolve_category(catalog: Catalog, name: str | None) -> str:
    """Return the stored category that `name` refers to. None selects the one with the most posts."""
    if not catalog.tables:
        raise NeedstreamError("The workspace holds no posts yet. `needstream check FILE` shows how a file is read.")
    if name is None:
        return max(catalog.tables, key=lambda category: sum(table.posts for table in catalog.tables[category].values()))
    if (normalized_name := normalize_category_name(name)) not in catalog.tables:
        raise NeedstreamError(f"No post is about {name!r}. The categories are: {', '.join(catalog.tables)}.")
    return normalized_name


def resolve_month(catalog: Catalog, category: str, label: str | None) -> int:
    """Return the month of `label` (YYYY-MM), or raise why it has no forecast. None selects the latest that has one."""
    requested = parse_month(label) if label else None
    months = list_forecast_months(catalog, category)
    if not months:
        raise NeedstreamError(explain_insufficient_history(catalog, category))
    if requested is None or requested in months:
        return requested or months[-1]
    category_tables = catalog.tables[category]
    if requested not in category_tables:
        cause = "it has no posts"
    elif catalog.closed is None or requested > catalog.closed:
        cause = "it is still open"
    elif not is_covered(post_counts := get_post_counts(category_tables), requested):
        min_post_count = math.ceil(get_min_post_count(post_counts, requested))
        cause = (
            f"it has only {post_counts[requested]:,} of the {min_post_count:,} posts that cover a month at its volume"
        )
    else:
        covered_count = count_history_months(category_tables, requested)
        cause = (
            f"only {covered_count} of the {WINDOW_MONTHS} months up to it have enough posts, "
            f"and {MIN_PROVISIONAL_MONTHS} must"
        )
    raise NeedstreamError(
        f"{category} has no forecast for {format_month(requested)}: {cause}. "
        f"Its forecasts run from {format_month(months[0])} to {format_month(months[-1])}."
    )


def explain_insufficient_history(catalog: Catalog, category: str) -> str:
    tables = catalog.tables[category]
    closed_months = [month for month in tables if catalog.closed is not None and month <= catalog.closed]
    max_covered_count = max((count_history_months(tables, month) for month in closed_months), default=0)
    return (
        f"{category} has too little history for a forecast: {sum(table.posts for table in tables.values()):,} posts "
        f"from {format_month(min(tables))} to {format_month(max(tables))}, which cover {max_covered_count} closed "
        f"month{'s' * (max_covered_count != 1)} of any {WINDOW_MONTHS}. "
        f"A provisional list needs {MIN_PROVISIONAL_MONTHS} months, and a full one {WINDOW_MONTHS}."
    )
