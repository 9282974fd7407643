"""A fitted MiniRocket transform with its ridge classifier, as numpy arrays."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from needstream.core.arrays import Floats, Floats32, Indices
from needstream.core.errors import NeedstreamError
from needstream.core.months import WINDOW_MONTHS
from needstream.ml.minirocket.kernel import Transform, apply_transform

_CHUNK_SIZE = 128  # keyphrases per task
_NO_FEATURES = np.empty((0, 0), np.uint8)


@dataclass(frozen=True)
class MiniRocketModel:
    names: tuple[str, ...]  # the series that the convolutions read: a subset of the training series
    transform: Transform
    weights: NDArray[np.int16]  # the ridge coefficients, in multiples of `step`
    step: float
    intercept: float

    def score(self, series: Floats32, names: Sequence[str]) -> Floats:
        """Return the ridge decision values for `series` of shape (keyphrases, names, 36). Higher is more positive."""
        series_indices = self._get_series_indices(series, names)

        def score_chunk(chunk: Floats32) -> NDArray[np.int32]:
            return apply_transform(chunk, series_indices, self.transform, self.weights, _NO_FEATURES)

        scores: Floats = _map_chunks(score_chunk, series) * self.step + self.intercept
        return scores

    def compute_features(self, series: Floats32, names: Sequence[str]) -> NDArray[np.uint8]:
        """Return shape (keyphrases, features): the count of months above each bias. sktime returns proportions."""
        series_indices = self._get_series_indices(series, names)

        def transform_chunk(chunk: Floats32) -> NDArray[np.uint8]:
            counts = np.empty((len(chunk), len(self.weights)), np.uint8)
            apply_transform(chunk, series_indices, self.transform, self.weights, counts)
            return counts

        return _map_chunks(transform_chunk, series)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {"names": np.array(self.names), "weights": self.weights, "line": np.array([self.step, self.intercept])}
        return arrays | self.transform._asdict()

    @staticmethod
    def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> "MiniRocketModel":
        try:
            transform = Transform(*(arrays[name] for name in Transform._fields))
            model = MiniRocketModel(
                tuple(arrays["names"].tolist()), transform, arrays["weights"], *arrays["line"].tolist()
            )
        except KeyError as error:
            raise NeedstreamError(f"The MiniRocket model lacks its array {error}. Train it again.") from error
        # The kernel has no bounds checks, so a corrupt file must be rejected here.
        if model.weights.dtype != np.int16 or not transform.is_within_bounds(len(model.names), len(model.weights)):
            raise NeedstreamError(
                "The MiniRocket model's arrays have inconsistent shapes, types or indices. Train it again."
            )
        return model

    def _get_series_indices(self, series: Floats32, names: Sequence[str]) -> Indices:
        check_shape(series, names)
        index_by_name = {name: index for index, name in enumerate(names)}
        if missing_names := [name for name in self.names if name not in index_by_name]:
            raise ValueError(f"`names` lacks {len(missing_names)} of the model's series, such as {missing_names[0]!r}.")
        return np.array([index_by_name[name] for name in self.names], np.int64)


def check_shape(series: Floats32, names: Sequence[str]) -> None:
    if series.shape[1:] != (len(names), WINDOW_MONTHS):
        raise ValueError(f"`series` has shape {series.shape}; expected (keyphrases, {len(names)}, {WINDOW_MONTHS}).")


def _map_chunks(function: Callable[[Floats32], NDArray[Any]], series: Floats32) -> NDArray[Any]:
    def process_chunk(start: int) -> NDArray[Any]:
        return function(np.ascontiguousarray(series[start : start + _CHUNK_SIZE], np.float32))

    # Python threads, because numba's thread pool is neither fork-safe nor safe for concurrent callers.
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
        return np.concatenate(list(pool.map(process_chunk, range(0, max(len(series), 1), _CHUNK_SIZE))))
