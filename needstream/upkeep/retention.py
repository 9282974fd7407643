"""Bounds the size of a store. Disabled by default.

A month past retention loses its text and its version index entries, accepts no more posts, and its forecast is final.
Its table remains while a retained month's forecast reads it, and is then deleted with its forecasts.
"""

import msgspec
import polars as pl

from needstream.aggregates.catalog import Catalog, read_catalog, retry_on_conflict, update_catalog
from needstream.aggregates.compaction import finalize_compaction
from needstream.aggregates.deduplication import get_min_version
from needstream.aggregates.identity import get_version_month
from needstream.aggregates.tables import read_table_posts
from needstream.aggregates.transaction import CatalogTransaction
from needstream.core.errors import NeedstreamError
from needstream.forecast.jobs import LOOKBACK_MONTHS, list_due_windows
from needstream.forecast.repository import (
    prune_forecasts,
    read_forecast,
    read_latest_revisions,
    redact_examples,
    save_forecast,
)
from needstream.posts.identity import EDIT_PREFIX
from needstream.store.protocol import Store


def set_retention(store: Store, months: int | None) -> Catalog:
    """Set how many closed months keep their text. The next `keep_up` or run applies it, irreversibly.

    Args:
        store: The `store` attribute of a `Workspace`.
        months: The number of closed months with posts to retain, or None for all.

    Returns:
        The updated catalog.

    Raises:
        NeedstreamError: If `months` is less than 1.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     needstream.set_retention(workspace.store, 24).retention
        24
    """
    if months is not None and months < 1:
        raise NeedstreamError(f"Retention is at least 1 month; got months={months}.")
    return update_catalog(store, lambda catalog: msgspec.structs.replace(catalog, retention=months))


def compute_retention_start_month(catalog: Catalog, months: int | None) -> int:
    """Only months with posts count, so a wrong date costs one month and a pause in the input costs none."""
    closed_months = sorted({month for _, month, _ in catalog.list_tables() if month <= (catalog.closed or 0)})
    return max(catalog.retention_start_month, closed_months[-months] if months and len(closed_months) > months else 0)


def apply_retention(store: Store) -> bool:
    """Return whether a month expired. Cheap if none is due, and safe to interrupt."""
    has_expired = False
    while retry_on_conflict(store, lambda: _advance_retention(store, read_catalog(store))):
        has_expired = True
    return has_expired


def _advance_retention(store: Store, catalog: Catalog) -> bool:
    """Commit one step: drop expired data, or else advance the start month. Return False if neither is due."""
    start_month = compute_retention_start_month(catalog, catalog.retention)
    if start_month > catalog.retention_start_month:  # a forecast becomes final only once it is up to date
        start_month = max(
            catalog.retention_start_month, min([start_month, *(job.month for job in list_due_windows(store))])
        )
    has_expired_text = any(
        month < catalog.retention_start_month and table.has_text for _, month, table in catalog.list_tables()
    )
    if not has_expired_text and not any(
        catalog.retention_start_month <= month < start_month for _, month, _ in catalog.list_tables()
    ):
        return False
    finalize_compaction(store, catalog)
    transaction = CatalogTransaction(store, catalog)
    if has_expired_text:
        _drop_expired_data(transaction)
        finalize_compaction(store, transaction.commit())
    else:  # a separate commit, so that those months stop accepting posts before their versions are dropped
        transaction.commit(retention_start_month=start_month)
    return True


def _drop_expired_data(transaction: CatalogTransaction) -> None:
    store, start_month = transaction.store, transaction.catalog.retention_start_month
    store.drop_versions(get_min_version(start_month))
    edit_prefix = EDIT_PREFIX.encode()
    store.drop_versions(edit_prefix + get_min_version(_find_first_edit_month(store, transaction.catalog)), edit_prefix)
    transaction.removal_records = transaction.removal_records.filter(
        get_version_month(pl.col("version")) >= start_month
    )
    for category in transaction.catalog.tables:
        _finalize_forecasts(store, category, start_month)
    for category, month, table in transaction.catalog.list_tables():
        if month < start_month - LOOKBACK_MONTHS:
            del transaction.tables[category, month]
        elif month < start_month and table.has_text:
            rows = read_table_posts(store, table).with_columns(text=pl.lit(""), url=pl.lit(None, pl.String))
            transaction.write_month(category, month, rows, has_text=False)


def _find_first_edit_month(store: Store, catalog: Catalog) -> int:
    """Return the retention start month, or the earlier month in `edited_at` of a retained post.

    Edits sort by `edited_at` in the version index, and a source may report one that precedes the post's date.
    """
    version = pl.col("version").filter(pl.col("version").str.starts_with(EDIT_PREFIX))
    first_edit_month = version.str.slice(len(EDIT_PREFIX), 5).str.to_integer(base=16).min()
    edit_months = (
        read_table_posts(store, table, ["version"]).select(first_edit_month).item()
        for _, month, table in catalog.list_tables()
        if month >= catalog.retention_start_month
    )
    return int(min([catalog.retention_start_month, *filter(None, edit_months)]))


def _finalize_forecasts(store: Store, category: str, start_month: int) -> None:
    """Keep one revision per expired month, without examples. It is a new revision, so the topic replaces them too."""
    for month, latest in read_latest_revisions(store, category).items():
        forecast = start_month - LOOKBACK_MONTHS <= month < start_month and read_forecast(
            store, category, month, latest.revision
        )
        if forecast and (final := redact_examples(store, forecast)) != forecast:
            revised = msgspec.structs.replace(final, revision=latest.revision + 1)
            save_forecast(store, revised, latest.signature, renumber=True)
    prune_forecasts(store, category, delete_before=start_month - LOOKBACK_MONTHS, latest_only_before=start_month)
