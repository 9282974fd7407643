"""Read the formats with typed cells: data frames, Parquet and workbooks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import msgspec
import polars as pl
import polars.selectors as cs

from needstream.core.errors import NeedstreamError
from needstream.posts.files import InputFile, create_corrupt_file_error
from needstream.posts.limits import BATCH_BYTES, BATCH_ROWS, MAX_HEADER_ROW
from needstream.posts.mapping import ColumnMapping, Path, SchemaMatcher
from needstream.posts.raw_batches import RawBatch, build_text_column

_PARQUET_CHUNK_ROWS = 20 * BATCH_ROWS
_ROW_NUMBER_COLUMN = "\x00row"


def read_frame_batches(frame: pl.DataFrame, matcher: SchemaMatcher) -> Iterator[RawBatch]:
    mapping = matcher.require_mapping(frame.columns, "The data frame")
    yield from _iter_raw_batches(frame.with_row_index(_ROW_NUMBER_COLUMN, 1), mapping, "row {}".format)


def read_parquet_batches(file: InputFile, matcher: SchemaMatcher) -> Iterator[RawBatch]:
    with file.get_local_path() as path:
        try:
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            mapping = matcher.require_mapping(scan.collect_schema().names(), file.name)
            projection = scan.select(cs.by_name({path[0] for path in mapping.paths}))
            # Polars' own batches read far ahead, so memory would grow with the file.
            for start in range(0, scan.select(pl.len()).collect().item(), _PARQUET_CHUNK_ROWS):
                frame = (
                    projection.slice(start, _PARQUET_CHUNK_ROWS).collect().with_row_index(_ROW_NUMBER_COLUMN, start + 1)
                )
                yield from _iter_raw_batches(frame, mapping, lambda row: f"{file.name}, row {row}")
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise create_corrupt_file_error(file.name, str(error).partition("\n")[0]) from error


def read_workbook_batches(file: InputFile, matcher: SchemaMatcher) -> Iterator[RawBatch]:
    """Read every visible sheet that has the required columns."""
    has_valid_sheet, errors = False, []
    for name, sheet in _iter_sheets(file):
        first_rows = sheet.head(MAX_HEADER_ROW).rows()
        header_index = max(range(len(first_rows)), key=lambda row: (matcher.score_header(first_rows[row]), -row))
        headers = [cell or "" for cell in first_rows[header_index]]
        location = f"{file.name}, sheet {name}"
        if error := matcher.get_validation_error(headers):
            errors.append((matcher.score_header(headers), f"{location}: {error}"))
            continue
        has_valid_sheet = True
        columns = {header: sheet.to_series(headers.index(header)) for header in headers if header}
        is_nonempty = sheet.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
        rows = (
            pl.DataFrame(columns)
            .with_row_index(_ROW_NUMBER_COLUMN, 1)
            .filter(is_nonempty, pl.col(_ROW_NUMBER_COLUMN) > header_index + 1)
        )
        for batch in _iter_raw_batches(
            rows, matcher.get_mapping(tuple(headers)), partial("{}, row {}".format, location)
        ):
            yield replace(batch, from_workbook=True)
    if not has_valid_sheet:
        raise NeedstreamError(max(errors, default=((), f"{file.name} is empty."))[1])


def _iter_sheets(file: InputFile) -> Iterator[tuple[str, pl.DataFrame]]:
    import fastexcel

    with file.open() as stream:
        content = stream.read()
    try:
        workbook = fastexcel.read_excel(content)
        for name in workbook.sheet_names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.height:
                yield name, sheet.to_polars()
    except fastexcel.FastExcelError as error:
        raise create_corrupt_file_error(file.name, str(error).partition("\n")[0]) from error


def _iter_raw_batches(
    rows: pl.DataFrame, mapping: ColumnMapping, format_location: Callable[[int], str]
) -> Iterator[RawBatch]:
    for frame in rows.iter_slices(BATCH_ROWS):
        sizes = frame.select(
            pl.sum_horizontal(pl.col(_ROW_NUMBER_COLUMN) * 0, cs.string().str.len_bytes()).cast(pl.Int64)
        )
        start = 0
        for length in (sizes.to_series().cum_sum() // BATCH_BYTES).unique_counts():
            yield _build_raw_batch(frame.slice(start, length), mapping, format_location)
            start += length


def _build_raw_batch(rows: pl.DataFrame, mapping: ColumnMapping, format_location: Callable[[int], str]) -> RawBatch:
    def get_raw_bytes(position: int) -> bytes:
        row = rows.drop(_ROW_NUMBER_COLUMN).slice(position, 1).with_columns(cs.temporal().cast(pl.String))
        return msgspec.json.encode(row.row(0, named=True), enc_hook=str)

    frame = mapping.extract(partial(_read_column, rows), range(rows.height))
    return RawBatch(
        frame, [mapping], lambda position: format_location(rows[_ROW_NUMBER_COLUMN][position]), get_raw_bytes
    )


def _read_column(rows: pl.DataFrame, path: Path) -> pl.Series:
    column = rows[path[0]]
    if len(path) > 1 or column.dtype.is_nested() or column.dtype.is_float() or column.dtype == pl.Object:
        return build_text_column(column.to_list(), path[1:])
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ")
    return column.dt.to_string() if column.dtype.is_temporal() else column.cast(pl.String)
