"""Read other user tables (sales, labels, outcomes) with the post readers. Here an invalid cell is an error."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NoReturn

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.dates import infer_column_date_order, parse_dates, requires_date_order
from needstream.posts.mapping import Rule, SchemaMatcher, Source
from needstream.posts.numbers import AMBIGUOUS_DECIMAL_MARK, DECIMAL_COMMA, DECIMAL_POINT, parse_numbers
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.raw_batches import RawBatch
from needstream.posts.reading import open_inputs
from needstream.posts.schema import ERROR_COLUMN

_DTYPES = {"text": pl.String(), "number": pl.Float64(), "date": pl.Datetime("us", "UTC"), "flag": pl.Boolean()}
_DTYPES["month"] = _DTYPES["date"]
_BOOLEAN_VALUES = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), False),
}
_NULL_VALUES = ("na", "n/a", "#n/a", "nan", "null", "none", "-")
_EXPECTED_FORMATS = {"number": "a number", "date": "a date, such as 2020-01-31", "flag": "1, 0, yes, no, true or false"}
_EXPECTED_FORMATS["month"] = "a month, such as 2020-01"


@dataclass(frozen=True)
class Column:
    """A column's type. `aliases` are other accepted headers. A required column must exist and have no empty cell."""

    kind: Literal["text", "number", "date", "month", "flag"]
    aliases: tuple[str, ...] = ()
    required: bool = True


def read_table(
    source: str | Path | pl.DataFrame, columns: Mapping[str, Column], options: ReadOptions = DEFAULT_OPTIONS
) -> pl.DataFrame:
    """Return exactly `columns`, as String, Float64, Datetime (UTC) or Boolean. An absent optional column is null."""
    fields: dict[str, list[Rule]] = {name: [(name, *column.aliases)] for name, column in columns.items()}
    required = [name for name, column in columns.items() if column.required]
    matcher = SchemaMatcher([Source("table", ("",), {**fields, ERROR_COLUMN: []})], required, options.columns)
    parts = [pl.DataFrame(schema={name: _DTYPES[column.kind] for name, column in columns.items()})]
    for _, read_batches in open_inputs(source, matcher, options):
        batches = list(read_batches())
        for batch in batches:
            for position, error in batch.frame.select("position", ERROR_COLUMN).drop_nulls().iter_rows():
                raise NeedstreamError(f"{batch.get_location(position)}: {error}.")
        if batches:
            parts.append(pl.DataFrame({name: _parse_column(batches, name, columns, options) for name in columns}))
    return pl.concat(parts)


def _parse_column(batches: list[RawBatch], name: str, columns: Mapping[str, Column], options: ReadOptions) -> pl.Series:
    column, texts = columns[name], pl.concat([batch.frame[name] for batch in batches])
    if column.kind != "text":
        texts = texts.set(texts.str.to_lowercase().is_in(_NULL_VALUES), None)
    if column.required and texts.has_nulls():
        _raise_cell_error(batches, name, texts.is_null(), "is empty")
    if column.kind == "text":
        return texts
    if column.kind == "flag":
        values = texts.str.to_lowercase().replace_strict(_BOOLEAN_VALUES, default=None, return_dtype=pl.Boolean)
    elif column.kind == "number":
        decimal_mark = _infer_decimal_mark(batches, name, columns, options)
        values = texts.to_frame().select(parse_numbers(pl.first(), decimal_mark)).to_series()
    else:
        texts = _expand_months(texts) if column.kind == "month" else texts
        today = datetime.now(UTC).date()
        order = options.date_order or (
            infer_column_date_order(batches, name, today) if requires_date_order(texts).any() else None
        )
        values = parse_dates(texts, order, today)
    if (is_invalid := values.is_null() & texts.is_not_null()).any():
        _raise_cell_error(batches, name, is_invalid, f"is not {_EXPECTED_FORMATS[column.kind]}")
    return values


def _expand_months(texts: pl.Series) -> pl.Series:
    """Rewrite Excel's "Jun-20" and a database's 202006, which in a month column cannot be days."""
    texts = texts.str.replace(r"^(\pL{3,9})[-' ]+([0-6]\d)$", "${1} 20${2}")
    return texts.str.replace(r"^((?:19|20)\d\d)[Mm]?(\d\d)$", "${1}-${2}")


def _infer_decimal_mark(batches: list[RawBatch], name: str, columns: Mapping[str, Column], options: ReadOptions) -> str:
    """Infer the mark in 1,234 and 1.234 from the column's other numbers, then the table's, then the delimiter."""
    table, delimiter = pl.concat([batch.frame for batch in batches]), batches[0].delimiter
    if delimiter is None and _is_stored_as_number(table[name], batches[0].from_workbook):
        return "."
    if options.decimal_mark:
        return options.decimal_mark
    for names in ([name], [other for other, column in columns.items() if column.kind == "number"]):
        texts = pl.concat([table[other] for other in names])
        has_comma, has_point = texts.str.contains(DECIMAL_COMMA).any(), texts.str.contains(DECIMAL_POINT).any()
        if has_comma != has_point:
            return "," if has_comma else "."
        if has_comma:
            break
    is_ambiguous = table[name].str.contains(AMBIGUOUS_DECIMAL_MARK)
    has_ambiguous_point = delimiter is None and (is_ambiguous & table[name].str.contains(".", literal=True)).any()
    if is_ambiguous.any() and (has_comma or has_ambiguous_point or delimiter not in (",", None)):
        _raise_cell_error(batches, name, is_ambiguous, "is ambiguous: set decimal_mark (--decimal-mark) to '.' or ','")
    return "."


def _is_stored_as_number(texts: pl.Series, from_workbook: bool) -> bool:
    """Return whether `texts` came from numeric cells, which are formatted with a point and no trailing zero."""
    if texts.str.contains(r",|\.[0-9]*0(?:$|[^0-9])").any():
        return False
    return not from_workbook or texts.str.contains(DECIMAL_POINT).any()


def _raise_cell_error(batches: list[RawBatch], name: str, is_invalid: pl.Series, problem: str) -> NoReturn:
    position = is_invalid.arg_true()[0]
    for batch in batches:
        if position < batch.frame.height:
            break
        position -= batch.frame.height
    value = batch.frame[name][position]
    quoted_value = f" {value[:40]!r}" if value else ""
    raise NeedstreamError(f"{batch.get_location(position)}: {name}{quoted_value} {problem}.")
