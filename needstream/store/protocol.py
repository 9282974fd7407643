"""The Store protocol, the format version check and the compare-and-swap loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

import msgspec

from needstream.core.errors import NeedstreamError
from needstream.store.keys import CATALOG_KEY

STORE_FORMAT_VERSION = 1
Value = TypeVar("Value")


class Store(Protocol):
    """Holds a queue of segments, blobs by key, and an index of post versions.

    Every method is atomic unless it states otherwise, and safe to retry after an unknown outcome.
    """

    location: str  # for messages; contains no password
    has_scorer_agents: bool  # whether scorer agents can share the store, and so are responsible for its forecasts

    def get_offset(self, stream: str) -> int | None:
        """Return the stored offset of `stream`, such as a Kafka partition, or None before its first append."""

    def get_offsets(self) -> dict[str, int]:
        """Return the offset of every stream. Atomic per stream, not across streams."""

    def append_segment(self, stream: str, expected_offset: int | None, offset: int, segment: bytes) -> bool:
        """Enqueue `segment` and advance `stream` to `offset`, but only if its current offset is `expected_offset`.

        Return False, and store nothing, if another writer has advanced it.
        """

    def list_segments(self) -> list[str]:
        """Return the names of the queued segments. A name is never reused."""

    def read_segment(self, name: str) -> bytes | None:
        """Return the segment, or None if it has been dropped."""

    def drop_segments(self, names: Sequence[str]) -> None: ...

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...

    def compare_and_swap(self, key: str, expected: bytes | None, value: bytes) -> bool:
        """Write `value` only if the blob equals `expected`, where None means missing. Return whether it was written."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def list_keys(self, prefix: str) -> list[str]:
        """Return the sorted keys that start with the literal `prefix`."""

    def get_versions(self, post_keys: Sequence[bytes]) -> list[bytes | None]:
        """Return the indexed version of each post, or None. A post key is 16 uniformly distributed bytes."""

    def upsert_max_versions(self, versions: Mapping[bytes, bytes]) -> None:
        """Set each post's version, unless the indexed one is greater. Versions are hexadecimal digits, of any length.

        Atomic per entry, not across entries.
        """

    def scan_versions(self) -> Iterator[Mapping[bytes, bytes]]:
        """Yield the whole version index in chunks. Not atomic, and an entry may be repeated."""

    def drop_versions(self, below: bytes, start: bytes = b"") -> None:
        """Delete the index entries with `start` <= version < `below`. Atomic per entry."""

    def get_size(self) -> int:
        """Return the number of bytes in use."""

    def close(self) -> None: ...


class FormatHeader(msgspec.Struct, frozen=True):
    """The part of the catalog that every release can read."""

    format: int
    unfinished: bool = False  # an export or import into the store is incomplete


def write_format_header(store: Store) -> None:
    """Write the header if the store has no catalog. Call it before the first data is written."""
    if store.get(CATALOG_KEY) is None:
        store.compare_and_swap(CATALOG_KEY, None, msgspec.json.encode(FormatHeader(STORE_FORMAT_VERSION)))


def check_format(store: Store) -> None:
    check_format_header(store.get(CATALOG_KEY), store.location)


def check_format_header(catalog: bytes | None, location: str) -> None:
    """Raise NeedstreamError if `catalog` is corrupt, has another format version or belongs to an unfinished copy."""
    try:
        header = msgspec.json.decode(catalog, type=FormatHeader) if catalog else FormatHeader(STORE_FORMAT_VERSION)
    except ValueError as error:
        raise NeedstreamError(f"{location} has a corrupt catalog ({error}). Restore it from a backup.") from error
    if header.format != STORE_FORMAT_VERSION:
        raise NeedstreamError(
            f"{location} has store format {header.format}, and this release reads {STORE_FORMAT_VERSION}. "
            "Upgrade needstream."
        )
    if header.unfinished:
        raise NeedstreamError(
            f"The export or import into {location} has not finished. Wait for it, or run it again if interrupted."
        )


def update_blob(
    store: Store,
    key: str,
    decode: Callable[[bytes | None], Value],
    update: Callable[[Value], Value],
    encode: Callable[[Value], bytes] = msgspec.json.encode,
) -> Value:
    """Replace the blob at `key` by compare-and-swap, retrying while other writers change it. Return the new value.

    `decode` receives None for a missing blob. `update` may run several times, and must not mutate its argument.
    Nothing is written if it returns an equal value, so a missing blob stays missing.
    """
    while True:
        stored = store.get(key)
        current = decode(stored)
        updated = update(current)
        if updated == current or store.compare_and_swap(key, stored, encode(updated)):
            return updated
