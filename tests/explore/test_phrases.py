import json
import subprocess
import sys
from datetime import UTC, datetime

import polars as pl
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.core.errors import NeedstreamError
from needstream.explore.tables import ColumnCache
from needstream.upkeep.retention import apply_retention, set_retention
from tests.explore.sample import generate_sample_posts

pytest_plugins = ["tests.explore.fixtures"]


def find_posts_containing(words, first_year=2023, last_year=2025):
    return generate_sample_posts().filter(
        pl.col("text").str.contains(words), pl.col("date").dt.year().is_between(first_year, last_year)
    )


def test_phrase_statistics_match_forecast(explorer):
    forecast = explorer.board().forecast
    assert len(forecast.needs) >= 10
    for need in forecast.needs:
        phrase = explorer.phrase(need.phrase)
        assert (phrase.need, phrase.posts, phrase.shares, phrase.intent) == (need, need.posts, need.shares, need.intent)
        assert (phrase.standing.status, phrase.standing.ranks["needs"]) == ("listed", need.rank)


@pytest.mark.parametrize("text", ["Wireless  Charging", "wireless-charging", '"wireless charging"', "wirelesscharging"])
def test_phrase_resolves_any_spelling(explorer, text):
    phrase = explorer.phrase(text)
    assert (phrase.phrase, phrase.posts) == ("wireless charging", find_posts_containing("wireless charging").height)


@pytest.mark.parametrize(
    ("text", "status", "expected_text"),
    [
        ("roommate", "no need", "not as a need"),
        ("velvet pouch", "too rare", "only 1 post "),
        ("solar charging", "one source", "100% of its posts share one author"),
        ("audio jack", "fading", "fading"),
        ("this is my second order", "no keyphrase", f"{find_posts_containing('This is my second order').height} posts"),
        ("teleporter", "absent", "No post"),
        ("(a+)+ [b", "absent", "No post"),
        ("a b " * 50, "absent", "No post"),
        ("\u2460 \u65e5\u672c \u0130 \u00bd", "absent", "No post"),
    ],
)
def test_unlisted_phrase_has_status_and_explanation(explorer, text, status, expected_text):
    standing = explorer.phrase(text).standing
    assert standing.status == status
    assert expected_text in standing.explanation
    assert explorer.search(text)[0].standing == standing


def test_category_without_forecast_is_searchable(explorer):
    assert explorer.phrase("temperature dial", "kettles").standing.status == "no forecast"
    assert explorer.products("kettles").category.posts == [1]
    assert explorer.newest_month("kettles").needs == []
    assert "No month of kettles" in explorer.track_record("kettles").why_none
    with pytest.raises(NeedstreamError, match="too little history"):
        explorer.board("kettles")


@pytest.mark.parametrize("text", ["", " ?! ", "x" * 201])
def test_search_rejects_invalid_phrase(explorer, text):
    with pytest.raises(NeedstreamError, match="phrase"):
        explorer.search(text)


def test_search_matches_prefixes_and_ranks_needs_first(explorer):
    exact_match, *matches = explorer.search("charg")
    assert exact_match.standing.status == "absent"
    assert {"wireless charging", "fast charging"} <= {match.phrase for match in matches[:4]}
    assert "fast charging" in [other.name for other in explorer.phrase("wireless charging").similar]


def test_posts_are_paginated_newest_first_and_filtered_by_intent(explorer):
    expected = find_posts_containing("wireless charging").sort("date", descending=True)["id"].to_list()
    pages = [explorer.posts("wireless charging", offset=start, count=20) for start in range(0, len(expected) + 20, 20)]
    assert [quote.example.post for page in pages for quote in page.quotes] == expected
    assert all("wireless charging" in quote.mark for quote in pages[0].quotes)
    wishes = explorer.posts("wireless charging", label="wish")
    assert 0 < wishes.total < len(expected)
    assert all("wish" in quote.labels for quote in wishes.quotes)


def test_past_month_excludes_later_quotes_but_includes_later_history(explorer):
    assert (
        explorer.posts("battery life", month="2023-12").total
        == find_posts_containing("battery life", 2021, 2023).height
    )
    history = explorer.history("battery life", month="2023-12")
    assert (history.months[0], history.month, history.months[-1]) == ("2021-11", "2023-12", "2025-12")
    assert sum(history.posts) == find_posts_containing("battery life", 2021).height


def test_intent_is_counted_for_each_product_and_month(explorer):
    result = explorer.products(named="PRO demo")
    product_posts = generate_sample_posts().filter(product="Demophone Pro")
    assert [series.product for series in result.products] == ["Demophone Pro"]
    assert sum(result.products[0].posts) == product_posts.height
    assert (
        result.products[0].posts[-1] == product_posts.filter(pl.col("date") >= datetime(2025, 12, 1, tzinfo=UTC)).height
    )
    assert 0 < sum(result.products[0].positive) < sum(result.category.positive) < sum(result.category.posts)


def test_track_record_selects_nearest_month_with_outcome(explorer):
    latest = explorer.track_record()
    assert (latest.months, latest.record.month) == (["2022-10", "2022-11", "2022-12"], "2022-12")
    assert explorer.track_record(month="2022-10").record.month == "2022-10"


def test_posts_past_retention_are_counted_but_not_quoted(explorer):
    before = explorer.phrase("battery life", month="2023-12")
    explorer.workspace.refresh(1)
    set_retention(explorer.workspace.store, 12)
    assert apply_retention(explorer.workspace.store)
    assert explorer.posts("battery life").total == find_posts_containing("battery life", 2025).height
    assert explorer.phrase("battery life", month="2023-12").standing == before.standing


def test_column_cache_evicts_beyond_max_bytes(explorer):
    store = explorer.workspace.store
    first, second, *_ = read_catalog(store).tables["headphones"].values()
    size = ColumnCache(store).read_columns(first, "posts", ("date",)).estimated_size()
    columns = ColumnCache(store, size)
    reads = [columns.read_columns(table, "posts", ("date",)) for table in (first, first, second, first)]
    assert reads[0] is reads[1] and reads[0] is not reads[3]
    assert ColumnCache(store, size - 1).read_columns(first, "posts", ("date",)).equals(reads[0])


def test_phrase_command_matches_explorer_without_loading_models(sample_directory, explorer):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
        "from needstream.cli.app import main; main()"
    )
    arguments = ["phrase", "solar", "charging", "--workspace", sample_directory, "--format", "json"]
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert (
        json.loads(process.stdout)[0]["standing"]["explanation"]
        == explorer.phrase("solar charging").standing.explanation
    )
    assert not {"numba", "scipy", "spacy", "sklearn", "lightgbm"} & set(process.stderr.split())


@pytest.mark.usefixtures("sample_directory")
def test_phrase_command_prints_only_matching_categories(run_cli):
    output = run_cli("phrase", "wireless charging").out
    assert all(part in output for part in ("of the needs likely to grow", "Forecast", "Emotions", "example.com/2"))
    assert "kettles" not in output
    assert (
        run_cli("phrase", "temperature dial", "--format", "csv").out.splitlines()[1]
        == "kettles,temperature dial,2025-12,1,1"
    )
