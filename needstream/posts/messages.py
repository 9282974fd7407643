"""Encode and decode posts as Kafka messages. A message is parsed exactly like the same JSON in a file."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
import polars as pl
import polars.selectors as cs

from needstream.posts.identity import OccurrenceCounter
from needstream.posts.json_records import parse_json_records
from needstream.posts.mapping import SchemaMatcher
from needstream.posts.normalization import normalize_dated_posts
from needstream.posts.schema import DELETED_TEXT, POST_SCHEMA, PostBatch
from needstream.posts.sources import PLAIN, VENDORS

_MATCHER = SchemaMatcher((*VENDORS, PLAIN), ("text", "date"), {})


def decode_messages(
    values: Sequence[bytes | None],
    locations: Sequence[str],
    now: datetime,
    retention_start_month: int = 0,
    occurrence_counter: OccurrenceCounter | None = None,
) -> PostBatch:
    """Decode `values`, rejecting invalid ones instead of raising. A page or list of posts gives one row per post.

    Identical rows without id and author are distinguished by `locations`, which must be stable across re-reads, or are
    numbered by `occurrence_counter` as in a file.
    """
    return normalize_dated_posts(
        parse_json_records(values, locations.__getitem__, _MATCHER),
        None,
        now,
        occurrence_counter=occurrence_counter,
        retention_start_month=retention_start_month,
    )


def build_message_rows(batch: PostBatch) -> pl.DataFrame:
    """Return the batch's posts, then a plain row that reads back as each of its deletions and skipped edits.

    A skipped edit may be private, so its row has no text, and is read back as skipped for that reason.
    """
    deletions = batch.deletions.with_columns(text=pl.lit(DELETED_TEXT))
    edits = batch.skipped_edits.select("id", "source", "category", "date", "edited_at", "version_of", text=pl.lit(""))
    return pl.concat([batch.posts, deletions, edits], how="diagonal")


def encode_posts(posts: pl.DataFrame) -> list[bytes]:
    """Return one JSON object per post, without its null optional fields. Decoding them gives the same frame."""
    names = POST_SCHEMA.names()
    rows = posts.select(names).with_columns(cs.datetime().dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")).iter_rows()
    return [
        msgspec.json.encode(
            {name: value for name, value in zip(names, row, strict=True) if value is not None or name == "date"}
        )
        for row in rows
    ]
