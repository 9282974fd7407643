import polars as pl
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure
from needstream.aggregates.tables import read_table_posts
from needstream.core.errors import NeedstreamError
from needstream.forecast.repository import read_latest_revisions
from needstream.ingest import extractor
from needstream.ingest.compaction import compact
from needstream.posts.reading import read_posts
from needstream.store.corrections import Correction, add_corrections
from needstream.store.keys import TABLES_PREFIX
from needstream.upkeep.erasing import erase
from needstream.upkeep.rebuilding import rebuild
from needstream.workspace import Workspace
from tests.upkeep.stores import (
    InterceptedStore,
    SimulatedCrash,
    crash_at_write,
    dump_store,
    get_marker,
    read_latest_forecasts,
    read_table_digests,
)


@pytest.fixture
def install_upgrade(monkeypatch):
    """Return a function that installs rules that drop keyphrases with "lid", and returns the list of batch sizes."""
    batch_sizes, extract_original = [], extractor.extract_keyphrases

    def extract_without_lids(tokens, tags):
        keyphrases = extract_original(tokens, tags)
        batch_sizes.append(keyphrases.height)
        retained_indices = pl.col("keyphrases").list.eval((~pl.element().str.contains("lid")).arg_true())
        return keyphrases.select(pl.all().list.gather(retained_indices))

    def install():
        monkeypatch.setattr(extractor, "extract_keyphrases", extract_without_lids)
        monkeypatch.setattr(extractor, "RULES_VERSION", "without lids")
        return batch_sizes

    return install


def count_months_with_lids(store):
    tables = [read_table_posts(store, table, ["keyphrases"]) for *_, table in read_catalog(store).list_tables()]
    return sum("lid" in table.write_ndjson() for table in tables)


def test_rebuild_equals_fresh_run_with_higher_revisions(workspace, posts, install_upgrade, tmp_path, run_cli):
    store, accounts = workspace.store, read_catalog(workspace.store).accounts
    before = read_latest_revisions(store, "kettles")
    install_upgrade()
    with pytest.raises(NeedstreamError, match="needstream rebuild"):
        workspace.run(posts)
    assert "Extracted 700 posts again.\n" in "".join(run_cli("rebuild", "--workspace", store.location))
    with Workspace(tmp_path / "fresh", create=True) as fresh:
        fresh.run(posts, processes=1)
        assert read_table_digests(store) == read_table_digests(fresh.store)
        assert read_latest_forecasts(store) == read_latest_forecasts(fresh.store)
    assert all(
        latest.revision > before[month].revision for month, latest in read_latest_revisions(store, "kettles").items()
    )
    assert read_catalog(store).accounts == accounts
    assert workspace.run(posts[:9], processes=1).accounts.duplicate == 9
    assert "already" in "".join(run_cli("rebuild", "--workspace", store.location))


def test_interrupted_rebuild_is_atomic_and_resumes(workspace, install_upgrade):
    store, batch_sizes, observed_counts = workspace.store, install_upgrade(), []
    while crash_at_write(store, 12, rebuild):
        observed_counts.append(count_months_with_lids(store))
    assert len(observed_counts) > 2 and set(observed_counts) <= {0, 14}
    assert count_months_with_lids(store) == 0
    assert len(batch_sizes) <= 14 + len(observed_counts)
    assert {name.rpartition("/")[0] for name in store.list_keys(TABLES_PREFIX)} == set(
        read_catalog(store).list_table_names()
    )


def test_next_run_repairs_crash_before_settings_update(workspace, posts, install_upgrade):
    def crash_on_settings_write(method, *arguments):
        if (method, arguments[0]) == ("compare_and_swap", "settings"):
            raise SimulatedCrash

    install_upgrade()
    with pytest.raises(SimulatedCrash):
        rebuild(InterceptedStore(workspace.store, crash_on_settings_write))
    assert workspace.run(posts[:1].with_columns(id=pl.lit("new")), processes=1).accounts.counted == 1
    assert count_months_with_lids(workspace.store) == 0


def test_compaction_reextracts_segment_from_old_models(workspace, posts, install_upgrade):
    lid_posts = posts.filter(pl.col("text").str.contains("lid"))[:5].with_columns(id="new-" + pl.col("id"))
    old_segment = extractor.open_extractor(workspace.store).extract(next(read_posts(lid_posts)))
    install_upgrade()
    rebuild(workspace.store)
    workspace.store.append_segment("posts", None, 1, old_segment.to_bytes())
    assert compact(workspace.store).accounts.counted == 705
    assert count_months_with_lids(workspace.store) == 0


def test_erasure_during_rebuild_applies_to_staged_tables(workspace, install_upgrade):
    install_upgrade()
    assert crash_at_write(workspace.store, 20, rebuild)
    erase(workspace.store, [Erasure("p0")])
    assert get_marker("p0") not in dump_store(workspace.store)
    assert rebuild(workspace.store) == 699


def test_rebuild_applies_intent_corrections(workspace):
    def read_first_post():
        return read_table_posts(workspace.store, read_catalog(workspace.store).list_tables()[0][2]).row(0, named=True)

    before = read_first_post()
    add_corrections(workspace.store, [Correction(before["text"], wish=not before["wish"])])
    assert read_first_post() == before
    rebuild(workspace.store)
    assert read_first_post()["wish"] != before["wish"]
    assert erase(workspace.store, [Erasure(before["id"])]).needs_rebuild
    rebuild(workspace.store)
    assert get_marker(before["id"]) not in dump_store(workspace.store)
