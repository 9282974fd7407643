import numpy as np
import polars as pl
import pytest
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import Doc

from needstream.core.errors import NeedstreamError
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.text.cleaning import clean_text
from needstream.text.keyphrases import extract_keyphrases
from needstream.text.lemmas import compute_keyphrase_keys
from needstream.text.tagging import TAGS, load_tagger
from needstream.text.tokens import tokenize
from needstream.text.usage import USAGE_BITS

TAGGER = load_tagger()
TEXTS = [
    "I wish it had a back-up camera, a heads up display and all wheel drive - like my old Audi.",
    "The charcoal toothpaste is gluten free. It's easy to clean!",
    "",
    "Heated seats\nleather wheel",
]


def extract_from_texts(texts, tagger=TAGGER):
    tokens = tokenize(clean_text(pl.Series(texts, dtype=pl.String)))
    return extract_keyphrases(tokens, tagger.tag(tokens))


def get_usage_features(text, phrase):
    phrases, bits = extract_from_texts([text]).row(0)
    return {name for index, name in enumerate(USAGE_BITS) if bits[phrases.index(phrase)] >> index & 1}


def test_keyphrases_have_one_to_four_words():
    cars, paste, empty, _ = extract_from_texts(TEXTS)["keyphrases"].to_list()
    assert {"back-up camera", "heads up display", "all wheel drive", "camera"} <= set(cars)
    assert {"charcoal", "charcoal toothpaste", "gluten free", "easy to clean"} <= set(paste)
    assert empty == []
    assert (
        "adaptive cruise control system" in extract_from_texts(["It has an adaptive cruise control system."]).row(0)[0]
    )


def test_keyphrases_exclude_stop_words_and_boundaries():
    phrases = extract_from_texts(TEXTS)["keyphrases"].explode().drop_nulls().to_list()
    assert phrases
    assert not [phrase for phrase in phrases if {"i", "it", "the", "a", "and", "my", "is"} & set(phrase.split())]
    assert not {"drive like", "seats leather", "back", "up camera", "audi charcoal"} & set(phrases)


@pytest.mark.parametrize(
    ("spellings", "key"),
    [
        (["Back-up Cameras", "backup camera", "back up camera"], "backupcamera"),
        (["batteries", "battery"], "battery"),
        (["cookies", "cookie"], "cookie"),
        (["lenses", "lens"], "lens"),
        (["knives", "knife"], "knife"),
        (["cooled seats"], "cooledseat"),
    ],
)
def test_spellings_share_keyphrase_key(spellings, key):
    assert set(compute_keyphrase_keys(pl.Series(spellings))) == {key}


def test_usage_distinguishes_wish_name_and_fragment():
    assert {"wish", "after_having", "noun_end"} <= get_usage_features("I wish it had a big sunroof.", "sunroof")
    assert {"capitalised", "after_possessive"} <= get_usage_features("We sold my Audi today.", "audi")
    assert "before_noun" in get_usage_features("The blind spot monitor beeps.", "blind spot")
    assert "wish" not in get_usage_features("I wish it were red. The sunroof leaks.", "sunroof")


def test_bundled_tagger_matches_spacy_pipeline():
    tokens = tokenize(pl.Series([text for text in TEXTS if text] * 60))
    words = np.split(tokens.types.gather(tokens.type_indices).to_numpy(), tokens.starts[1:-1])
    docs = TAGGER.nlp.pipe(Doc(TAGGER.nlp.vocab, list(text_words)) for text_words in words)
    assert [TAGS[tag] for tag in TAGGER.tag(tokens)] == [token.tag_ for doc in docs for token in doc]


def test_tags_are_unchanged_when_batch_exceeds_embedding_cache(monkeypatch):
    monkeypatch.setattr("needstream.text.tagging._EMBEDDING_CACHE_SIZE", 5)
    tagger, tokens = load_tagger(), tokenize(pl.Series(TEXTS))
    for _ in range(2):
        np.testing.assert_array_equal(tagger.tag(tokens), TAGGER.tag(tokens))
    tagger.tag(tokenize(pl.Series(["sunroof"])))
    assert list(tagger._embedding_cache) == ["sunroof"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.sampled_from([*" ".join(TEXTS).split(), "-", "\n", "é", "5", "'"])).map(" ".join), min_size=1)
)
def test_extraction_is_independent_of_batch(texts):
    assert extract_from_texts(texts).rows() == [extract_from_texts([text]).row(0) for text in texts]


def test_load_tagger_accepts_custom_pipeline(tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("attribute_ruler").add([[{"LOWER": {"IN": ["engine", "camera"]}}]], {"POS": "NOUN"})
    nlp.to_disk(tmp_path)
    assert extract_from_texts(TEXTS[:2], load_tagger(str(tmp_path))).row(1)[0] == []
    assert "camera" in extract_from_texts(TEXTS[:1], load_tagger(str(tmp_path))).row(0)[0]
    assert (
        "charcoal toothpaste"
        in extract_from_texts(TEXTS, load_tagger(str(BUNDLED_MODELS_DIRECTORY / "tagger" / "pipeline"))).row(1)[0]
    )


def test_load_tagger_rejects_missing_or_tagless_pipeline(tmp_path):
    with pytest.raises(NeedstreamError, match="'en_nowhere' is not installed"):
        load_tagger("en_nowhere")
    spacy.blank("en").to_disk(tmp_path)
    with pytest.raises(NeedstreamError, match="no parts of speech"):
        load_tagger(str(tmp_path))
