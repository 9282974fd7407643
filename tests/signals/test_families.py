import polars as pl
import pytest

from needstream.core.errors import NeedstreamError
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.signals.lexical import POLES, SUBREDDITS, Grammar, Kansei, Subreddits, WritingStyle
from needstream.signals.model_families import StaticEmbedding
from needstream.signals.profiles import load_families, load_profile_tagger
from needstream.signals.sentence_model import Emotions, Questions
from tests.signals.batches import build_batch


def measure_texts(family, texts, communities=None, parse=None):
    return family.measure(build_batch(texts, communities, parse))


@pytest.mark.parametrize(
    ("text", "emotion"),
    [
        ("Thank you so much for the advice.", "gratitude"),
        ("It came on Monday. The box was blue. I love the new seats.", "love"),
        ("I am scared to drive it at night.", "fear"),
        ("Really disappointed with the battery.", "disappointment"),
        ("The part goes behind the left panel.", "neutral"),
    ],
)
def test_emotions_rank_expected_label_first(text, emotion):
    row = measure_texts(Emotions(), [text]).row(0, named=True)
    assert len(row) == 28
    assert max(row, key=row.get) == f"emotions.{emotion}"


def test_questions_do_not_require_question_mark():
    texts = ["It rattles. Is that normal?", "how do you clean the brush", "I know how to clean it.", "it works well"]
    assert measure_texts(Questions(), texts)["question.asks"].to_list() == [True, True, False, False]


@pytest.mark.parametrize(
    ("text", "poles"),
    [
        ("Sturdy, but LOUD.", {"reliable", "noisy"}),
        ("It isn't very comfortable.", {"uncomfortable"}),
        ("Not at all noisy.", {"quiet"}),
        ("Not only quiet but safe.", {"quiet", "safe"}),
        ("Cheap it is not\nQuiet it is.", {"affordable", "quiet"}),
        ("A door.", set()),
    ],
)
def test_kansei_sets_pole_and_negation_flips_it(text, poles):
    row = measure_texts(Kansei(), [text]).row(0, named=True)
    assert {name.removeprefix("kansei.") for name, is_set in row.items() if is_set} == poles


def test_kansei_has_16_pairs_of_unique_words():
    assert len(POLES.strip().splitlines()) == 32
    assert len(set(POLES.split())) == len(POLES.split())


def test_subreddits_normalize_names_and_preserve_null():
    features = measure_texts(
        Subreddits(), ["a"] * 5, ["AskReddit", "r/askreddit", "/r/AskReddit", "askredditors", None]
    )
    assert features["community.in_askreddit"].to_list() == [True, True, True, False, None]
    assert features.width == len(SUBREDDITS) == 100


def test_writing_style_counts_sentences_and_token_shares():
    row = measure_texts(WritingStyle(), ["I like my car!", "Fine. Good. Bad."])
    assert row["linguistic.sentences"].to_list() == [1, 3]
    assert row["linguistic.first_person"][0] == pytest.approx(2 / 5, abs=1 / 256)


def test_embedding_is_null_without_known_words():
    assert measure_texts(StaticEmbedding(2), ["zzqx vvvk", "engine"])["embedding.static_0"].is_null().to_list() == [
        True,
        False,
    ]


def test_grammar_computes_label_shares():
    parse = pl.DataFrame({"pos": [["PRON", "VERB"], []], "dep": [["ROOT", "foreign"], []]})
    features = measure_texts(Grammar(), ["It works", ""], parse=parse)
    assert features.select("linguistic.pos_verb", "linguistic.dep_root", "linguistic.dep_det").rows() == [
        (0.5, 0.5, 0),
        (0, 0, 0),
    ]


def test_paper_profile_rejects_pipeline_without_parser():
    with pytest.raises(NeedstreamError, match="with a parser"):
        load_profile_tagger("paper", str(BUNDLED_MODELS_DIRECTORY / "tagger" / "pipeline"))


def test_unknown_profile_is_rejected():
    with pytest.raises(NeedstreamError, match="Choose default or paper"):
        load_families("papers", None, ())
