"""A trained sales model: multi-step forecasts, prediction intervals from validation errors, and persistence."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from needstream.core.arrays import Floats
from needstream.ml.model_files import load_model, save_model
from needstream.sales.history import PERIODS, Period
from needstream.sales.methods import SalesForecaster
from needstream.sales.review_model import ReviewModel
from needstream.sales.settings import SalesSettings
from needstream.sales.windows import Windows, estimate_noise

COVERAGE = 0.8
MEASURED_STEPS = 14
MIN_ERROR_COUNT = 10  # to estimate an interval
# ReviewModel attributes by the array names in the model file, which release 0.1.0 fixed.
_REVIEW_ARRAYS = {
    "words": "words",
    "quality": "quality",
    "usual_traits": "mean_features",
    "usual_opinion": "mean_opinion",
}


@dataclass(frozen=True)
class IntervalModel:
    baseline_noise: float
    widths: Floats  # by steps ahead, in units of a window's noise

    def compute_half_width(self, windows: Windows, ahead: int) -> Floats:
        """Return the half width in log sales. Beyond the measured steps, it grows with the square root of `ahead`."""
        measured_steps = min(ahead, len(self.widths))
        return np.asarray(
            self.widths[measured_steps - 1]
            * np.sqrt(ahead / measured_steps)
            * _estimate_shrunk_noise(windows, self.baseline_noise)
        )


def forecast_recursively(forecaster: SalesForecaster, windows: Windows, steps: int) -> Iterator[Floats]:
    """Yield the sales of the next `steps` periods, feeding each forecast back as an input."""
    for _ in range(steps):
        sales = windows.apply_log_change(forecaster.predict(windows))
        yield sales
        windows = windows.advance(sales)


def fit_intervals(forecaster: SalesForecaster, windows: Windows, actual: Floats) -> IntervalModel:
    """Fit the interval widths to the errors against `actual`, shaped (row, steps ahead), with NaN for unknowns."""
    noises = estimate_noise(windows)
    baseline_noise = float(np.median(noises[noises > 0])) if (noises > 0).any() else 1.0
    widths: list[float] = []
    for sales, actual_sales in zip(forecast_recursively(forecaster, windows, actual.shape[1]), actual.T, strict=True):
        log_errors = np.abs(windows.compute_log_change(actual_sales) - windows.compute_log_change(sales))
        errors = (log_errors / _estimate_shrunk_noise(windows, baseline_noise))[actual_sales >= 0]
        if widths and len(errors) < MIN_ERROR_COUNT:
            break
        # The conformal quantile, which is the maximum when there are few errors.
        widths.append(np.quantile(errors, min(1, COVERAGE * (1 + 1 / len(errors))), method="higher"))
    return IntervalModel(baseline_noise, np.maximum.accumulate(widths))


def _estimate_shrunk_noise(windows: Windows, baseline_noise: float) -> Floats:
    """Return each window's noise, shrunk toward `baseline_noise` because a window is short."""
    return np.asarray(0.75 * np.nan_to_num(estimate_noise(windows), nan=3 * baseline_noise) + 0.25 * baseline_noise)


class MethodScore(msgspec.Struct):
    method: str
    periods: int
    mape: float | None
    wape: float | None
    log_error: float


class _ModelMetadata(msgspec.Struct):
    settings: SalesSettings
    period: str
    method: str
    baseline_noise: float = msgspec.field(name="usual_noise")
    scores: list[MethodScore]


@dataclass(frozen=True)
class SalesModel:
    """A trained sales model, for the `model` parameter of `forecast_sales`.

    Attributes:
        settings: The settings that it was trained with.
        period: The day, week or month. The sales that it is applied to must have the same period.
        forecaster: The selected method and its parameters.
        intervals: The widths of the 80% prediction intervals.
        reviews: The sentiment factors and quality weights, or None if it was trained without reviews.
        scores: Each method's errors on the latest part of the training data, when fitted to the part before it.
    """

    settings: SalesSettings
    period: Period
    forecaster: SalesForecaster
    intervals: IntervalModel
    reviews: ReviewModel | None
    scores: list[MethodScore]

    def forecast(self, windows: Windows, steps: int) -> pl.DataFrame:
        """Return row, ahead, forecast, low and high, for each window and each of its next `steps` periods."""
        parts = []
        for ahead, sales in enumerate(forecast_recursively(self.forecaster, windows, steps), start=1):
            change, half_width = windows.compute_log_change(sales), self.intervals.compute_half_width(windows, ahead)
            low = np.minimum(windows.apply_log_change(change - half_width), sales)
            high = np.maximum(windows.apply_log_change(change + half_width), sales)
            part = pl.DataFrame({"forecast": sales, "low": low, "high": high})
            parts.append(part.with_row_index("row").with_columns(ahead=ahead))
        return pl.concat(parts)

    def save(self, directory: Path | str) -> None:
        """Write the model to `directory`, for `load_sales_model`."""
        forecaster = self.forecaster
        arrays: dict[str, np.ndarray] = {
            "weights": forecaster.weights,
            "calendar": forecaster.calendar,
            "trees": np.frombuffer(forecaster.trees.encode(), np.uint8),
            "widths": self.intervals.widths,
        }
        if self.reviews:
            arrays |= {name: getattr(self.reviews, attribute) for name, attribute in _REVIEW_ARRAYS.items()}
        metadata = _ModelMetadata(
            self.settings, self.period.name, forecaster.method, self.intervals.baseline_noise, self.scores
        )
        save_model(directory, "sales", metadata, arrays)


def load_sales_model(directory: Path | str) -> SalesModel:
    """Load a model that `SalesModel.save` wrote.

    Args:
        directory: The model directory.

    Returns:
        A `SalesModel`, for the `model` parameter of `forecast_sales`.

    Raises:
        NeedstreamError: If `directory` does not contain a readable sales model.

    Examples:
        >>> needstream.forecast_sales("sales.csv").model.save("sales-model")
        >>> needstream.load_sales_model("sales-model").period.name
        'day'
    """
    metadata, arrays = load_model(directory, "sales", _ModelMetadata)
    trees = arrays["trees"].tobytes().decode()
    forecaster = SalesForecaster(
        metadata.method, metadata.settings.sales_lags, arrays["weights"], arrays["calendar"], trees
    )
    reviews = None
    if "words" in arrays:
        reviews = ReviewModel(**{attribute: arrays[name] for name, attribute in _REVIEW_ARRAYS.items()})
    intervals = IntervalModel(metadata.baseline_noise, arrays["widths"])
    return SalesModel(metadata.settings, PERIODS[metadata.period], forecaster, intervals, reviews, metadata.scores)
