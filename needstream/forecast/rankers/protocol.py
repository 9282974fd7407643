"""The interface that every ranker implements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from needstream.core.arrays import Floats, Mask
from needstream.forecast.candidates import Candidates

Arrays = dict[str, NDArray[Any]]
Features = NDArray[Any]


@dataclass(frozen=True)
class TrainingExamples:
    """One row per need and past month, oldest first."""

    features: Features
    hits: Mask
    weights: Floats


class Ranker(Protocol):
    def extract_features(self, candidates: Candidates) -> Features:
        """Return one row per need, using no data later than the month of `candidates`."""

    def fit(self, examples: TrainingExamples, seed: int) -> None: ...

    def score(self, features: Features) -> Floats:
        """Return a score per row, higher for a likelier hit. A row's score does not depend on the other rows."""

    def to_arrays(self) -> Arrays: ...

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Restore the fitted state from the result of `to_arrays`."""
