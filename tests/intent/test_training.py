from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.core.errors import NeedstreamError
from needstream.intent.labels import LABEL_SCHEMA
from needstream.intent.loading import load_intent_model
from needstream.intent.training import score_labels, train_intent
from needstream.store.corrections import LABELS

NEURAL_METHODS = [pytest.param(method, marks=pytest.mark.deep) for method in ("cnn", "rnn", "lstm")]


@pytest.mark.parametrize("method", ["linear", "neighlor", "lightgbm", "logistic", *NEURAL_METHODS])
def test_method_trains_saves_and_satisfies_model_protocol(method, labelled_posts, parser_directory, tmp_path):
    table = train_intent(labelled_posts, [method], folds=2, pipeline=parser_directory, save=tmp_path / "model")
    assert table["label"].to_list() == ["positive", "negative", "unknown", "wish"]
    assert table["f1"].min() > (0.8 if method == "lstm" else 0.9)  # always predicting true scores 0.4
    assert table["training_seconds"].min() > 0
    model = load_intent_model(str(tmp_path / "model"))
    texts = pl.Series(["The pan works.\nI will buy it again.", "", "The mug broke.\nI will not buy it again."])
    labels = model.label(texts)
    assert labels.schema == model.label(texts.clear()).schema == LABEL_SCHEMA
    assert labels.select(LABELS).rows() == [(True, False, False), (False, False, False), (False, True, False)]
    assert "buy" in " ".join(labels["positive_words"][0])
    assert_frame_equal(pl.concat(model.label(texts[row : row + 1]) for row in range(3)), labels, check_exact=True)


def test_duplicate_texts_share_fold():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcdef "), 30)) for _ in range(150)]
    noise = pl.DataFrame({"text": texts, "positive": rng.random(150) < 0.5})
    table = train_intent(pl.concat([noise] * 4), folds=3)
    assert table["label"].to_list() == ["positive"]
    assert table["roc_auc"].item() < 0.7


def test_constant_false_model_has_zero_f1_and_high_weighted_f1():
    targets = pl.DataFrame({name: [True] * 4 + [False] * 96 for name in LABELS})
    predictions = load_intent_model().label(pl.Series([""] * 100))
    row = score_labels(targets, predictions).row(0, named=True)
    assert (row["f1"], round(row["weighted_f1"], 2)) == (0, 0.94)


@pytest.mark.parametrize(
    ("change", "arguments", "cause"),
    [
        (lambda posts: posts.select("text"), {}, "No post has a label"),
        (lambda posts: posts.head(8), {}, "2 of 8 posts are marked positive"),
        (lambda posts: posts, {"folds": 99}, "from 2 to 60"),
        (lambda posts: posts, {"methods": ["svm"]}, "methods are linear"),
        (lambda posts: posts, {"methods": ["neighlor"]}, "--pipeline"),
    ],
)
def test_train_intent_rejects_invalid_input(labelled_posts, change, arguments, cause):
    with pytest.raises(NeedstreamError, match=cause):
        train_intent(change(labelled_posts), **arguments)


def test_train_intent_rejects_non_empty_directory(labelled_posts, tmp_path):
    (tmp_path / "model.json").write_text("mine")
    with pytest.raises(NeedstreamError, match="not empty"):
        train_intent(labelled_posts, save=tmp_path)


@pytest.mark.skipif(find_spec("torch") is not None, reason="torch is installed")
def test_neural_method_without_torch_names_extra(labelled_posts):
    with pytest.raises(NeedstreamError, match=r"needstream\[deep\]"):
        train_intent(labelled_posts, ["lstm"])
