import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier

from needstream.core.errors import NeedstreamError
from needstream.demo.analyses import generate_transfer_reviews, run_transfer_demo
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.connection import open_store
from needstream.store.sections import read_sections
from needstream.transfer import model as transfer_model
from needstream.transfer.analysis import ReviewFinder, transfer_needs
from needstream.transfer.forest import fit_forest, select_trees
from needstream.transfer.model import load_transfer_model, train_transfer

REVIEWS = generate_transfer_reviews()
PHONES = REVIEWS.filter(category="phone")
CAMERA_NEEDS = "picture quality|optical zoom|video recording|flash|battery life"


@pytest.fixture(scope="module")
def result():
    return run_transfer_demo()


def read_target_and_source():
    finder = ReviewFinder(REVIEWS, [], DEFAULT_OPTIONS)
    return (finder.find_reviews(name).drop_nulls("good") for name in ("phone", "camera"))


def test_only_shared_needs_are_listed_with_correct_polarity(result):
    praised, criticised = (set(result.needs.filter(verdict=polarity)["need"]) for polarity in ("praised", "criticised"))
    assert {"picture quality", "video recording"} <= praised - criticised
    assert "optical zoom" in criticised - praised
    assert result.needs["need"].str.contains(f"^(?:{CAMERA_NEEDS})$").all()


def test_examples_match_their_review_ids(result):
    quoted = result.needs.explode("examples", "review_ids").join(PHONES, left_on="review_ids", right_on="id")
    assert quoted.height == 3 * result.needs.height
    assert quoted.select(pl.col("text").str.contains(pl.col("examples"), literal=True).all()).item()
    assert quoted.select(pl.col("examples").str.contains(pl.col("need"), literal=True).all()).item()


@pytest.mark.parametrize("need", ["optical zoom", "battery life"])
def test_selected_reviews_match_source_topic(need):
    mentions_need = pl.col("text").str.contains(need)
    rival = generate_transfer_reviews(900).filter(mentions_need, category="camera")
    selected = transfer_needs(PHONES, rival, topics=12, trees=25).reviews
    assert selected.select(mentions_need.mean()).item() > 0.9 > 0.2 > PHONES.select(mentions_need.mean()).item()


def test_exported_trees_match_scikit_learn():
    features = np.random.default_rng(0).random((300, 5), np.float32)
    labels = features[:, 0] > features[:, 1]
    reference = RandomForestClassifier(7, min_samples_leaf=2, max_samples=200, random_state=3).fit(
        features[:200], labels[:200]
    )
    votes = fit_forest(features[:200], labels[:200], 7, seed=3).predict_votes(features[200:])
    assert votes.tolist() == [tree.predict(features[200:]).astype(bool).tolist() for tree in reference.estimators_]


def test_selection_keeps_complementary_trees_and_drops_inaccurate_ones():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.5
    votes = labels ^ (rng.random((60, 200)) < np.repeat([0.25, 0.8], 30)[:, None])
    selected = select_trees(votes, labels)
    assert max(selected) < 30
    assert ((votes[selected].mean(axis=0) > 0.5) != labels).mean() < 0.03 < (votes != labels).mean(axis=1).min()


def test_trees_are_selected_on_held_out_reviews(monkeypatch):
    errors = []

    def record_selection_error(votes, labels):
        errors.append((votes != labels).mean())
        return select_trees(votes, labels)

    monkeypatch.setattr(transfer_model, "select_trees", record_selection_error)
    target, source = (reviews.with_columns(pl.col("good").shuffle(0)) for reviews in read_target_and_source())
    train_transfer(target, source, topic_count=12, tree_count=25)
    assert np.mean(errors) > 0.43  # the labels are noise, which a tree can only memorize


def test_selection_rejects_contradictory_source():
    target, source = read_target_and_source()
    training = train_transfer(target[:150], source.with_columns(~pl.col("good")), topic_count=12, tree_count=100)
    accuracy = training.compute_accuracies(target[150:])
    assert accuracy["transfer"] > 0.85 > 0.7 > accuracy["pooled"]


def test_saved_model_reproduces_needs_and_requires_no_ratings(result, tmp_path):
    result.model.save(tmp_path)
    model = load_transfer_model(tmp_path)
    assert_frame_equal(transfer_needs(PHONES, model=model, top=4).needs, result.needs)
    assert transfer_needs(PHONES.drop("rating"), model=model).needs["need"][0] == "picture quality"
    assert transfer_needs(pl.DataFrame({"text": ["Hello there"]}), model=model).needs.is_empty()


@pytest.mark.parametrize("ratings", [[5, 4, 3, 2, 1, None], [10, 7, 6, 5, 1, None], [1, 1, None, 0, 0, None]])
def test_labels_follow_rating_scale(ratings):
    reviews = pl.DataFrame({"text": [f"Review {word}" for word in "abcdef"], "rating": ratings})
    labeled = ReviewFinder(None, [], DEFAULT_OPTIONS).find_reviews(reviews)
    assert labeled["good"].to_list() == [True, True, None, False, False, None]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("phone", "tablet", REVIEWS), "which has camera, phone"),
        (("phone", "Phone", REVIEWS), "the same reviews"),
        (("phone", "camera", REVIEWS.drop("rating")), "0 are rated good and 0 bad"),
        (("phone", None, REVIEWS), "--rival"),
    ],
)
def test_invalid_arguments_raise_error_with_cause(arguments, expected_message):
    with pytest.raises(NeedstreamError, match=expected_message):
        transfer_needs(*arguments)


def test_command_accepts_file_and_category_and_saves_section(tmp_path, run_cli):
    PHONES.drop("category").write_csv(tmp_path / "phones.csv")
    REVIEWS.write_csv(tmp_path / "all.csv")
    inputs = [tmp_path / "all.csv", "--target", tmp_path / "phones.csv", "--rival", "camera"]
    captured = run_cli("transfer", *inputs, "--trees", 20, "--format", "csv", "--workspace", tmp_path / "ws")
    assert captured.out.splitlines()[1].startswith("praised,1,picture quality,")
    assert read_sections(open_store(tmp_path / "ws"))[0].tables[0].rows[0][2] == "picture quality"
