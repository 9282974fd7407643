"""The forecasting methods. Each predicts the change in log sales from a window."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import lightgbm
import numpy as np
from sklearn.linear_model import Ridge, RidgeCV

from needstream.core.arrays import Floats
from needstream.sales.calendar import compute_calendar_levels, fit_calendar
from needstream.sales.windows import (
    Windows,
    compute_changes,
    compute_linear_features,
    compute_nan_mean,
    compute_shape_features,
    get_season_position,
    predict_seasonal_change,
)

_LIGHTGBM_PARAMETERS = {
    "objective": "huber", "learning_rate": 0.12, "num_leaves": 24, "min_data_in_leaf": 10, "feature_fraction": 0.5,
    "extra_trees": True, "max_bin": 127, "verbose": -1, "num_threads": 1, "deterministic": True, "force_col_wise": True,
}  # fmt: skip
# These have no parameters, so they work on the shortest histories.
BASELINE_RULES: dict[str, Callable[[Windows], Floats]] = {
    "naive": lambda windows: np.zeros(len(windows.age)),
    "trend": lambda windows: 0.9 * np.nan_to_num(compute_nan_mean(compute_changes(windows.logs)[:, :6])),
    "seasonal": lambda windows: predict_seasonal_change(windows.logs, windows.period.season),
}


@dataclass(frozen=True)
class SalesForecaster:
    """`method` is a SalesMethod other than auto."""

    method: str
    lags: int = 0
    weights: Floats = field(default_factory=lambda: np.zeros(0))  # the intercept is last
    calendar: Floats = field(default_factory=lambda: np.zeros(0))
    trees: str = ""

    def predict(self, windows: Windows) -> Floats:
        if self.method in BASELINE_RULES:
            return BASELINE_RULES[self.method](windows)
        if self.method.startswith("ar"):
            features, seasonal_change = _build_autoregression_features(windows, self.method, self.lags)
            return np.asarray(np.nan_to_num(seasonal_change) + features @ self.weights[:-1] + self.weights[-1])
        levels = compute_calendar_levels(windows, self.calendar)
        features, tree_features = _build_stage_features(windows, levels, self.method)
        change = levels[:, 0] - levels[:, 1] + features @ self.weights[:-1] + self.weights[-1]
        if self.trees:
            change += lightgbm.Booster(model_str=self.trees).predict(np.c_[tree_features, change], num_threads=1)
        return np.asarray(change)


def fit_forecasters(methods: list[str], windows: Windows, change: Floats, lags: int) -> list[SalesForecaster]:
    """Fit a forecaster for each of `methods`. The calendar and linear stages are fitted once and shared."""
    fitted = {method: SalesForecaster(method) for method in BASELINE_RULES}
    calendar = None
    for method in methods:
        if method.startswith("ar"):
            fitted[method] = _fit_autoregression(method, windows, change, lags)
        elif method not in BASELINE_RULES:
            weights, levels = calendar = calendar or fit_calendar(windows, change)
            features, tree_features = _build_stage_features(windows, levels, method)
            calendar_change, linear_method = levels[:, 0] - levels[:, 1], method.replace("boosted", "linear")
            if linear_method not in fitted:
                fitted[linear_method] = SalesForecaster(
                    linear_method, weights=_fit_linear(features, change - calendar_change), calendar=weights
                )
            if method != linear_method:
                linear_prediction = (
                    calendar_change + features @ fitted[linear_method].weights[:-1] + fitted[linear_method].weights[-1]
                )
                trees = _fit_trees(np.c_[tree_features, linear_prediction], change - linear_prediction)
                fitted[method] = replace(fitted[linear_method], method=method, trees=trees)
    return [fitted[method] for method in methods]


def _build_autoregression_features(windows: Windows, method: str, lags: int) -> tuple[Floats, Floats]:
    """Return the features (lagged seasonal differences, then lagged factors) and the change one season earlier."""
    changes, season = compute_changes(windows.logs), windows.period.season
    differences = changes[:, :lags] - changes[:, season : season + lags]
    # Without a previous season, only the first differences are available.
    differences = np.where(np.isnan(changes[:, [season - 1]]), changes[:, :lags] * (season > 7), differences)
    factor_count = max(windows.opinions.shape[2] - 2, 0) // 2
    columns = {"ar": slice(0), "arsa": slice(factor_count), "arsqa": slice(factor_count, 2 * factor_count)}[method]
    return np.c_[np.nan_to_num(differences), windows.opinions[:, :, columns].reshape(len(differences), -1)], changes[
        :, season - 1
    ]


def _fit_autoregression(method: str, windows: Windows, change: Floats, lags: int) -> SalesForecaster:
    features, seasonal_change = _build_autoregression_features(windows, method, lags)
    rows = np.isfinite(seasonal_change) | (np.isfinite(seasonal_change).mean() < 0.5)
    model = Ridge(alpha=1e-6).fit(features[rows], (change - np.nan_to_num(seasonal_change))[rows])
    return SalesForecaster(method, lags, np.append(model.coef_, model.intercept_))


def _build_stage_features(windows: Windows, levels: Floats, method: str) -> tuple[Floats, Floats]:
    """Return the features of the linear stage and of the trees. Both use sales with the calendar effect removed."""
    season, calendar_changes = windows.period.season, compute_changes(levels)
    shape = compute_shape_features(windows.logs - levels[:, 1:], season)
    shared = calendar_changes[:, [0, 1, season]]
    if method.endswith("+reviews"):
        weighted = windows.opinions[:, :, (windows.opinions.shape[2] - 2) // 2 :]
        shared = np.c_[shared, weighted.reshape(len(shape), -1)]
    dates = windows.day.astype("datetime64[D]")
    day_offsets = [(dates - dates.astype(unit)).astype(np.int64) for unit in ("datetime64[M]", "datetime64[Y]")]
    time_features = [get_season_position(windows), *day_offsets, windows.age.clip(max=windows.period.window)]
    tree_features = np.column_stack(
        [shape, shared, compute_shape_features(windows.logs, season), levels[:, :2], *time_features]
    )
    return np.c_[compute_linear_features(windows, shape), shared], tree_features


def _fit_linear(features: Floats, target: Floats) -> Floats:
    """Fit a ridge regression, iteratively reweighted toward the Huber loss to limit the influence of outliers."""
    is_small = len(target) < 2000  # on larger sets the penalty has too little effect to tune
    alpha = RidgeCV(alphas=np.logspace(-2, 2, 9)).fit(features, target).alpha_ if is_small else 1
    sample_weights = np.ones(len(target))
    for _ in range(3):
        model = Ridge(alpha=alpha).fit(features, target, sample_weight=sample_weights)
        errors = np.abs(target - model.predict(features)) + 1e-6
        sample_weights = np.minimum(1, 1.5 * np.median(errors) / errors)
    return np.append(model.coef_, model.intercept_)


def _fit_trees(features: Floats, residuals: Floats) -> str:
    parameters = {**_LIGHTGBM_PARAMETERS, "alpha": float(np.median(np.abs(residuals))) + 1e-6}
    round_count = min(400, len(residuals) // 10 + 1)
    return lightgbm.train(parameters, lightgbm.Dataset(features, residuals), round_count).model_to_string()
