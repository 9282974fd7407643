import numpy as np
import polars as pl
import pytest
import spacy
from spacy.tokens import Doc

from needstream.core.errors import NeedstreamError
from needstream.intent.paper.classifier import compute_weighted_loss
from needstream.intent.paper.features import (
    Neighbourhoods,
    PreparedPost,
    apply_paper_cleaning,
    build_neighbourhoods,
    compute_lower_bound,
    prepare_doc,
    prepare_posts,
    select_cues,
)


def prepare_tokens(*tokens):
    words, lemmas, tags, heads, dependencies = map(list, zip(*tokens, strict=True))
    return prepare_doc(Doc(spacy.blank("en").vocab, words, lemmas=lemmas, pos=tags, heads=heads, deps=dependencies))


def test_cleaning_expands_contractions_and_drops_numbers_and_punctuation():
    cleaned = apply_paper_cleaning(pl.Series(["I WON'T buy 2x, it's sooooo bad!\nWe'd rather not & can't."]))
    assert cleaned.item() == "i will not buy it is soo bad . we would rather not can not"


def test_negated_verb_gives_only_negation_bigram():
    post = prepare_tokens(
        ("not", "not", "PART", 2, "neg"), ("ever", "ever", "ADV", 2, "advmod"), ("buying", "buy", "VERB", 2, "ROOT")
    )
    assert post.terms == [(1, "ever"), (2, "buy"), (2, "not buy")]


def test_modifiers_give_bigrams_and_nouns_are_not_terms():
    post = prepare_tokens(
        ("definitely", "definitely", "ADV", 1, "advmod"),
        ("buying", "buy", "VERB", 1, "ROOT"),
        ("fresh", "fresh", "ADJ", 3, "amod"),
        ("limes", "lime", "NOUN", 1, "dobj"),
    )
    assert [term for _, term in post.terms] == ["definitely", "buy", "definitely buy", "fresh", "fresh lime"]


def test_lower_bound_rises_with_post_count():
    assert (round(compute_lower_bound(8, 10), 2), round(compute_lower_bound(80, 100), 2)) == (0.55, 0.72)


def test_frequent_cue_ranks_above_rare_cue_with_higher_share():
    counts = {"common": (70, 30), "rare": (4, 1), "once": (1, 0), "neutral": (20, 200)}
    posts = [(term, has_label) for term, pair in counts.items() for has_label in [True] * pair[0] + [False] * pair[1]]
    cues = select_cues(
        [PreparedPost([term], [(0, term)]) for term, _ in posts], np.array([has_label for _, has_label in posts])
    )
    assert cues == ["common", "rare"]


def test_neighbourhood_spans_seven_words():
    neighbourhoods = build_neighbourhoods(
        [PreparedPost(list("abcdefghijk"), [(0, "a"), (5, "f"), (9, "j")]), PreparedPost([], [])], "af"
    )
    assert neighbourhoods.bags == [set("abcd"), set("cdefghi"), set()]
    assert neighbourhoods.starts.tolist() == [0, 2, 3]


def test_max_gradient_selects_best_neighbourhood():
    neighbourhoods = Neighbourhoods([set()] * 5, np.array([0, 3, 5]))
    assert neighbourhoods.compute_max_gradient(np.array([1.0, 3.0, 2.0, 0.0, 0.0])).tolist() == [0, 1, 0, 0.5, 0.5]


def test_loss_doubles_false_negatives_and_matches_derivatives():
    logits, targets, step = np.array([-1.0, 1.0]), np.array([True, False]), 1e-6
    loss, gradient, hessian = compute_weighted_loss(logits, targets)
    assert loss == pytest.approx(np.log1p(np.e) * np.array([2, 1]))
    shifted_loss, shifted_gradient, _ = compute_weighted_loss(logits + step, targets)
    assert (shifted_loss - loss) / step == pytest.approx(gradient, rel=1e-4)
    assert (shifted_gradient - gradient) / step == pytest.approx(hessian, rel=1e-4)


@pytest.mark.parametrize(
    ("pipeline", "cause"),
    [(None, "need a spaCy pipeline"), ("no_such_pipeline", "not installed"), ("blank:en", "no dependency parser")],
)
def test_missing_parser_error_names_remedy(pipeline, cause):
    with pytest.raises(NeedstreamError, match=f"{cause}.*--pipeline"):
        prepare_posts(pl.Series(["text"]), pipeline)
