import sys

import numpy as np
import pytest

from needstream.aggregates.series import WindowSeries, list_series_names
from needstream.core.errors import NeedstreamError
from needstream.ml.huggingface import TextClassifier, TextEncoder
from needstream.store.settings import Models
from tests.signals.stores import generate_posts, load_window

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def test_missing_torch_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(NeedstreamError, match=r"needstream\[deep\]"):
        TextClassifier(CLASSIFIER)


@pytest.mark.deep
def test_classifier_matches_transformers_pipeline():
    from transformers import pipeline

    texts = ["I love this razor.", "It broke on the first day, and nobody answers my calls."]
    model = TextClassifier(CLASSIFIER)
    expected = [
        {label["label"]: label["score"] for label in row} for row in pipeline(model=CLASSIFIER)(texts, top_k=None)
    ]
    assert model.labels == ["NEGATIVE", "POSITIVE"]
    np.testing.assert_allclose(
        model.predict_probabilities(texts), [[row[name] for name in model.labels] for row in expected], atol=1e-5
    )
    assert model.predict_probabilities([]).shape == (0, 2)


@pytest.mark.deep
def test_encoder_is_independent_of_batch_and_model_location(tmp_path):
    from transformers import AutoModel, AutoTokenizer

    texts = ["a quiet engine", "a silent motor", "strawberry jam", "", "long " * 900, *generate_posts(12)["text"]]
    model = TextEncoder(ENCODER)
    embeddings = model.embed(texts)
    assert embeddings[0] @ embeddings[1] > embeddings[0] @ embeddings[2] + 0.3
    np.testing.assert_array_equal(np.concatenate([model.embed([text]) for text in texts]), embeddings)
    np.testing.assert_array_equal(model.embed(texts[::-1])[::-1], embeddings)

    for auto_class in (AutoModel, AutoTokenizer):
        auto_class.from_pretrained(ENCODER).save_pretrained(tmp_path)
    assert TextEncoder(str(tmp_path)).version == model.version


@pytest.mark.deep
def test_untrained_head_and_empty_directory_are_rejected(tmp_path):
    with pytest.raises(NeedstreamError, match="no weights for classifier"):
        TextClassifier(ENCODER)
    with pytest.raises(NeedstreamError, match="loadable Hugging Face text model"):
        TextEncoder(str(tmp_path))


@pytest.mark.deep
def test_signal_models_yield_series(tmp_path):
    loaded = load_window(tmp_path, generate_posts(8), models=Models(signal_models=(CLASSIFIER, ENCODER)))
    assert len(list_series_names(loaded.window, ["model"])) == (2 + 96) * 4
    positive = WindowSeries(
        *loaded.groups, ["model.distilbert_base_uncased_finetuned_sst_2_english_positive.mean"]
    ).compute()
    assert np.nanmin(positive) < 0.1 and np.nanmax(positive) > 0.6
