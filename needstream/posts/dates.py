"""Parse dates and times in any common format into UTC, and infer the order of day, month and year.

A time without a zone is taken as UTC.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import TypeVar

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.options import DATE_ORDERS
from needstream.posts.raw_batches import RawBatch

FIRST_YEAR = 1990
_MONTH_NAMES = "january february march april may june july august september october november december"
_FILLER_WORDS = re.compile(
    r"^reviewed .* on |(?<=\d)(?:st|nd|rd|th|t)\b|\b(?:at|of|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\b"
)

Column = TypeVar("Column", pl.Series, pl.Expr)
_UTC = pl.Datetime("us", "UTC")
_ZONE_OFFSET_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10},
    **{"AEDT": 11, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
_TIME_PATTERN = (
    r"(?i)(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-6][0-9](?:[.,][0-9]+)?))?\s*"
    rf"(?:(?P<half>[ap])\.?m\.?)?\s*(?P<zone>{'|'.join(_ZONE_OFFSET_HOURS)})?\s*"
    r"(?:(?P<sign>[+-])(?P<hours>[01]?[0-9])(?::?(?P<minutes>[0-5][0-9]))?)?(?:\s*\([^()]*\)|\[[^\[\]]*\])?"
)
_AMBIGUOUS_ORDER_PATTERN = r"(?:^|\s)[0-9]{1,2}[/.\- ] ?[0-9]{1,2}[/.\-, ] ?[0-9]{2}"
_COMPACT_DATE_PATTERN = r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})"
_MAX_DATE_BYTES = 80
_EXCEL_EPOCH_DAYS = 25_569

# A TID is 53 bits of Unix microseconds and a 10-bit clock id, in base 32: https://atproto.com/specs/tid
_TID_ALPHABET = "234567abcdefghijklmnopqrstuvwxyz"
_TID_TIME = f"/([2-7ab][{_TID_ALPHABET}]{{10}})[{_TID_ALPHABET}]{{2}}$"
_NETWORK_START = datetime(2022, 11, 1, tzinfo=UTC)
_MAX_LIVE_DELAY = timedelta(hours=1)


@lru_cache(maxsize=1 << 15)
def parse_date_candidates(text: str) -> Mapping[str, date]:
    """Return the date under each valid order: '03/04/2020' -> {'dmy': 3 April, 'mdy': 4 March}.

    An unambiguous `text` maps every order to the same date.
    """
    tokens = re.findall(r"[0-9]+|[^\W_0-9]+", _FILLER_WORDS.sub(" ", text.lower()))
    numbers = [token for token in tokens if token.isascii() and token.isdigit()]
    words = [token for token in tokens if token not in numbers]
    if len(words) == 1 and len(words[0]) >= 3 and 0 < len(numbers) < 3:
        month = next(
            (
                str(month_number)
                for month_number, name in enumerate(_MONTH_NAMES.split(), 1)
                if name.startswith(words[0])
            ),
            "0",
        )
        if len(numbers[0]) == 4:
            return _map_to_all_orders(numbers[0], month, *numbers[1:])
        return _map_to_all_orders(numbers[1], month, numbers[0]) if len(numbers) == 2 else {}
    if words or len(numbers) not in (2, 3):
        return {}
    if len(numbers[0]) == 4:
        return _map_to_all_orders(*numbers)
    if len(numbers) == 2:
        return _map_to_all_orders(numbers[1], numbers[0]) if len(numbers[1]) == 4 else {}
    first, second, third = numbers
    days = {
        "dmy": _build_date(third, second, first),
        "mdy": _build_date(third, first, second),
        "ymd": _build_date(first, second, third),
    }
    return {order: day for order, day in days.items() if day}


def parse_day(text: str, order: str | None, today: date) -> date | None:
    """Parse `text` in `order`. If `order` is None, return a date only if it is unambiguous."""
    if order:
        return parse_date_candidates(text).get(order)
    days = set(parse_plausible_dates(text, today).values())
    return days.pop() if len(days) == 1 else None


def parse_plausible_dates(text: str, today: date) -> Mapping[str, date]:
    """Return the candidates from FIRST_YEAR to tomorrow, or all if there is none.

    A two-digit year is thus no evidence for an order that yields a future date.
    """
    days = parse_date_candidates(text)
    plausible = {order: day for order, day in days.items() if date(FIRST_YEAR, 1, 1) <= day <= today + timedelta(1)}
    return plausible or days


def infer_date_order(locations: Mapping[str, str], today: date) -> str | None:
    """Return the order that parses the most keys of `locations`, which maps a date's text to its first location.

    Raise NeedstreamError if another order fits about as well and gives different dates.
    """
    days = {text: candidates for text in locations if (candidates := parse_plausible_dates(text, today))}
    failure_counts = {order: sum(order not in candidates for candidates in days.values()) for order in DATE_ORDERS}
    best_order = min(failure_counts, key=failure_counts.__getitem__)
    # The factor of 10 prevents a few typos from deciding the order.
    for other_order in (order for order in DATE_ORDERS if failure_counts[order] <= 10 * failure_counts[best_order]):
        for text, candidates in days.items():
            if (
                best_order in candidates
                and other_order in candidates
                and candidates[best_order] != candidates[other_order]
            ):
                raise NeedstreamError(
                    f"{locations[text]}: {text.strip()!r} could be {candidates[best_order]:%d %B %Y} or "
                    f"{candidates[other_order]:%d %B %Y}, and the other dates do not determine the order. "
                    f"Set date_order (--date-order {best_order} or --date-order {other_order})."
                )
    return best_order if days else None


def _map_to_all_orders(year: str, month: str, day: str = "1") -> dict[str, date]:
    parsed = _build_date(year, month, day)
    return dict.fromkeys(DATE_ORDERS, parsed) if parsed else {}


def _build_date(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        return date(century + int(year), int(month), int(day))
    except ValueError:
        return None


def parse_dates(texts: pl.Series, order: str | None, today: date) -> pl.Series:
    """Parse `texts` into UTC, with null for a value that is invalid or ambiguous."""
    text = pl.first()
    iso = pl.when(text.str.contains(r"^[0-9]{4}-")).then(text).str.to_datetime("%+", time_unit="us", strict=False)
    dates = texts.to_frame().select(pl.coalesce(iso.cast(_UTC), _parse_numeric_dates(text))).to_series()
    unparsed_indices = (dates.is_null() & (texts.str.len_bytes() <= _MAX_DATE_BYTES)).arg_true()
    return (
        dates.scatter(unparsed_indices, _parse_formatted_dates(texts.gather(unparsed_indices), order, today))
        if unparsed_indices.len()
        else dates
    )


def requires_date_order(texts: Column) -> Column:
    return texts.str.contains(_AMBIGUOUS_ORDER_PATTERN) & (texts.str.len_bytes() <= _MAX_DATE_BYTES)


def infer_column_date_order(batches: Iterable[RawBatch], field: str, today: date) -> str | None:
    """Infer the order from all rows. Return None if under 1% need one, so that those are rejected individually."""
    locations: dict[str, str] = {}
    row_count = ambiguous_count = 0
    for batch in batches:
        ambiguous = batch.frame.filter(requires_date_order(batch.frame[field]))
        row_count, ambiguous_count = row_count + batch.frame.height, ambiguous_count + ambiguous.height
        days = ambiguous.select("position", day=_strip_time(pl.col(field))).unique(
            "day", keep="first", maintain_order=True
        )
        locations.update(
            {day: batch.get_location(position) for position, day in days.iter_rows() if day not in locations}
        )
    return infer_date_order(locations, today) if ambiguous_count * 100 >= row_count else None


def _parse_numeric_dates(text: pl.Expr) -> pl.Expr:
    """Parse Excel serial dates, or Unix time in any unit. Their ranges do not overlap for dates since 1973."""
    count = text.cast(pl.Float64, strict=False)
    microseconds = (
        pl.when(count.is_between(20_000, 80_000))
        .then(((count - _EXCEL_EPOCH_DAYS) * 86_400).round() * 1e6)
        .when(count.is_between(1e8, 1e11))
        .then(count * 1e6)
        .when(count.is_between(1e11, 1e13))
        .then(count * 1e3)
        .when(count.is_between(1e14, 1e17))
        .then(count)
        .when(count.is_between(1e17, 1e19))
        .then(count / 1e3)
    )
    return microseconds.round().cast(pl.Int64).cast(_UTC)


def _strip_time(text: pl.Expr) -> pl.Expr:
    return text.str.replace(_TIME_PATTERN, " ")


def _parse_formatted_dates(texts: pl.Series, order: str | None, today: date) -> pl.Series:
    """Parse the time of day vectorized, and each distinct day once."""
    text = pl.first().str.replace(_COMPACT_DATE_PATTERN + "T?([0-9]{2})([0-9]{2})([0-9]{2})", "$1-$2-$3 $4:$5:$6")
    text = text.str.replace(_COMPACT_DATE_PATTERN + r"($|[T ])", "$1-$2-$3 ")
    parts = (
        texts.to_frame()
        .select(text)
        .select(day=_strip_time(pl.first()), clock=pl.first().str.extract_groups(_TIME_PATTERN))
    )
    days = {day: parse_day(day, order, today) for day in parts["day"].unique()}

    def parse_part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)

    meridiem, hour = pl.col("half").str.to_lowercase(), parse_part("hour")
    hour = pl.when(meridiem.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    zone = pl.col("zone").str.to_uppercase().replace_strict(_ZONE_OFFSET_HOURS, default=0, return_dtype=pl.Int64)
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = zone * 60 + (parse_part("hours") * 60 + parse_part("minutes")) * sign
    seconds = (hour * 60 + parse_part("minute") - offset) * 60 + parse_part("second")
    midnight = pl.col("day").replace_strict(days, return_dtype=pl.Date).cast(_UTC)
    timestamp = midnight + pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))
    return parts.unnest("clock").select(pl.when(hour <= 24).then(timestamp)).to_series()


def resolve_creation_time(post_id: pl.Expr, client_time: pl.Expr, server_time: pl.Expr) -> pl.Expr:
    """Return a Bluesky post's time: `server_time` if live, the record's own for a backfill, resync or update.

    `server_time` is when Jetstream received the record.
    The record key's timestamp comes first, since it cannot change, then `client_time`. A client can forge both, so
    each counts only between the network's start and `server_time`.
    """
    digits = post_id.str.extract(_TID_TIME).str.replace_many(
        list(_TID_ALPHABET), list("0123456789abcdefghijklmnopqrstuv")
    )
    key_time = digits.str.to_integer(base=32).cast(pl.Datetime("us", "UTC"))
    latest = server_time + _MAX_LIVE_DELAY
    created = pl.coalesce(
        pl.when(time >= _NETWORK_START, time <= latest).then(time) for time in (key_time, client_time)
    )
    return pl.when(created < server_time - _MAX_LIVE_DELAY).then(created).otherwise(server_time)
