"""Calendar months in UTC as consecutive integers, so that a window is a range."""

import re
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, TypeVar

from needstream.core.errors import NeedstreamError

if TYPE_CHECKING:
    import polars as pl

Column = TypeVar("Column", "pl.Expr", "pl.Series")
Number = TypeVar("Number", int, "pl.Expr", "pl.Series")

WINDOW_MONTHS = 36  # months of history that a forecast reads
MIN_PROVISIONAL_MONTHS = 12  # covered months required for a forecast, which is provisional below WINDOW_MONTHS


def to_month_number(day: date) -> int:
    """date(2020, 1, 31) -> 24240."""
    return _compute_month_number(day.year, day.month)


def to_month_numbers(dates: Column) -> Column:
    """Return the Int32 month number of each value in a Polars date or datetime expression or series."""
    return _compute_month_number(dates.dt.year(), dates.dt.month())


def format_month(month: int) -> str:
    """24240 -> '2020-01'."""
    return f"{month // 12:04}-{month % 12 + 1:02}"


def parse_month(label: str) -> int:
    """'2020-01' -> 24240."""
    match = re.fullmatch(r"(\d{4})-(0?[1-9]|1[0-2])", label.strip())
    if not match:
        raise NeedstreamError(f"{label!r} is not a month. Write it as YYYY-MM, such as 2020-01.")
    return _compute_month_number(int(match[1]), int(match[2]))


def get_month_start(month: int) -> datetime:
    """24240 -> 2020-01-01T00:00:00Z."""
    return datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC)


def _compute_month_number(year: Number, month_of_year: Number) -> Number:
    return year * 12 + month_of_year - 1
