"""Measure next-day forecast error on film grosses: python -m benchmarks.sales_quality DATA

Trains on data before 2015, and tests on days 8 to 27 of later films, where the launch is day 0.
"""

import sys
import time
from datetime import date
from pathlib import Path

import polars as pl

from needstream.posts.options import DEFAULT_OPTIONS
from needstream.sales.history import SalesHistory, read_sales
from needstream.sales.model import SalesModel
from needstream.sales.online import OnlineSalesForecaster
from needstream.sales.review_model import describe_factors, fit_review_model
from needstream.sales.reviews import read_reviews
from needstream.sales.settings import SalesMethod, SalesSettings
from needstream.sales.training import train_sales_model
from needstream.sales.windows import build_windows

TEST_FROM = date(2015, 1, 1)
MAPE = (pl.col("forecast") / pl.col("sales") - 1).abs().mean().alias("mape")
INTERVAL_COVERAGE = pl.col("sales").is_between("low", "high").mean().alias("in_interval")
IS_TEST_ROW = (pl.col("launch") >= TEST_FROM) & pl.col("step").is_between(8, 27)


def main(data_directory: Path) -> None:
    history = read_sales(data_directory / "sales/film_sales.csv", DEFAULT_OPTIONS)
    reviews = read_reviews(data_directory / "sales/film_reviews.parquet", history, DEFAULT_OPTIONS)
    is_train_row = pl.col("date") < TEST_FROM
    review_model = fit_review_model(reviews.filter(is_train_row), SalesSettings().factors)
    scored_reviews = review_model.score_reviews(reviews)
    opinions, test_rows = review_model.aggregate_opinions(scored_reviews), history.rows.filter(IS_TEST_ROW)
    windows = build_windows(test_rows, history.rows, history.period, opinions, SalesSettings().review_lags)
    print(f"{test_rows['product'].n_unique()} test films, {test_rows.height} days")

    def forecast_test_rows(model: SalesModel, steps: int) -> pl.DataFrame:
        predicted = model.forecast(windows, steps)
        predicted = test_rows[predicted["row"]].select("product", "step").hstack(predicted)
        return predicted.with_columns(pl.col("step") + pl.col("ahead") - 1).join(history.rows, on=["product", "step"])

    for method in SalesMethod:
        settings = SalesSettings(method.value)
        model = train_sales_model(history.rows.filter(is_train_row), history.period, settings, review_model, opinions)
        mape, coverage = forecast_test_rows(model, 1).select(MAPE, INTERVAL_COVERAGE).row(0)
        print(f"{method:16} MAPE {mape:.1%}  in the 80% interval {coverage:.0%}", flush=True)
        if method is SalesMethod.auto:
            print(
                f"  chose {model.forecaster.method} from",
                {score.method: round(score.mape, 3) for score in model.scores},
            )
            print(
                forecast_test_rows(model, 14)
                .filter(pl.col("ahead").is_in([1, 3, 7, 14]))
                .group_by("ahead")
                .agg(MAPE, INTERVAL_COVERAGE)
            )
    print(
        "online: MAPE {:.1%}  in the 80% interval {:.0%}".format(
            *forecast_online(history).select(MAPE, INTERVAL_COVERAGE).row(0)
        )
    )
    with pl.Config(fmt_table_cell_list_len=10, fmt_str_lengths=120, tbl_width_chars=160):
        print(describe_factors(scored_reviews, review_model.words))
    print(f"quality: rank correlation with helpful votes {compute_quality_correlation(scored_reviews):.2f}")
    print(f"{time.process_time():.0f} CPU-seconds")


def forecast_online(history: SalesHistory) -> pl.DataFrame:
    """Feed the agent's model every sales figure in date order. It continues to learn during the test period."""
    model, rows = OnlineSalesForecaster(history.period), []
    for row in history.rows.sort("date", "product").with_columns(tested=IS_TEST_ROW).iter_rows(named=True):
        if row["tested"]:
            predicted = model.forecast(row["product"])
            rows.append(
                {"sales": row["sales"], "forecast": predicted.forecast, "low": predicted.low, "high": predicted.high}
            )
        model.observe(row["product"], row["date"], row["sales"])
    return pl.DataFrame(rows)


def compute_quality_correlation(scored_reviews: pl.DataFrame) -> float:
    """Return the rank correlation of predicted quality with helpful votes, within each test film and day."""
    logs = scored_reviews.filter(pl.col("date") >= TEST_FROM).with_columns(
        pl.col("quality").log(), pl.col("score").log1p()
    )
    centered = logs.select(pl.col("quality", "score") - pl.col("quality", "score").mean().over("product", "step"))
    return centered.select(pl.corr("quality", "score", method="spearman")).item()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
