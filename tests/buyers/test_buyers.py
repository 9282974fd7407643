from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.buyers.analysis import find_buyers
from needstream.buyers.histories import add_history_columns, get_history_rows, label_by_later_posts
from needstream.buyers.mentions import build_word_sequences
from needstream.buyers.model import load_buyers_model
from needstream.buyers.settings import BuyersSettings
from needstream.buyers.training import fit_network
from needstream.core.errors import NeedstreamError
from needstream.demo.analyses import (
    BOUGHT_TEXTS,
    GAVE_UP_TEXTS,
    IRRELEVANT_TEXTS,
    WANT_TEXTS,
    generate_buyer_posts,
    run_buyers_demo,
)
from needstream.posts.categories import parse_category
from needstream.store.connection import open_store
from needstream.store.sections import read_sections

START = datetime(2024, 1, 1, tzinfo=UTC)
WANT, GAVE_UP, IRRELEVANT, BOUGHT = WANT_TEXTS[0], GAVE_UP_TEXTS[0], IRRELEVANT_TEXTS[0], BOUGHT_TEXTS[0]


def create_posts(**posts_by_author):
    rows = [(name, START + timedelta(days=day), text) for name, posts in posts_by_author.items() for day, text in posts]
    return pl.DataFrame(rows, schema=["author", "date", "text"], orient="row")


def generate_order_dependent_data(author_count):
    """Return posts and outcomes. Each author has one want and one gave_up post. Only buyers post the want last."""
    rng, posts_by_author = np.random.default_rng(0), {}
    is_buyer = np.arange(author_count) % 2 == 1
    for index in range(author_count):
        texts = list(rng.choice(IRRELEVANT_TEXTS, rng.integers(5, 13)))
        early, late = np.sort(rng.choice(len(texts), 2, replace=False))
        gave_up_index, want_index = (early, late) if is_buyer[index] else (late, early)
        texts[gave_up_index], texts[want_index] = rng.choice(GAVE_UP_TEXTS), rng.choice(WANT_TEXTS)
        posts_by_author[f"a{index}"] = enumerate(map(str, texts))
    return create_posts(**posts_by_author), pl.DataFrame({"author": list(posts_by_author), "bought": is_buyer})


def test_heuristic_ranks_authors_without_labels():
    result = find_buyers(
        create_posts(
            keen=[(1, GAVE_UP), (2, WANT)],
            cooled=[(1, WANT), (2, GAVE_UP)],
            idle=[(2, IRRELEVANT)],
            owner=[(1, WANT), (2, BOUGHT)],
        )
    )
    assert result.buyers["author"].to_list() == ["keen", "idle", "cooled"]
    assert result.buyers.select("basis", "evidence").row(0) == ("rule of thumb", WANT)
    assert 0.3 < result.buyers["probability"][0] <= 0.5
    assert "no measured rate" in result.notes[-1]


def test_advertisers_inactive_and_infrequent_authors_are_excluded():
    posts_by_author = {
        name: [(70 + index / 10, WANT) for index in range(count)]
        for name, count in (("shop", 101), ("fan", 100), ("few", 4))
    }
    result = find_buyers(create_posts(lapsed=[(0, WANT)], **posts_by_author), settings=BuyersSettings(min_posts=5))
    assert result.buyers.select("author", "posts").rows() == [("fan", 100)]
    assert sum(note.startswith("Left out: 1 ") for note in result.notes) == 3


def test_labels_exclude_posts_from_purchase_on_and_last_60_days():
    posts = create_posts(
        buyer=[(0, "early"), (70, "a"), (71, "b"), (80, "bought"), (81, "after")],
        other=[(90, "c"), (150, "d"), (200, "e")],
    )
    mentions = add_history_columns(posts.with_columns(category=pl.lit("x"), bought=pl.col("text") == "bought"))
    last_posts = label_by_later_posts(mentions)
    assert last_posts.select("text", "label").rows() == [("early", False), ("a", True), ("b", True), ("c", False)]
    assert mentions["text"].gather(get_history_rows(last_posts)).to_list() == ["early", "a", "a", "b", "c"]


def test_later_posts_train_purchase_model():
    result = run_buyers_demo()
    has_intent = pl.col("author").str.extract(r"(\d+)").cast(int) % 2 == 0
    earlier_buyers = result.buyers.filter(pl.col("last_post") < date(2024, 6, 20))
    assert set(earlier_buyers["basis"]) == {"later posts"}
    assert (
        earlier_buyers.filter(has_intent)["probability"].mean()
        > 0.5
        > 0.25
        > earlier_buyers.filter(~has_intent)["probability"].mean()
    )


@pytest.mark.parametrize(
    "method", ["ordered", pytest.param("rnn", marks=pytest.mark.deep), pytest.param("lstm", marks=pytest.mark.deep)]
)
def test_only_sequence_models_learn_order_dependent_outcomes(method):
    posts, outcomes = generate_order_dependent_data(400)
    result = find_buyers(posts, outcomes=outcomes, settings=BuyersSettings(method))
    accuracy = dict(result.scores.select("method", "accuracy").rows())
    assert accuracy[method] > 0.9 > 0.65 > accuracy["feed-forward"]
    assert set(result.buyers["author"]) == set(outcomes.filter(~pl.col("bought"))["author"])


def test_unpredictable_outcomes_add_warning():
    posts, outcomes = generate_order_dependent_data(200)
    notes = find_buyers(posts, outcomes=outcomes.with_columns(bought=pl.int_range(200) % 4 < 2)).notes
    assert "no better than one probability for all" in notes[-2]


@pytest.mark.deep
@pytest.mark.parametrize("method", ["rnn", "lstm"])
def test_numpy_inference_matches_torch(method):
    from needstream.buyers.recurrent import compute_logits, create_layers, export_network

    sequences = build_word_sequences(pl.Series([WANT, "no", "", GAVE_UP]))
    layer, output = create_layers(method, sequences)
    expected = compute_logits(layer, output, sequences).sigmoid().detach().numpy()
    assert export_network(method, layer, output).predict(sequences) == pytest.approx(expected, abs=1e-5)


def test_missing_torch_error_names_extra(monkeypatch):
    monkeypatch.setattr("needstream.buyers.training.find_spec", lambda _: None)
    with pytest.raises(NeedstreamError, match=r"needstream\[deep\]"):
        fit_network("lstm", build_word_sequences(pl.Series([WANT] * 20)), np.arange(20) % 2 == 0, np.arange(20))


def test_custom_relevance_model_replaces_bundled_model_and_is_saved(tmp_path):
    texts = [f"{text} {index}" for index in range(8) for text in (*IRRELEVANT_TEXTS, *WANT_TEXTS)]
    labels = pl.DataFrame({"text": texts, "relevant": [text.startswith(IRRELEVANT_TEXTS) for text in texts]})
    trained = find_buyers(generate_buyer_posts(), relevance_labels=labels)
    assert trained.posts.filter(text=IRRELEVANT)["relevance"][0] > 0.5 > trained.posts.filter(text=WANT)["relevance"][0]
    trained.model.save(tmp_path)
    assert_frame_equal(find_buyers(generate_buyer_posts(), model=load_buyers_model(tmp_path)).buyers, trained.buyers)


def test_as_of_excludes_later_posts_and_categories_are_independent():
    posts = create_posts(ann=[(1, WANT), (2, "Just bought a phone."), (9, BOUGHT)])
    categories = [parse_category("camera"), parse_category("phone")]
    assert find_buyers(posts, categories, as_of=date(2024, 1, 5)).buyers["category"].to_list() == ["camera"]
    assert find_buyers(posts, categories).buyers.is_empty()


def test_invalid_inputs_raise_error_with_cause():
    posts = create_posts(ann=[(1, WANT)])
    with pytest.raises(NeedstreamError, match="has an author"):
        find_buyers(posts.drop("author"))
    with pytest.raises(NeedstreamError, match="mentions a category"):
        find_buyers(posts, [parse_category("kettle")])
    with pytest.raises(NeedstreamError, match="cover 1 buyers and 0 other"):
        find_buyers(posts, outcomes=pl.DataFrame({"author": ["ann"], "bought": [1]}))


def test_command_prints_basis_and_escapes_formulas(tmp_path, run_cli):
    create_posts(**{"=1+1": [(1, WANT)]}).write_csv(tmp_path / "cameras.csv")
    captured = run_cli("buyers", tmp_path / "cameras.csv", "--format", "csv")
    assert captured.out.startswith("category,author,probability,basis,last_post,posts,wants,evidence\ncameras,'=1+1,0.")


@pytest.mark.parametrize("flags", [[], ["--name-authors"]])
def test_section_includes_authors_only_with_name_authors(tmp_path, run_cli, flags):
    create_posts(annabel=[(1, WANT)]).write_csv(tmp_path / "posts.csv")
    run_cli("buyers", tmp_path / "posts.csv", "--workspace", tmp_path / "ws", *flags)
    (section,) = read_sections(open_store(tmp_path / "ws"))
    assert ("annabel" in str(section)) == (WANT in str(section)) == bool(flags)
