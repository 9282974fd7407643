"""Deletions at the source. Each is a tombstone in the version index, so it applies to a post that arrives later too.

The index contains two kinds of marker beside the versions, under their own keys. A marker's value starts with a month,
so that retention drops it like a version, and continues with _MARKER, which is not a valid second of a month.

- A tombstone, for the source and id in a deletion.
- An alias, from the id of an edit to the id that all versions of its post share. Its value ends in that id.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import polars as pl

from needstream.aggregates.catalog import Catalog
from needstream.aggregates.deduplication import IDENTITY_COLUMNS, read_versions, resolve_legacy_keys
from needstream.aggregates.identity import get_version_month
from needstream.core.months import to_month_number
from needstream.posts.identity import (
    DERIVED_ID,
    EDIT_PREFIX,
    add_time_versions,
    compute_digest,
    compute_legacy_keys,
    compute_post_keys,
    compute_tombstone_keys,
    get_tombstone_keys,
)
from needstream.posts.schema import DELETED
from needstream.store.protocol import Store

_MARKER = b"ffffff"
_MARKER_END = 11


def write_markers(store: Store, arrived: pl.DataFrame, deletions: pl.DataFrame) -> None:
    """Store a tombstone for each of `deletions`, and an alias for each edit in `arrived`. Idempotent."""
    edits = arrived.filter(pl.col("version_of").is_not_null(), ~pl.col("id").str.contains(DERIVED_ID))
    markers = {
        _compute_alias_key(source, post_id): b"%05x%b%b" % (month, _MARKER, shared_id.encode().hex().encode())
        for source, post_id, shared_id, month in edits.select("source", "id", "version_of", "month").iter_rows()
    }
    if deletions.height:
        # No accepted post is dated after this month, so retention never drops a tombstone before its post.
        tombstone = b"%05x%b" % (to_month_number(datetime.now(UTC) + timedelta(days=1)), _MARKER)
        markers |= dict.fromkeys(get_tombstone_keys(deletions), tombstone)
    if markers:
        store.upsert_max_versions(markers)


def select_markers(entries: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Return the tombstones and aliases among version index entries. They cannot be rebuilt from the tables."""
    return {
        key: value
        for key, value in entries.items()
        if value[5:_MARKER_END] == _MARKER and not value.startswith(EDIT_PREFIX.encode())
    }


def find_deleted_posts(
    store: Store, catalog: Catalog, arrived: pl.DataFrame, winners: pl.DataFrame, deletions: pl.DataFrame
) -> pl.DataFrame:
    """Return `post` and current `version` of each arrived post with a tombstone, and each post in `deletions`."""
    if deletions.is_empty() and DELETED not in catalog.accounts.skipped:
        return winners.clear()
    frames = [winners.join(_select_tombstoned(store, arrived, deletions), on="post", how="semi")]
    if deletions.height:
        targets = add_time_versions(pl.concat([deletions, _resolve_aliases(store, deletions)]).unique())
        frames += [_find_stored_posts(store, targets, category) for category in (None, *catalog.tables)]
    return pl.concat(frames).filter(get_version_month(pl.col("version")) >= catalog.retention_start_month)


def _select_tombstoned(store: Store, arrived: pl.DataFrame, deletions: pl.DataFrame) -> pl.DataFrame:
    rows = (
        arrived.unique(IDENTITY_COLUMNS)
        .unpivot(["id", "version_of"], index=[*IDENTITY_COLUMNS, "source"])
        .drop_nulls("value")
    )
    keys = compute_tombstone_keys(rows, pl.col("value"))
    return rows.filter(keys.is_in(get_tombstone_keys(deletions).implode()) | read_versions(store, keys).is_not_null())


def _resolve_aliases(store: Store, deletions: pl.DataFrame) -> pl.DataFrame:
    aliases = store.get_versions([_compute_alias_key(*row) for row in deletions.select("source", "id").iter_rows()])
    shared_ids = [bytes.fromhex(alias[_MARKER_END:].decode()).decode() if alias else None for alias in aliases]
    return deletions.with_columns(id=pl.Series(shared_ids, dtype=pl.String)).drop_nulls("id")


def _find_stored_posts(store: Store, deletions: pl.DataFrame, category: str | None) -> pl.DataFrame:
    """Look up `deletions` among the posts that name `category`."""
    rows = deletions.with_columns(category=pl.lit(category, pl.String), version_of=pl.lit(None, pl.String))
    rows = rows.with_columns(compute_post_keys(rows, pl.col("id")), compute_legacy_keys(rows))
    keys = pl.concat([rows["post"], resolve_legacy_keys(store, rows)["legacy_post"]])
    return pl.DataFrame({"post": keys, "version": read_versions(store, keys)}).drop_nulls()


def _compute_alias_key(source: str, post_id: str) -> bytes:
    return compute_digest((source, True, post_id), 16)  # no category is a Boolean, so no post has this key
