"""Merges queued segments and erasures into the monthly tables. Safe under concurrent runs and crashes.

1. Write new tables under new names. A crash leaves them unreferenced, and step 5 deletes them later.
2. Commit the catalog, unless another process did. It now lists the new tables and the compacted segments.
3. Update the version index with the compacted segments' versions and tombstones.
4. Drop those segments. After a crash in step 3 or 4, the next compaction starts by repeating both.
5. Delete the tables that no catalog can reference any more.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

import polars as pl

from needstream.aggregates.catalog import Catalog, IngestCounts, read_catalog, retry_on_conflict
from needstream.aggregates.deduplication import (
    ARRIVAL_SCHEMA,
    IDENTITY_COLUMNS,
    apply_legacy_keys,
    resolve_legacy_keys,
    resolve_versions,
    update_version_index,
)
from needstream.aggregates.deletions import find_deleted_posts, write_markers
from needstream.aggregates.erasures import (
    ERASURE_COLUMNS,
    Erasure,
    Erasures,
    has_pending_erasures,
    read_erasures,
    record_erasures,
)
from needstream.aggregates.identity import get_version_month
from needstream.aggregates.removals import build_removal_records
from needstream.aggregates.spill import group_by_month
from needstream.aggregates.tables import (
    Segment,
    add_missing_columns,
    get_table_name,
    parse_generation,
    read_segment,
    read_table_posts,
)
from needstream.aggregates.transaction import CatalogTransaction
from needstream.core.parallel import map_in_threads
from needstream.posts.schema import DELETION_SCHEMA
from needstream.store.keys import TABLES_PREFIX
from needstream.store.protocol import Store
from needstream.store.settings import ExtractionSettings, apply_rebuild_settings

POSTS_PER_ROUND = 1_000_000

Reextractor = Callable[[pl.DataFrame], pl.DataFrame]
ReextractorLoader = Callable[[ExtractionSettings], Reextractor]
TableKey = tuple[str, int]  # category and month
_MergeTask = tuple[TableKey, list[pl.DataFrame]]  # the list is empty for a table that only loses rows


@dataclass(frozen=True)
class _Arrivals:
    """The identifying columns of one round's segments."""

    segment_count: int
    rows: pl.DataFrame  # includes the uncounted edits; `post` is the key in the version index
    legacy_keys: pl.DataFrame
    deletions: pl.DataFrame
    counts: IngestCounts


@dataclass(frozen=True)
class _RemovalCriteria:
    """What one round removes from the tables."""

    superseded_versions: pl.DataFrame
    erasures: Erasures
    deleted_keys: pl.Series


def compact_segments(
    store: Store,
    load_reextractor: ReextractorLoader,
    on_rows: Callable[[int], None] = lambda row_count: None,
    threads: int | None = 1,
) -> Catalog:
    """Return once the tables contain every segment that was queued at the call, and no erased post.

    `load_reextractor` is called only for a segment with other model versions, such as one that was being extracted
    during a rebuild. `ingest.compaction.compact` supplies it. `on_rows` receives the round's merged row count.
    """
    queued_names = set(store.list_segments())

    def run_round_if_due() -> bool:
        catalog = read_catalog(store)
        finalize_compaction(store, catalog)
        names = [name for name in store.list_segments() if name in queued_names]
        if is_due := bool(names) or has_pending_erasures(store, catalog):
            _run_round(CatalogTransaction(store, catalog), names, load_reextractor, on_rows, threads)
        return is_due

    while retry_on_conflict(store, run_round_if_due):
        pass
    return read_catalog(store)


def finalize_compaction(store: Store, catalog: Catalog) -> None:
    """Run steps 3 to 5, and the last step of a rebuild. Idempotent."""
    if catalog.rebuilt:
        apply_rebuild_settings(store, catalog.rebuilt)
    blobs = filter(None, map(store.read_segment, catalog.compacted_segments))
    if segments := [Segment.from_bytes(blob, ARRIVAL_SCHEMA.names()) for blob in blobs]:
        arrivals = _collect_arrivals(store, segments)
        update_version_index(store, arrivals.rows, catalog.retention_start_month)
        write_markers(store, arrivals.rows, arrivals.deletions)
    store.drop_segments(catalog.compacted_segments)
    referenced = {*catalog.list_table_names(), *(table.name for table in catalog.staged.values())}
    unreferenced = (key for key in store.list_keys(TABLES_PREFIX) if get_table_name(key) not in referenced)
    store.delete([key for key in unreferenced if parse_generation(key) < catalog.generation])


def _run_round(
    transaction: CatalogTransaction,
    queued_names: Sequence[str],
    load_reextractor: ReextractorLoader,
    on_rows: Callable[[int], None],
    threads: int | None,
) -> None:
    """Run steps 1 and 2 for the first segments of `queued_names`."""
    store, catalog, erasures = transaction.store, transaction.catalog, read_erasures(transaction.store)
    arrivals = _collect_arrivals(store, list(_read_round_identities(store, queued_names)))
    names = queued_names[: arrivals.segment_count]
    resolution = resolve_versions(store, arrivals.rows, arrivals.counts, catalog.retention_start_month)
    superseded = resolution.superseded_versions

    previously_deleted = transaction.removal_records.filter("deleted").select("post")
    deleted = find_deleted_posts(store, catalog, arrivals.rows, resolution.winners, arrivals.deletions)
    deleted = deleted.join(previously_deleted, on="post", how="anti")
    criteria = _RemovalCriteria(superseded, erasures, pl.concat([previously_deleted["post"], deleted["post"]]))

    stale_keys = _find_stale_tables(transaction, pl.concat([superseded, deleted]), erasures)
    frames = _read_segment_rows(transaction, names, arrivals.legacy_keys, load_reextractor)
    winning_frames = _select_winning_rows(store, frames, resolution.winners, erasures)
    tasks = _generate_merge_tasks(winning_frames, arrivals.rows["month"], stale_keys)
    _merge_months(transaction, tasks, criteria, on_rows, threads)
    transaction.commit(resolution.counts.add(transaction.count_newly_erased()), names, erasures=len(erasures))


def _read_round_identities(store: Store, names: Sequence[str]) -> Iterator[Segment]:
    """Yield segments with the columns of ARRIVAL_SCHEMA, until they total POSTS_PER_ROUND rows."""
    row_count = 0
    for name in names:
        yield (segment := read_segment(store, name, ARRIVAL_SCHEMA.names()))
        row_count += segment.rows.height + segment.uncounted_edits.height
        if row_count >= POSTS_PER_ROUND:
            return


def _collect_arrivals(store: Store, segments: Sequence[Segment]) -> _Arrivals:
    frames = (frame for segment in segments for frame in (segment.rows, segment.uncounted_edits))
    rows = pl.concat([ARRIVAL_SCHEMA.to_frame(), *frames], rechunk=True)
    deletions = pl.concat([DELETION_SCHEMA.to_frame(), *(segment.deletions for segment in segments)], rechunk=True)
    counts = reduce(IngestCounts.add, (segment.accounts for segment in segments), IngestCounts())
    legacy_keys = resolve_legacy_keys(store, rows)
    return _Arrivals(len(segments), apply_legacy_keys(rows, legacy_keys), legacy_keys, deletions, counts)


def _find_stale_tables(
    transaction: CatalogTransaction, removed_versions: pl.DataFrame, erasures: Erasures
) -> set[TableKey]:
    """Return the tables that may contain one of `removed_versions`, or that contain a newly erased post."""
    months = set(removed_versions.select(get_version_month(pl.col("version"))).to_series())
    has_new_erasures = len(erasures) != transaction.catalog.erasures
    columns = (*ERASURE_COLUMNS, "version_of")
    return {
        (category, month)
        for (category, month), table in transaction.tables.items()
        if month in months
        or (has_new_erasures and _match_erasures(read_table_posts(transaction.store, table, columns), erasures).any())
    }


def _read_segment_rows(
    transaction: CatalogTransaction,
    names: Sequence[str],
    legacy_keys: pl.DataFrame,
    load_reextractor: ReextractorLoader,
) -> Iterator[pl.DataFrame]:
    get_reextractor = cache(partial(load_reextractor, transaction.settings))
    for name in names:
        if (segment := read_segment(transaction.store, name)).rows.height:
            rows = apply_legacy_keys(add_missing_columns(segment.rows, ["version_of", "legacy_post"]), legacy_keys)
            yield rows if segment.versions == transaction.settings.versions else get_reextractor()(rows)


def _select_winning_rows(
    store: Store, frames: Iterable[pl.DataFrame], winners: pl.DataFrame, erasures: Erasures
) -> Iterator[pl.DataFrame]:
    for rows in frames:
        _erase_other_versions(store, rows, erasures)  # before the join, since a losing version may be the erased one
        yield rows.join(winners, on=IDENTITY_COLUMNS, how="semi")


def _generate_merge_tasks(
    frames: Iterable[pl.DataFrame], months: pl.Series, stale_keys: set[TableKey]
) -> Iterator[_MergeTask]:
    """Yield one task for each table that gains rows or is in `stale_keys`."""
    remaining_keys = set(stale_keys)
    for category, month, rows in group_by_month(frames, months):
        remaining_keys.discard((category, month))
        yield (category, month), [rows]
    yield from ((table_key, []) for table_key in remaining_keys)


def _merge_months(
    transaction: CatalogTransaction,
    tasks: Iterable[_MergeTask],
    criteria: _RemovalCriteria,
    on_rows: Callable[[int], None],
    threads: int | None,
) -> None:
    """Run `tasks`, and update the removal records of `transaction`."""
    previous_records = transaction.removal_records.drop("deleted")
    records = [
        previous_records.join(criteria.superseded_versions, on=IDENTITY_COLUMNS, how="anti", maintain_order="left")
    ]
    merged_count = 0
    for row_count, removed in map_in_threads(lambda task: _merge_month(transaction, *task, criteria), tasks, threads):
        if removed.height:
            _erase_other_versions(transaction.store, removed, criteria.erasures)
            records.append(build_removal_records(removed))
        on_rows(merged_count := merged_count + row_count)
    unique_records = pl.concat(records).unique(["post", "quote"], maintain_order=True)
    transaction.removal_records = unique_records.with_columns(
        deleted=pl.col("post").is_in(criteria.deleted_keys.implode())
    )


def _merge_month(
    transaction: CatalogTransaction, table_key: TableKey, added: list[pl.DataFrame], criteria: _RemovalCriteria
) -> tuple[int, pl.DataFrame]:
    """Return the row count of `added`, and the erased or deleted rows. Threads may merge different tables at once."""
    table = transaction.tables.get(table_key)
    stored = add_missing_columns(read_table_posts(transaction.store, table), ["version_of"]) if table else None
    retained = [] if stored is None else [stored.join(criteria.superseded_versions, on=IDENTITY_COLUMNS, how="anti")]
    rows = pl.concat([*retained, *added], how="diagonal").unique("post", keep="first")
    is_removed = rows["post"].is_in(criteria.deleted_keys.implode()) | _match_erasures(rows, criteria.erasures)
    removed = rows.filter(is_removed)
    if removed.height:
        rows = rows.filter(~is_removed)
        retained = [frame.join(removed, on="post", how="anti") for frame in retained]
    transaction.retractions.add_month(stored, rows, criteria.superseded_versions["post"])
    if not (table and rows.height == retained[0].height == table.posts):
        transaction.write_month(*table_key, rows, has_text=table.has_text if table else True)
    return sum(map(len, added)), removed


def _match_erasures(rows: pl.DataFrame, erasures: Erasures) -> pl.Series:
    """Return whether each row is erased, under its own id or the one that its versions share."""
    if not erasures:
        return pl.repeat(False, rows.height, eager=True)
    by_shared_id = rows.with_columns(id="version_of").select(erasures.is_erased).to_series()
    return rows.select(erasures.is_erased).to_series() | by_shared_id.fill_null(False)


def _erase_other_versions(store: Store, rows: pl.DataFrame, erasures: Erasures) -> None:
    """Extend an erasure of one version's id to the shared id. The next round applies it."""
    if erasures and (versions := rows.drop_nulls("version_of")).height:
        erased = versions.with_columns(author=pl.lit(None, pl.UInt64)).filter(erasures.is_erased)
        if erased.height:
            record_erasures(store, [Erasure(*row) for row in erased.select("version_of", "source").iter_rows()])
