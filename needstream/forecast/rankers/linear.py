"""Logistic regression on the growth features, with each coefficient constrained to its prior's sign."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from needstream.core.arrays import Floats
from needstream.forecast.candidates import Candidates
from needstream.forecast.features import FEATURE_PRIORS, compute_growth_matrix
from needstream.forecast.rankers.protocol import Arrays, Features, TrainingExamples

_PRIOR_WEIGHT = 0.25  # scales `FEATURE_PRIORS` to coefficients of standardized features


class LinearRanker:
    """Coefficients shrink towards the priors, not zero: few corpora cannot identify the best growth feature."""

    _weights: Floats
    _intercept: float

    def __init__(self, penalty: float = 0.1) -> None:
        """`penalty` is the L2 strength, relative to the mean loss per hit. Raise it for use in other domains."""
        self._penalty = penalty

    def extract_features(self, candidates: Candidates) -> Features:
        return compute_growth_matrix(candidates)

    def fit(self, examples: TrainingExamples, seed: int) -> None:
        from scipy.optimize import minimize

        center, scale = examples.features.mean(axis=0), examples.features.std(axis=0) + 1e-3
        design_matrix = np.column_stack([(examples.features - center) / scale, np.ones(len(examples.hits))])
        weights = examples.weights / examples.weights[examples.hits].sum()
        priors = np.array([*FEATURE_PRIORS.values(), 0])
        penalty = np.array([*[self._penalty] * len(FEATURE_PRIORS), 0])

        def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
            scores, deviations = design_matrix @ coefficients, coefficients - _PRIOR_WEIGHT * priors
            errors = expit(scores) - examples.hits
            cost = weights @ (np.logaddexp(0, scores) - scores * examples.hits) + penalty @ deviations**2
            return cost, design_matrix.T @ (weights * errors) + 2 * penalty * deviations

        bounds = [(0 if prior > 0 else None, 0 if prior < 0 else None) for prior in priors]
        coefficients = minimize(compute_loss, np.zeros(len(priors)), jac=True, bounds=bounds).x
        self._weights = coefficients[:-1] / scale
        self._intercept = float(coefficients[-1] - center @ self._weights)

    def score(self, features: Features) -> Floats:
        scores: Floats = (features * self._weights).sum(axis=1) + self._intercept
        return scores

    def to_arrays(self) -> Arrays:
        return {"weights": self._weights, "intercept": np.array(self._intercept)}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._weights, self._intercept = arrays["weights"], float(arrays["intercept"])
