"""Protocol checks that every ranker must pass, and tests of labels, slopes and share forecasts."""

from dataclasses import replace

import numpy as np
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.forecast.curation import Curation
from needstream.forecast.features import FEATURE_PRIORS, fit_slopes
from needstream.forecast.forecaster import load_forecaster, store_forecaster
from needstream.forecast.outlook import fit_outlooks, predict_outlooks
from needstream.forecast.rankers.protocol import TrainingExamples
from needstream.forecast.rankers.registry import RANKER_KINDS, create_ranker
from needstream.forecast.training.dataset import TrainingSetBuilder
from needstream.forecast.training.labels import MentionGrowthLabels
from needstream.forecast.training.online import DelayedLabelTrainer
from needstream.store.connection import open_store
from needstream.themes.need_model import load_need_model
from tests.forecast.reviews import LAST_MONTH, MONTHS, RISING


@pytest.fixture
def store(workspace_directory):
    return open_store(workspace_directory)


def create_builder(store):
    tables = read_catalog(store).tables
    return TrainingSetBuilder(
        store, "blender", tables["blender"], MentionGrowthLabels(store, tables), load_need_model(), Curation()
    )


@pytest.mark.parametrize("kind", RANKER_KINDS)
def test_ranker_scores_rows_independently_and_round_trips_through_store(store, tmp_path, kind):
    candidates = create_builder(store).find_candidates(LAST_MONTH)
    bundled = load_forecaster(store, kind)
    features = bundled.ranker.extract_features(candidates)
    scores = bundled.ranker.score(features)
    assert len(features) == len(candidates)
    assert scores.shape == (len(candidates),)
    assert np.isfinite(scores).all()
    assert len(np.unique(scores)) > 3
    probabilities = bundled.predict_probabilities(candidates)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert np.array_equal(bundled.ranker.score(features[::-2]), scores[::-2])
    bundled.save(tmp_path / "model")
    restored = load_forecaster(store, store_forecaster(store, tmp_path / "model"))
    assert np.array_equal(restored.predict_probabilities(candidates), probabilities)


@pytest.mark.parametrize("kind", ["linear", "trees", "online"])
def test_trainable_ranker_learns_predictive_feature(kind):
    features = np.random.default_rng(0).normal(size=(4000, len(FEATURE_PRIORS)))
    hits = features[:, 1] > 1
    ranker = create_ranker(kind)
    ranker.fit(TrainingExamples(features[:3000], hits[:3000], np.ones(3000)), seed=0)
    assert hits[3000:][np.argsort(-ranker.score(features[3000:]))[:50]].mean() > 0.9


def test_mention_growth_labels_only_rising_need(store):
    builder = create_builder(store)
    assert builder.list_matured_months() == list(MONTHS[11:-36])
    candidates = builder.find_candidates(LAST_MONTH)
    early = replace(candidates, window=builder.find_candidates(MONTHS[-37]).window)
    hits = set(
        candidates.needs["phrase"].filter(
            MentionGrowthLabels(store, read_catalog(store).tables).compute_lead_months(early) > 0
        )
    )
    assert hits == {RISING}


def test_online_ranker_trains_only_on_known_outcomes(store):
    initial_forecaster, tables = load_forecaster(store, "online"), read_catalog(store).tables["blender"]

    def get_weights(trainer, month):
        return trainer.train_until("blender", tables, month, Curation()).ranker.to_arrays()["weights"].tolist()

    trainer = DelayedLabelTrainer(store, initial_forecaster, load_need_model())
    assert (
        get_weights(trainer, MONTHS[47])
        == initial_forecaster.ranker.to_arrays()["weights"].tolist()
        != get_weights(trainer, MONTHS[48])
    )
    assert get_weights(trainer, MONTHS[54]) == get_weights(
        DelayedLabelTrainer(store, initial_forecaster, load_need_model()), MONTHS[54]
    )


def test_slope_is_yearly_rate_growth_at_any_volume():
    words = np.linspace(1e5, 9e5, 60)
    rates = 1e-3 * np.exp(np.outer([0.4, 0, -0.3], np.arange(-59, 1) / 12))
    fitted = fit_slopes(rates * words, words)
    assert fitted.slope == pytest.approx([0.4, 0, -0.3], abs=0.01)
    assert np.exp(fitted.level) == pytest.approx(1e-3, rel=0.03)


def test_outlook_intervals_cover_80_percent_of_test_rows():
    rng = np.random.default_rng(0)
    trend = rng.normal(size=6000)
    inputs = np.column_stack([np.full(6000, 0.02), np.full(6000, 1e-4), np.ones((6000, 3)), trend])
    shares = 0.02 * np.exp(0.3 * trend[:, None] + 0.2 * rng.normal(size=(6000, 3)))
    outlooks = predict_outlooks(fit_outlooks(inputs[:3000], shares[:3000], np.ones(3000)), inputs[3000:])
    covered = (outlooks[..., 1] <= shares[3000:]) & (shares[3000:] <= outlooks[..., 2])
    assert covered.mean() == pytest.approx(0.8, abs=0.03)
