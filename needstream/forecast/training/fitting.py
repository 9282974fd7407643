"""Fits a ranker, then fits its calibration and share forecast on out-of-fold scores."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from needstream.core.arrays import Floats, Indices, Mask
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month
from needstream.forecast.forecaster import Forecaster, RankerMetadata, blend_scores
from needstream.forecast.outlook import fit_outlooks
from needstream.forecast.rankers.protocol import Ranker, TrainingExamples
from needstream.forecast.training.dataset import LabeledMonth

MIN_HIT_COUNT = 10  # distinct needs
FOLD_COUNT = 3
_OUTLOOK_TOP_K = 30  # the share forecasts of a month's top needs matter most
_UNLISTED_WEIGHT = 0.03
_MIN_CALIBRATION_SLOPE = 0.02  # preserves the ranker's order even if out-of-fold scores show no skill


def build_training_examples(labeled_months: Sequence[LabeledMonth], ranker_name: str) -> TrainingExamples:
    """Weight each category by the square root of its size, so that a large one does not dominate."""
    sizes: Counter[str] = Counter()
    for month in labeled_months:
        sizes[month.category] += round(month.weights.sum())
    weights = np.concatenate([month.weights / np.sqrt(sizes[month.category]) for month in labeled_months])
    hits = np.concatenate([month.hits for month in labeled_months])
    return TrainingExamples(
        np.concatenate([month.features[ranker_name] for month in labeled_months]), hits, weights / weights.mean()
    )


def assign_folds_by_need(month: LabeledMonth) -> Indices:
    """Assign all rows of a need to one fold, since its windows overlap from month to month."""
    return np.array([zlib.crc32(need_id.encode()) % FOLD_COUNT for need_id in month.needs["id"]])


def train_forecaster(
    kind: str,
    ranker: Ranker,
    labeled_months: Sequence[LabeledMonth],
    truth: str,
    seed: int = 0,
    assign_folds: Callable[[LabeledMonth], Indices] = assign_folds_by_need,
) -> Forecaster:
    """Fit `ranker`, which must be the instance that extracted the months' features under the name `kind`."""
    hit_needs = {
        (month.category, need_id) for month in labeled_months for need_id in month.needs["id"].filter(month.hits)
    }
    if len(hit_needs) < MIN_HIT_COUNT or all(month.hits.all() for month in labeled_months):
        raise NeedstreamError(
            f"Training needs at least {MIN_HIT_COUNT} different needs that came true, and some that did not. "
            f"In {len(labeled_months)} months with a known outcome, {len(hit_needs)} came true. "
            "Add history or categories."
        )
    examples = build_training_examples(labeled_months, kind)
    folds = np.concatenate([assign_folds(month) for month in labeled_months])
    scores = np.zeros(len(folds))
    for fold in np.unique(folds):
        is_training = folds != fold
        ranker.fit(
            TrainingExamples(examples.features[is_training], examples.hits[is_training], examples.weights[is_training]),
            seed,
        )
        scores[~is_training] = ranker.score(examples.features[~is_training])
    ranker.fit(examples, seed)

    score_std = _estimate_upper_std(scores, examples.weights)
    blended_scores = blend_scores(
        kind, scores / score_std, np.concatenate([month.needs["need"] for month in labeled_months])
    )
    weights = examples.weights * np.where(_mark_top_ranked(blended_scores, labeled_months), 1, _UNLISTED_WEIGHT)
    outlook_coefficients = fit_outlooks(
        np.concatenate([month.outlook_inputs for month in labeled_months]),
        np.concatenate([month.later_shares for month in labeled_months]),
        weights,
    )
    trained_until = {
        month.category: format_month(month.month) for month in sorted(labeled_months, key=lambda month: month.month)
    }
    metadata = RankerMetadata(
        kind,
        truth,
        sorted(trained_until),
        score_std,
        fit_platt_scaling(blended_scores, examples.hits, examples.weights),
        trained_until,
    )
    return Forecaster(kind, metadata, ranker, outlook_coefficients)


def fit_platt_scaling(scores: Floats, hits: Mask, weights: Floats) -> tuple[float, float]:
    """Return the slope and intercept that map a score to the log odds of a hit."""
    center, score_std = np.average(scores, weights=weights), scores.std() + 1e-9
    model = LogisticRegression().fit((scores[:, None] - center) / score_std, hits, weights)
    slope = max(model.coef_[0, 0], _MIN_CALIBRATION_SLOPE) / score_std
    return float(slope), float(model.intercept_[0] - slope * center)


def _estimate_upper_std(scores: Floats, weights: Floats) -> float:
    """Estimate the standard deviation from the upper half only: the lowest scores say nothing about the top."""
    median, upper_decile = np.quantile(scores, [0.5, 0.9], weights=weights, method="inverted_cdf")
    return float((upper_decile - median) / 1.28) or 1.0


def _mark_top_ranked(scores: Floats, labeled_months: Sequence[LabeledMonth]) -> Mask:
    masks = []
    for month, month_scores in zip(
        labeled_months, np.split(scores, np.cumsum([len(month) for month in labeled_months])), strict=False
    ):
        order = np.argsort(-month_scores)
        masks.append((month.weights[order].cumsum() <= _OUTLOOK_TOP_K)[np.argsort(order)])
    return np.concatenate(masks)
