"""The inputs of a forecast: windows of the preceding sales and reviews, and the features computed from them.

Features of sales are differences of logs, so they do not depend on the unit of sales.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from needstream.core.arrays import Floats, Indices, Mask
from needstream.sales.history import Period


@dataclass(frozen=True)
class Windows:
    """One row for each period to be forecast. Lags run from the latest period back."""

    period: Period
    day: Indices  # days since 1970
    age: Indices  # periods since the launch
    past: Floats  # (row, lag); gaps are forward-filled, and periods before the launch are NaN
    opinions: Floats  # (row, lag, column of ReviewModel.aggregate_opinions)

    @cached_property
    def floor(self) -> Floats:
        """The offset added before taking logs, which keeps the log of zero finite. It scales with the unit of sales."""
        minimum, mean = np.nanmin(self.past, axis=1), np.nanmean(self.past, axis=1)
        return np.where(minimum > 0, minimum / 100, np.where(mean > 0, mean / 2, 1))

    @cached_property
    def logs(self) -> Floats:
        return np.log(self.past + self.floor[:, None])

    @property
    def has_sales(self) -> Mask:
        return np.asarray(np.nanmax(self.past, axis=1) > 0)

    def compute_log_change(self, sales: Floats) -> Floats:
        """Return the prediction target: the change in log sales from the latest period to `sales`."""
        return np.log(sales + self.floor) - self.logs[:, 0]

    def apply_log_change(self, change: Floats) -> Floats:
        """Invert `compute_log_change`. A product without sales in its whole window stays at zero."""
        ceiling = np.log(np.nanmax(self.past, axis=1) * 20 + self.floor)  # keeps multi-step forecasts bounded
        sales = np.exp(np.minimum(self.logs[:, 0] + change, ceiling)) - self.floor
        return np.where(self.has_sales & (sales > self.floor * 1e-6), sales, 0)

    def select_rows(self, rows: Mask | Indices) -> "Windows":
        return Windows(self.period, self.day[rows], self.age[rows], self.past[rows], self.opinions[rows])

    def advance(self, sales: Floats) -> "Windows":
        """Return the windows of the next period, assuming `sales` and no known reviews in this one."""
        return replace(
            self,
            day=self.day + round(self.period.days),
            age=self.age + 1,
            past=np.c_[sales, self.past[:, :-1]],
            opinions=np.concatenate([self.opinions[:, :1] * 0, self.opinions[:, :-1]], axis=1),
        )


def build_windows(
    targets: pl.DataFrame, sales: pl.DataFrame, period: Period, opinions: pl.DataFrame | None, review_lags: int
) -> Windows:
    """Build a window for each row of `targets` (product, date, step >= 1) from `sales`, a SalesHistory's rows."""
    products = pl.Enum(sales["product"].unique(maintain_order=True))
    key = pl.col("product").cast(products, strict=False).to_physical().cast(pl.Int64) * 2**32 + pl.col("step")
    keys, age = targets.select(key).to_series().to_numpy()[:, None], targets["step"].to_numpy()
    lags = np.arange(1, period.window + 1)
    latest_indices = np.searchsorted(sales.select(key).to_series().to_numpy(), keys - lags, side="right") - 1
    past = np.where(lags <= age[:, None], sales["sales"].to_numpy()[latest_indices], np.nan)
    lagged_opinions = np.zeros((targets.height, review_lags, 0))
    if opinions is not None:
        table = opinions.with_columns(key=key).drop_nulls("key").sort("key")
        opinion_keys, lagged_keys = table["key"].to_numpy(), keys - np.arange(1, review_lags + 1)
        row_indices = np.searchsorted(opinion_keys, lagged_keys).clip(max=len(opinion_keys) - 1)
        lagged_opinions = (
            table.drop("product", "step", "key").to_numpy()[row_indices]
            * (opinion_keys[row_indices] == lagged_keys)[:, :, None]
        )
    # Mid-month, so that steps of 30 days stay in the right months.
    day = targets["date"].dt.replace(day=20) if period.name == "month" else targets["date"]
    return Windows(period, day.to_physical().to_numpy().astype(np.int64), age, past, lagged_opinions)


def compute_changes(logs: Floats) -> Floats:
    return logs[:, :-1] - logs[:, 1:]


def compute_seasonal_differences(logs: Floats, season: int) -> Floats:
    """Return the first difference of `logs`, differenced again at lag `season`; NaN where history is too short."""
    changes = compute_changes(logs)
    return changes[:, :-season] - changes[:, season:]


def compute_nan_mean(values: Floats) -> Floats:
    """Return each row's mean ignoring NaNs, or NaN for an all-NaN row. Unlike `np.nanmean`, it does not warn."""
    count = np.isfinite(values).sum(axis=1)
    return np.asarray(np.nansum(values, axis=1) / np.where(count > 0, count, np.nan))


def get_season_position(windows: Windows) -> Indices:
    """Return the zero-based weekday for daily periods, and the zero-based month for the others."""
    if windows.period.name == "day":
        return (windows.day + 3) % 7
    return windows.day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12


def compute_shape_features(logs: Floats, season: int) -> Floats:
    """Return the latest changes, the same period in earlier seasons, and mean levels relative to the latest."""
    changes, relative_logs = compute_changes(logs), logs - logs[:, :1]
    same_period = relative_logs[:, season - 1 :: season]
    level = compute_nan_mean(relative_logs[:, :7])
    return np.column_stack(
        [
            changes[:, :8],
            changes[:, season - 1],
            compute_nan_mean(changes[:, season - 1 :: season]),
            compute_seasonal_differences(logs, season)[:, :2],
            relative_logs[:, [2, 3, season - 1, season]],
            level,
            compute_nan_mean(relative_logs),
            compute_nan_mean(same_period),
            level - compute_nan_mean(relative_logs[:, season : season + 7]),
        ]
    )


def predict_seasonal_change(logs: Floats, season: int) -> Floats:
    """Predict the change from the same period in earlier seasons, adjusted by the level of the last four periods."""
    earlier = [
        logs[:, lag - 1] - np.mean(logs[:, lag : lag + 4] - logs[:, :4], axis=1)
        for lag in range(season, logs.shape[1] - 3, season)
    ]
    smoothed = compute_nan_mean(np.column_stack(earlier)) - logs[:, 0]
    return np.nan_to_num(np.where(np.isnan(smoothed), compute_changes(logs)[:, season - 1], smoothed))


def compute_linear_features(windows: Windows, shape: Floats) -> Floats:
    """Return `shape` with NaNs imputed and flagged. For daily periods, add its interactions with the weekday."""
    imputed = np.nan_to_num(shape)
    position = np.eye(7 if windows.period.name == "day" else 12)[get_season_position(windows)]
    columns = [imputed, np.isnan(shape) / 2, np.log(windows.age.clip(max=windows.period.window)) / 2]
    if windows.period.name == "day":
        by_weekday = position[:, :, None] * np.c_[windows.age < 8, imputed][:, None, :] / 2
        columns += [position, by_weekday.reshape(len(imputed), -1)]
    return np.column_stack(columns)


def estimate_noise(windows: Windows) -> Floats:
    """Return each window's mean absolute change, plain or seasonal, whichever is lower; NaN for a single period."""
    differences = (compute_changes(windows.logs), compute_seasonal_differences(windows.logs, windows.period.season))
    plain, seasonal = (compute_nan_mean(np.abs(difference)) for difference in differences)
    return np.fmin(plain, seasonal)
