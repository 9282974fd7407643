import subprocess
import sys

import msgspec
import numba
import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sktime.transformations.rocket import MiniRocketMultivariate

from needstream.core.errors import NeedstreamError
from needstream.ml.minirocket.fitting import export_parameters, fit_minirocket, fit_scales
from needstream.ml.minirocket.kernel import MAX_LEVEL, scale_series
from needstream.ml.minirocket.model import MiniRocketModel
from needstream.ml.model_files import load_model, save_model


class EmptySettings(msgspec.Struct):
    pass


def generate_examples(count, width=12, seed=0):
    """Return sparse, heavy-tailed series with missing values. The first series of a positive example rises late."""
    rng = np.random.default_rng(seed)
    series = rng.lognormal(0, 1, (count, width, 36)) * (rng.random((count, width, 36)) < 0.4)
    labels = rng.random(count) < 0.3
    series[labels, 0, -12:] += np.linspace(0, 6, 12)
    series[rng.random(series.shape) < 0.1] = np.nan
    return series.astype(np.float32), [f"series {index}" for index in range(width)], labels


@pytest.fixture(scope="module")
def model():
    return fit_minirocket(*generate_examples(300), seed=1)


@pytest.mark.parametrize(("width", "features"), [(1, 84), (12, 10_000), (1263, 10_000), (40, 500)])
def test_features_equal_sktime(width, features):
    series, names, _ = generate_examples(20, width)
    series[0], series[1, :, ::2], series[1, :, 1::2] = np.nan, np.inf, -np.inf  # the largest sums that can occur
    centers, gains = fit_scales(series)
    levels = scale_series(series, centers, gains).astype(np.float32)
    reference = MiniRocketMultivariate(features, random_state=3).fit(levels)
    exported = export_parameters(reference.parameters, names, centers, gains)

    convolutions = np.arange(len(exported.transform.bias_starts) - 1)
    trimmed = (convolutions // 84 + convolutions) % 2 * 8 * exported.transform.dilations[convolutions // 84]
    months = np.repeat(36 - trimmed, np.diff(exported.transform.bias_starts))
    np.testing.assert_array_equal(
        exported.compute_features(series, names), np.rint(reference.transform(levels) * months)
    )


def test_scale_series_matches_numpy():
    series = generate_examples(30)[0]
    centers, gains = fit_scales(series)
    expected = np.nan_to_num((series - centers[:, None]) * gains[:, None]).clip(-MAX_LEVEL, MAX_LEVEL).astype(np.int16)
    np.testing.assert_array_equal(scale_series(series, centers, gains), expected)


def test_scores_match_sktime_with_scikit_learn(model):
    (series, names, labels), test_series = generate_examples(300), generate_examples(150, seed=5)[0]
    train, test = (scale_series(part, *fit_scales(series)).astype(np.float32) for part in (series, test_series))
    transform = MiniRocketMultivariate(random_state=1).fit(train).transform
    ridge = make_pipeline(StandardScaler(), RidgeClassifier(3.0 * 300)).fit(transform(train), labels)
    expected = ridge.decision_function(transform(test))
    assert abs(model.score(test_series, names) - expected).max() < 0.02 * expected.std()


@pytest.mark.parametrize("penalty", [3.0, None])
def test_model_learns_synthetic_trend(penalty):
    test_series, names, labels = generate_examples(200, seed=5)
    assert (
        roc_auc_score(labels, fit_minirocket(*generate_examples(300), penalty=penalty).score(test_series, names)) > 0.85
    )


def test_score_is_independent_of_batch_threads_and_series_order(model, monkeypatch):
    series, names, _ = generate_examples(300, seed=2)
    scores = model.score(series, names)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    np.testing.assert_array_equal(model.score(series[::-1, ::-1], names[::-1])[::-1], scores)
    assert model.score(series[77:78], names) == scores[77]
    assert model.score(series[:0], names).shape == (0,)


def test_seed_determines_weights(model):
    np.testing.assert_array_equal(fit_minirocket(*generate_examples(300), seed=1).weights, model.weights)
    assert not np.array_equal(fit_minirocket(*generate_examples(300), seed=2).weights, model.weights)


def test_constant_series_are_excluded():
    series, names, labels = generate_examples(60)
    series[:, 3], series[:, 4] = np.nan, 7
    assert set(names) - set(fit_minirocket(series, names, labels, features=84).names) == {"series 3", "series 4"}


def test_fit_rejects_single_class_and_constant_series():
    series, names, labels = generate_examples(20)
    with pytest.raises(NeedstreamError, match="needs both"):
        fit_minirocket(series, names, np.zeros(20, bool))
    with pytest.raises(NeedstreamError, match="constant or missing"):
        fit_minirocket(series * 0, names, labels)


def test_saved_model_scores_identically_without_sktime(model, tmp_path):
    series, names, _ = generate_examples(5)
    save_model(tmp_path, "rocket", EmptySettings(), model.to_arrays())
    loaded = MiniRocketModel.from_arrays(load_model(tmp_path, "rocket", EmptySettings)[1])
    np.testing.assert_array_equal(loaded.score(series, names), model.score(series, names))
    code = "import sys, needstream.ml.minirocket.model; sys.exit('sktime' in sys.modules or 'sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", ["channels", "channel_starts", "bias_starts", "dilations"])
def test_corrupt_model_is_rejected(model, name):
    arrays = model.to_arrays()
    for corrupt in (arrays[name] + 50, arrays[name] - 50, arrays[name][:-1], arrays[name] / 1, arrays[name][None]):
        with pytest.raises(NeedstreamError, match="Train it again"):
            MiniRocketModel.from_arrays(arrays | {name: corrupt})


def test_score_rejects_missing_series_and_wrong_shape(model):
    series, names, _ = generate_examples(5)
    with pytest.raises(ValueError, match="lacks 1 of the model's series, such as 'series 0'"):
        model.score(series[:, 1:], names[1:])
    with pytest.raises(ValueError, match=r"has shape \(5, 12, 35\)"):
        model.score(series[:, :, 1:], names)
