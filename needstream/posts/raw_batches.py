"""The batch type that every file format reader yields: unparsed rows, with one text column per field."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from needstream.posts.limits import BATCH_BYTES, BATCH_ROWS
from needstream.posts.mapping import OBJECT, ColumnMapping
from needstream.posts.schema import ERROR_COLUMN, Rejected

Row = TypeVar("Row", bound=tuple[Any, ...])


@dataclass(frozen=True)
class RawBatch:
    """`frame` has one row per input row. An unreadable row has only `position` and `ERROR_COLUMN` set."""

    frame: pl.DataFrame
    mappings: Sequence[ColumnMapping]
    get_location: Callable[[int], str]
    get_raw_bytes: Callable[[int], bytes | None]
    delimiter: str | None = None
    from_workbook: bool = False  # numeric cells and numeric text are then indistinguishable

    def reject_row(self, position: int, cause: str) -> Rejected:
        return Rejected(self.get_location(position), cause, self.get_raw_bytes(position))


def merge_errors(frames: list[pl.DataFrame], errors: dict[int, str], fields: Iterable[str]) -> pl.DataFrame:
    """Merge the parsed `frames` with `errors` (position to cause), in input order."""
    schema = {"position": pl.UInt32, **dict.fromkeys(fields, pl.String)}
    if len(frames) == 1 and not errors:
        return frames[0]
    error_rows = pl.DataFrame(
        {"position": list(errors), ERROR_COLUMN: list(errors.values())}, {"position": pl.UInt32, ERROR_COLUMN: str}
    )
    return pl.concat([pl.DataFrame(schema=schema), *frames, error_rows], how="diagonal").sort("position")


def iter_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Group `rows`, which are (number, raw text, ...) tuples, into batches of BATCH_ROWS or BATCH_BYTES."""
    batch: list[Row] = []
    byte_count = 0
    for row in rows:
        batch.append(row)
        byte_count += len(row[1])
        if byte_count >= BATCH_BYTES or len(batch) >= BATCH_ROWS:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def build_text_column(values: list[Any], keys: Sequence[str] = ()) -> pl.Series:
    """Look up the nested `keys` in each value, and format the result alike for every file format: 5.0 is '5'."""
    for key in keys:
        if key.isdigit():
            index = int(key)
            values = [value[index] if type(value) is list and len(value) > index else None for value in values]
        else:
            values = [value.get(key) if type(value) is dict else None for value in values]
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pl.Series(values, dtype=pl.String)
    if types == {int} and (integers := pl.Series(values, dtype=pl.Int64, strict=False)).null_count() == values.count(
        None
    ):
        return integers.cast(pl.String)
    return pl.Series([_format_value(value) for value in values], dtype=pl.String)


def _format_value(value: object) -> str | None:
    if value is None or value != value:
        return None
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return OBJECT if isinstance(value, dict | list) else str(value)
