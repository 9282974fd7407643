"""Compare MiniRocket's scoring CPU time with sktime's: python -m benchmarks.scoring

The data is generated, since no available corpus has the paper's size; scoring time does not depend on the values. Each
implementation runs in its own process, to isolate its peak memory. sktime is timed on a sample and extrapolated.
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np

from needstream.core.months import WINDOW_MONTHS
from needstream.ml.minirocket.model import MiniRocketModel

KEYPHRASE_COUNT, WIDE_SERIES_COUNT, NARROW_SERIES_COUNT = 34_000, 1_263, 128
BATCH_KEYPHRASE_COUNT = 3_400  # scored ten times; larger than any CPU cache, while all keyphrases would take 6 GB
SAMPLE_SIZE = 500
ROUND_COUNT = 3  # the fastest round is reported, for both implementations


class Comparison(NamedTuple):
    name: str
    baseline: str
    ratio: float
    target: float
    peak_memory: int  # the product's, in bytes
    seconds: float
    baseline_seconds: float


def run_comparisons() -> list[Comparison]:
    comparisons = []
    for series_count, target in ((NARROW_SERIES_COUNT, 10), (WIDE_SERIES_COUNT, 40)):
        names = [f"series_{index}" for index in range(series_count)]
        model, baseline, transform_seconds, ridge_seconds = _run_in_subprocess(_time_baseline, names)
        seconds, memory = _run_in_subprocess(_time_kernel, model, names)
        name = f"MiniRocket scores, {KEYPHRASE_COUNT:,} keyphrases by {series_count:,} series by {WINDOW_MONTHS} months"
        baseline_seconds = transform_seconds + ridge_seconds
        comparisons.append(
            Comparison(
                name,
                f"sktime's {baseline} plus ridge",
                baseline_seconds / seconds,
                target,
                memory,
                seconds,
                baseline_seconds,
            )
        )
    return comparisons


def _time_baseline(names: list[str]) -> tuple[MiniRocketModel, str, float, float]:
    """Return the product's fitted model, the name and seconds of sktime's faster transform, and the ridge's seconds."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sktime.transformations.rocket import MiniRocketMultivariate, MiniRocketMultivariateCython

    from needstream.ml.minirocket.fitting import fit_minirocket

    series, labels = _generate_series(SAMPLE_SIZE, len(names)), np.arange(SAMPLE_SIZE) % 2 == 0
    seconds = {}
    for transformer_class in [MiniRocketMultivariate, MiniRocketMultivariateCython][
        : 2 if find_spec("sktime_cython") else 1
    ]:
        fitted = transformer_class(random_state=0).fit(series)
        seconds[transformer_class.__name__] = (
            _measure_min_seconds(fitted.transform, series) * KEYPHRASE_COUNT / SAMPLE_SIZE
        )
    features = fitted.transform(series[:100]).to_numpy()
    ridge = make_pipeline(StandardScaler(), RidgeClassifier()).fit(features, labels[:100])
    ridge_seconds = _measure_min_seconds(ridge.decision_function, np.tile(features, (5, 1))) * KEYPHRASE_COUNT / 500
    faster = min(seconds, key=seconds.__getitem__)
    return fit_minirocket(series[:100], names, labels[:100]), faster, seconds[faster], ridge_seconds


def _time_kernel(model: MiniRocketModel, names: list[str]) -> tuple[float, int]:
    series = _generate_series(BATCH_KEYPHRASE_COUNT, len(names))
    return _measure_min_seconds(
        lambda: [model.score(series, names) for _ in range(KEYPHRASE_COUNT // BATCH_KEYPHRASE_COUNT)]
    ), _get_peak_memory()


def _generate_series(keyphrase_count: int, series_count: int) -> np.ndarray:
    return np.random.default_rng(0).random((keyphrase_count, series_count, WINDOW_MONTHS), np.float32)


def _measure_min_seconds(operation: Callable[..., object], *arguments: object) -> float:
    seconds = []
    for _ in range(ROUND_COUNT):
        start = time.process_time()
        operation(*arguments)
        seconds.append(time.process_time() - start)
    return min(seconds)


def _run_in_subprocess(operation: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(operation, *arguments).result()


def _get_peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    for comparison in run_comparisons():
        print(f"{comparison.name}: {comparison.seconds:.2f} s, {comparison.peak_memory / 1e9:.2f} GB")
        print(
            f"    {comparison.baseline}: {comparison.baseline_seconds:.1f} s; "
            f"{comparison.ratio:.1f}x, target {comparison.target}x"
        )
