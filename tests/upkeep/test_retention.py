import itertools
import re

import polars as pl
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.deletions import select_markers
from needstream.aggregates.erasures import Erasure
from needstream.aggregates.tables import read_table_posts
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month, parse_month, to_month_number
from needstream.forecast.jobs import LOOKBACK_MONTHS, list_due_windows
from needstream.ingest.compaction import compact
from needstream.ingest.extractor import open_extractor
from needstream.posts.reading import read_posts
from needstream.store.keys import FORECASTS_PREFIX, TABLES_PREFIX
from needstream.upkeep.erasing import erase
from needstream.upkeep.rebuilding import rebuild
from needstream.upkeep.retention import compute_retention_start_month, set_retention
from needstream.upkeep.routine import keep_up
from needstream.workspace import Workspace
from tests.upkeep.stores import crash_at_write, dump_store, read_examples, read_latest_forecasts, read_table_digests

RETENTION_START_MONTH = parse_month("2019-01")  # the posts run from 2018-01 to 2019-02


def get_ranking(forecast):
    return [(need.phrase, need.probability, need.posts) for need in (*forecast.needs, *forecast.established)]


def count_indexed_posts(store):
    keys = [key for *_, table in read_catalog(store).list_tables() for key in read_table_posts(store, table)["post"]]
    return sum(version is not None for version in store.get_versions(keys))


def test_retention_is_disabled_by_default(workspace):
    before = dump_store(workspace.store)
    assert not keep_up(workspace.store)
    assert dump_store(workspace.store) == before


def test_expiry_drops_text_and_versions_but_keeps_rankings(workspace, posts):
    store, before = workspace.store, read_latest_forecasts(workspace.store)
    set_retention(store, 2)
    assert keep_up(store)
    workspace.refresh(1)
    assert read_catalog(store).retention_start_month == RETENTION_START_MONTH
    assert list(map(get_ranking, read_latest_forecasts(store).values())) == list(map(get_ranking, before.values()))
    assert all(
        to_month_number(example.date) >= RETENTION_START_MONTH and example.text for example in read_examples(store)
    )
    texts = [read_table_posts(store, table)["text"] for *_, table in read_catalog(store).list_tables()]
    retained_count = posts.filter(pl.col("date") >= "2019").height
    assert (pl.concat(texts) != "").sum() == count_indexed_posts(store) == retained_count
    assert len(store.list_keys(f"{FORECASTS_PREFIX}kettles/2018-12/")) == 1
    assert get_ranking(workspace.forecast("kettles", "2018-12")) == get_ranking(
        before["kettles", RETENTION_START_MONTH - 1]
    )
    assert not keep_up(store) and not list_due_windows(store)


def test_post_for_expired_month_is_rejected_with_cause(workspace, posts):
    set_retention(workspace.store, 2)
    keep_up(workspace.store)
    before, late = read_table_digests(workspace.store), posts[:3].with_columns(id="late-" + pl.col("id"))
    loaded = workspace.run(late, processes=1)
    assert (loaded.accounts.dead_lettered, loaded.accounts.balanced) == (3, True)
    assert "retention" in loaded.rejected["cause"][0]
    # The same, from a worker that read the catalog before the expiry.
    workspace.store.append_segment(
        "posts", None, 1, open_extractor(workspace.store).extract(next(read_posts(late))).to_bytes()
    )
    accounts = compact(workspace.store).accounts
    assert (accounts.dead_lettered, accounts.balanced) == (6, True)
    assert read_table_digests(workspace.store) == before


def test_month_beyond_lookback_is_deleted_with_derived_data(workspace, posts):
    store, oldest = workspace.store, parse_month("2019-01")
    set_retention(store, 1)
    later = posts[:1].with_columns(id=pl.lit("later"), date=pl.lit(f"{format_month(oldest + LOOKBACK_MONTHS)}-15"))
    workspace.run(later, processes=1)
    catalog = read_catalog(store)
    assert list(catalog.tables["kettles"]) == [oldest, oldest + 1, oldest + LOOKBACK_MONTHS]
    assert {name.rpartition("/")[0] for name in store.list_keys(TABLES_PREFIX)} == set(catalog.list_table_names())
    assert [name for name in store.list_keys("") if "/2018-" in name] == []
    assert count_indexed_posts(store) == 1


def test_wrong_date_expires_one_month_and_due_forecast_delays_expiry(workspace, posts):
    workspace.run(posts[:1].with_columns(id=pl.lit("typo"), date=pl.lit("2025-06-01")), processes=1)
    assert compute_retention_start_month(read_catalog(workspace.store), 3) == RETENTION_START_MONTH
    workspace.hide("steel lid")
    set_retention(workspace.store, 2)
    keep_up(workspace.store)
    assert read_catalog(workspace.store).retention_start_month == parse_month("2018-12")


def test_interrupted_expiry_is_completed(copy_filled_workspace):
    outcomes = []
    for write_index in itertools.count(0, 12):
        with copy_filled_workspace() as workspace:
            set_retention(workspace.store, 2)
            has_crashed = crash_at_write(workspace.store, write_index, keep_up)
            compact(workspace.store)
            keep_up(workspace.store)
            outcomes.append(
                (
                    read_table_digests(workspace.store),
                    count_indexed_posts(workspace.store),
                    read_examples(workspace.store),
                    len(workspace.store.list_keys("")),
                )
            )
        if not has_crashed:
            break
    assert len(outcomes) > 3 and all(outcome == outcomes[-1] for outcome in outcomes)


def test_expired_post_can_be_erased_but_not_rebuilt(workspace):
    set_retention(workspace.store, 2)
    keep_up(workspace.store)
    assert erase(workspace.store, [Erasure("p0")]).posts == 1
    assert not keep_up(workspace.store)
    with pytest.raises(NeedstreamError, match="--drop-expired"):
        rebuild(workspace.store)


def test_retention_command_requires_confirmation(run_cli, workspace):
    flags = ["--workspace", workspace.store.location]
    assert "Retention is off." in "".join(run_cli("retention", *flags))
    assert re.search("before 2019-01.*--yes", run_cli("retention", "2", *flags, exit_code=1).err)
    for invalid_value in ("0", "2.5", "a year"):
        run_cli("retention", invalid_value, *flags, exit_code=1)
    assert read_catalog(workspace.store).retention is None
    assert "Months before 2019-01 have expired" in "".join(run_cli("retention", "2", "--yes", *flags))
    assert "Retention is off.\nMonths before 2019-01" in "".join(run_cli("retention", "off", *flags))


@pytest.fixture
def empty_workspace(tmp_path):
    with Workspace(tmp_path, create=True) as workspace:
        yield workspace


def load_rows(workspace, *rows):
    """Load rows of id, date, text and edited_at."""
    frame = pl.DataFrame(rows, dict.fromkeys(["id", "date", "text", "edited_at"], pl.String), orient="row")
    return workspace.run(frame.with_columns(source=pl.lit("shop")), processes=1).accounts


def expire_january(workspace):
    set_retention(workspace.store, 1)
    keep_up(workspace.store)
    assert read_catalog(workspace.store).retention_start_month == parse_month("2020-02")


def read_retained_texts(store):
    return sorted(
        text
        for *_, table in read_catalog(store).list_tables()
        for text in read_table_posts(store, table)["text"]
        if text
    )


def test_expiry_keeps_tombstones_and_deletion_counts(empty_workspace):
    store = empty_workspace.store
    load_rows(
        empty_workspace,
        ("a", "2020-01-05", "The lid is loose.", None),
        ("b", "2020-01-06", "The cord is short.", None),
        ("c", "2020-02-05", "The base is wide.", None),
    )
    load_rows(empty_workspace, ("a", "2020-01-05", "[deleted]", None), ("d", "2020-01-07", "[deleted]", None))
    counts = read_catalog(store).accounts
    expire_january(empty_workspace)
    assert read_catalog(store).accounts == counts
    assert sum(len(select_markers(entries)) for entries in store.scan_versions()) == 2
    assert load_rows(empty_workspace, ("d", "2020-02-07", "The timer is loud.", None)).skipped == {"deleted": 1}
    assert read_retained_texts(store) == ["The base is wide."]


def test_expiry_drops_versions_of_expired_edits_only(empty_workspace):
    store = empty_workspace.store
    load_rows(
        empty_workspace,
        ("a", "2020-01-05", "The lid is loose.", "2020-01-06"),
        ("b", "2020-02-05", "The cord is short.", "2020-02-06"),
    )
    assert count_indexed_posts(store) == 2
    expire_january(empty_workspace)
    assert count_indexed_posts(store) == 1
    assert load_rows(empty_workspace, ("b", "2020-02-05", "The cord is long.", None)).duplicate == 1
    assert read_retained_texts(store) == ["The cord is short."]
    assert load_rows(empty_workspace, ("b", "2020-02-05", "The cord is fine.", "2020-02-07")).duplicate == 1
    assert read_retained_texts(store) == ["The cord is fine."]


def test_later_edit_of_expired_post_still_supersedes_original(empty_workspace):
    load_rows(
        empty_workspace,
        ("a", "2020-01-05", "The lid is loose.", "2020-03-01"),
        ("b", "2020-02-05", "The cord is short.", None),
    )
    expire_january(empty_workspace)
    assert load_rows(empty_workspace, ("a", "2020-02-01", "The lid is tight.", None)).duplicate == 1
    assert read_retained_texts(empty_workspace.store) == ["The cord is short."]


def test_expiry_keeps_version_of_retained_post_with_earlier_edit_time(empty_workspace):
    load_rows(
        empty_workspace,
        ("a", "2020-01-05", "The lid is loose.", None),
        ("b", "2020-02-01", "The cord is short.", "2020-01-31"),
    )
    expire_january(empty_workspace)
    assert load_rows(empty_workspace, ("b", "2020-02-01", "The cord is fine.", "2020-02-07")).duplicate == 1
    assert read_retained_texts(empty_workspace.store) == ["The cord is fine."]
