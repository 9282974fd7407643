"""Fits MiniRocket with sktime and its ridge with scikit-learn. Scoring never imports this module."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeClassifier, RidgeClassifierCV
from sklearn.preprocessing import StandardScaler
from sktime.transformations.rocket import MiniRocketMultivariate

from needstream.core.arrays import Floats, Floats32, Mask
from needstream.core.errors import NeedstreamError
from needstream.core.months import WINDOW_MONTHS
from needstream.ml.minirocket.kernel import Transform, scale_series
from needstream.ml.minirocket.model import MiniRocketModel, check_shape

_SAMPLE_SIZE = 2_000  # keyphrases from which the scales and the biases are estimated
_LEVELS_PER_SPREAD = 32  # quantization levels between a series' median and its 80th percentile of deviation


def fit_minirocket(
    series: Floats32,
    names: Sequence[str],
    labels: Mask,
    seed: int = 0,
    *,
    features: int = 10_000,
    penalty: float | None = 3.0,
    sample_weight: Floats | None = None,
) -> MiniRocketModel:
    """Fit a model on `series` of shape (keyphrases, names, 36), in which NaN is a missing value.

    `penalty` is the ridge alpha per example. None selects alpha by leave-one-out cross-validation, as the paper does.
    That takes cubic time, and underestimates alpha when the examples are overlapping windows of the same keyphrases.
    """
    check_shape(series, names)
    if len(np.unique(labels)) != 2:
        raise NeedstreamError("Training needs both keyphrases that became needs and keyphrases that did not.")
    sample_indices = np.sort(np.random.default_rng(seed).permutation(len(series))[:_SAMPLE_SIZE])
    sample = np.ascontiguousarray(series[sample_indices], np.float32)
    centers, gains = fit_scales(sample)
    if not (varying_indices := np.flatnonzero(gains)).size:
        raise NeedstreamError("Every series is constant or missing in the training data, so there is nothing to learn.")
    quantized_sample = scale_series(sample, centers, gains)[:, varying_indices].astype(np.float32)
    reference = MiniRocketMultivariate(features, random_state=seed).fit(quantized_sample)
    model = export_parameters(
        reference.parameters,
        [names[index] for index in varying_indices.tolist()],
        centers[varying_indices],
        gains[varying_indices],
    )

    scaler = StandardScaler(copy=False)
    scaled = scaler.fit_transform(model.compute_features(series, names).astype(np.float32))
    if penalty is None:
        ridge = RidgeClassifierCV(alphas=np.logspace(-3, 6, 19))
    else:
        total_weight = len(series) if sample_weight is None else sample_weight.sum()
        ridge = RidgeClassifier(penalty * total_weight, solver="lsqr", copy_X=False, tol=1e-3)
    weights = ridge.fit(scaled, labels, sample_weight=sample_weight).coef_.ravel() / scaler.scale_
    # Quantize with a step for which each weight fits in int16, and each score in int32.
    step = float(max(abs(weights).max() / 32_000, abs(weights).sum() * WINDOW_MONTHS / 2**30, 1e-30))
    quantized_weights = np.rint(weights / step).astype(np.int16)
    intercept = np.ravel(ridge.intercept_)[0] - step * (quantized_weights @ scaler.mean_)
    return replace(model, weights=quantized_weights, step=step, intercept=float(intercept))


def fit_scales(series: Floats32) -> tuple[Floats32, Floats32]:
    """Return each series' center and gain, from quantiles because rates are heavy-tailed. Gain is 0 if constant."""
    centers, gains = np.zeros((2, series.shape[1]), np.float32)
    for index in range(series.shape[1]):
        values = series[:, index][np.isfinite(series[:, index])]
        if values.size and values.min() < values.max():
            centers[index] = np.median(values)
            gains[index] = _LEVELS_PER_SPREAD / np.quantile(abs(values[values != centers[index]] - centers[index]), 0.8)
    return centers, gains


def export_parameters(
    parameters: tuple[NDArray[Any], ...], names: Sequence[str], centers: Floats32, gains: Floats32
) -> MiniRocketModel:
    """Convert sktime's fitted `parameters` to a model whose weights are all zero."""
    channel_counts, channels, dilations, bias_counts, biases = parameters
    used_channels, channels = np.unique(channels, return_inverse=True)
    transform = Transform(
        centres=centers[used_channels],
        gains=gains[used_channels],
        channel_starts=np.cumsum([0, *channel_counts], dtype=np.int64),
        channels=channels.astype(np.int64),
        dilations=dilations.astype(np.int64),
        bias_starts=np.cumsum([0, *bias_counts.repeat(len(channel_counts) // len(dilations))], dtype=np.int64),
        biases=np.floor(biases).astype(np.int16),  # an integer exceeds a bias exactly if it exceeds its floor
    )
    return MiniRocketModel(
        tuple(names[index] for index in used_channels), transform, np.zeros(len(biases), np.int16), 1.0, 0.0
    )
