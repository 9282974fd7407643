"""A sales forecaster that is updated with each new figure. Its state depends only on the figures so far."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl
from river import linear_model, stats

from needstream.sales.history import Period
from needstream.sales.model import COVERAGE, MIN_ERROR_COUNT
from needstream.sales.windows import Windows, compute_linear_features, compute_shape_features, estimate_noise

_MIN_NOISE = 0.02


@dataclass(frozen=True)
class NextPeriodForecast:
    """A forecast of one period. `low` and `high` are None until `MIN_ERROR_COUNT` errors have been observed."""

    date: date
    forecast: float
    low: float | None
    high: float | None


@dataclass
class _ProductHistory:
    launch: date
    sales: dict[int, float] = field(default_factory=dict)  # by step: the window, and the figure before it


class OnlineSalesForecaster:
    """One Bayesian linear regression serves all products, so a new product is forecast from its first figure."""

    def __init__(self, period: Period) -> None:
        self._period = period
        self._products: dict[str, _ProductHistory] = {}
        self._regression = linear_model.BayesianLinearRegression(alpha=1, beta=2)
        self._error_quantile = stats.RollingQuantile(
            COVERAGE, window_size=500
        )  # of errors, in units of a window's noise
        self.update_count = 0

    def observe(self, product_name: str, day: date, sales: float) -> None:
        """Update the model with a product's newest period. A late or repeated figure only corrects the history."""
        product = self._products.setdefault(product_name, _ProductHistory(day))
        step, sales = self._compute_step(product, day), max(sales, 0)
        if product.sales and step > max(product.sales):
            self._update_regression(self._build_window(product, step, day), sales)
        product.sales[step] = sales
        for expired_step in sorted(product.sales)[: -self._period.window - 1]:
            del product.sales[expired_step]

    def forecast(self, product_name: str) -> NextPeriodForecast:
        """Forecast the period after the product's newest."""
        product = self._products[product_name]
        step = max(product.sales) + 1
        day = pl.select(self._period.to_date(pl.lit(step), pl.lit(product.launch))).item()
        window = self._build_window(product, step, day)
        change = self._regression.predict_one(_build_features(window))
        half_width = (self._error_quantile.get() or 0) * _estimate_clipped_noise(window)
        forecast, low, high = (
            float(window.apply_log_change(np.array([change + offset]))[0]) for offset in (0, -half_width, half_width)
        )
        return NextPeriodForecast(
            day, forecast, *((low, high) if self.update_count >= MIN_ERROR_COUNT else (None, None))
        )

    def _update_regression(self, window: Windows, sales: float) -> None:
        if not window.has_sales[0]:
            return
        features, noise = _build_features(window), _estimate_clipped_noise(window)
        prediction = self._regression.predict_one(features)
        error = float(window.compute_log_change(np.array([sales]))[0]) - prediction
        self._error_quantile.update(abs(error) / noise)
        max_error = max(3 * noise, 0.5)  # one mistyped figure must not corrupt the model for every product
        self._regression.learn_one(features, prediction + min(max(error, -max_error), max_error))
        self.update_count += 1

    def _compute_step(self, product: _ProductHistory, day: date) -> int:
        if self._period.name == "month":
            return (day.year - product.launch.year) * 12 + day.month - product.launch.month
        return round((day - product.launch).days / self._period.days)

    def _build_window(self, product: _ProductHistory, step: int, day: date) -> Windows:
        steps = sorted(product.sales)
        figures = np.array([np.nan, *(product.sales[known_step] for known_step in steps)])
        past = figures[np.searchsorted(steps, step - np.arange(1, self._period.window + 1), side="right")]
        days, age = np.array([(day - date(1970, 1, 1)).days]), np.array([step - steps[0]])
        return Windows(self._period, days, age, past[None], np.zeros((1, 0, 0)))


def _build_features(window: Windows) -> dict[Hashable, float]:
    shape = compute_shape_features(window.logs, window.period.season)
    row = np.r_[compute_linear_features(window, shape)[0].clip(-3, 3), 1]
    return {i: value for i, value in enumerate(row.tolist()) if value}


def _estimate_clipped_noise(window: Windows) -> float:
    return max(float(np.nan_to_num(estimate_noise(window)[0], nan=0.5)), _MIN_NOISE)
