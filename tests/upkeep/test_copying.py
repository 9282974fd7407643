import itertools
import json
from unittest.mock import Mock

import polars as pl
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure
from needstream.core.errors import NeedstreamError
from needstream.ingest.compaction import compact
from needstream.ingest.extractor import open_extractor
from needstream.posts.reading import read_posts
from needstream.store.connection import connect_store, open_store
from needstream.store.keys import TABLES_PREFIX
from needstream.upkeep import copying
from needstream.upkeep.copying import copy_store, copy_workspace
from needstream.upkeep.erasing import erase
from needstream.workspace import Workspace
from tests.upkeep.stores import (
    InterceptedStore,
    crash_at_write,
    dump_store,
    generate_posts,
    get_marker,
    read_table_digests,
)

STREAM = "kafka/posts/id/0"


def read_blobs(store):
    return {name: store.get(name) for name in store.list_keys("") if name != "catalog"}


def test_copy_to_redis_and_back_preserves_all_data(workspace, posts, redis_url, tmp_path, run_cli):
    workspace.hide("steel lid")
    erase(workspace.store, [Erasure("p0")])
    output = run_cli("import", workspace.store.location, "--workspace", redis_url)
    assert "Copied 699 posts in 14 monthly tables.\n" in output.out + output.err
    run_cli("export", tmp_path / "backup", "--workspace", redis_url)
    with Workspace(tmp_path / "backup") as restored:
        assert read_blobs(restored.store) == read_blobs(workspace.store)
        assert read_catalog(restored.store).accounts == read_catalog(workspace.store).accounts
        assert restored.forecasts().equals(workspace.forecasts())
        counts = restored.run(posts, processes=1).accounts
        assert (counts.duplicate, counts.counted, counts.skipped) == (700, 0, {})


def test_copy_during_writes_matches_its_offsets(filled_directory, posts, redis_url, tmp_path, monkeypatch):
    copy_workspace(filled_directory, redis_url)
    live, read_counter = open_store(redis_url), itertools.count()
    extractor = open_extractor(live)

    copy_snapshot = Mock(wraps=copying._copy_snapshot)
    monkeypatch.setattr(copying, "_copy_snapshot", copy_snapshot)

    def write_to_source(method_name, *arguments):
        read_index = next(read_counter)
        is_table_read = method_name == "get" and arguments[0].startswith(TABLES_PREFIX)
        forces_conflict = is_table_read and copy_snapshot.call_count < 3
        if forces_conflict or (read_index % 7 == 0 and read_index < 250):
            offset = live.get_offset(STREAM)
            post = posts[[-1 - read_index]].with_columns(id=pl.lit(f"live-{offset}"))
            live.append_segment(STREAM, offset, (offset or 0) + 1, extractor.extract(next(read_posts(post))).to_bytes())
            if forces_conflict or read_index % 14 == 0:
                compact(live)

    target = open_store(tmp_path, create=True)
    catalog = copy_store(
        InterceptedStore(live, write_to_source, ("get", "list_segments", "read_segment", "get_offsets")), target
    )
    assert copy_snapshot.call_count >= 3  # the first attempts were retried after conflicts
    assert target.get_offset(STREAM) > 5
    assert catalog.accounts.read == catalog.accounts.counted == 700 + target.get_offset(STREAM)
    assert sum(table.posts for *_, table in catalog.list_tables()) == catalog.accounts.counted


def test_erasure_during_copy_leaves_no_quote(workspace, tmp_path):
    quoted_id, results = workspace.forecast().established[0].examples[0].post, []

    def erase_once(*_):
        results.append(results or erase(workspace.store, [Erasure(quoted_id)]))

    copy_store(
        InterceptedStore(workspace.store, erase_once, ("get_offsets",)),
        target := open_store(tmp_path / "to", create=True),
    )
    assert results and get_marker(quoted_id) not in dump_store(target)


@pytest.mark.parametrize("write_index", [1, 25, 50])
def test_interrupted_copy_is_unreadable_and_repeatable(workspace, redis_url, write_index):
    assert crash_at_write(connect_store(redis_url), write_index, lambda target: copy_store(workspace.store, target))
    with pytest.raises(NeedstreamError, match="has not finished"):
        open_store(redis_url)
    copy_workspace(workspace.store.location, redis_url)
    assert read_table_digests(open_store(redis_url)) == read_table_digests(workspace.store)


def test_copy_rejects_nonempty_target_and_empty_source(workspace, filled_directory, redis_url, tmp_path):
    before = read_blobs(workspace.store)
    for source in (filled_directory, workspace.store.location):
        with pytest.raises(NeedstreamError, match="is not empty"):
            copy_workspace(source, workspace.store.location)
    assert read_blobs(workspace.store) == before
    with pytest.raises(NeedstreamError, match="holds no posts"):
        copy_workspace(redis_url, tmp_path / "backup")


@pytest.mark.parametrize(
    "arguments", [["forecasts"], ["erase", "--post", "p1"], ["rebuild"], ["retention"], ["worker"]]
)
def test_newer_store_format_is_rejected_without_writes(run_cli, redis_url, arguments):
    connect_store(redis_url).put("catalog", json.dumps({"format": 2, "tables": "laid out anew"}).encode())
    assert (
        "has store format 2, and this release reads 1" in run_cli(*arguments, "--workspace", redis_url, exit_code=1).err
    )
    assert connect_store(redis_url).list_keys("") == ["catalog"]


def test_corrupt_database_error_names_file(run_cli, tmp_path):
    (tmp_path / "store.sqlite").write_text("a report, saved under the wrong name" * 99)
    output = run_cli("forecasts", "--workspace", tmp_path, exit_code=1)
    assert "store.sqlite: file is not a database. Restore it" in output.err


def test_copy_keeps_tombstones(tmp_path):
    with Workspace(tmp_path / "source", create=True) as source:
        source.run(generate_posts(20, 1), processes=1)
        source.store.upsert_max_versions({bytes(16): b"05f00ffffff"})
    copy_workspace(tmp_path / "source", tmp_path / "target")
    assert open_store(tmp_path / "target").get_versions([bytes(16)]) == [b"05f00ffffff"]
