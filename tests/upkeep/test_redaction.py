"""Removed text leaves every stored blob. Each test first finds the text with the search that must later miss it."""

import json

import msgspec
import polars as pl
import pytest

from needstream.aggregates.catalog import IngestCounts, read_catalog
from needstream.aggregates.erasures import Erasure
from needstream.aggregates.removals import RetractionCollector
from needstream.core.months import parse_month
from needstream.demo.workspace import add_analyses
from needstream.forecast.repository import iterate_quotes, read_forecast, save_forecast
from needstream.store.corrections import Correction, add_corrections
from needstream.store.keys import FORECASTS_PREFIX, find_entry
from needstream.store.sections import Section, build_section_table, read_sections, save_section
from needstream.upkeep.erasing import erase
from needstream.upkeep.routine import keep_up
from needstream.workspace import Workspace
from tests.upkeep.stores import InterceptedStore, dump_store, get_marker, read_examples


@pytest.fixture
def quoted_post(workspace, posts):
    return posts.filter(id=read_examples(workspace.store)[0].post)


def contains_post(store, post):
    return get_marker(post["id"][0]) in dump_store(store)


def edit_post(post, **changes):
    return post.with_columns(edited_at=pl.lit("2021-01-01"), **{name: pl.lit(value) for name, value in changes.items()})


def test_every_stored_blob_is_registered_and_sales_section_loses_only_its_quotes(workspace):
    sales = next(section for section in add_analyses(workspace) if section.name == "sales")
    clusters = next(table for table in sales.tables if "example" in table.columns)
    review = clusters.rows[0][clusters.columns.index("example")]
    add_corrections(workspace.store, [Correction("Another text.", wish=True)])
    workspace.hide("steel lid")
    names = set(workspace.store.list_keys(""))
    assert json.dumps(review, ensure_ascii=False).encode() in dump_store(workspace.store)

    erase(workspace.store, [Erasure("p1")])

    assert json.dumps(review, ensure_ascii=False).encode() not in dump_store(workspace.store)
    (redacted,) = [section for section in read_sections(workspace.store) if section.name == "sales"]
    assert [table.all_rows for table in redacted.tables] == [table.all_rows for table in sales.tables]
    assert [name for name in names.union(workspace.store.list_keys("")) if not find_entry("blob", name)] == []
    assert find_entry("blob", "unregistered/blob") is None


def test_edit_removes_replaced_text_from_every_blob(workspace, quoted_post):
    store, text = workspace.store, quoted_post["text"][0]
    add_corrections(store, [Correction(text, wish=True)])
    save_section(store, Section("sales", "", tables=[build_section_table("", pl.DataFrame({"example": [text]}))]))
    forecasts = [read_forecast(store, "kettles", parse_month(label)) for label in workspace.months("kettles")]
    in_progress = next(
        forecast for forecast in forecasts if get_marker(quoted_post["id"][0]).decode() in repr(forecast)
    )

    workspace.run(edit_post(quoted_post, text="I like the steel lid."), processes=1)
    assert not contains_post(store, quoted_post)

    saved = save_forecast(store, msgspec.structs.replace(in_progress, revision=99), "stale")
    assert not contains_post(store, quoted_post) and list(iterate_quotes(saved))


def test_author_erasure_removes_earlier_version_that_first_release_left(workspace, quoted_post, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RetractionCollector, "add_month", lambda *_: None)  # release 0.1.0 recorded none
        workspace.run(edit_post(quoted_post, text="I like the steel lid.", author="other"), processes=1)
    assert contains_post(workspace.store, quoted_post)
    erase(workspace.store, [Erasure.from_author(quoted_post["author"][0])])
    assert not contains_post(workspace.store, quoted_post)


def test_deletion_at_source_removes_quotes(posts, tmp_path):
    notices = tmp_path / "deletions.jsonl"
    with Workspace(tmp_path / "workspace", create=True) as workspace:
        workspace.run(posts.with_columns(source=pl.lit("x")), processes=1)
        post = posts.filter(id=read_examples(workspace.store)[0].post)
        add_corrections(workspace.store, [Correction(post["text"][0], wish=True)])
        assert contains_post(workspace.store, post)
        notices.write_text(json.dumps({"delete": {"status": {"id_str": post["id"][0]}}}))
        workspace.run(notices, processes=1)
        assert not contains_post(workspace.store, post)
        assert read_examples(workspace.store), "the quotes of other posts must remain"


def test_deletion_redacts_every_stored_revision_without_rescoring(workspace, quoted_post, monkeypatch):
    store, post_id = workspace.store, quoted_post["id"][0]
    revision_keys, other_examples = (
        store.list_keys(FORECASTS_PREFIX),
        [example for example in read_examples(store) if example.post != post_id],
    )
    assert len(other_examples) < len(read_examples(store))
    monkeypatch.setattr(Workspace, "refresh", lambda *_: None)
    assert workspace.run(quoted_post.with_columns(text=pl.lit("[deleted]")), processes=1).accounts.skipped == {
        "deleted": 1
    }
    keep_up(store)
    assert (store.list_keys(FORECASTS_PREFIX), read_examples(store)) == (revision_keys, other_examples)
    assert not contains_post(store, quoted_post)


def test_late_post_and_new_rating_cause_no_redaction_pass(workspace, posts, quoted_post, monkeypatch):
    erase(workspace.store, [Erasure("p1")])
    late_post = posts[:1].with_columns(id=pl.lit("late"))
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "refresh", lambda *_: None)
        for new_posts in (late_post, edit_post(quoted_post, rating=0), posts.filter(id="p1")):
            workspace.run(new_posts, processes=1)
    read_names = []
    keep_up(InterceptedStore(workspace.store, lambda _, name: read_names.append(name), ["get"]))
    assert read_names and not [name for name in read_names if name.startswith(FORECASTS_PREFIX)]


def test_skipped_edit_removes_earlier_text_from_every_blob(workspace, quoted_post):
    assert contains_post(workspace.store, quoted_post)
    edit = edit_post(quoted_post, text="Der Deckel ist leider nicht so gut und das Kabel ist auch zu kurz.")
    assert workspace.run(edit, processes=1).accounts == IngestCounts(read=1, skipped={"not English": 1})
    assert not contains_post(workspace.store, quoted_post)
    assert read_catalog(workspace.store).accounts.counted == 699
