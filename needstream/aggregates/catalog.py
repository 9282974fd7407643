"""The catalog: the single record that lists the current tables. Replacing it is what commits a change."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from needstream.core.errors import NeedstreamError
from needstream.core.months import to_month_number
from needstream.store.keys import CATALOG_KEY
from needstream.store.protocol import STORE_FORMAT_VERSION, Store, check_format_header, update_blob
from needstream.store.settings import ExtractionSettings

ERASED = "erased"  # a key of IngestCounts.skipped

Result = TypeVar("Result")


def describe_conflicts(conflict_count: int) -> str:
    return (
        f"{conflict_count:,} of the duplicates had a known id with other contents. The version with the latest "
        "edited_at, then the latest date, was kept. If they are different posts, load each file with its own --source."
    )


class IngestCounts(msgspec.Struct, frozen=True):
    """Input rows by outcome: read = counted + duplicate + skipped + dead_lettered.

    Attributes:
        read: All input rows.
        counted: Distinct posts in the tables.
        duplicate: Repeated posts and superseded versions.
        skipped: Valid rows that are not counted, by reason.
        dead_lettered: Invalid rows, and rows of months past retention.
        conflicts: The duplicates that had a known id and different content.
    """

    read: int = 0
    counted: int = 0
    duplicate: int = 0
    skipped: dict[str, int] = {}
    dead_lettered: int = 0
    conflicts: int = 0

    def add(self, other: "IngestCounts") -> "IngestCounts":
        return self._add_scaled(other, 1)

    def subtract(self, earlier: "IngestCounts") -> "IngestCounts":
        return self._add_scaled(earlier, -1)

    def _add_scaled(self, other: "IngestCounts", sign: int) -> "IngestCounts":
        skipped = Counter(self.skipped)
        skipped.update({reason: sign * count for reason, count in other.skipped.items()})
        totals = (name for name in self.__struct_fields__ if name != "skipped")
        return IngestCounts(
            skipped={reason: count for reason, count in sorted(skipped.items()) if count},
            **{name: getattr(self, name) + sign * getattr(other, name) for name in totals},
        )

    @property
    def balanced(self) -> bool:
        return self.read == self.counted + self.duplicate + sum(self.skipped.values()) + self.dead_lettered


class TableMetadata(msgspec.Struct, frozen=True):
    """Describes the table of one category and month."""

    name: str
    digest: str  # of the posts and the model versions; equal in any two stores with equal content
    posts: int
    words: int
    has_text: bool = True  # false once retention has dropped the text


Tables = dict[str, dict[int, TableMetadata]]  # by category and month


class Catalog(msgspec.Struct, frozen=True):
    """The committed state of a store. The field names are part of the stored format.

    Attributes:
        generation: The number of committed transactions.
        tables: Table metadata by category and month number.
        accounts: The counts of all compacted input.
        closed: The last month number that may be forecast.
        retention: The number of closed months that keep their text, or None for all.
        retention_start_month: Earlier months accept no posts, and their forecasts are final.
    """

    format: int = STORE_FORMAT_VERSION
    generation: int = 0
    tables: Tables = {}
    accounts: IngestCounts = IngestCounts()
    closed: int | None = None
    # Segments that are in the tables, and may still be in the queue.
    compacted_segments: tuple[str, ...] = msgspec.field(default=(), name="absorbed")
    erasures: int = 0  # the number of erasures that are applied to the tables
    erased: str | None = None  # the key prefix of the removal records and retractions
    retention: int | None = None
    retention_start_month: int = msgspec.field(default=0, name="kept_from")
    staged: dict[str, TableMetadata] = {}  # the output of a running rebuild, by current table name
    staged_versions: dict[str, str] = {}
    rebuilt: ExtractionSettings | None = None  # of the last rebuild; `finalize_compaction` applies them

    def list_tables(self) -> list[tuple[str, int, TableMetadata]]:
        return [(category, *item) for category, months in self.tables.items() for item in months.items()]

    def list_table_names(self) -> list[str]:
        """Return the name of the removal records, if any, and then the table names from the latest month back."""
        tables = sorted(self.list_tables(), key=lambda entry: -entry[1])
        return [*filter(None, [self.erased]), *(table.name for *_, table in tables)]


class ConcurrentModificationError(Exception):
    """Another process changed the store during an operation. Read the catalog again, and retry."""


def read_catalog(store: Store) -> Catalog:
    return _decode_catalog(store.get(CATALOG_KEY), store.location)


def update_catalog(store: Store, update: Callable[[Catalog], Catalog]) -> Catalog:
    """Apply `update` to the catalog by compare-and-swap. It may run several times."""
    return update_blob(store, CATALOG_KEY, lambda stored: _decode_catalog(stored, store.location), update)


def retry_on_conflict(store: Store, operation: Callable[[], Result]) -> Result:
    """Retry `operation` while other processes replace its tables. Raise NeedstreamError if a blob is lost.

    One failure under an unchanged catalog proves no loss: Redis may have rolled back during the attempt.
    """
    previous_failure = None
    while True:
        generation = read_catalog(store).generation
        try:
            return operation()
        except ConcurrentModificationError as error:
            failure = generation, str(error)
            if failure == previous_failure and read_catalog(store).generation == generation:
                raise NeedstreamError(f"{store.location} has lost {error}. Restore it from a backup.") from error
            previous_failure = failure


def close_months_through(store: Store, month: int, now: datetime | None = None) -> Catalog:
    """Close every month up to `month`, but never the current calendar month. Late posts are still merged."""
    month = min(month, to_month_number(now or datetime.now(UTC)) - 1)
    return update_catalog(
        store, lambda catalog: msgspec.structs.replace(catalog, closed=max(month, catalog.closed or month))
    )


def _decode_catalog(stored: bytes | None, location: str) -> Catalog:
    check_format_header(stored, location)
    return msgspec.json.decode(stored, type=Catalog) if stored else Catalog()
