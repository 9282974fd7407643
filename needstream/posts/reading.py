"""Read posts from files, directories, standard input or a data frame: in batches, or all at once."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.dates import infer_column_date_order, requires_date_order
from needstream.posts.delimited import read_delimited_batches
from needstream.posts.files import (
    UNICODE_ENCODINGS,
    InputFile,
    detect_encoding,
    find_files,
    open_text,
    read_encoding_sample,
)
from needstream.posts.frames import read_frame_batches, read_parquet_batches, read_workbook_batches
from needstream.posts.identity import (
    OccurrenceCounter,
    get_tombstone_keys,
    identify_posts,
    identify_skipped_edits,
    select_current_versions,
)
from needstream.posts.json_records import read_json_batches
from needstream.posts.limits import BATCH_BYTES, BATCH_ROWS
from needstream.posts.mapping import ColumnMapping, SchemaMatcher
from needstream.posts.normalization import EXPIRED, normalize_dated_posts, normalize_undated_posts
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.posts.options import ReadOptions as ReadOptions
from needstream.posts.raw_batches import RawBatch
from needstream.posts.schema import DELETED, DELETION_SCHEMA, POST_SCHEMA, PostBatch, Rejected
from needstream.posts.sources import PLAIN, VENDORS

_HEAD_BYTES = 1 << 16
_JSON_START = rb'\{\s*["}]|\[\s*[{\]]'
_JSON_LINES_START = rb"\{[^\r\n]*(?:\}[ \t]*[\r\n]|[\r\n]+\{)"

Inputs = Sequence[str | Path] | str | Path | pl.DataFrame


def read_file_batches(file: InputFile, matcher: SchemaMatcher, encoding: str | None) -> Iterator[RawBatch]:
    """Read `file` in the format that its first bytes indicate, whatever its extension."""
    head = file.read_head(_HEAD_BYTES)
    start = head.replace(b"\0", b"").lstrip(
        b"\xef\xbb\xbf\xff\xfe \t\r\n"
    )  # its ASCII characters, whatever the Unicode encoding
    has_json_lines_suffix = file.suffix in (".jsonl", ".ndjson") and not re.match(rb"\[|\{\s*[\r\n]\s*\"|$", start)
    if head.startswith(b"PAR1"):
        yield from read_parquet_batches(file, matcher)
    elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        yield from read_workbook_batches(file, matcher)
    elif has_json_lines_suffix or re.match(_JSON_START, start):
        with open_text(file, encoding or detect_encoding(head, UNICODE_ENCODINGS)) as text:
            yield from read_json_batches(
                file, text, matcher, by_line=has_json_lines_suffix or bool(re.match(_JSON_LINES_START, start))
            )
    else:
        with open_text(
            file, encoding or detect_encoding(read_encoding_sample(file), (*UNICODE_ENCODINGS, "cp1252"))
        ) as text:
            yield from read_delimited_batches(file, text, matcher)


def read_posts(
    inputs: Inputs, options: ReadOptions = DEFAULT_OPTIONS, *, need_date: bool = True, now: datetime | None = None
) -> Iterator[PostBatch]:
    """Read posts in batches of bounded size, with their text not yet cleaned.

    Args:
        inputs: A data frame, or one or more files, directories or archives. "-" is standard input.
        options: Overrides for the inferred columns and formats.
        need_date: If False, accept any date and language, and use row numbers for missing ids.
        now: The current time. Posts over a day later are rejected. Defaults to the system time.

    Yields:
        Batches of posts. An invalid row is listed in its batch's `rejected`.

    Raises:
        NeedstreamError: An input is missing, corrupt, lacks a required column, or has no readable row. Some batches may
            have been yielded before.

    Examples:
        >>> (batch,) = needstream.read_posts("reviews.csv")
        >>> batch.posts["category"].unique().sort().to_list(), batch.rejected
        (['headphones', 'snack bars'], [])
    """
    pending: list[PostBatch] = []  # merged, so that small files do not each cost a batch
    pending_rows = pending_bytes = 0
    try:
        for _, _, batch in read_posts_with_mappings(inputs, options, need_date, now or datetime.now(UTC)):
            batch_bytes = int(batch.posts["text"].str.len_bytes().sum()) + sum(
                len(row.raw or b"") for row in batch.rejected
            )
            if pending and (pending_rows + batch.read > BATCH_ROWS or pending_bytes + batch_bytes > BATCH_BYTES):
                yield _concatenate_batches(pending)
                pending, pending_rows, pending_bytes = [], 0, 0
            pending.append(batch)
            pending_rows, pending_bytes = pending_rows + batch.read, pending_bytes + batch_bytes
    except NeedstreamError:
        yield from [_concatenate_batches(pending)] if pending else []
        raise
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: list[PostBatch]) -> PostBatch:
    skipped = sum((batch.skipped for batch in batches), Counter[str]())
    rejected = [row for batch in batches for row in batch.rejected]
    deletions = pl.concat([batch.deletions for batch in batches], rechunk=True)
    posts = pl.concat([batch.posts for batch in batches], rechunk=True)
    skipped_edits = pl.concat([batch.skipped_edits for batch in batches], rechunk=True)
    return PostBatch(posts, skipped, rejected, deletions, skipped_edits)


def read_posts_with_mappings(
    inputs: Inputs, options: ReadOptions, need_date: bool, now: datetime
) -> Iterator[tuple[str, Sequence[ColumnMapping], PostBatch]]:
    """Yield each batch with its file's name and its column mappings."""
    matcher = SchemaMatcher((*VENDORS, PLAIN), ("text", "date") if need_date else ("text",), options.columns)
    source, row_offset = (options.source or "").strip(), 0
    for name, read_batches in open_inputs(inputs, matcher, options):
        date_order, is_order_known = options.date_order, options.date_order is not None
        first_rejected: Rejected | None = None
        has_readable_row = False
        with closing(OccurrenceCounter()) as occurrence_counter:
            for raw_batch in read_batches():
                if need_date and not is_order_known and requires_date_order(raw_batch.frame["date"]).any():
                    date_order, is_order_known = infer_column_date_order(read_batches(), "date", now.date()), True
                if need_date:
                    batch = normalize_dated_posts(
                        raw_batch, date_order, now, source, occurrence_counter, options.kept_from
                    )
                else:
                    batch = normalize_undated_posts(raw_batch, date_order, now, source, row_offset)
                row_offset += batch.read
                has_readable_row = has_readable_row or batch.read > sum(row.cause != EXPIRED for row in batch.rejected)
                first_rejected = first_rejected or next(iter(batch.rejected), None)
                yield name, raw_batch.mappings, batch
        if first_rejected and not has_readable_row:
            raise NeedstreamError(f"No row could be read. {first_rejected.place}: {first_rejected.cause}.")


def open_inputs(
    inputs: Inputs, matcher: SchemaMatcher, options: ReadOptions
) -> Iterator[tuple[str, Callable[[], Iterator[RawBatch]]]]:
    """Yield each file's name, and a function that reads the file from the start."""
    if isinstance(inputs, pl.DataFrame):
        yield "the data frame", partial(read_frame_batches, inputs, matcher)
        return
    for file in find_files([inputs] if isinstance(inputs, str | Path) else inputs):
        yield file.name, partial(read_file_batches, file, matcher, options.encoding)


def read_all_posts(inputs: Inputs, options: ReadOptions, *, need_date: bool = True) -> tuple[pl.DataFrame, list[str]]:
    """Return the distinct posts in input order, and one note per reason for which rows were excluded."""
    parts, skipped, rejected = [POST_SCHEMA.to_frame()], Counter[str](), list[Rejected]()
    deletion_parts, edit_parts = [DELETION_SCHEMA.to_frame()], [POST_SCHEMA.to_frame()]
    for batch in read_posts(inputs, get_table_options(options, "posts", POST_SCHEMA), need_date=need_date):
        parts.append(batch.posts)
        deletion_parts.append(batch.deletions)
        edit_parts.append(batch.skipped_edits)
        skipped += batch.skipped
        rejected += batch.rejected
    all_rows, deletions = pl.concat(parts), pl.concat(deletion_parts)
    if need_date:
        current = select_current_versions(
            identify_posts(all_rows).with_row_index(),
            get_tombstone_keys(deletions),
            identify_skipped_edits(pl.concat(edit_parts)),
        )
        posts, deleted_count = all_rows[current.rows["index"]], current.deleted_count
    else:  # undated rows without ids are numbered, so an id alone does not make two rows the same post
        distinct = all_rows.unique(["source", "category", "id", "text"], keep="first", maintain_order=True)
        posts = distinct.join(
            deletions.filter(pl.col("source") != ""), on=["source", "id"], how="anti", maintain_order="left"
        )
        deleted_count = distinct.height - posts.height
    skipped += Counter({DELETED: deleted_count, "duplicate": all_rows.height - posts.height - deleted_count})
    notes = [f"Skipped {count:,} posts: {reason}." for reason, count in skipped.most_common()]
    if rejected:
        notes.append(f"{len(rejected):,} rows could not be read. The first: {rejected[0].place}: {rejected[0].cause}.")
    return posts, notes


def get_table_options(options: ReadOptions, table: str, fields: Collection[str]) -> ReadOptions:
    """Return the options for one of several inputs.

    `date=Day` applies to every table with the field `date`; `sales.date=Day` only to the table `sales`.
    """
    shared_columns = {name: header for name, header in options.columns.items() if name in fields}
    table_columns = {
        name.partition(".")[2]: header for name, header in options.columns.items() if name.startswith(f"{table}.")
    }
    return replace(options, columns=shared_columns | table_columns)
