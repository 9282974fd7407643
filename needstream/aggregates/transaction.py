"""An uncommitted catalog change. Readers see none of its tables before `commit`."""

from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from needstream.aggregates.catalog import (
    ERASED,
    Catalog,
    ConcurrentModificationError,
    IngestCounts,
    TableMetadata,
    update_catalog,
)
from needstream.aggregates.removals import (
    RetractionCollector,
    read_removal_records,
    read_retractions,
    write_removal_records,
)
from needstream.aggregates.tables import write_table
from needstream.posts.schema import DELETED
from needstream.store.protocol import Store
from needstream.store.settings import ExtractionSettings, read_settings


class CatalogTransaction:
    """Create one only after `finalize_compaction` has run on the same catalog."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self.store, self.catalog = store, catalog
        self.settings = read_settings(store) or ExtractionSettings()
        self.tables = {(category, month): table for category, month, table in catalog.list_tables()}
        records = read_removal_records(store, catalog)
        # The column `deleted` distinguishes a deletion at the source from an erasure.
        self.removal_records = self._previous_records = (
            records if "deleted" in records else records.with_columns(deleted=False)
        )
        self.retractions = RetractionCollector()

    def write_month(self, category: str, month: int, rows: pl.DataFrame, *, has_text: bool = True) -> None:
        """Replace the table of `category` and `month` with `rows`, or drop it if `rows` is empty."""
        self.tables.pop((category, month), None)
        if rows.height:
            versions = self.settings.versions | ({} if has_text else {"text": "dropped"})
            table = write_table(self.store, rows, self.catalog.generation, versions)
            self.tables[category, month] = msgspec.structs.replace(table, has_text=has_text)

    def count_newly_erased(self) -> IngestCounts:
        """Return the change that moves removed posts from `counted` to `skipped`. Deletion takes precedence."""
        return _count_removed_posts(self.removal_records).subtract(_count_removed_posts(self._previous_records))

    def commit(
        self, counts: IngestCounts | None = None, compacted_segments: Sequence[str] = (), **changes: Any
    ) -> Catalog:
        """Raise ConcurrentModificationError if another process has committed since this transaction began."""
        base = self.catalog
        retracted = self.retractions.build_frame(base.generation + 1)
        if retracted.height or not self.removal_records.equals(self._previous_records):
            retractions = pl.concat([read_retractions(self.store, base), retracted])
            changes["erased"] = write_removal_records(self.store, self.removal_records, base.generation, retractions)
        tables: dict[str, dict[int, TableMetadata]] = {}
        for category, month in sorted(self.tables):
            tables.setdefault(category, {})[month] = self.tables[category, month]
        names = {table.name for table in self.tables.values()}

        def apply_changes(current: Catalog) -> Catalog:
            if current.generation != base.generation:
                raise ConcurrentModificationError
            return msgspec.structs.replace(
                current,
                generation=base.generation + 1,
                tables=tables,
                accounts=current.accounts.add(counts or IngestCounts()),
                compacted_segments=tuple(compacted_segments),
                staged={name: table for name, table in current.staged.items() if name in names},
                **changes,
            )

        return update_catalog(self.store, apply_changes)


def _count_removed_posts(records: pl.DataFrame) -> IngestCounts:
    removed_count, deleted_count = records["post"].n_unique(), records.filter("deleted")["post"].n_unique()
    return IngestCounts(counted=-removed_count, skipped={ERASED: removed_count - deleted_count, DELETED: deleted_count})
