"""Validate the methods on the latest quarter of the history, then fit the best on the whole history."""

import numpy as np
import polars as pl

from needstream.core.arrays import Floats
from needstream.core.errors import NeedstreamError
from needstream.sales.history import Period
from needstream.sales.methods import BASELINE_RULES, SalesForecaster, fit_forecasters
from needstream.sales.model import MEASURED_STEPS, MethodScore, SalesModel, fit_intervals
from needstream.sales.review_model import ReviewModel
from needstream.sales.settings import METHODS_REQUIRING_REVIEWS, SalesMethod, SalesSettings
from needstream.sales.windows import Windows, build_windows

MIN_PERIOD_COUNT = 12
_MAX_PERIOD_COUNT = 50_000
_MAX_ORIGIN_COUNT = 1500
_MAX_ERROR_RATIO = 0.98  # of a method's error to a simpler method's; a smaller improvement may be noise


def train_sales_model(
    sales: pl.DataFrame,
    period: Period,
    settings: SalesSettings,
    reviews: ReviewModel | None = None,
    opinions: pl.DataFrame | None = None,
) -> SalesModel:
    """Train on `sales`, the rows of a SalesHistory. `opinions` is the result of `reviews.aggregate_opinions`."""
    if reviews is None and settings.method in METHODS_REQUIRING_REVIEWS:
        raise NeedstreamError(
            f"The method {settings.method} needs reviews of the training period. Set reviews (--reviews)."
        )
    rows = sales.filter(pl.col("step") > 0)
    rows = rows.sample(min(rows.height, _MAX_PERIOD_COUNT), seed=0).sort("date", "product")
    windows = build_windows(rows, sales, period, opinions, settings.review_lags)
    rows, windows = rows.filter(windows.has_sales), windows.select_rows(windows.has_sales)
    if rows.is_empty():
        raise NeedstreamError("There is nothing to train on: no product has a period that follows one with sales.")
    actual, change = rows["sales"].to_numpy(), windows.compute_log_change(rows["sales"].to_numpy())
    is_validation = windows.day >= windows.day[max(min(len(actual) * 3 // 4, len(actual) - MIN_PERIOD_COUNT), 0)]
    methods = [
        str(name) for name in SalesMethod if name != "auto" and (reviews or name not in METHODS_REQUIRING_REVIEWS)
    ]
    methods = methods if settings.method == "auto" else [settings.method]
    if (~is_validation).sum() < MIN_PERIOD_COUNT:
        methods, is_validation = [method for method in methods if method in BASELINE_RULES], np.ones_like(is_validation)
        if not methods:
            raise NeedstreamError(
                f"{len(actual)} periods of sales are too few to train {settings.method}. "
                "Set method (--sales-method) to auto."
            )
    candidates = fit_forecasters(
        methods, windows.select_rows(~is_validation), change[~is_validation], settings.sales_lags
    )
    scores = [
        _score_forecaster(candidate, windows.select_rows(is_validation), actual[is_validation])
        for candidate in candidates
    ]
    best_index = 0
    for index, score in enumerate(scores):
        if score.log_error < _MAX_ERROR_RATIO * scores[best_index].log_error:
            best_index = index
    origins = np.flatnonzero(is_validation)[:: is_validation.sum() // _MAX_ORIGIN_COUNT + 1]
    intervals = fit_intervals(
        candidates[best_index], windows.select_rows(origins), _get_future_sales(rows[origins], sales)
    )
    (forecaster,) = fit_forecasters([candidates[best_index].method], windows, change, settings.sales_lags)
    return SalesModel(settings, period, forecaster, intervals, reviews, scores)


def compute_percentage_errors(forecast: Floats, actual: Floats) -> tuple[float | None, float | None]:
    """Return MAPE, over the periods with nonzero sales, and WAPE, the total error divided by the total sales."""
    errors, has_sales = np.abs(forecast - actual), actual > 0
    if not has_sales.any():
        return None, None
    return float(np.mean(errors[has_sales] / actual[has_sales])), float(errors.sum() / actual.sum())


def _score_forecaster(forecaster: SalesForecaster, windows: Windows, actual: Floats) -> MethodScore:
    forecast = windows.apply_log_change(forecaster.predict(windows))
    log_error = np.abs(windows.compute_log_change(forecast) - windows.compute_log_change(actual)).mean()
    return MethodScore(forecaster.method, len(actual), *compute_percentage_errors(forecast, actual), float(log_error))


def _get_future_sales(origins: pl.DataFrame, sales: pl.DataFrame) -> Floats:
    """Return the actual sales of the `MEASURED_STEPS` periods from each origin on, with NaN for unknowns."""
    steps = origins.select("product", step=pl.int_ranges("step", pl.col("step") + MEASURED_STEPS)).explode("step")
    future_rows = steps.join(sales, on=["product", "step"], how="left", maintain_order="left")
    return future_rows["sales"].to_numpy().reshape(-1, MEASURED_STEPS)
