import numpy as np
import pytest
import spacy
from spacy.tokens import Doc
from spacy.training import Example

from needstream.aggregates.series import WindowSeries, list_series_names
from needstream.aggregates.series_names import FAMILIES, get_family
from needstream.store.settings import Models
from tests.signals.stores import generate_posts, load_window


def train_small_parser(directory):
    """Save a spaCy pipeline that is trained on one sentence. The full English pipelines are not on PyPI."""
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.add_pipe("morphologizer")
    nlp.add_pipe("parser", config={"min_action_freq": 1})
    labels = {"pos": ["DET", "NOUN", "AUX", "ADJ"], "deps": ["det", "nsubj", "ROOT", "acomp"], "heads": [1, 2, 2, 2]}
    reference = Doc(nlp.vocab, ["The", "engine", "is", "noisy"], **labels)
    examples = [Example(nlp.make_doc(reference.text), reference)]
    nlp.initialize(lambda: examples)
    for _ in range(15):
        nlp.update(examples)
    nlp.to_disk(directory)
    return str(directory)


@pytest.mark.deep
def test_paper_profile_has_all_families_and_default_series(tmp_path):
    paper = load_window(
        tmp_path / "paper", generate_posts(10), models=Models(train_small_parser(tmp_path / "pipeline"), "paper")
    )
    series = WindowSeries(*paper.groups)
    assert len(series.names) >= 1200
    assert set(map(get_family, series.names)) == set(FAMILIES) - {"model"}
    assert set(list_series_names(load_window(tmp_path / "default", generate_posts(10)).window)) < set(series.names)
    for name in ("linguistic.dep_root.mean", "linguistic.pos_noun.mean", "embedding.all_minilm_l6_v2_0.max"):
        assert np.nanstd(series.compute()[:, series.names.index(name)]) > 0, name
