"""Read CSV, TSV and files with one text per line."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import IO, NamedTuple

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.files import UNDECODABLE, InputFile, create_corrupt_file_error, read_lines, to_raw_bytes
from needstream.posts.limits import MAX_HEADER_ROW, MAX_ROW_BYTES
from needstream.posts.mapping import ColumnMapping, SchemaMatcher
from needstream.posts.raw_batches import RawBatch, iter_batches, merge_errors
from needstream.posts.schema import TOO_LONG

_DELIMITERS = "\t,;|"
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")
_Row = tuple[int, str, tuple[str, ...] | str]  # first line number, raw text, and the cells or an error


class _Header(NamedTuple):
    cells: tuple[str, ...]
    delimiter: str
    line_count: int


def read_delimited_batches(file: InputFile, text: IO[str], matcher: SchemaMatcher) -> Iterator[RawBatch]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES + 2))
    lines = read_lines(text)
    first_lines = [line for _, line in next(iter_batches(enumerate(islice(lines, MAX_HEADER_ROW))), [])]
    if not any(map(str.strip, first_lines)):
        raise NeedstreamError(f"{file.name} is empty.")
    if "".join(first_lines[:5])[:1000].count("\0") > 2:
        raise NeedstreamError(f"{file.name} is not CSV, TSV, XLSX, JSON, JSON Lines or Parquet.")
    header = _find_header(first_lines, matcher)
    rows: Iterator[_Row]
    if _has_one_text_per_line(file, header, matcher):
        header = _Header(("text",), "", 0)
        rows = ((line_number, line, (line,)) for line_number, line in enumerate(chain(first_lines, lines), 1))
    else:
        rows = _split_rows(chain(first_lines[header.line_count :], lines), header, file.name)
    mapping = matcher.require_mapping(header.cells, file.name)
    for batch in iter_batches(_validate_rows(rows, header)):
        yield _build_raw_batch(batch, header, mapping, file.name)


def _find_header(first_lines: list[str], matcher: SchemaMatcher) -> _Header:
    """Return the row and delimiter with the most known column names or, if none is known, the widest row."""
    candidates = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(first_lines, delimiter=delimiter, skipinitialspace=True)
        candidates += [_Header(tuple(cells), delimiter, reader.line_num) for cells in reader if any(cells)]

    def rank_header(header: _Header) -> tuple[object, ...]:
        score = matcher.score_header(header.cells)
        return score, bool(score[1]) or len(header.cells) > 1, -header.line_count, len(header.cells)

    return max(candidates, key=rank_header, default=_Header((), ",", 0))


def _has_one_text_per_line(file: InputFile, header: _Header, matcher: SchemaMatcher) -> bool:
    if list(matcher.required) != ["text"] or "text" in matcher.columns or file.suffix not in (".txt", ""):
        return False
    is_complete, known_count = matcher.score_header(header.cells)
    return not is_complete or (
        known_count < 2 and (header.line_count > 1 or "text" not in map(str.lower, header.cells))
    )


def _split_rows(lines: Iterator[str], header: _Header, name: str) -> Iterator[_Row]:
    """Split `lines` into rows.

    An unpaired quote would consume the following lines, so its line is split without quoting and those are re-read.
    """
    pushed_back_lines: deque[str] = deque()
    row_lines: list[str] = []

    def iter_lines() -> Iterator[str]:
        size = 0
        while line := pushed_back_lines.popleft() if pushed_back_lines else next(lines, ""):
            size = size + len(line) if row_lines else len(line)
            row_lines.append(line)
            if size > MAX_ROW_BYTES:
                raise csv.Error(TOO_LONG)
            yield line

    line_number, reread_count = header.line_count + 1, 0
    while True:
        try:
            for cells in csv.reader(iter_lines(), delimiter=header.delimiter, skipinitialspace=True, strict=True):
                yield line_number, "".join(row_lines), tuple(cells)
                line_number += len(row_lines)
                row_lines.clear()
            return
        except csv.Error as error:
            if "end of data" in str(error) and not row_lines[-1].endswith(("\n", "\r")):
                raise create_corrupt_file_error(
                    name, f"the quote opened in line {line_number} is never closed"
                ) from error
        reread_count += len(row_lines) - 1
        if reread_count > 10 * line_number + 1_000_000:
            raise create_corrupt_file_error(name, f"too many quotes are never closed, as in line {line_number}")
        unquoted_cells = tuple(row_lines[0].rstrip("\r\n").split(header.delimiter))
        yield (
            line_number,
            row_lines[0],
            unquoted_cells if len(unquoted_cells) == len(header.cells) else "its quotes do not pair up",
        )
        line_number += 1
        pushed_back_lines.extendleft(reversed(row_lines[1:]))
        row_lines.clear()


def _validate_rows(rows: Iterator[_Row], header: _Header) -> Iterator[_Row]:
    width = len(header.cells)
    for line_number, raw, cells in rows:
        if len(raw) > MAX_ROW_BYTES:
            cells = TOO_LONG
        elif not raw.isascii() and _SURROGATE_ESCAPE.search(raw):
            cells = UNDECODABLE
        elif isinstance(cells, tuple):
            if not any(map(str.strip, cells)) or (cells == header.cells and header.line_count):
                continue
            if len(cells) < width:
                cells += ("",) * (width - len(cells))
            elif len(cells) > width and any(map(str.strip, cells[width:])):
                cells = f"it has {len(cells)} cells and the header {width} (quote a cell that holds the delimiter)"
        yield line_number, raw, cells


def _build_raw_batch(batch: list[_Row], header: _Header, mapping: ColumnMapping, name: str) -> RawBatch:
    errors = {position: row[2] for position, row in enumerate(batch) if isinstance(row[2], str)}
    valid_rows = [row[2] for row in batch if not isinstance(row[2], str)]

    def read_column(path: tuple[str, ...]) -> pl.Series:
        index = header.cells.index(path[0])
        return pl.Series(
            list(map(itemgetter(index), valid_rows)) if len(path) == 1 else [None] * len(valid_rows), dtype=pl.String
        )

    frame = mapping.extract(read_column, [position for position in range(len(batch)) if position not in errors])
    return RawBatch(
        merge_errors([frame], errors, mapping.fields),
        [mapping],
        lambda position: f"{name}, line {batch[position][0]}",
        lambda position: to_raw_bytes(batch[position][1].rstrip("\r\n")),
        header.delimiter,
    )
