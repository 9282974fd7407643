import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.core.errors import NeedstreamError
from needstream.intent.labels import LABEL_SCHEMA
from needstream.intent.loading import load_intent_model
from needstream.intent.pretrained import match_classes


def test_match_classes_by_name_or_mapping():
    assert match_classes(["other", "NPI", "Positive"], "", "acme") == {0: 2, 1: 1}
    assert match_classes(["LABEL_0", "LABEL_1"], "wish=LABEL_1", "acme") == {2: 1}


@pytest.mark.parametrize("mapping", ["", "wish=LABEL_7", "want=LABEL_1"])
def test_match_classes_error_lists_classes(mapping):
    with pytest.raises(NeedstreamError, match=r"LABEL_0, LABEL_1.*acme#positive=LABEL_1"):
        match_classes(["LABEL_0", "LABEL_1"], mapping, "acme")


@pytest.mark.deep
def test_hugging_face_classifier_scores_each_sentence():
    model = load_intent_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    texts = pl.Series(["The soup was wonderful.", "", "The soup was wonderful.\nThe bread was awful."])
    labels = model.label(texts)
    assert labels.schema == model.label(texts.clear()).schema == LABEL_SCHEMA
    assert labels.select("positive", "negative", "wish").rows() == [(1, 0, 0), (0, 0, 0), (1, 1, 0)]
    assert "awful" in labels["negative_words"][2]
    assert_frame_equal(model.label(texts[:1]), labels[:1], check_exact=True)
