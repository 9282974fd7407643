"""Copies a store to an empty one, while workers continue to write to the source.

The copy is a consistent snapshot: a catalog, the segments queued at that time, and the stream offsets. The version
index is rebuilt from the copied tables, since the source's index has advanced by then.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
import polars as pl

from needstream.aggregates.catalog import (
    Catalog,
    ConcurrentModificationError,
    IngestCounts,
    read_catalog,
    retry_on_conflict,
)
from needstream.aggregates.deduplication import (
    ARRIVAL_SCHEMA,
    IDENTITY_COLUMNS,
    get_min_version,
    select_uncounted_edits,
    update_version_index,
)
from needstream.aggregates.deletions import select_markers
from needstream.aggregates.removals import read_removal_records
from needstream.aggregates.tables import Segment, enqueue_segment, get_table_name, read_table_posts
from needstream.core.errors import NeedstreamError
from needstream.core.progress import Progress, discard_progress
from needstream.ingest.compaction import compact
from needstream.store.connection import connect_store, open_store
from needstream.store.keys import (
    CATALOG_KEY,
    DEPLOYMENT_KEY,
    ERASURES_KEY,
    FILE_STREAM_PREFIX,
    KAFKA_PREFIX,
    LATEST_REVISIONS_PREFIX,
    REDACTION_STATE_KEY,
    SETTINGS_KEY,
    STORE_ID_KEY,
    TABLES_PREFIX,
)
from needstream.store.protocol import STORE_FORMAT_VERSION, FormatHeader, Store
from needstream.upkeep.redaction import redact_derived_data

_UNFINISHED_HEADER = msgspec.json.encode(FormatHeader(STORE_FORMAT_VERSION, unfinished=True))
# These blobs refer to other blobs, or record how far those are filled, so they are copied first.
_POINTER_PREFIXES = (LATEST_REVISIONS_PREFIX, KAFKA_PREFIX)
_COPY_STREAM = "copy"
_FILE_STREAM = f"{FILE_STREAM_PREFIX}copied"
_MAX_SNAPSHOT_ATTEMPTS = 200


@dataclass(frozen=True)
class _Snapshot:
    catalog: Catalog
    segments: list[str]
    offsets: dict[str, int]


def copy_workspace(source: str | Path, target: str | Path, progress: Progress = discard_progress) -> Catalog:
    """Copy the workspace at `source` to the empty `target`. Workers may keep writing to `source`.

    No command opens `target` until the copy is complete. Repeat an interrupted copy.

    Args:
        source: A directory or a Redis URL.
        target: A directory or a Redis URL. It is created if it is missing.
        progress: Called with a stage name, the completed count and the total.

    Returns:
        The catalog of `target`.

    Raises:
        NeedstreamError: If `source` has no posts, or `target` is not empty.

    Examples:
        >>> catalog = needstream.copy_workspace("needstream-workspace", "backup")
        >>> list(catalog.tables)
        ['headphones', 'snack bars']
    """
    with closing(open_store(source)) as source_store, closing(connect_store(target, create=True)) as target_store:
        return copy_store(source_store, target_store, progress)


def copy_store(source: Store, target: Store, progress: Progress = discard_progress) -> Catalog:
    """Like `copy_workspace`, for open stores."""
    if not (read_catalog(source).accounts.read or source.list_segments()):
        raise NeedstreamError(f"{source.location} holds no posts, so there is nothing to copy.")
    _reserve_target(target)
    pointers = [name for prefix in _POINTER_PREFIXES for name in source.list_keys(prefix)]
    _copy_blobs(source, target, pointers)
    excluded_keys = {CATALOG_KEY, REDACTION_STATE_KEY, STORE_ID_KEY, *pointers}
    _copy_blobs(
        source,
        target,
        (name for name in source.list_keys("") if name not in excluded_keys and not name.startswith(TABLES_PREFIX)),
    )
    copied_tables: set[str] = set()
    snapshot = retry_on_conflict(source, lambda: _copy_snapshot(source, target, copied_tables, progress))
    # These only grow, and must not be older than the tables.
    _copy_blobs(source, target, (SETTINGS_KEY, ERASURES_KEY))

    catalog = msgspec.structs.replace(snapshot.catalog, compacted_segments=(), staged={})
    _rebuild_version_index(source, target, catalog)
    empty_segment = Segment(pl.DataFrame(schema=ARRIVAL_SCHEMA), IngestCounts(), {}).to_bytes()
    for stream in snapshot.offsets.keys() | _get_topic_offsets(target):
        target.append_segment(stream, target.get_offset(stream), snapshot.offsets.get(stream, 0), empty_segment)
    # Recovery must know that the store has posts that Kafka lacks.
    if any(stream.startswith(FILE_STREAM_PREFIX) for stream in source.get_offsets()):
        target.append_segment(_FILE_STREAM, target.get_offset(_FILE_STREAM), 1, empty_segment)
    if not target.compare_and_swap(CATALOG_KEY, _UNFINISHED_HEADER, msgspec.json.encode(catalog)):
        raise NeedstreamError(f"Another process wrote to {target.location} during the copy. Empty it and start again.")
    catalog = compact(target)
    redact_derived_data(target)
    return catalog


def _rebuild_version_index(source: Store, target: Store, catalog: Catalog) -> None:
    update_version_index(target, read_removal_records(target, catalog), catalog.retention_start_month)
    for *_, table in catalog.list_tables():
        update_version_index(target, read_table_posts(target, table, IDENTITY_COLUMNS), catalog.retention_start_month)
    for entries in source.scan_versions():
        target.upsert_max_versions(select_markers(entries))
        # If the snapshot has the post, its uncounted edit came later, and must supersede it when it is consumed again.
        edits = select_uncounted_edits(entries)
        known_versions = target.get_versions(list(edits))
        target.upsert_max_versions(
            {key: edits[key] for key, version in zip(edits, known_versions, strict=True) if version is None}
        )


def _reserve_target(target: Store) -> None:
    """Mark an empty `target` as unfinished, or clear the remains of an interrupted copy."""
    if target.get(CATALOG_KEY) == _UNFINISHED_HEADER:
        target.delete([name for name in target.list_keys("") if name not in (CATALOG_KEY, STORE_ID_KEY)])
        target.drop_versions(get_min_version(0xFFFFF))
        return
    # An idle agent writes these two keys.
    has_data = set(target.list_keys("")) - {STORE_ID_KEY, DEPLOYMENT_KEY} or target.list_segments()
    if has_data or not target.compare_and_swap(CATALOG_KEY, None, _UNFINISHED_HEADER):
        raise NeedstreamError(
            f"{target.location} is not empty, and a copy never overwrites. Set target to a new directory, or a Redis "
            "that is empty under its ?prefix= and that no worker uses yet."
        )
    target.delete([DEPLOYMENT_KEY])


def _copy_snapshot(source: Store, target: Store, copied_tables: set[str], progress: Progress) -> _Snapshot:
    """Copy the segments and tables. A retry after a concurrent compaction skips `copied_tables`."""
    snapshot = _read_consistent_snapshot(source)
    target.drop_segments(target.list_segments())
    for name in snapshot.segments:
        if (segment := source.read_segment(name)) is None:
            raise ConcurrentModificationError(f"segment {name}")
        enqueue_segment(target, _COPY_STREAM, segment)
    tables = snapshot.catalog.list_table_names()
    for table_count, table in enumerate(tables, start=1):
        if table not in copied_tables:
            if (
                not _copy_blobs(source, target, source.list_keys(f"{table}/"))
                or table not in read_catalog(source).list_table_names()
            ):
                raise ConcurrentModificationError(table)
            copied_tables.add(table)
        progress("Copying months", table_count, len(tables))
    target.delete([name for name in target.list_keys(TABLES_PREFIX) if get_table_name(name) not in tables])
    return snapshot


def _read_consistent_snapshot(source: Store) -> _Snapshot:
    """If the offsets keep advancing, return slightly old ones: some posts are then consumed again as duplicates."""
    for attempt in count():
        offsets, catalog = _get_topic_offsets(source), read_catalog(source)
        segments = [name for name in source.list_segments() if name not in catalog.compacted_segments]
        if read_catalog(source).generation == catalog.generation and (
            _get_topic_offsets(source) == offsets or attempt > _MAX_SNAPSHOT_ATTEMPTS
        ):
            break
    return _Snapshot(catalog, segments, offsets)


def _get_topic_offsets(store: Store) -> dict[str, int]:
    """Omit the streams of files, which only save work when a file is loaded again."""
    return {
        name: offset
        for name, offset in store.get_offsets().items()
        if not name.startswith((FILE_STREAM_PREFIX, _COPY_STREAM))
    }


def _copy_blobs(source: Store, target: Store, names: Iterable[str]) -> int:
    """Return the number of `names` that still existed."""
    copied_count = 0
    for name in names:
        if (value := source.get(name)) is not None:
            target.put(name, value)
            copied_count += 1
    return copied_count
