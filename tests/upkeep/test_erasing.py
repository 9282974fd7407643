import polars as pl
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure, read_erasures
from needstream.core.months import parse_month
from needstream.forecast.repository import read_forecast, save_forecast
from needstream.ingest.compaction import compact
from needstream.store.corrections import Correction, add_corrections, read_stored_corrections
from needstream.store.sections import Section, build_section_table, read_sections, save_section
from needstream.upkeep.erasing import erase
from needstream.upkeep.routine import keep_up
from needstream.workspace import Workspace
from tests.upkeep.stores import (
    crash_at_write,
    dump_store,
    get_marker,
    read_examples,
    read_latest_forecasts,
    read_table_digests,
)


@pytest.fixture
def author_posts(workspace, posts):
    """The posts of an author with at least three, one of which a forecast quotes."""
    candidates = posts.filter(
        pl.col("id").is_in([example.post for example in read_examples(workspace.store)]), pl.len().over("author") > 2
    )
    return posts.filter(author=candidates["author"][0])


def find_stored_ids(store, posts):
    stored = dump_store(store)
    return [name for name in posts["id"] if get_marker(name) in stored]


def test_author_erasure_equals_store_without_author(workspace, posts, author_posts, tmp_path):
    assert find_stored_ids(workspace.store, author_posts) == author_posts["id"].to_list()
    erased = erase(workspace.store, [Erasure.from_author(author_posts["author"][0])])
    assert erased.posts == author_posts.height and erased.forecasts
    assert not find_stored_ids(workspace.store, author_posts)
    accounts = read_catalog(workspace.store).accounts
    assert accounts.balanced and accounts.skipped == {"erased": author_posts.height}
    workspace.refresh(1)
    with Workspace(tmp_path / "without", create=True) as reference:
        reference.run(posts.join(author_posts, on="id", how="anti"), processes=1)
        assert read_table_digests(workspace.store) == read_table_digests(reference.store)
        assert read_latest_forecasts(workspace.store) == read_latest_forecasts(reference.store)


def test_erased_post_stays_erased_after_reload_or_edit(workspace, posts):
    erase(workspace.store, [Erasure("p5")])
    before = read_table_digests(workspace.store)
    edited = posts.filter(id="p5").with_columns(date=pl.lit("2018-09-09"))
    loaded = workspace.run(pl.concat([posts[:20], edited]), processes=1)
    assert (loaded.accounts.counted, loaded.accounts.balanced) == (0, True)
    assert read_table_digests(workspace.store) == before
    assert not find_stored_ids(workspace.store, edited)


def test_post_erased_before_arrival_is_never_counted(posts, tmp_path):
    with Workspace(tmp_path, create=True) as empty:
        erase(empty.store, [Erasure("p0"), Erasure.from_author(posts["author"][1])])
        erased_posts = posts[:20].filter((pl.col("id") == "p0") | (pl.col("author") == posts["author"][1]))
        assert empty.run(posts[:20], processes=1).accounts.skipped == {"erased": erased_posts.height}
        assert not find_stored_ids(empty.store, erased_posts)
        incoming = posts[:20].with_columns(source=pl.lit(""))
        assert read_erasures(empty.store).exclude_erased(incoming).height == 20 - erased_posts.height


def test_erasure_leaves_no_name_or_residue_in_database_file(workspace, author_posts):
    tables = read_catalog(workspace.store).list_tables()
    before = {name: workspace.store.get(name) for *_, table in tables for name in workspace.store.list_keys(table.name)}
    erase(workspace.store, [Erasure.from_author(name := author_posts["author"][0])])
    assert name.encode() not in dump_store(workspace.store)
    assert Erasure.from_author(name).author_sha256.encode() not in dump_store(workspace.store)
    replaced = [blob for name, blob in before.items() if workspace.store.get(name) is None and name.endswith("/posts")]
    file_bytes, stored_data = workspace.store._path.read_bytes(), dump_store(workspace.store)
    fragments = [
        fragment
        for blob in replaced
        for offset in range(0, len(blob), 512)
        if (fragment := blob[offset : offset + 64]) not in stored_data
    ]
    assert len(fragments) > 10 and not any(fragment in file_bytes for fragment in fragments)


def test_concurrent_scorer_does_not_store_erased_quote(workspace, author_posts):
    month = next(
        parse_month(label)
        for label in workspace.months("kettles")
        if any(get_marker(name).decode() in repr(workspace.forecast("kettles", label)) for name in author_posts["id"])
    )
    pending_forecast = read_forecast(workspace.store, "kettles", month)
    erase(workspace.store, [Erasure.from_author(author_posts["author"][0])])
    save_forecast(workspace.store, pending_forecast, "stale", renumber=True)
    assert not find_stored_ids(workspace.store, author_posts)


def test_erasure_deletes_corrections_that_quote_post(workspace, posts):
    other = Correction("Nothing would make me buy a kettle from them.", negative=True)
    add_corrections(workspace.store, [Correction(posts["text"][3], wish=True), other])
    erase(workspace.store, [Erasure("p3")])
    assert read_stored_corrections(workspace.store) == [other]


def test_new_erasure_deletes_quoting_section(workspace):
    for name in ("sales", "transfer"):
        save_section(
            workspace.store, Section(name, name, tables=[build_section_table("", pl.DataFrame({"example": ["quote"]}))])
        )
    assert erase(workspace.store, [Erasure("never stored")]).sections == ["transfer"]
    assert [section.name for section in read_sections(workspace.store)] == ["sales"]
    assert b'"quote"' not in dump_store(workspace.store)
    save_section(workspace.store, Section("transfer", "made anew"))
    assert not erase(workspace.store, [Erasure("never stored")]).sections


def test_next_run_completes_interrupted_erasure(copy_filled_workspace, posts, author_posts):
    erasures = [Erasure(name) for name in author_posts["id"]]
    for write_index in (1, 3, 9, 14, 17, 999):
        with copy_filled_workspace() as workspace:
            assert crash_at_write(workspace.store, write_index, lambda store: erase(store, erasures)) or write_index > 9
            if write_index == 1:
                workspace.run(posts[:1], processes=1)
            else:  # the same steps, without the scoring
                compact(workspace.store)
                keep_up(workspace.store)
            assert not find_stored_ids(workspace.store, author_posts)
            assert read_catalog(workspace.store).accounts.skipped == {"erased": author_posts.height}


def test_erase_command_reports_result(run_cli, workspace):
    flags = ["--workspace", workspace.store.location]
    assert "No post was left to match" in "".join(run_cli("erase", "--post", "p1", "--in-source", "elsewhere", *flags))
    assert "Erased 2 posts" in "".join(run_cli("erase", "--post", " p1 ", "--post", "p2", *flags))
    assert "--post ID or --author NAME" in run_cli("erase", *flags, exit_code=1).err
    assert "is empty" in run_cli("erase", "--author", " ", *flags, exit_code=1).err
