"""Forecasts a need's share of posts, with an 80% interval, by linear quantile regression."""

import numpy as np

from needstream.aggregates.window import Window
from needstream.core.arrays import Floats
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.candidates import Candidates
from needstream.forecast.features import fit_slopes
from needstream.forecast.records import HORIZONS
from needstream.forecast.statistics import YEAR
from needstream.forecast.trends import compare_last_year, sum_months

QUANTILES = (0.5, 0.1, 0.9)
_PENALTY = 0.003
_SIGNIFICANT_Z_SCORE = 4
_WIDTH_FEATURE_COUNT = 3  # the first features, which only widen the interval


def compute_outlook_inputs(candidates: Candidates) -> Floats:
    """Return a row per need: the last year's share, one post's share (to keep logarithms finite), the features."""
    statistics, volume = candidates.statistics, candidates.window.volume.astype(np.float64)
    posts = sum_months(statistics.posts, YEAR)
    one_post_share = np.full(len(posts), 1 / sum_months(volume, YEAR))
    current_share = (posts + 1) * one_post_share
    # The window's mentions per word, at the last year's post length.
    window_share = (
        sum_months(statistics.posts, WINDOW_MONTHS)
        / sum_months(statistics.words, WINDOW_MONTHS)
        * sum_months(statistics.words, YEAR)
        * one_post_share
    )
    noise = 1 / np.sqrt(posts + 1)
    mentions, words = statistics.mentions_excluding_top_product, statistics.words_excluding_top_product
    slope = fit_slopes(mentions, words, 0.0, 0.3).slope
    z_power = compare_last_year(mentions, words).z_score ** 4
    significance = z_power / (z_power + _SIGNIFICANT_Z_SCORE**4)  # near 1 for a significant change in the last year
    width_features = [np.ones(len(posts)), noise, np.abs(slope)]
    trend_features = [
        np.log((window_share + one_post_share) / current_share) * noise * (1 - significance),
        slope * (1 - significance),
        slope * significance,
    ]
    return np.column_stack([current_share - one_post_share, one_post_share, *width_features, *trend_features])


def compute_later_shares(candidates: Candidates, later_window: Window) -> Floats:
    """Return needs by `HORIZONS`: the actual shares in the next 36 months. NaN for a year without posts."""
    posts = later_window.sum_by_month(later_window.find_mentions(candidates.members, len(candidates)))
    volume = later_window.volume.astype(np.float64)
    periods = [(YEAR, len(later_window) - months) for months in HORIZONS]
    return np.column_stack([sum_months(posts, *period) / (sum_months(volume, *period) or np.nan) for period in periods])


def predict_outlooks(coefficients: Floats, inputs: Floats) -> Floats:
    """Return needs by `HORIZONS` by (share, low, high). `coefficients` is `HORIZONS` by `QUANTILES` by features."""
    current_share, one_post_share = inputs[:, 0, None, None], inputs[:, 1, None, None]
    change = (inputs[:, None, None, 2:] * coefficients).sum(axis=-1)
    share, low, high = np.moveaxis(
        np.clip((current_share + one_post_share) * np.exp(change) - one_post_share, 0, 1), -1, 0
    )
    return np.stack([share, np.minimum(low, share), np.maximum(high, share)], axis=-1)


def fit_outlooks(inputs: Floats, shares: Floats, weights: Floats) -> Floats:
    changes = np.log((shares + inputs[:, 1:2]) / (inputs[:, :1] + inputs[:, 1:2]))
    return np.array(
        [
            [
                _fit_quantile_regression(inputs[is_known, 2:], change[is_known], weights[is_known], quantile)
                for quantile in QUANTILES
            ]
            for change, is_known in zip(changes.T, np.isfinite(changes.T), strict=True)
        ]
    )


def _fit_quantile_regression(inputs: Floats, targets: Floats, weights: Floats, quantile: float) -> Floats:
    """Minimize the pinball loss. scikit-learn's QuantileRegressor solves a linear program, which takes minutes."""
    from scipy.optimize import minimize

    weights = weights / max(weights.sum(), 1e-9)

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        errors = targets - inputs @ coefficients
        subgradients = weights * (quantile - (errors < 0))
        return float(
            subgradients @ errors + _PENALTY * coefficients @ coefficients
        ), 2 * _PENALTY * coefficients - inputs.T @ subgradients

    # The bounds forbid drift and reversal: both are corpus-specific, and made forecasts for other corpora worse.
    bounds = [(0, 0) if quantile == 0.5 else (None, None)] * _WIDTH_FEATURE_COUNT + [(0, None)] * (
        inputs.shape[1] - _WIDTH_FEATURE_COUNT
    )
    coefficients: Floats = minimize(compute_loss, np.zeros(inputs.shape[1]), jac=True, bounds=bounds).x
    return coefficients
