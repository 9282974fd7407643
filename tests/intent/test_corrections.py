import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.core.errors import NeedstreamError
from needstream.intent.labels import LABEL_SCHEMA, round_probabilities
from needstream.intent.loading import load_intent_model
from needstream.intent.online import CorrectedModel, load_store_model
from needstream.store.connection import open_store
from needstream.store.corrections import Correction, add_corrections, decode_correction, read_stored_corrections
from needstream.text.cleaning import clean_text

SLANG = Correction("This kettle lives rent free in my basket", positive=True)
SARCASM = Correction("Sure, I will buy this kettle again when pigs fly.", positive=False, negative=True)
LOG = [
    SLANG,
    SARCASM,
    Correction("That kettle lives rent free in my basket", positive=False, wish=True),
    Correction("It is blue. The box was square.", wish=True),
    SLANG,
]
PROBE_TEXTS = clean_text(
    pl.Series(
        [
            *(correction.text for correction in LOG),
            "Arrived on time. This toaster lives rent free in my basket!",
            "I will buy this again.",
            "",
            "?",
            "I wish it had a lid.",
        ]
    )
)


def label_with_corrections(corrections, *texts):
    return CorrectedModel(load_intent_model(), corrections).label(clean_text(pl.Series(texts)))


def test_correction_overrides_labels_ignoring_case_and_punctuation():
    assert not label_with_corrections([], SLANG.text)["positive"].item()
    labels = label_with_corrections([SLANG, SARCASM], SLANG.text.upper() + "!!", SARCASM.text)
    assert labels.schema == LABEL_SCHEMA
    assert labels.select("positive", "negative", "unknown").rows() == [(True, False, False), (False, True, False)]
    assert "basket" in labels["positive_words"][0]
    assert labels["positive_words"][1].is_empty()


def test_correction_applies_to_similar_sentence():
    post = "Arrived on time. This toaster lives rent free in my basket!"
    assert not label_with_corrections([], post)["positive"].item()
    assert label_with_corrections([SLANG], post)["positive"].item()


def test_dissimilar_texts_keep_exact_base_labels():
    texts = ("I will buy this again.", "This kettle never lives rent free in my basket", "I wish it had a lid.", "")
    corrections = [SLANG, SARCASM, Correction("I will use this again.", positive=False)]
    assert_frame_equal(
        label_with_corrections(corrections, *texts), label_with_corrections([], *texts), check_exact=True
    )


def test_correction_does_not_apply_to_sentence_fragment():
    corrections = [
        Correction("I love it and it stays on auto renewal", positive=True),
        Correction("I will buy another brand", positive=False, negative=True),
    ]
    labels = label_with_corrections(corrections, "I love it", "I will buy another")
    assert labels.select("positive", "negative").rows() == [(False, False), (True, False)]


def test_false_correction_keeps_intent_of_other_sentence():
    assert label_with_corrections([SARCASM], SARCASM.text + " Joking aside, I would definitely order another.")[
        "positive"
    ].item()


def test_true_correction_without_plausible_passage_does_not_generalize():
    correction = Correction("Nice one. It is blue.", positive=True)
    assert label_with_corrections([correction], correction.text, "Nice one.", "It is blue.")["positive"].to_list() == [
        1,
        0,
        0,
    ]


def test_latest_correction_wins_for_similar_texts():
    corrections = [SLANG] * 5 + [Correction(SLANG.text, unknown=True)]
    assert not label_with_corrections(corrections, SLANG.text, "This toaster lives rent free in my basket")[
        "positive"
    ].any()


def test_incremental_and_batch_learning_give_identical_labels():
    batch_model, incremental_model = CorrectedModel(load_intent_model(), LOG), CorrectedModel(load_intent_model())
    for correction in LOG:
        incremental_model.learn([correction])
    assert incremental_model.version == batch_model.version
    single_labels = pl.concat(incremental_model.label(PROBE_TEXTS[row : row + 1]) for row in range(len(PROBE_TEXTS)))
    assert_frame_equal(single_labels, batch_model.label(PROBE_TEXTS), check_exact=True)


def test_version_tracks_corrections_and_reset():
    base = load_intent_model()
    model = CorrectedModel(base, LOG)
    assert model.version.startswith(base.version + "+5-")
    assert model.version != CorrectedModel(base, LOG[::-1]).version
    model.learn([SARCASM, Correction(reset=True)])
    assert model.version == base.version
    assert_frame_equal(model.label(PROBE_TEXTS), base.label(PROBE_TEXTS), check_exact=True)


def test_correction_log_is_persistent_idempotent_and_resettable(tmp_path):
    for _ in range(2):
        add_corrections(open_store(tmp_path, create=True), LOG)
    assert read_stored_corrections(open_store(tmp_path)) == LOG
    add_corrections(open_store(tmp_path), [Correction(reset=True), SARCASM])
    assert read_stored_corrections(open_store(tmp_path)) == [SARCASM]


def test_load_store_model_updates_previous_model(tmp_path):
    store = open_store(tmp_path, create=True)
    model = load_store_model(store)
    assert model.version == load_intent_model().version
    add_corrections(store, LOG)
    assert load_store_model(store, previous=model) is model
    assert model.version == CorrectedModel(load_intent_model(), LOG).version


def test_round_probabilities_gives_four_decimals():
    labels = pl.DataFrame({"p_wish": pl.Series([0.9, 0.12346], dtype=pl.Float32)})
    assert round_probabilities(labels)["p_wish"].to_list() == [0.9, 0.1235]


def test_decode_correction_accepts_numeric_labels():
    assert decode_correction(b'{"text": "more please", "positive": 1, "wish": 0}').labels == {
        "positive": True,
        "wish": False,
    }


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (None, "Not a correction"),
        (b"\xff", "Not a correction"),
        (b'{"text": "x", "postive": true}', "needs a value for positive"),
        (b'{"text": "...", "wish": true}', "needs a text"),
        (b'{"text": "x", "wish": "perhaps"}', "wish"),
        (b'{"reset": true, "text": "x"}', "takes no text"),
        (b'{"wish": true, "text": "%s"}' % (b"a" * 50_001), "limit"),
    ],
    ids=range(7),
)
def test_decode_correction_rejects_invalid_message(message, cause):
    with pytest.raises(NeedstreamError, match=cause):
        decode_correction(message)
