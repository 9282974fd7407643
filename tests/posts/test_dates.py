import random
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from needstream.core.errors import NeedstreamError
from needstream.posts.dates import parse_dates

TODAY = date(2025, 6, 15)


def build_dated_posts(*dates):
    return pl.DataFrame({"date": dates, "text": "Hi"})


@pytest.mark.parametrize(
    "text",
    [
        *("2020-01-31T21:15:00Z", "2020-02-01T02:45:00+05:30", "2020-01-31 21:15:00.0", "2020-01-31T21:15"),
        *("2020/1/31 21:15 UTC", "20200131T211500Z", "20200131211500", "2020-01-31 16:15:00-05"),
        *("Fri Jan 31 21:15:00 +0000 2020", "Fri, 31 Jan 2020 13:15:00 PST", "31-Jan-20 09:15PM"),
        *("January 31st, 2020 at 9:15 p.m.", "Fri Jan 31 2020 22:15:00 GMT+0100 (Central European Time)"),
        *("1/31/2020 9:15:00 PM", "31.01.2020, 21:15", "43861.885416667"),
        *("1580505300", "1580505300.0", "1580505300000", "1580505300000000", "1580505300000000000"),
    ],
)
def test_every_format_gives_same_utc_time(text):
    assert parse_dates(pl.Series([text]), None, TODAY)[0] == datetime(2020, 1, 31, 21, 15, tzinfo=UTC)


@pytest.mark.parametrize("text", ["2020-03", "March 2020", "03/2020", "20200301", "1 March 2020 12:00 am"])
def test_month_or_day_parses_as_its_start(text):
    assert parse_dates(pl.Series([text]), None, TODAY)[0] == datetime(2020, 3, 1, tzinfo=UTC)


def test_invalid_or_ambiguous_date_is_null():
    texts = ["2020", "5", "yesterday", "2020-02-30", "Jan 20", "03/04/2020", "2020-01-31 10:00 XYZ", "2020-01-31 77:00"]
    assert parse_dates(pl.Series([*texts, "inf", "1e400", None]), None, TODAY).is_null().all()


def test_order_is_inferred_from_later_batch(read_batch):
    assert read_batch(build_dated_posts(*["03/04/2020"] * 6000, "25/04/2020")).posts["date"][0].month == 4
    assert read_batch(build_dated_posts(*["03/04/2020"] * 6000, "04/25/2020")).posts["date"][0].month == 3


@pytest.mark.parametrize("dates", [["03/04/2020"], ["21/03/04 10:00:00"], ["03/04/2020", "25/04/2020", "04/25/2020"]])
def test_ambiguous_order_raises_and_names_flag(dates, read_batch):
    with pytest.raises(NeedstreamError, match=r"row 1: .* could be .* date_order \(--date-order dmy"):
        read_batch(build_dated_posts(*dates))


def test_date_order_option_rejects_conflicting_date(read_batch):
    batch = read_batch(build_dated_posts("21/03/04", "03/25/04"), date_order="ymd")
    assert (batch.posts["date"].dt.date().to_list(), len(batch.rejected)) == ([date(2021, 3, 4)], 1)


def test_single_ambiguous_date_rejects_only_its_row(read_batch):
    batch = read_batch(build_dated_posts(*["2020-01-31"] * 200, "03/04/2020"))
    assert (batch.posts.height, len(batch.rejected)) == (200, 1)


def test_typed_column_is_converted_to_utc(read_batch):
    local = pl.col("date").dt.replace_time_zone("Asia/Tokyo")
    assert read_batch(build_dated_posts(datetime(2020, 2, 1, 3)).with_columns(local)).posts["date"][0] == datetime(
        2020, 1, 31, 18, tzinfo=UTC
    )


@pytest.mark.parametrize("pattern", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%y/%m/%d %H:%M", "%d.%m.%y %H:%M"])
def test_random_dates_round_trip(pattern, read_batch):
    rng = random.Random(0)
    timestamps = [datetime(2015, 1, 1, tzinfo=UTC) + timedelta(minutes=rng.randrange(5_000_000)) for _ in range(300)]
    assert (
        read_batch(build_dated_posts(*(timestamp.strftime(pattern) for timestamp in timestamps)))
        .posts["date"]
        .to_list()
        == timestamps
    )
