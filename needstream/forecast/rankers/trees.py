"""Boosted trees on the growth features."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from needstream.core.arrays import Floats
from needstream.forecast.candidates import Candidates
from needstream.forecast.features import FEATURE_PRIORS, compute_growth_matrix
from needstream.forecast.rankers.protocol import Arrays, Features, TrainingExamples

_TREE_COUNT = 150
_MONOTONE_CONSTRAINTS = [int(np.sign(prior)) for prior in FEATURE_PRIORS.values()]
# Strongly regularized: a need occurs in many overlapping windows, so there are far fewer independent hits than rows.
_LIGHTGBM_PARAMETERS = {
    **{"objective": "binary", "num_leaves": 6, "learning_rate": 0.05, "min_data_in_leaf": 50, "lambda_l2": 20},
    **{"feature_fraction": 0.4, "extra_trees": True, "max_bin": 63, "monotone_constraints": _MONOTONE_CONSTRAINTS},
    **{"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbose": -1},
}


class TreeRanker:
    _booster: lightgbm.Booster

    def extract_features(self, candidates: Candidates) -> Features:
        return compute_growth_matrix(candidates)

    def fit(self, examples: TrainingExamples, seed: int) -> None:
        dataset = lightgbm.Dataset(examples.features, examples.hits, weight=examples.weights)
        self._booster = lightgbm.train(_LIGHTGBM_PARAMETERS | {"seed": seed}, dataset, _TREE_COUNT)

    def score(self, features: Features) -> Floats:
        return np.asarray(self._booster.predict(features, raw_score=True, num_threads=1), np.float64)

    def to_arrays(self) -> Arrays:
        return {"trees": np.frombuffer(self._booster.model_to_string().encode(), np.uint8)}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._booster = lightgbm.Booster(model_str=arrays["trees"].tobytes().decode())
