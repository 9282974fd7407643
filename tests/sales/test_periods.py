import random
from datetime import date, timedelta

import polars as pl
import pytest

from needstream.core.errors import NeedstreamError
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.sales.analysis import forecast_sales
from needstream.sales.history import read_sales

WEEKS = [date(2023, 1, 2) + timedelta(weeks=index) for index in range(24)]
MONTH_STARTS = [date(2021 + index // 12, index % 12 + 1, 1) for index in range(24)]
MONTH_ENDS = [day - timedelta(1) for day in MONTH_STARTS]


def create_table(dates, product="mug"):
    return pl.DataFrame({"product": product, "date": dates, "sales": [700.0 + index for index in range(len(dates))]})


def read_history(dates):
    return read_sales(create_table(dates), DEFAULT_OPTIONS)


def shift_date(dates, index, days):
    return [day + timedelta(days * (position == index)) for position, day in enumerate(dates)]


@pytest.mark.parametrize("dates", [WEEKS, MONTH_STARTS, MONTH_ENDS], ids=["weeks", "month starts", "month ends"])
@pytest.mark.parametrize(
    ("index", "days"), [(0, -3), (0, 3), (0, 5), (9, -5), (9, -3), (9, 3), (9, 5), (23, -3), (23, 3)]
)
def test_shifted_date_keeps_its_period(dates, index, days):
    shifted = shift_date(dates, index, days)
    history = read_history(shifted)
    assert history.rows.equals(read_history(dates).rows)
    assert f"'mug' on {shifted[index]}, counted as {dates[index]}" in history.notes[0]


def test_shifted_date_does_not_change_forecast():
    expected = forecast_sales(create_table(WEEKS)).forecasts
    assert forecast_sales(create_table(shift_date(WEEKS, 9, 3))).forecasts.equals(expected)


@pytest.mark.parametrize(("dates", "expected_period"), [(WEEKS, "week"), (MONTH_STARTS, "month")])
def test_gaps_and_extra_row_keep_period(dates, expected_period):
    extra_date = dates[3] + timedelta(2)
    history = read_history([*dates[:6], *dates[8::2], extra_date])
    assert history.period.name == expected_period
    assert history.rows["date"].to_list() == [*dates[:6], *dates[8::2]]
    assert history.rows["sales"][3] == 703 + 714
    assert (
        f"added to another row of the same {expected_period}; first: product 'mug' on {extra_date}" in history.notes[1]
    )


def test_first_mondays_are_monthly():
    history = read_history([day + timedelta(-day.weekday() % 7) for day in MONTH_STARTS])
    assert (history.period.name, history.rows["step"].to_list()) == ("month", list(range(24)))


@pytest.mark.parametrize("probability", [0.05, 0.15, 0.5])
def test_sparse_daily_sales_stay_daily(probability):
    rng = random.Random(0)
    dates = [WEEKS[0] + timedelta(index) for index in range(700) if rng.random() < probability]
    assert read_history(dates).rows["date"].to_list() == dates


def test_weekly_product_among_daily_ones_is_named():
    daily = create_table([WEEKS[0] + timedelta(index) for index in range(168)], "cup")
    (note,) = read_sales(pl.concat([daily, create_table(WEEKS)]), DEFAULT_OPTIONS).notes
    assert "product 'mug' from 2023-01-02" in note


@pytest.mark.parametrize(
    ("dates", "expected_message"),
    [
        ([*WEEKS, WEEKS[-1] + timedelta(2)], "product 'mug', on 2023-06-14, is a second row in the week of 2023-06-12"),
        ([*WEEKS[:6], *(WEEKS[5] + timedelta(days) for days in (1, 2, 3))], "week or by the day.*'mug' on 2023-02-07"),
        (shift_date(WEEKS[::2], 5, 11), "14 days apart"),
    ],
    ids=["last row", "weeks then days", "fortnights"],
)
def test_ambiguous_dates_are_rejected(dates, expected_message):
    with pytest.raises(NeedstreamError, match=expected_message):
        read_history(dates)
