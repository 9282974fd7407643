"""A River model on the growth features, which continues to train on a category as its labels mature."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river import linear_model, optim

from needstream.core.arrays import Floats
from needstream.forecast.candidates import Candidates
from needstream.forecast.features import FEATURE_PRIORS, compute_growth_matrix
from needstream.forecast.rankers.protocol import Arrays, Features, TrainingExamples

_LEARNING_RATE = 0.002
_L2_PENALTY = 0.01


class OnlineRanker:
    def __init__(self) -> None:
        self._center, self._scale = np.zeros(len(FEATURE_PRIORS)), np.ones(len(FEATURE_PRIORS))
        self._model = _create_model(np.zeros(len(FEATURE_PRIORS)), 0.0)

    def extract_features(self, candidates: Candidates) -> Features:
        return compute_growth_matrix(candidates)

    def fit(self, examples: TrainingExamples, seed: int) -> None:
        """Fit the standardization, then train on the examples one by one in random order."""
        self._center, self._scale = examples.features.mean(axis=0), examples.features.std(axis=0) + 1e-3
        hit_rate = np.average(examples.hits, weights=examples.weights)
        self._model = _create_model(np.zeros(len(FEATURE_PRIORS)), float(np.log(hit_rate / (1 - hit_rate))))
        order = np.random.default_rng(seed).permutation(len(examples.hits))  # else the last corpus dominates
        self.learn(TrainingExamples(examples.features[order], examples.hits[order], examples.weights[order]))

    def learn(self, examples: TrainingExamples) -> None:
        rows = ((examples.features - self._center) / self._scale).tolist()
        for row, hit, weight in zip(rows, examples.hits.tolist(), examples.weights.tolist(), strict=True):
            self._model.learn_one(dict(zip(FEATURE_PRIORS, row, strict=True)), hit, w=weight)

    def score(self, features: Features) -> Floats:
        scores: Floats = ((features - self._center) / self._scale * self._get_weights()).sum(
            axis=1
        ) + self._model.intercept
        return scores

    def to_arrays(self) -> Arrays:
        coefficients = {"weights": self._get_weights(), "intercept": np.array(self._model.intercept)}
        return coefficients | {"centre": self._center, "scale": self._scale}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._center, self._scale = arrays["centre"], arrays["scale"]
        self._model = _create_model(arrays["weights"], float(arrays["intercept"]))

    def _get_weights(self) -> Floats:
        weights = self._model.weights
        return np.array([weights.get(name, 0.0) for name in FEATURE_PRIORS])


def _create_model(weights: Floats, intercept: float) -> linear_model.LogisticRegression:
    """Plain SGD has no state but the weights, so a restored model continues exactly as the saved one would."""
    model = linear_model.LogisticRegression(
        optim.SGD(_LEARNING_RATE), l2=_L2_PENALTY, intercept_init=intercept, intercept_lr=_LEARNING_RATE
    )
    for name, weight in zip(FEATURE_PRIORS, weights.tolist(), strict=True):
        model._weights[name] = weight  # River has no public API for initial weights
    return model
