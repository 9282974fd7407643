"""Forecast sales from tables of sales and reviews, and build the report section of the result."""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import msgspec
import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import Inputs
from needstream.sales.history import SalesHistory, read_sales
from needstream.sales.model import SalesModel
from needstream.sales.review_model import (
    ReviewModel,
    classify_reviews,
    cluster_reviews,
    describe_factors,
    fit_review_model,
)
from needstream.sales.reviews import Reviews, read_reviews
from needstream.sales.settings import DEFAULT_SETTINGS, METHODS_REQUIRING_REVIEWS, SalesSettings
from needstream.sales.training import MIN_PERIOD_COUNT, compute_percentage_errors, train_sales_model
from needstream.sales.windows import build_windows
from needstream.store.sections import Chart, Line, Section, build_section_table

MAX_FORECAST_STEPS = 366
MAX_CHARTS = 6
_DEFAULT_STEPS = {"day": 7, "week": 4, "month": 3}
_MIN_REVIEW_COUNT = 20
_BATCH_SIZE = 50_000
_MAX_HISTORY_POINTS = 120


@dataclass(frozen=True)
class SalesResult:
    """The result of `forecast_sales`. The last four attributes are None if no review was usable.

    Attributes:
        forecasts: product, date, forecast, the 80% interval (low, high), and `sales` in a test or `ahead` otherwise.
        history: product, date and sales, with one row per product and period.
        scores: Each method's errors on the latest quarter of the training data.
        model: The trained or given model. `model.save(directory)` stores it.
        notes: Messages about the input, the selected method and the test errors.
        factors: Each sentiment factor's share, mean rating and top words.
        rules: Decision tree rules on the factors.
        clusters: Clusters of reviews, each with an example.
        reviews: Each review's quality, factor mixture and cluster.
    """

    forecasts: pl.DataFrame
    history: pl.DataFrame
    scores: pl.DataFrame
    model: SalesModel
    notes: list[str]
    factors: pl.DataFrame | None = None
    rules: pl.DataFrame | None = None
    clusters: pl.DataFrame | None = None
    reviews: pl.DataFrame | None = None


def forecast_sales(
    sales: str | Path | pl.DataFrame,
    reviews: Inputs | None = None,
    *,
    test_from: date | None = None,
    ahead: int | None = None,
    settings: SalesSettings = DEFAULT_SETTINGS,
    model: SalesModel | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> SalesResult:
    """Forecast the periods after each product's last sales figure.

    Args:
        sales: A file or frame with date, sales and optionally product, by the day, week or month. Product names that
            differ only in case or Unicode width are merged under the most common spelling.
        reviews: Files or a frame of dated reviews. Their sentiment is an input of the forecast.
        test_from: Train on the data before this date, and forecast one step ahead the products launched from it on. If
            there are none, forecast all periods from it on.
        ahead: The number of periods, from 1 to 366. The default is 7 days, 4 weeks or 3 months.
        settings: The method and its hyperparameters, for training.
        model: A trained model to apply. If None, a model is trained.
        options: How to read the input tables.

    Returns:
        A `SalesResult` with the forecasts, the validation scores and the model.

    Raises:
        NeedstreamError: If an input is unreadable or ambiguous, `ahead` or `test_from` is out of range, or the method
            requires reviews and has none.

    Examples:
        >>> result = needstream.forecast_sales("sales.csv", ahead=2)
        >>> result.forecasts.select("product", "ahead").rows()[:3]
        [('Demo gadget 1', 1), ('Demo gadget 1', 2), ('Demo gadget 2', 1)]
    """
    if ahead is not None and not 1 <= ahead <= MAX_FORECAST_STEPS:
        raise NeedstreamError(f"ahead (--ahead) is {ahead}. Set it to a number from 1 to {MAX_FORECAST_STEPS}.")
    history = read_sales(sales, options, model.period if model else None)
    review_data = None if reviews is None else read_reviews(reviews, history, options)
    notes = [*history.notes, *(review_data.notes if review_data else [])]
    is_training = pl.col("date") < (test_from or date.max)
    first_date, last_date = history.rows.select(pl.min("date").alias("first"), pl.max("date")).row(0)
    if test_from and (test_from > last_date or (test_from <= first_date and not model)):
        raise NeedstreamError(
            f"test_from (--test-from) is {test_from}, but the sales run from {first_date} to {last_date}."
        )
    review_model = (
        model.reviews
        if model
        else _train_review_model(review_data and review_data.filter(is_training), settings, notes)
    )
    scored_reviews = (
        review_model.score_reviews(review_data) if review_model and review_data and review_data.rows.height else None
    )
    opinions = review_model.aggregate_opinions(scored_reviews) if review_model and scored_reviews is not None else None
    model = model or train_sales_model(
        history.rows.filter(is_training), history.period, settings, review_model, opinions
    )
    if opinions is None and model.forecaster.method in METHODS_REQUIRING_REVIEWS:
        raise NeedstreamError(
            f"This model's method, {model.forecaster.method}, reads reviews. Set reviews (--reviews)."
        )
    notes.append(f"Forecasts are by the {history.period.name}, with the method {model.forecaster.method}.")
    if (error_count := model.scores[0].periods) < MIN_PERIOD_COUNT:
        notes.append(f"The intervals rest on only {error_count} past errors, so they may be far too narrow.")
    if test_from:
        forecasts = _forecast_test_periods(model, history, opinions, test_from, notes)
    else:
        forecasts = _forecast_future_periods(model, history, opinions, ahead or _DEFAULT_STEPS[history.period.name])
    scores = pl.DataFrame(msgspec.to_builtins(model.scores))
    result = SalesResult(forecasts, history.rows.select("product", "date", "sales"), scores, model, notes)
    if review_model is None or scored_reviews is None:
        return result
    cluster_labels, clusters = cluster_reviews(scored_reviews)
    return replace(
        result,
        factors=describe_factors(scored_reviews, review_model.words),
        rules=classify_reviews(scored_reviews),
        clusters=clusters,
        reviews=scored_reviews.drop("step", "text").with_columns(cluster_labels),
    )


def _train_review_model(reviews: Reviews | None, settings: SalesSettings, notes: list[str]) -> ReviewModel | None:
    if reviews is None:
        return None
    if (appraising_count := int((reviews.appraisals.sum(axis=1) > 0).sum())) < _MIN_REVIEW_COUNT:
        notes.append(
            f"Reviews are not used: {appraising_count} to train on voice an opinion; {_MIN_REVIEW_COUNT} are needed."
        )
        return None
    review_model = fit_review_model(reviews, settings.factors)
    if not review_model.quality.any():
        notes.append("Too few reviews have helpful votes to learn their quality from, so all weigh the same.")
    return review_model


def _forecast_test_periods(
    model: SalesModel, history: SalesHistory, opinions: pl.DataFrame | None, start: date, notes: list[str]
) -> pl.DataFrame:
    test_rows = history.rows.filter(pl.col("date") >= start, pl.col("step") > 0)
    targets = test_rows.filter(pl.col("launch") >= start)
    if targets.is_empty():
        targets = test_rows
        notes.append(f"No product was launched from {start} on, so the periods from that day on are the test.")
    if targets.is_empty():
        raise NeedstreamError(
            f"test_from (--test-from) is {start}, but no sales from that date on have a previous period."
        )
    forecasts = _forecast_in_batches(model, history, opinions, targets, 1).select(
        "product", "date", "forecast", "low", "high", "sales"
    )
    mape, wape = compute_percentage_errors(forecasts["forecast"].to_numpy(), forecasts["sales"].to_numpy())
    if mape is not None:
        coverage = forecasts.select(pl.col("sales").is_between("low", "high").mean()).item()
        notes.append(
            f"{forecasts.height:,} test periods: MAPE {mape:.1%}, WAPE {wape:.1%}, {coverage:.0%} in the interval."
        )
    return forecasts


def _forecast_future_periods(
    model: SalesModel, history: SalesHistory, opinions: pl.DataFrame | None, steps: int
) -> pl.DataFrame:
    day = history.period.to_date(pl.col("step"), pl.col("launch")).alias("date")
    targets = history.rows.unique("product", keep="last", maintain_order=True).with_columns(pl.col("step") + 1)
    forecasts = _forecast_in_batches(model, history, opinions, targets.with_columns(day), steps)
    forecasts = forecasts.with_columns(step=pl.col("step") + pl.col("ahead") - 1)
    return forecasts.select("product", day, "forecast", "low", "high", "ahead").sort("product", "date")


def _forecast_in_batches(
    model: SalesModel, history: SalesHistory, opinions: pl.DataFrame | None, targets: pl.DataFrame, steps: int
) -> pl.DataFrame:
    parts = []
    for batch in targets.iter_slices(_BATCH_SIZE):
        windows = build_windows(batch, history.rows, history.period, opinions, model.settings.review_lags)
        forecasts = model.forecast(windows, steps)
        parts.append(
            batch[forecasts["row"]].hstack(forecasts.with_columns(pl.col("forecast", "low", "high").round_sig_figs(6)))
        )
    return pl.concat(parts)


def build_sales_section(result: SalesResult, chart_count: int = MAX_CHARTS) -> Section:
    """Build the report section, with charts of the `chart_count` products with the highest total forecast."""
    totals = result.forecasts.group_by("product").agg(pl.col("forecast").sum())
    top_products = totals.sort(-pl.col("forecast"), "product")["product"].head(chart_count)
    tables = {
        "Forecasts, with 80% intervals": result.forecasts,
        "Each method's error on the latest quarter of the training data": result.scores,
        "Sentiment factors": result.factors,
        "Clusters of reviews": result.clusters,
        "Decision rules on the factors": result.rules,
    }
    return Section(
        "sales",
        "What will sell",
        result.notes,
        [_build_chart(result, product) for product in top_products],
        [build_section_table(title, frame) for title, frame in tables.items() if frame is not None],
    )


def _build_chart(result: SalesResult, product: str) -> Chart:
    forecasts = result.forecasts.filter(product=product).select("date", "forecast", "low", "high")
    points = result.history.filter(product=product).join(forecasts, on="date", how="full", coalesce=True)
    points = points.sort("date").tail(forecasts.height + _MAX_HISTORY_POINTS)
    sales, forecast, low, high = (points[name].to_list() for name in ("sales", "forecast", "low", "high"))
    lines = [Line("Sales", sales), Line("Forecast", forecast, dashed=True, low=low, high=high)]
    return Chart(product, points["date"].cast(pl.String).to_list(), lines, f"sales a {result.model.period.name}")
