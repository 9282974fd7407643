"""Makes a store consistent after it lost an arbitrary part of its writes, so that Kafka can refill it.

Everything that is derived from posts is deleted. All other blobs stay: settings, categories, curation, erasures,
rankers and feedback. The caller has exclusive access to the store, and may repeat the reset after a crash.
"""

from contextlib import suppress

import msgspec
import polars as pl

from needstream.aggregates.catalog import (
    Catalog,
    ConcurrentModificationError,
    IngestCounts,
    TableMetadata,
    Tables,
    read_catalog,
)
from needstream.aggregates.deletions import select_markers
from needstream.aggregates.erasures import read_erasures
from needstream.aggregates.tables import (
    Segment,
    enqueue_segment,
    get_table_name,
    parse_generation,
    read_table_posts,
    write_table,
)
from needstream.forecast.repository import delete_forecasts
from needstream.posts.schema import DELETED
from needstream.store.keys import (
    CATALOG_KEY,
    EXCLUSION_REASONS_PREFIX,
    FILE_STREAM_PREFIX,
    REDACTION_STATE_KEY,
    SECTION_ERASURE_COUNT_KEY,
    SECTION_REDACTION_STATE_KEY,
    SETTINGS_KEY,
    TABLES_PREFIX,
)
from needstream.store.protocol import Store
from needstream.store.settings import ExtractionSettings, read_settings

_REQUEUE_STREAM = f"{FILE_STREAM_PREFIX}salvaged"


def reset_derived_data(store: Store, *, keep_posts: bool) -> None:
    """Reset the catalog, tables and forecasts of a store whose offsets and post versions are cleared.

    With `keep_posts`, queue every readable post again, and leave the months past retention unchanged.
    """
    previous = read_catalog(store)
    table_keys = store.list_keys(TABLES_PREFIX)
    generation = max([previous.generation, *map(parse_generation, table_keys)]) + 1
    catalog = Catalog(generation=generation, retention=previous.retention, rebuilt=previous.rebuilt)
    if keep_posts:
        expired_tables = _requeue_posts(store, previous, generation)
        expired_months = [month for tables in expired_tables.values() for month in tables]
        post_count = sum(table.posts for tables in expired_tables.values() for table in tables.values())
        # Compaction looks up tombstones only if the accounts show a deletion.
        has_markers = any(map(select_markers, store.scan_versions()))
        skipped = {DELETED: previous.accounts.skipped.get(DELETED, 1)} if has_markers else {}
        catalog = msgspec.structs.replace(
            catalog,
            tables=expired_tables,
            accounts=IngestCounts(read=post_count + sum(skipped.values()), counted=post_count, skipped=skipped),
            closed=previous.closed,
            retention_start_month=max(expired_months, default=-1) + 1,
        )
    else:
        store.drop_segments(store.list_segments())
    store.put(CATALOG_KEY, msgspec.json.encode(catalog))
    # A report section may have reverted to its unredacted value, so every redaction runs again.
    state_keys = [REDACTION_STATE_KEY, SECTION_ERASURE_COUNT_KEY, SECTION_REDACTION_STATE_KEY]
    store.delete([*table_keys, *store.list_keys(EXCLUSION_REASONS_PREFIX), *state_keys])
    delete_forecasts(store, from_month=catalog.retention_start_month)  # earlier ones cannot be computed again
    # Erased authors are hashed under the author key, so they would no longer match under a new one.
    if author_key := read_erasures(store).author_key:
        store.compare_and_swap(SETTINGS_KEY, None, msgspec.json.encode(ExtractionSettings(author_key=author_key)))


def _requeue_posts(store: Store, catalog: Catalog, generation: int) -> Tables:
    """Turn each readable table into a segment, and return copies of the tables that have no text.

    The catalog may be older than the tables, so tables that it does not name are read too.
    """
    versions = (read_settings(store) or ExtractionSettings()).versions
    expired_tables: Tables = {}
    names = [get_table_name(key) for key in store.list_keys(TABLES_PREFIX) if key.endswith("/posts")]
    for name in sorted(names, key=parse_generation):
        with suppress(ConcurrentModificationError):  # a chunk of the table is lost
            rows = read_table_posts(store, TableMetadata(name, "", 0, 0))
            if rows.select((pl.col("text") == "").all()).item():
                table = write_table(store, rows, generation, versions | {"text": "dropped"})
                months = expired_tables.setdefault(rows["category"][0], {})
                months[rows["month"][0]] = msgspec.structs.replace(table, has_text=False)
                continue
            # Rows of unknown models get no versions, so compaction extracts them again.
            row_versions = versions if name in catalog.list_table_names() else {}
            segment = Segment(rows, IngestCounts(read=rows.height, counted=rows.height), row_versions)
            enqueue_segment(store, _REQUEUE_STREAM, segment.to_bytes())
            store.delete(store.list_keys(f"{name}/"))
    return {category: dict(sorted(months.items())) for category, months in sorted(expired_tables.items())}
