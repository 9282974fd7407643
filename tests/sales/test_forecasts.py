from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.core.errors import NeedstreamError
from needstream.demo.analyses import generate_sales_tables
from needstream.sales.analysis import forecast_sales
from needstream.sales.model import load_sales_model
from needstream.sales.settings import SalesSettings

SALES, REVIEWS = generate_sales_tables()
TEST_FROM = date(2024, 2, 20)  # gadgets 7 and 8 are launched later
REVIEW_SETTINGS = SalesSettings("boosted+reviews", factors=2)
WEEKDAY_FACTORS = np.array([1, 0.9, 0.9, 1, 1.3, 1.8, 1.4])


def create_sales(start, interval, values):
    days = pl.date_range(start, date(2026, 1, 1), interval, eager=True)[: len(values)]
    return pl.DataFrame({"date": days, "sales": np.asarray(values, float)})


def test_holdout_covers_later_products_except_launch_day():
    forecasts = forecast_sales(SALES, test_from=TEST_FROM).forecasts
    assert forecasts.columns[:3] == ["product", "date", "forecast"]
    assert dict(forecasts["product"].value_counts().rows()) == {"Demo gadget 7": 69, "Demo gadget 8": 69}
    assert forecasts.select(
        ((pl.col("low") <= pl.col("forecast")) & (pl.col("forecast") <= pl.col("high"))).all()
    ).item()


@pytest.mark.parametrize("method", ["auto", "arsqa"])
def test_forecast_ignores_data_from_its_date_on(method):
    day, settings = date(2024, 3, 10), SalesSettings(method, factors=2)
    is_later = pl.col("date") >= day
    sales = SALES.with_columns(sales=pl.when(is_later).then(0).otherwise("sales"))
    reviews = REVIEWS.with_columns(text=pl.when(is_later).then(pl.lit("Awful, dull and wrong.")).otherwise("text"))
    before, after = (
        forecast_sales(*tables, test_from=TEST_FROM, settings=settings).forecasts.drop("sales")
        for tables in ((SALES, REVIEWS), (sales, reviews))
    )
    assert_frame_equal(before.filter(pl.col("date") <= day), after.filter(pl.col("date") <= day), check_exact=True)
    assert not before.filter(date=day + timedelta(1)).equals(after.filter(date=day + timedelta(1)))


def test_helpful_votes_train_quality_without_leaking():
    reviews = REVIEWS.with_columns(
        score=pl.when(pl.col("date") >= TEST_FROM).then(pl.col("score").reverse() * 50).otherwise("score")
    )
    before, after = (
        forecast_sales(SALES, table, test_from=TEST_FROM, settings=REVIEW_SETTINGS) for table in (REVIEWS, reviews)
    )
    assert_frame_equal(before.forecasts, after.forecasts, check_exact=True)
    is_long = pl.col("id").cast(int) % 6 < 4
    assert before.reviews.filter(is_long)["quality"].min() > 2 * before.reviews.filter(~is_long)["quality"].max()


def test_review_methods_reduce_error_when_sentiment_predicts_sales():
    result = forecast_sales(SALES, REVIEWS, settings=SalesSettings(factors=2))
    errors = dict(result.scores.select("method", "log_error").rows())
    assert errors["arsqa"] < errors["arsa"] < 0.9 * errors["ar"]
    assert result.model.forecaster.method.endswith("+reviews")


def test_ar_recovers_generating_coefficient():
    differences = np.zeros(1500)
    for index, shock in enumerate(np.random.default_rng(0).normal(0, 0.01, 1499), start=1):
        differences[index] = -0.6 * differences[index - 1] + shock
    changes = differences[:1498].reshape(-1, 7).cumsum(axis=0).ravel()
    sales = create_sales(date(2020, 1, 1), "1d", 1000 * np.exp(changes.cumsum() / 20))
    weights = forecast_sales(sales, settings=SalesSettings("ar", sales_lags=2)).model.forecaster.weights
    assert weights[:2] == pytest.approx([-0.6, 0], abs=0.07)


def test_calendar_learns_yearly_holiday():
    sales = create_sales(date(2020, 1, 1), "1d", 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 1460)))
    is_holiday = (pl.col("date").dt.month() == 5) & (pl.col("date").dt.day() == 17)
    sales = sales.with_columns(sales=pl.when(is_holiday).then(pl.col("sales") * 1.6).otherwise("sales"))
    forecasts = forecast_sales(sales, test_from=date(2023, 5, 1), settings=SalesSettings("linear")).forecasts
    assert forecasts.filter(is_holiday)["forecast"].item() > 120 > forecasts.filter(~is_holiday)["forecast"].max()


def test_holdout_of_single_product_with_gaps_and_closed_days():
    rng = np.random.default_rng(1)
    sales = create_sales(date(2024, 1, 1), "1d", rng.poisson(400 * np.tile(WEEKDAY_FACTORS * (np.arange(7) < 6), 30)))
    forecasts = forecast_sales(sales.filter(rng.random(210) > 0.1), test_from=date(2024, 6, 1)).forecasts
    assert forecasts["date"].min() >= date(2024, 6, 1)
    assert (forecasts["forecast"] - forecasts["sales"]).abs().sum() / forecasts["sales"].sum() < 0.12


def test_monthly_forecast_preserves_season_and_month_ends():
    monthly_sales = [70, 70, 90, 100, 100, 110, 110, 100, 100, 110, 140, 200]
    forecasts = forecast_sales(create_sales(date(2020, 1, 31), "1mo", (monthly_sales * 4)[:46]), ahead=4).forecasts
    assert forecasts["date"].to_list() == [date(2023, 11, 30), date(2023, 12, 31), date(2024, 1, 31), date(2024, 2, 29)]
    assert forecasts["forecast"].to_list() == pytest.approx([140, 200, 70, 70], rel=0.03)


def test_weekly_forecast_preserves_weekday_and_trend():
    forecasts = forecast_sales(create_sales(date(2024, 1, 3), "1w", 1000 * 0.9 ** np.arange(10))).forecasts
    assert forecasts["date"].to_list() == [date(2024, 3, 13) + timedelta(weeks=index) for index in range(4)]
    assert forecasts["forecast"][0] == pytest.approx(1000 * 0.9**10, rel=0.03)


def test_intervals_cover_80_percent_and_widen_with_horizon():
    sales, _ = generate_sales_tables(products=12, seed=3)
    test_forecasts = forecast_sales(sales, test_from=date(2024, 3, 10)).forecasts
    assert 0.7 < test_forecasts.select(pl.col("sales").is_between("low", "high").mean()).item() < 0.93
    ahead = forecast_sales(sales, ahead=30).forecasts.filter(product="Demo gadget 1")
    widths = (ahead["high"] / ahead["low"]).to_list()
    assert widths[0] < widths[6] < widths[29]


def test_forecast_is_scale_invariant():
    settings = SalesSettings("linear")
    units, millions = (
        forecast_sales(SALES.with_columns(pl.col("sales") * unit), settings=settings).forecasts["forecast"] / unit
        for unit in (1, 1e-6)
    )
    assert units.to_list() == pytest.approx(millions.to_list(), rel=1e-3)


def test_forecast_handles_short_and_all_zero_histories():
    sales = pl.DataFrame(
        {"product": list("aabbc"), "date": ["2024-01-01", "2024-01-02"] * 2 + ["2024-01-02"], "sales": [5, 6, 0, 0, 9]}
    )
    forecasts = forecast_sales(sales, ahead=1).forecasts
    assert forecasts.select("product", "forecast").rows() == [("a", 6), ("b", 0), ("c", 9)]


@pytest.mark.parametrize("reviews", [REVIEWS.head(0), REVIEWS.with_columns(product=pl.lit("kettle"))])
def test_unusable_reviews_are_ignored_with_note(reviews):
    result = forecast_sales(SALES, reviews)
    assert_frame_equal(result.forecasts, forecast_sales(SALES).forecasts)
    assert "Reviews are not used" in str(result.notes)
    assert ("kettle" in str(result.notes)) == bool(reviews.height)


def test_saved_model_reproduces_forecasts(tmp_path):
    trained = forecast_sales(SALES, REVIEWS, settings=REVIEW_SETTINGS)
    trained.model.save(tmp_path)
    with np.load(tmp_path / "arrays.npz") as arrays:
        assert {"words", "quality", "usual_traits", "usual_opinion"} <= set(arrays)  # the names of release 0.1.0
    loaded = load_sales_model(tmp_path)
    assert_frame_equal(forecast_sales(SALES, REVIEWS, model=loaded).forecasts, trained.forecasts, check_exact=True)
    with pytest.raises(NeedstreamError, match="reads reviews"):
        forecast_sales(SALES, model=loaded)
    with pytest.raises(NeedstreamError, match="by the day, but these sales are by the week"):
        forecast_sales(create_sales(date(2024, 1, 1), "1w", [1, 2, 3]), model=loaded)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"test_from": date(2030, 1, 1)}, "the sales run from 2024-01-01 to 2024-05-12"),
        ({"test_from": date(2024, 1, 1)}, "the sales run from"),
        ({"ahead": 10**9}, "from 1 to 366"),
        ({"settings": SalesSettings("arsa")}, "needs reviews"),
        ({"sales": create_sales(date(2020, 1, 1), "3mo", range(1, 9))}, "91 days apart|90 days apart"),
        ({"sales": SALES.rename({"sales": "takings"})}, "--column sales=HEADER"),
    ],
)
def test_invalid_arguments_raise_error_with_cause(arguments, expected_message):
    with pytest.raises(NeedstreamError, match=expected_message):
        forecast_sales(**{"sales": SALES, **arguments})
