"""The paper's ranker: MiniRocket over each need's series, then ridge."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from needstream.aggregates.series import WindowSeries
from needstream.core.arrays import Floats
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.candidates import Candidates
from needstream.forecast.rankers.protocol import Arrays, Features, TrainingExamples
from needstream.ml.minirocket.model import MiniRocketModel


class MiniRocketRanker:
    """Reads the series or families in `series_names`; by default, every series in the first window it is given."""

    _model: MiniRocketModel

    def __init__(self, series_names: Sequence[str] | None = None) -> None:
        self._series_names = list(series_names) if series_names else None

    def extract_features(self, candidates: Candidates) -> Features:
        window = candidates.window.slice_last(WINDOW_MONTHS)
        mentions = window.find_mentions(candidates.members, len(candidates))
        series = WindowSeries(window, mentions, candidates.needs["phrase"], self._series_names)
        self._series_names = series.names
        return series.compute()

    def fit(self, examples: TrainingExamples, seed: int) -> None:
        from needstream.ml.minirocket.fitting import fit_minirocket

        weights = examples.weights / np.bincount(examples.hits, examples.weights)[examples.hits.astype(int)]
        self._model = fit_minirocket(
            examples.features, self._series_names or (), examples.hits, seed, sample_weight=weights
        )

    def score(self, features: Features) -> Floats:
        return self._model.score(features, self._series_names or ())

    def to_arrays(self) -> Arrays:
        return self._model.to_arrays()

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._model = MiniRocketModel.from_arrays(arrays)
        self._series_names = list(self._model.names)
