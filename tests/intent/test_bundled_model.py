import random

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.core.errors import NeedstreamError
from needstream.intent.cascade import MAX_RESCORED_PASSAGES, SHORT_POST_UNCERTAIN_LOGITS, select_uncertain_passages
from needstream.intent.labels import LABEL_SCHEMA
from needstream.intent.loading import load_intent_model
from needstream.intent.passages import MAX_PASSAGE_WORDS, normalize_spelling, split_passages
from needstream.store.corrections import LABELS
from needstream.text.cleaning import clean_text

CASES = [
    ("The berries were moldy, but I will buy them again.", {"positive"}),
    ("I love it but cannot afford it.", {"negative"}),
    ("Exactly what my stew needed. Very fresh, highly recommended!", set()),
    ("Awful. It fell apart and the seller was rude.", set()),
    ("I will order once more this month. Then I might switch to another shop.", {"positive", "negative"}),
    ("thinking of getting a new phone", {"positive"}),
    ("I don't think I would stay at this inn again.", {"negative"}),
    ("Lovely noodles, we'll be back on Friday", {"positive"}),
    ("I'm cancelling my broadband at the end of the month.", {"negative"}),
    ("I will never buy any other brand of flour.", {"positive"}),
    ("Would I buy this saw again? No.", {"negative"}),
    ("will definately purchace agian", {"positive"}),
    ("WON'T BE BUYING THESE AGAIN!!!", {"negative"}),
    ("I bought a second one last spring.", set()),
    ("Do not buy this heater.", set()),
    ("Solid tent. I wish it had a second door.", {"wish"}),
    ("I wish I had bought it sooner.", set()),
]


def label_texts(*texts):
    return load_intent_model().label(clean_text(pl.Series(texts, dtype=pl.String)))


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_model_separates_intent_from_sentiment_advice_and_past_purchases(text, expected):
    row = label_texts(text).row(0, named=True)
    assert {name for name in LABELS if row[name]} == expected
    assert row["unknown"] == (not expected & {"positive", "negative"})
    assert {name for name in LABELS if row[f"{name}_words"]} == expected


def test_trigger_words_come_from_labelled_sentence():
    row = label_texts("Sturdy legs and a fine finish. Would definitely buy again. I wish it had a drawer.").row(
        0, named=True
    )
    assert {"buy", "again"} <= set(row["positive_words"]) <= {"would", "definitely", "buy", "again"}
    assert "wish" in row["wish_words"]


def test_labels_do_not_depend_on_batch():
    rng = random.Random(0)
    words = " ".join(text for text, _ in CASES).split()
    starts = [rng.randrange(len(words)) for _ in range(150)]
    texts = [" ".join(words[start : start + rng.choice([1, 2, 5, 9, 60])]) for start in starts]
    cleaned, model = clean_text(pl.Series(texts)), load_intent_model()
    batch_labels = model.label(cleaned)
    assert batch_labels["p_positive"].is_between(0.2, 0.8).any(), "no post is uncertain enough to reach the encoder"
    single_labels = pl.concat(model.label(cleaned[row : row + 1]) for row in range(len(texts)))
    assert_frame_equal(single_labels, batch_labels, check_exact=True)
    assert_frame_equal(model.label(cleaned.reverse()).reverse(), batch_labels, check_exact=True)


@pytest.mark.parametrize("texts", [(), ("",), (None, "...", "🙂"), ("不会再买",), ("ok", "a")])
def test_empty_and_short_posts_are_unknown(texts):
    labels = label_texts(*texts)
    assert labels.schema == LABEL_SCHEMA
    assert labels["unknown"].to_list() == [True] * len(texts)


def test_model_finds_intent_at_end_of_long_unpunctuated_post():
    assert label_texts("the blue box came on monday and " * 500 + "i will definitely buy it again")["positive"].item()


def test_split_passages_limits_length_and_keeps_all_words():
    passages = split_passages(pl.Series(["", "word " * (2 * MAX_PASSAGE_WORDS + 1) + "\nOne?\nYes."]))
    assert passages.rows.tolist() == [1, 1, 1, 1]
    assert np.diff(passages.starts).tolist() == [32, 32, 33, 3]


def test_rescoring_is_limited_per_post_and_skips_certain_labels():
    passages = split_passages(pl.Series(["a\n" * 9 + "a", "a\na"]))
    logits = np.full((12, 3), SHORT_POST_UNCERTAIN_LOGITS[0] - 1)
    logits[:, 0] = [*np.linspace(0, 1, 10), 0, SHORT_POST_UNCERTAIN_LOGITS[1]]
    assert select_uncertain_passages(passages, logits).tolist() == list(range(10 - MAX_RESCORED_PASSAGES, 10))


def test_normalize_spelling_fixes_typos_only():
    words = ["definately", "purchace", "neverrr", "won't", "mother", "older", "well"]
    assert list(map(normalize_spelling, words)) == [
        "definitely",
        "purchase",
        "never",
        "wont",
        "mother",
        "older",
        "well",
    ]


def test_bundled_model_is_cached():
    assert load_intent_model() is load_intent_model(None)


def test_missing_model_error_names_directory(tmp_path):
    with pytest.raises(NeedstreamError, match=r"no intent model in .*gone"):
        load_intent_model(str(tmp_path / "gone"))
