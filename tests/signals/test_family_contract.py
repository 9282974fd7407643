"""Checks that every signal family must pass. Add a family to FAMILY_FACTORIES unless it is in LIGHT_FAMILIES."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.posts.schema import POST_SCHEMA
from needstream.signals.lexical import Grammar
from needstream.signals.model_families import ProductInformation, Transformer
from needstream.signals.profiles import LIGHT_FAMILIES, load_families
from needstream.signals.sentence_model import Emotions
from needstream.store.corrections import LABELS
from tests.signals.batches import build_batch
from tests.signals.stores import generate_posts

EDGE_CASE_TEXTS = ["", "?", "not", "reliable", "\N{FIRE}", "zzqx vvvk", "I said not.\nReliable, though."]
TEXTS = [*EDGE_CASE_TEXTS, "word " * 3000 + "end", *generate_posts(25)["text"], ""]
FAMILY_FACTORIES = {
    "product": lambda: ProductInformation(None),
    "emotions": Emotions,
    **LIGHT_FAMILIES,
    "grammar": Grammar,
    "classifier": lambda: Transformer("distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "encoder": lambda: Transformer("sentence-transformers/all-MiniLM-L6-v2"),
}
DEEP_FAMILIES = ("classifier", "encoder")


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.deep] * (name in DEEP_FAMILIES)) for name in FAMILY_FACTORIES],
)
def create_family(request):
    return FAMILY_FACTORIES[request.param]


@pytest.fixture(scope="module")
def family(create_family):
    return create_family()


def measure_texts(family, texts):
    """Measure `texts`, with a community and a parse that depend only on each text."""
    communities = [[None, "r/cars", "other"][len(text) % 3] for text in texts]
    parse = {
        column: [[labels[len(word) % 2] for word in text.split()] for text in texts]
        for column, labels in {"pos": ("NOUN", "VERB"), "dep": ("ROOT", "det")}.items()
    }
    return family.measure(build_batch(texts, communities, pl.DataFrame(parse, dict.fromkeys(parse, pl.List(str)))))


def test_contract_covers_default_profile():
    assert {family.name for family in load_families("default", None, tuple(LIGHT_FAMILIES))} <= set(FAMILY_FACTORIES)


def test_output_has_one_row_per_text_and_storable_columns(family):
    features = measure_texts(family, TEXTS)
    assert features.height == len(TEXTS)
    assert set(features.dtypes) <= {pl.Float32, pl.Boolean}
    assert not set(features.columns) & set(POST_SCHEMA)
    assert all(column.is_finite().all() for column in features if column.dtype == pl.Float32)
    assert features.n_unique() > 1


def test_columns_have_family_prefix(family):
    # Grammar extends the linguistic series, and the intent columns are stored without a prefix.
    prefixes = {"grammar": "linguistic.", "product": ("p_", *LABELS)}.get(family.name, family.name)
    assert all(column.startswith(prefixes) for column in measure_texts(family, TEXTS[:2]).columns)


def test_row_is_independent_of_batch(family):
    expected = measure_texts(family, TEXTS)
    assert_frame_equal(pl.concat(measure_texts(family, [text]) for text in TEXTS), expected, check_exact=True)
    assert_frame_equal(measure_texts(family, TEXTS[::-1]).reverse(), expected, check_exact=True)


def test_empty_batch_has_same_schema(family):
    assert_frame_equal(measure_texts(family, []), measure_texts(family, TEXTS[:2]).clear())


def test_new_instance_has_same_version_and_values(family, create_family):
    other = create_family()
    assert other.version == family.version != ""
    assert_frame_equal(measure_texts(other, TEXTS), measure_texts(family, TEXTS), check_exact=True)
