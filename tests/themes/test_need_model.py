"""Tests the need classifier on a category that is not in its training data."""

import random

import numpy as np
import polars as pl

from needstream.aggregates.catalog import read_catalog
from needstream.forecast.curation import Curation
from needstream.forecast.jobs import create_window_job
from needstream.ml.vectors import load_word_vectors
from needstream.themes import need_model
from tests.forecast.reviews import LAST_MONTH, create_review, load_workspace

FLAVOURS = ["ginger", "hibiscus", "lavender", "raspberry", "turmeric", "mango"]
TEMPLATES = ["I love the {}, {} and {} flavors.", "It comes with {}, {} and {}.", "Wish it had {}, {}, or {}."]
OTHER_SENTENCES = [
    "My favorite is the one with salted caramel.",
    "I bought this kombucha at Costco in Denver.",
    "The bottle arrived broken, a real problem.",
    "This kombucha is really delicious.",
    "I drank it while my husband fixed the carburetor.",
]


def test_classifier_accepts_flavours_and_rejects_non_needs(tmp_path):
    rng = random.Random(0)
    sentences = [rng.choice(TEMPLATES).format(*rng.sample(FLAVOURS, 3)) for _ in range(300)]
    sentences += OTHER_SENTENCES * 30 + ["It comes with ginger mango."] * 8
    store = (
        workspace := load_workspace(
            tmp_path, pl.DataFrame([create_review(rng, LAST_MONTH, [sentence]) for sentence in sentences])
        )
    ).store
    candidates = workspace.scorer.rank_needs(
        create_window_job(read_catalog(store), Curation(), "blender", LAST_MONTH, 1)
    ).candidates
    needs = set(candidates.needs["phrase"])
    assert {*FLAVOURS, "salted caramel"} <= needs
    rejected = {"costco", "denver", "broken", "delicious", "bottle", "salted", "caramel", "ginger mango", "carburetor"}
    assert rejected <= set(candidates.vocabulary.keyphrases["phrase"])
    assert not rejected & needs


def test_encoding_is_unchanged_when_phrases_exceed_cache_size(monkeypatch):
    width = load_word_vectors().width
    expected = need_model.load_need_model()._encode_phrases(FLAVOURS, width)
    monkeypatch.setattr(need_model, "_CACHE_SIZE", 2)
    model = need_model.load_need_model()
    for _ in range(2):
        assert np.array_equal(model._encode_phrases(FLAVOURS, width), expected)
