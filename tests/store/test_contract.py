"""The Store contract, on SQLite, Redis and a Redis Cluster of three local nodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from needstream.store.connection import open_store
from needstream.store.corrections import Correction, add_corrections, read_stored_corrections
from needstream.store.keys import CATALOG_KEY
from needstream.store.settings import get_or_create_settings, read_settings


@pytest.fixture(params=["sqlite", "redis_server", "redis_cluster"])
def store(request, tmp_path, prefix):
    location = tmp_path
    if request.param != "sqlite":
        service = request.getfixturevalue(request.param)
        server = service.nodes[0] if request.param == "redis_cluster" else service
        location = f"{server.url}?prefix={prefix}"
    opened = open_store(location, create=True)
    yield opened
    opened.close()


def test_append_stores_segment_and_advances_offset(store):
    assert store.get_offset("posts-0") is None
    assert store.append_segment("posts-0", None, 5, b"first\x00\xff")
    assert store.append_segment("posts-1", None, 2, b"other")
    assert store.get_offset("posts-0") == 5
    assert sorted(map(store.read_segment, store.list_segments())) == [b"first\x00\xff", b"other"]


@pytest.mark.parametrize("stale_offset", [None, 0, 4, 6])
def test_append_with_wrong_offset_stores_nothing(store, stale_offset):
    store.append_segment("posts-0", None, 5, b"first")
    assert not store.append_segment("posts-0", stale_offset, 9, b"zombie")
    assert (store.get_offset("posts-0"), len(store.list_segments())) == (5, 1)


def test_dropped_segment_name_is_not_reused(store):
    store.append_segment("posts-0", None, 1, b"first")
    (name,) = store.list_segments()
    store.drop_segments([name])
    store.drop_segments([name])
    store.append_segment("posts-0", 1, 2, b"second")
    assert store.read_segment(name) is None
    assert name not in store.list_segments()


def test_list_keys_treats_prefix_as_literal(store):
    for name in ["a/*[x]%/2", "a/*[x]%/1", "a/x/1", "b/é"]:
        store.put(name, name.encode())
    assert store.list_keys("a/*[x]%/") == ["a/*[x]%/1", "a/*[x]%/2"]
    store.delete(["a/x/1", "never there"])
    assert store.get("a/x/1") is None
    assert store.get("b/é") == "b/é".encode()
    assert len(store.list_keys("")) == 3


def test_compare_and_swap_requires_current_value(store):
    assert store.compare_and_swap("catalog", None, b"1")
    assert not store.compare_and_swap("catalog", None, b"2")
    assert not store.compare_and_swap("catalog", b"0", b"2")
    assert store.compare_and_swap("catalog", b"1", b"2")
    assert (store.get("catalog"), store.list_keys("cat")) == (b"2", ["catalog"])


def test_concurrent_compare_and_swap_succeeds_once(store):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda index: store.compare_and_swap("catalog", None, b"%d" % index), range(32))) == 1


def test_version_index_keeps_maximum(store):
    keys = [index.to_bytes(16, "little") for index in range(1200)]
    store.upsert_max_versions(dict.fromkeys(keys[:1100], b"09f"))
    store.upsert_max_versions({keys[0]: b"0a0", keys[1]: b"099"})
    assert store.get_versions(keys) == [b"0a0", *[b"09f"] * 1099, *[None] * 100]


def test_empty_requests_are_no_ops(store):
    store.drop_segments([])
    store.delete([])
    store.upsert_max_versions({})
    assert store.get_versions([]) == []


def test_size_grows_after_put(store):
    initial_size = store.get_size()
    store.put("large", bytes(range(256)) * 8000)
    assert store.get_size() > initial_size + 1_000_000


def test_drop_versions_deletes_range(store):
    entries = {bytes([index]) * 16: b"%02x" % index for index in range(40)}
    store.upsert_max_versions(entries)
    store.drop_versions(b"20", start=b"10")
    scanned = {post: version for chunk in store.scan_versions() for post, version in chunk.items()}
    assert scanned == {post: version for post, version in entries.items() if not 16 <= post[0] < 32}


def test_concurrent_callers_create_settings_once(store):
    with ThreadPoolExecutor(8) as pool:
        author_keys = set(pool.map(lambda _: get_or_create_settings(store).author_key, range(8)))
    assert author_keys == {read_settings(store).author_key}
    assert store.get(CATALOG_KEY) is not None


def test_concurrent_corrections_are_all_appended(store):
    corrections = [Correction(f"text {index}", wish=True) for index in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda correction: add_corrections(store, [correction]), corrections))
    log = read_stored_corrections(store)
    assert len(log) == len(corrections) and set(log) == set(corrections)
    assert add_corrections(store, log[-2:]) == log
    assert add_corrections(store, [Correction(reset=True)]) == read_stored_corrections(store) == []


def test_sqlite_upsert_names_conflict_target(tmp_path):
    """SQLite before 3.35 requires the target."""
    store, statements = open_store(tmp_path, create=True), []
    store._database.set_trace_callback(statements.append)
    store.upsert_max_versions({bytes(16): b"0a"})
    assert any("ON CONFLICT (post) DO UPDATE" in statement for statement in statements)
