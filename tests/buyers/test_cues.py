import polars as pl
import pytest

from needstream.buyers.cues import find_cues
from needstream.buyers.mentions import find_best_sentences, load_bundled_relevance_model


@pytest.mark.parametrize(
    ("text", "expected_cue"),
    [
        ("I really want to buy a camera", "want"),
        ("Now thinking of getting a mirrorless camera 😀", "want"),
        ("Should I get the small camera?", "want"),
        ("I bought my camera six years ago.\nI need a new one.", "want"),
        ("Just bought a camera!", "bought"),
        ("Been wanting a camera for ages, and I finally ordered it", "bought"),
        ("My new camera arrived", "bought"),
        ("I can't afford a camera", "gave_up"),
        ("I don't want to buy a camera", "gave_up"),
        ("My sister bought a camera", None),
        ("My dad bought me a camera", None),
        ("I just got a camera as a gift", None),
        ("I haven't bought a camera yet", None),
        ("If I bought a camera I would never use it", None),
        ("I almost bought a camera", None),
        ("I bought a strap for my camera", None),
        ("I picked up my camera and went out", None),
        ("RT : Just bought a camera!", None),
        ("If you want to buy a camera, get this one", None),
        ("", None),
    ],
)
def test_cue_requires_author_as_subject_and_product_as_object(text, expected_cue):
    cues = find_cues(pl.Series([text]), phrases=["camera"]).row(0, named=True)
    assert [name for name, is_present in cues.items() if is_present] == [expected_cue] * bool(expected_cue)


def test_only_pronoun_purchase_counts_outside_target_sentence():
    target_text = pl.Series(["That camera is lovely."] * 2)
    full_text = target_text + pl.Series(["\nI bought it today.", "\nI bought milk today."])
    assert find_cues(target_text, full_text)["bought"].to_list() == [True, False]


def test_bundled_model_scores_post_by_most_relevant_sentence():
    relevant, irrelevant = "I am going to order a kettle next week.", "The kettle is boiling."
    best = find_best_sentences(
        load_bundled_relevance_model(), pl.Series([relevant, irrelevant, f"{irrelevant}\n{relevant}", "🙂"])
    )
    relevance = best["relevance"]
    assert relevance[0] > 0.5 > max(relevance[1], relevance[3])
    assert best.row(2) == best.row(0)
