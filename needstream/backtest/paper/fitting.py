"""Trains one run's classifier: split by keyphrase, undersample, fit, and select the threshold."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from needstream.core.arrays import Floats, Mask
from needstream.forecast.rankers.protocol import Features, Ranker, TrainingExamples
from needstream.forecast.training.dataset import LabeledMonth
from needstream.forecast.training.fitting import fit_platt_scaling

VALIDATION_FRACTION = 0.1  # of the keyphrases
THRESHOLDS = np.arange(101) / 100


@dataclass(frozen=True)
class Classifier:
    ranker: Ranker
    coefficients: tuple[float, float]  # slope and intercept from a score to the log odds of a hit, at balanced classes
    threshold: float

    def predict_probabilities(self, scores: Floats) -> Floats:
        probabilities: Floats = expit(self.coefficients[0] * scores + self.coefficients[1])
        return probabilities


def fit_classifier(kind: str, prototype: Ranker, labeled_months: Sequence[LabeledMonth], seed: int) -> Classifier:
    """Fit a copy of `prototype`, which extracted the months' features under the name `kind`."""
    rng = np.random.default_rng(seed)
    hits, weights = (np.concatenate([getattr(month, name) for month in labeled_months]) for name in ("hits", "weights"))
    is_validation = select_validation_rows(
        np.concatenate([month.needs["id"].to_numpy() for month in labeled_months]), hits, rng
    )
    is_training = undersample_rows(hits, weights * ~is_validation, rng)

    ranker, features, unit_weights = (
        deepcopy(prototype),
        _select_features(labeled_months, kind, is_training),
        np.ones(is_training.sum()),
    )
    ranker.fit(TrainingExamples(features, hits[is_training], unit_weights), seed)
    classifier = Classifier(ranker, fit_platt_scaling(ranker.score(features), hits[is_training], unit_weights), 0.5)
    predicted = classifier.predict_probabilities(ranker.score(_select_features(labeled_months, kind, is_validation)))
    return Classifier(
        ranker,
        classifier.coefficients,
        find_best_threshold(predicted, hits[is_validation], compute_natural_weights(hits, weights, is_validation)),
    )


def select_validation_rows(need_ids: NDArray[np.object_], hits: Mask, rng: np.random.Generator) -> Mask:
    """Select all rows of `VALIDATION_FRACTION` of the needs, stratified by whether a need is ever a hit."""
    _, need_indices = np.unique(need_ids, return_inverse=True)
    is_ever_hit = np.bincount(need_indices, hits) > 0
    strata = (rng.permutation(np.flatnonzero(stratum)) for stratum in (is_ever_hit, ~is_ever_hit))
    return np.isin(
        need_indices,
        np.concatenate([stratum[: max(round(VALIDATION_FRACTION * len(stratum)), 1)] for stratum in strata]),
    )


def undersample_rows(hits: Mask, weights: Floats, rng: np.random.Generator) -> Mask:
    """Select equally many hits and misses, with probability proportional to `weights`."""
    classes = [np.flatnonzero((hits == label) & (weights > 0)) for label in (True, False)]
    is_selected = np.zeros(len(hits), bool)
    for rows in classes:
        is_selected[rng.choice(rows, min(map(len, classes)), replace=False, p=weights[rows] / weights[rows].sum())] = (
            True
        )
    return is_selected


def compute_natural_weights(hits: Mask, weights: Floats, is_validation: Mask) -> Floats:
    """Reweight the validation rows to the whole period's class ratio. The paper drops rows for the same purpose."""
    labels = hits.astype(int)
    total_weights, validation_weights = (
        np.bincount(labels, weights, 2),
        np.bincount(labels[is_validation], weights[is_validation], 2),
    )
    scaled: Floats = (
        weights[is_validation] * total_weights[labels[is_validation]] / validation_weights[labels[is_validation]]
    )
    return scaled


def find_best_threshold(probabilities: Floats, hits: Mask, weights: Floats) -> float:
    """Return the threshold with the highest F1 score; the middle one if several tie."""
    is_positive = probabilities >= THRESHOLDS[:, None]
    f1 = (2 * is_positive @ (weights * hits) / (is_positive @ weights + weights @ hits)).round(12)
    best = THRESHOLDS[f1 == f1.max()]
    return float(best[len(best) // 2])


def _select_features(labeled_months: Sequence[LabeledMonth], kind: str, is_selected: Mask) -> Features:
    month_masks = np.split(is_selected, np.cumsum([len(month) for month in labeled_months])[:-1])
    return np.concatenate([month.features[kind][rows] for month, rows in zip(labeled_months, month_masks, strict=True)])
