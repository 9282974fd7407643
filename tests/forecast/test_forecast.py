import random
from datetime import UTC, datetime

import msgspec
import polars as pl
import pytest

from needstream.aggregates.catalog import read_catalog, update_catalog
from needstream.alerts.bursts import find_bursts
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month, get_month_start, to_month_number
from needstream.forecast.jobs import list_due_windows, resolve_category
from needstream.forecast.rankers.registry import RANKER_KINDS
from needstream.workspace import Workspace
from tests.forecast.reviews import (
    FADING,
    LAST_MONTH,
    MONTHS,
    NON_NEEDS,
    RISING,
    STEADY,
    create_mention,
    create_review,
    index_by_phrase,
    load_workspace,
)


def select_ranker(workspace, ranker):
    workspace.curate(lambda curation: msgspec.structs.replace(curation, ranker=ranker))
    return workspace


def select_reviews_until(reviews, month):
    return reviews.filter(pl.col("date") < get_month_start(month + 1))


def test_forecast_ranks_rising_need_first_and_excludes_non_needs(workspace_directory):
    forecast = Workspace(workspace_directory).forecast()
    assert (forecast.month, forecast.provisional, forecast.partial) == ("2020-12", False, False)
    assert forecast.needs[0].phrase == RISING
    assert forecast.needs[0].stage in ("emerging", "growing")
    assert not {*NON_NEEDS, "wireless", "charging", "stainless"} & index_by_phrase(forecast.needs).keys()
    assert len(index_by_phrase(forecast.established).keys() & STEADY) >= 5
    assert forecast.fading[0].phrase == FADING
    assert FADING not in index_by_phrase(forecast.needs)


def test_entry_figures_match_posts(workspace_directory, reviews):
    workspace = Workspace(workspace_directory)
    forecast = workspace.forecast()
    need = forecast.needs[0]
    window = reviews.filter(pl.col("date") >= get_month_start(LAST_MONTH - 35))
    mentions = window.filter(pl.col("text").str.contains(RISING))
    assert (forecast.posts, need.posts) == (window.height, mentions.height)
    assert need.shares[-1] == pytest.approx(
        mentions.filter(pl.col("date") >= get_month_start(LAST_MONTH)).height / 60, abs=1e-6
    )
    assert need.reasons[0].startswith(
        f"{mentions.filter(pl.col('date') >= get_month_start(LAST_MONTH - 11)).height} posts"
    )
    assert [outlook.months for outlook in need.outlook] == [12, 24, 36]
    assert all(0 <= outlook.low < outlook.share < outlook.high <= 1 for outlook in need.outlook)
    assert 0.05 < need.intent.wish < 0.6
    texts = dict(mentions.select("id", "text").iter_rows())
    assert len(need.examples) == 3
    assert all(RISING in example.text and example.text in texts[example.post] for example in need.examples)
    probabilities = [entry.probability for entry in forecast.needs]
    assert probabilities == sorted(probabilities, reverse=True)
    previous_ranks = {entry.id: entry.rank for entry in workspace.forecast(month="2020-11").needs}
    assert [entry.previous_rank for entry in forecast.needs] == [
        previous_ranks.get(entry.id) for entry in forecast.needs
    ]


@pytest.mark.parametrize("ranker", RANKER_KINDS)
def test_forecast_ignores_later_posts(workspace_directory, reviews, tmp_path_factory, ranker):
    month = LAST_MONTH - 5
    truncated_directory = tmp_path_factory.getbasetemp() / "shorter"
    truncated = (
        Workspace(truncated_directory)
        if truncated_directory.exists()
        else load_workspace(truncated_directory, select_reviews_until(reviews, month))
    )
    full, truncated = (
        select_ranker(workspace, ranker).forecast(month=format_month(month))
        for workspace in (Workspace(workspace_directory), truncated)
    )
    assert full.ranker == ranker
    assert full.needs
    assert full == msgspec.structs.replace(truncated, revision=full.revision)


def test_forecast_is_independent_of_order_duplicates_and_batches(workspace_directory, reviews, tmp_path):
    shuffled = reviews.sample(fraction=1.0, shuffle=True, seed=1)
    load_workspace(tmp_path / "pieces", shuffled[:2500])
    assert load_workspace(tmp_path / "pieces", shuffled[1500:]).forecast() == Workspace(workspace_directory).forecast()


def test_late_post_adds_revision_and_keeps_previous(workspace_directory):
    first = Workspace(workspace_directory).forecast()
    rng = random.Random(3)
    workspace = load_workspace(
        workspace_directory, [create_review(rng, LAST_MONTH - 20, [create_mention(rng, RISING)])]
    )
    second = workspace.forecast()
    assert (second.revision, second.needs[0].posts) == (2, first.needs[0].posts + 1)
    assert workspace.forecast(revision=1) == first


def test_only_added_month_becomes_due(tmp_path, reviews):
    workspace = load_workspace(tmp_path, select_reviews_until(reviews, MONTHS[12]))
    workspace.refresh(processes=1)
    assert not list_due_windows(workspace.store)
    assert [
        job.month for job in list_due_windows(load_workspace(tmp_path, select_reviews_until(reviews, MONTHS[13])).store)
    ] == [MONTHS[13]]


def test_short_history_is_provisional_or_rejected(workspace_directory, reviews, tmp_path):
    workspace = Workspace(workspace_directory)
    assert workspace.months("blender")[0] == format_month(MONTHS[11])
    for index, provisional in ((11, True), (34, True), (35, False)):
        forecast = workspace.forecast(month=format_month(MONTHS[index]))
        assert (forecast.provisional, forecast.months_of_history) == (provisional, index + 1)
        assert forecast.needs
    with pytest.raises(NeedstreamError, match=r"300 posts from 2016-01 to 2016-05.* 5 closed months.*needs 12"):
        load_workspace(tmp_path / "short", select_reviews_until(reviews, MONTHS[4])).forecast()


def test_truncated_month_is_partial_and_current_month_is_open(workspace_directory):
    rng, now = random.Random(4), datetime.now(UTC)
    early = [
        create_review(rng, LAST_MONTH + 1, [], date=get_month_start(LAST_MONTH + 1).replace(day=day))
        for day in range(1, 11)
    ]
    workspace = load_workspace(workspace_directory, [*early, create_review(rng, to_month_number(now), [], date=now)])
    assert (workspace.forecast().month, workspace.forecast().partial) == ("2021-01", True)
    with pytest.raises(NeedstreamError, match="still open"):
        workspace.forecast(month=format_month(to_month_number(now)))


def test_merge_and_hide_apply_without_ingest_and_are_reversible(workspace_directory):
    workspace = Workspace(workspace_directory)
    before = index_by_phrase(workspace.forecast().established)
    workspace.merge("Glass Jars", "travel lid")
    workspace.hide("Wireless-Charging")
    forecast = workspace.forecast()
    merged = index_by_phrase(forecast.established)["travel lid"]
    assert "glass jars" in merged.variants
    assert before["travel lid"].posts < merged.posts <= before["travel lid"].posts + before["glass jar"].posts
    assert not {RISING, "glass jar"} & index_by_phrase([*forecast.needs, *forecast.established]).keys()
    workspace.restore("glass jar")
    workspace.restore("wireless charging")
    assert index_by_phrase(workspace.forecast().established) == before


def test_alias_overrides_need_classifier(workspace_directory):
    workspace = Workspace(workspace_directory)
    workspace.merge("leaking", "leak proof")
    need = index_by_phrase(workspace.forecast().needs)["leak proof"]
    assert "leaking" in need.examples[0].text


@pytest.mark.parametrize(("fields", "expected_phrases"), [({}, [STEADY[0]]), ({"thread": "viral"}, [])])
def test_open_month_spike_is_burst_unless_from_one_thread(workspace_directory, fields, expected_phrases):
    rng = random.Random(5)
    posts = [create_review(rng, LAST_MONTH + 1, [create_mention(rng, STEADY[0])], **fields) for _ in range(25)]
    store = load_workspace(
        workspace_directory, posts + [create_review(rng, LAST_MONTH + 1, []) for _ in range(25)]
    ).store
    update_catalog(store, lambda catalog: msgspec.structs.replace(catalog, closed=LAST_MONTH))
    assert [(burst.phrase, burst.posts) for burst in find_bursts(store)] == [
        (phrase, 25) for phrase in expected_phrases
    ]


@pytest.mark.parametrize(
    ("text", "expected_phrases"), [("Okay.", []), ("It is what it is.", []), ("I love the glass jar.", ["glass jar"])]
)
def test_forecast_succeeds_with_few_or_no_needs(tmp_path, text, expected_phrases):
    posts = [
        {"date": get_month_start(month), "text": text, "id": f"{month}-{index}"}
        for month in MONTHS[:14]
        for index in range(2)
    ]
    forecast = load_workspace(tmp_path, posts).forecast()
    assert (forecast.posts, forecast.partial) == (28, False)
    assert [need.phrase for need in forecast.needs] == expected_phrases


def test_category_argument_is_normalized_like_stored_names(workspace_directory):
    catalog = read_catalog(Workspace(workspace_directory).store)
    assert {resolve_category(catalog, name) for name in (" Blender ", "blender.", "\uff42lender")} == {"blender"}
