"""A fitted ranker with its calibration and share forecast, and its storage in directories and stores."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from scipy.special import expit

from needstream.core.arrays import Floats
from needstream.core.errors import NeedstreamError
from needstream.forecast.candidates import Candidates
from needstream.forecast.outlook import compute_outlook_inputs, predict_outlooks
from needstream.forecast.rankers.protocol import Ranker
from needstream.forecast.rankers.registry import BASELINE_RULES, DEFAULT_RANKER, RANKER_KINDS, create_ranker
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, compute_model_version, load_model, save_model
from needstream.store.keys import RANKERS_PREFIX
from needstream.store.protocol import Store

NEED_WEIGHT = 2.0  # of the log need probability, relative to a ranker's score in standard deviations


class RankerMetadata(msgspec.Struct, frozen=True):
    kind: str
    truth: str  # the `LabelSource.description` of its training labels
    trained_on: list[str]
    spread: float  # the standard deviation of the ranker's scores
    calibration: tuple[float, float]  # slope and intercept, from the blended score to the log odds of a hit
    trained_until: dict[str, str] = {}  # the last training month by category, to detect leakage


def blend_scores(kind: str, standard_scores: Floats, need_probabilities: Floats) -> Floats:
    """Penalize phrases with a low need probability. The scores of a baseline rule are returned unchanged."""
    return standard_scores if kind in BASELINE_RULES else standard_scores + NEED_WEIGHT * np.log(need_probabilities)


@dataclass(frozen=True)
class Forecaster:
    name: str
    metadata: RankerMetadata
    ranker: Ranker
    outlook_coefficients: Floats

    def predict_probabilities(self, candidates: Candidates) -> Floats:
        """Return each need's probability of being a hit. The main list is sorted by it."""
        if not len(candidates):
            return np.zeros(0)
        scores = self.ranker.score(self.ranker.extract_features(candidates))
        return self.calibrate_scores(scores, candidates.needs["need"].to_numpy())

    def calibrate_scores(self, scores: Floats, need_probabilities: Floats) -> Floats:
        slope, intercept = self.metadata.calibration
        log_odds = (
            slope * blend_scores(self.metadata.kind, scores / self.metadata.spread, need_probabilities) + intercept
        )
        probabilities: Floats = expit(log_odds)
        return probabilities

    def predict_outlooks(self, candidates: Candidates) -> Floats:
        return predict_outlooks(self.outlook_coefficients, compute_outlook_inputs(candidates))

    def save(self, directory: Path) -> None:
        save_model(
            directory, "ranker", self.metadata, self.ranker.to_arrays() | {"outlook_lines": self.outlook_coefficients}
        )


def read_forecaster(directory: Path, name: str | None = None) -> Forecaster:
    metadata, arrays = load_model(directory, "ranker", RankerMetadata)
    ranker = create_ranker(metadata.kind)
    ranker.restore(arrays)
    return Forecaster(
        name or f"{metadata.kind}-{compute_model_version(directory)}", metadata, ranker, arrays["outlook_lines"]
    )


def load_forecaster(store: Store, name: str | None) -> Forecaster:
    """Load a bundled ranker by its kind, or one that `store_forecaster` wrote to `store`."""
    name = name or DEFAULT_RANKER
    if name in RANKER_KINDS:
        return read_forecaster(BUNDLED_MODELS_DIRECTORY / "rankers" / name, name)
    if not (keys := store.list_keys(f"{RANKERS_PREFIX}{name}/")):
        raise NeedstreamError(
            f"There is no ranker {name!r}. Give the directory of a trained one, or one of: {', '.join(RANKER_KINDS)}."
        )
    with TemporaryDirectory() as directory:
        for key in keys:
            (Path(directory) / Path(key).name).write_bytes(store.get(key) or b"")
        return read_forecaster(Path(directory), name)


def store_forecaster(store: Store, directory: Path) -> str:
    """Copy the ranker in `directory` to `store`, where every scorer can load it, and return its stored name."""
    name = read_forecaster(directory).name
    for file_name in ("arrays.npz", "model.json"):
        store.put(f"{RANKERS_PREFIX}{name}/{file_name}", (directory / file_name).read_bytes())
    return name
