import io
import json

import polars as pl
import pytest
from msgspec.structs import replace

from needstream.aggregates.catalog import update_catalog
from needstream.backtest.choosing import use_ranker
from needstream.backtest.paper.protocol import paper_backtest
from needstream.backtest.replay import backtest
from needstream.backtest.scope import RESULT_TABLES, PaperSettings, Scope
from needstream.backtest.setup import run_with_dataset, sample_posts
from needstream.backtest.track_record import list_evaluable_months, track_record
from needstream.core.errors import NeedstreamError
from needstream.core.months import parse_month
from needstream.core.progress import discard_progress
from needstream.demo.posts import HEADPHONES, PREVIOUSLY_RISING_NEEDS, SNACKS, STEADY_NEEDS
from needstream.forecast.training.labels import LATER_POSTS
from needstream.store.sections import read_sections

BASELINES = ["most-mentioned", "momentum", "trend-test"]


def create_month_scope(month="2018-12", **options):
    return Scope([SNACKS], month, month, **options)


def get_hit_lead_times(result):
    return dict(result.tables["needs"].filter(pl.col("outcome") != "miss").select("phrase", "lead_months").rows())


def drop_months_after(workspace, label):
    def drop_months(catalog):
        tables = {
            name: {month: table for month, table in category_tables.items() if month <= parse_month(label)}
            for name, category_tables in catalog.tables.items()
        }
        return replace(catalog, tables=tables)

    update_catalog(workspace.store, drop_months)


def test_track_record_labels_published_list(workspace):
    workspace.hide("honey")
    record = track_record(workspace, SNACKS, "2018-12")
    published = workspace.forecast(SNACKS, "2018-12").needs[:20]
    assert [entry.phrase for entry in record.model.entries] == [need.phrase for need in published]
    assert ([item.ranker for item in record.baselines], record.truth) == (BASELINES, LATER_POSTS)
    entries = {entry.phrase: entry for entry in record.model.entries}
    assert not entries["dark chocolate"].hit
    assert all(entry.hit == (entry.lead_months is not None) for entry in entries.values())
    shares = [entry.share for entry in record.baselines[0].entries]
    assert shares == sorted(shares, reverse=True)


def test_outcome_requires_36_later_closed_months(workspace):
    months = list_evaluable_months(workspace, SNACKS)
    assert (months[0], months[-1]) == ("2018-12", "2022-12")
    update_catalog(workspace.store, lambda catalog: replace(catalog, closed=catalog.closed - 1))
    with pytest.raises(NeedstreamError, match="known only from 2018-12 to 2022-11"):
        track_record(workspace, SNACKS, "2022-12")


def test_replay_finds_planted_hits_and_matches_published_list(workspace):
    result = backtest(workspace, scope=create_month_scope("2022-12"))
    assert set(PREVIOUSLY_RISING_NEEDS[SNACKS]) & set(get_hit_lead_times(result))
    assert not set(STEADY_NEEDS[SNACKS][:4]) & set(get_hit_lead_times(result))
    listed_entries = result.tables["entries"].filter(
        pl.col("outcome") != "not listed", ranker=workspace.forecast().ranker
    )
    assert listed_entries["phrase"].to_list() == [
        need.phrase for need in workspace.forecast(SNACKS, "2022-12").needs[:20]
    ]
    assert result.tables["lists"]["precision_20"][0] == listed_entries.filter(outcome="hit").height / 20
    assert tuple(result.tables) == RESULT_TABLES["replay"]


def test_online_ranker_replays_with_weights_of_that_month(workspace):
    replayed = backtest(workspace, ["online"], create_month_scope("2022-02")).tables["entries"]
    replayed = replayed.filter(pl.col("outcome") != "not listed", ranker="online")
    drop_months_after(workspace, "2022-02")
    use_ranker(workspace, "online")
    published = workspace.forecast(SNACKS, "2022-02").needs[:20]
    assert replayed["probability"].to_list() == pytest.approx([need.probability for need in published], abs=1e-4)


@pytest.mark.parametrize("month", ["2020-06", "Jun 2020", "6/2020", "2020-06-15", "June 2020", "Jun-20", "202006"])
def test_trending_table_is_normalized(workspace, tmp_path, month):
    table = tmp_path / "trends.csv"
    table.write_text(f"Category;Month;Need\n Snack  Bars;{month};<b>Dark\u00a0Chocolates</b> \ntea;{month};honey\n")
    dataset = run_with_dataset(workspace.store, Scope(trending=table), lambda dataset: dataset, discard_progress)
    assert dataset.label_source.rows.rows() == [(SNACKS, parse_month("2020-06"), "dark chocolates")]
    assert "such as tea" in dataset.notes[0]


def test_trending_labels_span_13_to_36_months(workspace):
    months = ["2019-12", "2020-01", "2021-12", "2022-01"]
    phrases = [need.phrase for need in workspace.forecast(SNACKS, "2018-12").needs[:4]]
    table = pl.DataFrame({"category": SNACKS, "month": months, "phrase": [phrase.title() for phrase in phrases]})
    result = backtest(workspace, scope=create_month_scope(trending=table))
    assert get_hit_lead_times(result) == {phrases[1]: 13, phrases[2]: 36}
    assert any(note.startswith("The table's 2 phrases for these months match 2 needs") for note in result.notes)
    assert all(item["truth"].unique().to_list() == ["trending table"] for item in result.tables.values())


def test_trending_table_requires_category_only_with_several_categories(workspace):
    scope = Scope(trending=pl.DataFrame({"month": ["2021-12"], "phrase": ["honey"]}))
    with pytest.raises(NeedstreamError, match="category"):
        backtest(workspace, scope=scope)
    update_catalog(workspace.store, lambda catalog: replace(catalog, tables={SNACKS: catalog.tables[SNACKS]}))
    assert get_hit_lead_times(backtest(workspace, scope=scope)) == {"honey": 36}


def test_launches_match_category_and_use_all_sentences(workspace):
    def create_launch(year, month, number):
        flavour = "dark chocolate" if year > 2019 and number else "peanut butter"
        return f"{year}-{month:02}-01", f"Our new snack bar is number {number} of the range. It is made with {flavour}."

    rows = [
        create_launch(year, month, number) for year in range(2018, 2022) for month in (3, 12) for number in range(5)
    ]
    rows += [("2021-01-01", f"These headphones smell of honey, in {number} ways.") for number in range(30)]
    result = backtest(
        workspace, scope=create_month_scope(launches=pl.DataFrame(rows, ["date", "description"], orient="row"))
    )
    assert list(get_hit_lead_times(result)) == ["dark chocolate"]
    assert "descriptions of products launched" in result.notes[0]
    assert result.tables["lists"]["truth"][0] == "launches"


def test_post_sample_is_independent_of_row_order():
    posts = pl.DataFrame({"post": [bytes([number]) * 16 for number in range(100)]})
    assert sample_posts(posts, 10, seed=0).equals(sample_posts(posts.reverse(), 10, seed=0))
    assert not sample_posts(posts, 10, seed=0).equals(sample_posts(posts, 10, seed=1))


def test_cap_limits_posts_but_not_labels(workspace):
    def summarize_dataset(dataset):
        (labeled_month,) = dataset.iter_labeled_months({SNACKS: [parse_month("2022-12")]}, {})
        return {table.posts for *_, table in dataset.catalog.list_tables()}, labeled_month.needs.filter(
            labeled_month.hits
        )["phrase"]

    post_counts, hits = run_with_dataset(workspace.store, Scope([SNACKS], cap=30), summarize_dataset, discard_progress)
    assert post_counts == {30}
    assert set(hits) & set(PREVIOUSLY_RISING_NEEDS[SNACKS])


def test_paper_models_ignore_labels_after_first_test_month(workspace, create_trending_table):
    def run_protocol(later_slice):
        scope = Scope(
            first="2022-12",
            trending=create_trending_table((2021, slice(0, 4)), (2022, slice(0, 4)), (2025, later_slice)),
        )
        return paper_backtest(workspace, ["linear"], scope, PaperSettings(runs=2, train_months=1))

    first, second = run_protocol(slice(0, 4)), run_protocol(slice(4, 9))
    assert first.tables["runs"]["threshold"].equals(second.tables["runs"]["threshold"])
    assert get_hit_lead_times(first).keys() != get_hit_lead_times(second).keys()
    assert "snack bars in 2019-12" in next(note for note in first.notes if note.startswith("Trained"))
    assert tuple(first.tables) == RESULT_TABLES["paper"]
    assert first.tables["lists"].filter(category=SNACKS).select("training", "ranker").rows() == [
        *((training, "linear") for training in ("one category", "multi, seen", "multi, unseen")),
        *(("baseline", name) for name in BASELINES),
    ]


def test_command_names_truth_in_output_export_and_report(workspace, create_trending_table, tmp_path, run_cli):
    command = ["backtest", "--workspace", workspace.store.location, "--from", "2022-12"]
    printed = run_cli(*command, "--export", tmp_path / "out").out
    assert all(text in printed for text in (LATER_POSTS, "(all)", "Listed, and did not", "momentum"))
    assert json.loads((tmp_path / "out" / "findings.json").read_text())["truth"] == LATER_POSTS
    assert pl.read_csv(tmp_path / "out" / "entries.csv")["truth"][0] == "later posts"
    assert read_sections(workspace.store)[0].title == "Backtest, judged by later posts"

    create_trending_table((2021, slice(0, 4)), (2025, slice(0, 4))).write_csv(tmp_path / "trends.csv")
    paper_options = ["--protocol", "paper", "--ranker", "linear", "--runs", "1", "--train-months", "1"]
    paper_options += ["--unseen", "Headphones", "--trending", tmp_path / "trends.csv"]
    printed = run_cli(*command, *paper_options, "--format", "csv").out
    lists = pl.read_csv(io.StringIO(printed)).filter(ranker="linear")
    assert lists.select("category", "training", "truth").rows() == [
        (HEADPHONES, "multi, unseen", "trending table"),
        (SNACKS, "one category", "trending table"),
    ]
    assert [chart.title for chart in read_sections(workspace.store)[1].charts[:2]] == [
        "ROC curve: headphones",
        "PR curve: headphones",
    ]
