"""Learn the effects of holidays and seasons on sales from the data alone, for any country."""

from datetime import MAXYEAR, MINYEAR

import numpy as np
import polars as pl
from dateutil.easter import easter
from scipy.sparse import csr_array, diags_array, hstack
from sklearn.linear_model import Ridge

from needstream.core.arrays import Floats, Indices
from needstream.sales.history import Period
from needstream.sales.windows import Windows, get_season_position

_PATTERN_WIDTH = 1300  # one-hot columns reserved for each recurrence pattern
CALENDAR_FEATURE_COUNT = 7 * _PATTERN_WIDTH
_FOLD_COUNT = 5
_MIN_HISTORY_DAYS = 540


def compute_calendar_levels(windows: Windows, weights: Floats) -> Floats:
    """Return the calendar effect on log sales, shaped (row, lag). Column 0 is the period being forecast."""
    lags = (np.arange(windows.period.window + 1) * windows.period.days).round().astype(np.int64)
    days, day_indices = np.unique(windows.day, return_inverse=True)
    lagged_days = np.unique(days[:, None] - lags)
    return np.asarray(
        (_encode_calendar(lagged_days, windows.period) @ weights)[np.searchsorted(lagged_days, days[:, None] - lags)][
            day_indices
        ]
    )


def fit_calendar(windows: Windows, change: Floats) -> tuple[Floats, Floats]:
    """Return the calendar weights, and the out-of-fold levels of the training rows, with years as folds.

    Out-of-fold levels give later stages the calendar error that they will meet on new dates. Both results are shrunk by
    how well the effects generalize across years: to zero if the data has no yearly pattern.
    """
    period, folds = windows.period, windows.day // 365 % _FOLD_COUNT
    levels = np.zeros((len(change), period.window + 1))
    if np.ptp(windows.day) < _MIN_HISTORY_DAYS:
        return np.zeros(CALENDAR_FEATURE_COUNT), levels
    calendar_changes = _encode_calendar(windows.day, period) - _encode_calendar(
        windows.day - round(period.days), period
    )
    # Weekdays and the weeks after a launch are control variables: their effects are not calendar effects.
    weekday = get_season_position(windows) if period.name == "day" else windows.day * 0
    controls = 3 * _encode_one_hot(np.c_[weekday, 7 + windows.age.clip(max=28)], 36)
    features = hstack([calendar_changes, controls], format="csr")
    residuals = change.copy()
    for is_validation in (folds == fold_index for fold_index in np.unique(folds)):
        weights, intercept = _fit_effects(features[~is_validation], change[~is_validation])
        levels[is_validation] = compute_calendar_levels(
            windows.select_rows(is_validation), weights[:CALENDAR_FEATURE_COUNT]
        )
        residuals[is_validation] -= controls[is_validation] @ weights[CALENDAR_FEATURE_COUNT:] + intercept
    predicted_change = levels[:, 0] - levels[:, 1]
    shrinkage = np.clip(predicted_change @ residuals / (predicted_change @ predicted_change + 1e-9), 0, 1)
    return shrinkage * _fit_effects(features, change)[0][:CALENDAR_FEATURE_COUNT], shrinkage * levels


def _fit_effects(features: csr_array, change: Floats) -> tuple[Floats, float]:
    """Fit a reweighted ridge regression that penalizes large calendar effects less and downweights outliers."""
    sample_weights, column_scales = np.ones(len(change)), np.ones(features.shape[1])
    for _ in range(3):
        model = Ridge(alpha=2, tol=1e-3).fit(
            features @ diags_array(column_scales), change, sample_weight=sample_weights
        )
        weights = model.coef_ * column_scales
        errors = np.abs(change - features @ weights - model.intercept_) + 1e-6
        sample_weights = np.minimum(1, 3 * np.median(errors) / errors)
        column_scales[:CALENDAR_FEATURE_COUNT] = np.sqrt(
            np.abs(weights[:CALENDAR_FEATURE_COUNT]) / np.median(errors) + 0.01
        )
    return weights, float(model.intercept_)


def compute_days_from_easter(days: Indices) -> Indices:
    """Return the offset of each of `days` (days since 1970) from Western Easter Sunday of its year."""
    years = days.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64) + 1970
    distinct_years, year_indices = np.unique(years.clip(MINYEAR, MAXYEAR), return_inverse=True)
    easter_dates = np.array([easter(year) for year in distinct_years.tolist()], "datetime64[D]")
    return np.asarray(days - easter_dates.astype(np.int64)[year_indices])


def _encode_calendar(days: Indices, period: Period) -> csr_array:
    """One-hot encode each recurrence pattern: 25 December, the Friday after November's fourth Thursday, ..."""
    day = pl.col("day")
    month, weekday = day.dt.month().cast(pl.Int64), day.dt.weekday().cast(pl.Int64) - 1
    date = month * 31 + day.dt.day()
    monday, thursday = (day - pl.duration(days=(weekday - anchor + 3) % 7 - 3) for anchor in (0, 3))
    easter_offset = pl.col("easter_offset")

    def encode_week_of_month(anchor: pl.Expr, day_offset: pl.Expr) -> pl.Expr:
        return (anchor.dt.month().cast(pl.Int64) * 5 + day_offset // 7) * 7 + weekday

    patterns = {
        "day": [
            date,
            date * 3 + (weekday - 3).clip(0, 2),
            encode_week_of_month(monday, monday.dt.day() - 1),
            encode_week_of_month(monday, monday.dt.days_in_month() - monday.dt.day()),
            encode_week_of_month(thursday, thursday.dt.day() - 1),
            pl.when(easter_offset.abs() <= 14).then(easter_offset + 15).otherwise(0),
            month * 7 + weekday,
        ],
        "week": [
            *((day.dt.ordinal_day() + shift) // 7 for shift in (0, 2, 5)),
            month,
            (easter_offset // 7).clip(-3, 2) + 3,
        ],
        "month": [month] * 4,  # repeated to reduce its penalty, since a month recurs only once a year
    }[period.name]
    frame = pl.DataFrame({"day": days, "easter_offset": compute_days_from_easter(days)})
    frame = frame.with_columns(day.cast(pl.Int32).cast(pl.Date))
    column_indices = frame.select(
        (pattern.cast(pl.Int64) + i * _PATTERN_WIDTH).alias(str(i)) for i, pattern in enumerate(patterns)
    )
    return _encode_one_hot(column_indices.to_numpy(), CALENDAR_FEATURE_COUNT)


def _encode_one_hot(column_indices: Indices, width: int) -> csr_array:
    starts = np.arange(0, column_indices.size + 1, column_indices.shape[1])
    return csr_array((np.ones(column_indices.size), column_indices.ravel(), starts), shape=(len(column_indices), width))
