import itertools

import polars as pl
import pytest
import spacy
from spacy.language import Language

VERBS = {"buy", "order", "wish", "had", "works", "broke", "arrived"}
PRODUCTS = "pan kettle lamp fan drill tent mug saw rug cot hat pen cup bag mat bin jar pot net map".split()  # noqa: SIM905
DEPENDENCY_LABELS = {
    "not": "neg",
    "never": "neg",
    "again": "advmod",
    "definitely": "advmod",
    "will": "aux",
    "would": "aux",
}


@Language.component("toy_parser", assigns=["token.dep"])
def parse_dependencies(doc):
    """Attach auxiliaries, adverbs and negations to the nearest verb."""
    verbs = [token for token in doc if token.text in VERBS]
    for token in doc:
        token.pos_ = "VERB" if token in verbs else "ADV" if DEPENDENCY_LABELS.get(token.text) == "advmod" else "X"
        if token.text in DEPENDENCY_LABELS and verbs:
            token.head, token.dep_ = min(verbs, key=lambda verb: abs(verb.i - token.i)), DEPENDENCY_LABELS[token.text]
    return doc


@pytest.fixture(scope="session")
def parser_directory(tmp_path_factory):
    nlp = spacy.blank("en")
    nlp.add_pipe("toy_parser")
    nlp.to_disk(directory := tmp_path_factory.mktemp("parser"))
    return str(directory)


@pytest.fixture(scope="session")
def labelled_posts():
    """Generated posts, which test the pipeline and not accuracy. Positive and negative posts differ in one word."""
    endings = [
        ("I will buy it again.", 1, 0, 0),
        ("I will not buy it again.", 0, 1, 0),
        ("I wish it had a lid.", 0, 0, 1),
        ("It is blue.", 0, 0, 0),
    ]
    rows = [
        (f"The {product} {verb}. {ending}", *labels)
        for product, verb, (ending, *labels) in itertools.product(PRODUCTS, ["works", "broke", "arrived"], endings)
    ]
    return pl.DataFrame(rows, schema=["text", "positive", "negative", "wish"], orient="row")
