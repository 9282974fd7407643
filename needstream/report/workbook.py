"""Forecasts as an Excel workbook: the three lists, and the listed needs' monthly shares and posts."""

import io
from collections.abc import Sequence

import msgspec
import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month, parse_month
from needstream.forecast.records import Forecast, Listing, build_forecast_frame

_SHEET_NAMES: dict[Listing, str] = {"needs": "Likely to grow", "established": "Established", "fading": "Fading"}
_MAX_COLUMN_WIDTH = 60  # characters
# Excel's limits. XlsxWriter drops what exceeds them, and reports it only in a return code.
_MAX_DATA_ROWS = 1_048_575  # below the header
_MAX_CELL_LENGTH = 32_767  # UTF-16 code units


def render_workbook(forecasts: Sequence[Forecast], top: int) -> bytes:
    """Return the .xlsx content. The share and post sheets cover only each category's latest forecast."""
    latest = {forecast.category: forecast for forecast in sorted(forecasts, key=lambda forecast: forecast.month)}
    needs = {
        (forecast.category, forecast.month, need.phrase): need
        for forecast in latest.values()
        for listing in _SHEET_NAMES
        for need in getattr(forecast, listing)[:top]
    }
    shares = [
        (category, phrase, format_month(parse_month(month) + month_offset), share)
        for (category, month, phrase), need in needs.items()
        for month_offset, share in enumerate(need.shares, start=1 - len(need.shares))
    ]
    posts = [
        {"category": category, "phrase": phrase, **msgspec.structs.asdict(example)}
        for (category, _, phrase), need in needs.items()
        for example in need.examples
    ]
    sheets = {name: build_forecast_frame(forecasts, top, listing) for listing, name in _SHEET_NAMES.items()}
    sheets["Monthly shares"] = pl.DataFrame(
        shares, {"category": str, "phrase": str, "month": str, "share": float}, orient="row"
    )
    sheets["Posts"] = pl.DataFrame(posts, infer_schema_length=None)
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as workbook:
        for name, frame in sheets.items():
            joined = frame.with_columns(pl.col(pl.List(pl.String)).list.join(" | "))
            table = pl.DataFrame([part for column in joined for part in _split_long_cells(column)])
            for index, offset in enumerate(range(0, max(table.height, 1), _MAX_DATA_ROWS)):
                _write_sheet(workbook, _get_part_name(name, index), table.slice(offset, _MAX_DATA_ROWS))
    return buffer.getvalue()


def _get_part_name(name: str, index: int) -> str:
    """Name the sheet or column that continues `name`: "Posts", "Posts (2)", ..."""
    return f"{name} ({index + 1})" if index else name


def _split_long_cells(column: pl.Series) -> list[pl.Series]:
    """Return `column`, followed by columns that continue its cells past `_MAX_CELL_LENGTH`."""
    if column.dtype != pl.String:
        return [column]
    surrogate_pair_counts = column.str.count_matches(r"[\x{10000}-\x{10FFFF}]")
    if not (column.str.len_chars() + surrogate_pair_counts > _MAX_CELL_LENGTH).any():
        return [column]
    part_length = _MAX_CELL_LENGTH // 2 if surrogate_pair_counts.sum() else _MAX_CELL_LENGTH
    offsets = range(0, max(column.str.len_chars().drop_nulls()), part_length)
    return [
        column.str.slice(offset, part_length).replace("", None).alias(_get_part_name(column.name, index))
        for index, offset in enumerate(offsets)
    ]


def _write_text(sheet: Worksheet, row: int, column: int, text: str, cell_format: Format | None = None) -> int:
    """Write `text` literally, never as a formula or a link."""
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy it into the file as XML
        return int(sheet.write_rich_string(row, column, text[0], text[1], text[2:]))
    return int(sheet.write_string(row, column, text, cell_format))


def _write_sheet(workbook: Workbook, name: str, frame: pl.DataFrame) -> None:
    sheet = workbook.add_worksheet(name)
    sheet.add_write_handler(str, _write_text)
    percent_format = workbook.add_format({"num_format": "0.00%"})
    date_format = workbook.add_format({"num_format": "yyyy-mm-dd"})
    sheet.write_row(0, 0, frame.columns, workbook.add_format({"bold": True, "bottom": 1}))
    for column_index, column in enumerate(frame):
        cell_format = percent_format if column.dtype == pl.Float64 else date_format if column.dtype == pl.Date else None
        if sheet.write_column(1, column_index, column.to_list(), cell_format):
            raise NeedstreamError(f"Column {column.name!r} of sheet {name!r} exceeds Excel's limits. Write .parquet.")
        max_length = max(column.cast(pl.String).str.len_chars().fill_null(0), default=0)
        sheet.set_column(column_index, column_index, min(max(max_length, len(column.name) + 2) + 2, _MAX_COLUMN_WIDTH))
    sheet.freeze_panes(1, 0)
    if frame.height:
        sheet.autofilter(0, 0, frame.height, frame.width - 1)
