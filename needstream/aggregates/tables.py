"""The encodings of segments and tables.

A segment is one extracted batch, queued for compaction. A table is one category's month in two parts: its posts in a
fixed order, and the aggregates of each keyphrase.
"""

import hashlib
import io
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import polars as pl

from needstream.aggregates.catalog import ConcurrentModificationError, IngestCounts, TableMetadata
from needstream.aggregates.deduplication import ARRIVAL_SCHEMA
from needstream.posts.identity import CONTENT_VERSION
from needstream.posts.schema import DELETION_SCHEMA
from needstream.store.keys import TABLES_PREFIX
from needstream.store.protocol import Store
from needstream.text.lemmas import compute_keyphrase_keys

# Read as null where a table or segment of release 0.1.0, or an empty segment, lacks them.
_OPTIONAL_COLUMNS = {"id": pl.String, "source": pl.String, "version_of": pl.String, "legacy_post": pl.Binary}
CHUNK_BYTES = 32 << 20  # Redis refuses a value over 512 MB, and blocks other clients while it copies one


def encode_frame(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression_level=1, statistics=False)
    return buffer.getvalue()


def decode_frame(encoded: bytes, columns: Sequence[str] | None = None) -> pl.DataFrame:
    if columns is None:
        return pl.read_parquet(encoded)
    optional = _OPTIONAL_COLUMNS.keys() & columns
    missing = optional - pl.read_parquet_schema(encoded).keys() if optional else optional
    frame = pl.read_parquet(encoded, columns=[name for name in columns if name not in missing])
    return add_missing_columns(frame, missing).select(columns) if missing else frame


def add_missing_columns(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return frame.with_columns(pl.lit(None, _OPTIONAL_COLUMNS[name]).alias(name) for name in names if name not in frame)


class _EncodedSegment(msgspec.Struct):
    accounts: IngestCounts
    versions: dict[str, str]
    rows: bytes
    deletions: bytes = b""
    uncounted_edits: bytes = b""


@dataclass(frozen=True)
class Segment:
    """`accounts.counted` includes every post that produced a row; compaction reclassifies the duplicates."""

    rows: pl.DataFrame
    accounts: IngestCounts
    versions: dict[str, str]  # of the models and rules that produced the rows
    deletions: pl.DataFrame = field(default_factory=DELETION_SCHEMA.to_frame)
    uncounted_edits: pl.DataFrame = field(default_factory=ARRIVAL_SCHEMA.to_frame)  # see `deduplication`

    def to_bytes(self) -> bytes:
        deletions, edits = (
            encode_frame(frame) if frame.height else b"" for frame in (self.deletions, self.uncounted_edits)
        )
        return msgspec.msgpack.encode(
            _EncodedSegment(self.accounts, self.versions, encode_frame(self.rows), deletions, edits)
        )

    @staticmethod
    def from_bytes(stored: bytes, columns: Sequence[str] | None = None) -> "Segment":
        encoded = msgspec.msgpack.decode(stored, type=_EncodedSegment)
        deletions = decode_frame(encoded.deletions) if encoded.deletions else DELETION_SCHEMA.to_frame()
        edits = decode_frame(encoded.uncounted_edits) if encoded.uncounted_edits else ARRIVAL_SCHEMA.to_frame()
        return Segment(decode_frame(encoded.rows, columns), encoded.accounts, encoded.versions, deletions, edits)


def read_segment(store: Store, name: str, columns: Sequence[str] | None = None) -> Segment:
    """Raise ConcurrentModificationError if the segment has been dropped."""
    if (stored := store.read_segment(name)) is None:
        raise ConcurrentModificationError(f"segment {name}")
    return Segment.from_bytes(stored, columns)


def enqueue_segment(store: Store, stream: str, encoded: bytes) -> None:
    """Append to a stream whose offset is its segment count, retrying while other writers advance it."""
    while not store.append_segment(stream, offset := store.get_offset(stream), (offset or 0) + 1, encoded):
        pass


def aggregate_keyphrases(posts: pl.DataFrame) -> pl.DataFrame:
    """Return a row per spelling of each keyphrase: the post count, and the row index and usage bits of each post.

    A post counts once for a keyphrase, under its first spelling, so a keyphrase is the sum of its spellings.
    """
    mentions = posts.select(pl.int_range(pl.len(), dtype=pl.UInt32).alias("rows"), "usage", spelling="keyphrases")
    mentions = mentions.explode("spelling", "usage", empty_as_null=False)
    spellings = mentions["spelling"].unique()
    keys = pl.DataFrame({"spelling": spellings, "key": compute_keyphrase_keys(spellings)})
    mentions = mentions.join(keys, on="spelling", maintain_order="left")
    mentions = mentions.unique(["rows", "key"], keep="first", maintain_order=True)
    by_spelling = mentions.group_by("spelling").agg(pl.col("key").first(), pl.len().alias("posts"), "rows", "usage")
    return by_spelling.sort("key", "spelling")


def write_table(store: Store, rows: pl.DataFrame, generation: int, versions: dict[str, str]) -> TableMetadata:
    """Store a month under a new name. It takes effect only when a catalog after `generation` lists it."""
    posts = rows.sort(CONTENT_VERSION, "post")
    name = create_table_name(generation)
    _write_part(store, f"{name}/posts", encode_frame(posts))
    _write_part(store, f"{name}/keyphrases", encode_frame(aggregate_keyphrases(posts)))
    content_versions = posts.select(CONTENT_VERSION).to_series().to_list()
    contents = msgspec.msgpack.encode((versions, posts["post"].to_list(), content_versions), order="sorted")
    return TableMetadata(name, hashlib.sha256(contents).hexdigest()[:16], posts.height, int(posts["words"].sum()))


def read_table_posts(store: Store, table: TableMetadata, columns: Sequence[str] | None = None) -> pl.DataFrame:
    return decode_frame(read_table_part(store, table, "posts"), columns)


def read_table_keyphrases(store: Store, table: TableMetadata, columns: Sequence[str] | None = None) -> pl.DataFrame:
    return decode_frame(read_table_part(store, table, "keyphrases"), columns)


def read_table_part(store: Store, table: TableMetadata, part: str) -> bytes:
    chunks: list[bytes] = []
    while not chunks or len(chunks[-1]) == CHUNK_BYTES:
        if (chunk := store.get(_get_chunk_key(f"{table.name}/{part}", len(chunks)))) is None:
            raise ConcurrentModificationError(table.name)
        chunks.append(chunk)
    return b"".join(chunks)


def _write_part(store: Store, name: str, encoded: bytes) -> None:
    """Write in chunks. The last is shorter than CHUNK_BYTES, possibly empty, and so marks the end."""
    for chunk_index, start in enumerate(range(0, len(encoded) + 1, CHUNK_BYTES)):
        store.put(_get_chunk_key(name, chunk_index), encoded[start : start + CHUNK_BYTES])


def _get_chunk_key(name: str, chunk_index: int) -> str:
    return f"{name}.{chunk_index}" if chunk_index else name


def create_table_name(generation: int) -> str:
    return f"{TABLES_PREFIX}{generation}-{uuid.uuid4().hex[:16]}"


def get_table_name(key: str) -> str:
    """'tables/3-ab12/posts.1' -> 'tables/3-ab12'."""
    return key.rpartition("/")[0]


def parse_generation(key: str) -> int:
    """'tables/3-ab12/posts' -> 3."""
    return int(key.removeprefix(TABLES_PREFIX).partition("-")[0])
