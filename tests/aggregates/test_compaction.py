"""Compaction of hand-made rows, without models, compared with a plain Python reference."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from needstream.aggregates import compaction, spill, tables
from needstream.aggregates.catalog import IngestCounts, read_catalog
from needstream.aggregates.deduplication import get_min_version
from needstream.aggregates.erasures import Erasure, record_erasures
from needstream.aggregates.identity import hash_authors
from needstream.aggregates.tables import Segment, read_table_keyphrases, read_table_posts
from needstream.core.errors import NeedstreamError
from needstream.ingest.compaction import compact
from needstream.store.connection import open_store
from needstream.store.keys import TABLES_PREFIX
from needstream.store.settings import ExtractionSettings, reconcile_settings
from tests.upkeep.stores import InterceptedStore, crash_at_write

SETTINGS = ExtractionSettings(versions={"rows": "by hand"})
WORDS = ("lid", "cord", "base", "timer")


@pytest.fixture(params=["sqlite", "redis"])
def open_test_store(request, tmp_path):
    """Return a function that opens a store by name."""

    def open_named_store(name="store"):
        is_sqlite = request.param == "sqlite"
        location = tmp_path / str(name) if is_sqlite else f"{request.getfixturevalue('redis_url')}-{name}"
        reconcile_settings(store := open_store(location, create=True), SETTINGS)
        return store

    return open_named_store


def generate_posts(seed, count=40, months=3):
    """Return (id, month, second, author) tuples. Ids repeat within a month and across months."""
    rng = random.Random(seed)
    return [
        (f"p{rng.randrange(count // 2)}", 24000 + rng.randrange(months), index, f"author{rng.randrange(6)}")
        for index in range(count)
    ]


def get_categories(second):
    return ["kettles", "tents"][: 1 + second % 2]


def enqueue_posts(store, posts, stream="posts"):
    rows = [
        {
            "post": name.encode().ljust(16),
            "version": f"{month:05x}{second:06x}{0:016x}",
            "month": month,
            "id": name,
            "source": "",
            "url": "",
            "author": hash_authors([author], SETTINGS.author_key)[0],
            "category": category,
            "text": f"{name} at {second}",
            "words": 3,
            "keyphrases": [WORDS[second % len(WORDS)]],
            "usage": [0],
        }
        for name, month, second, author in posts
        for category in get_categories(second)
    ]
    frame = pl.DataFrame(rows, schema_overrides={"month": pl.Int32, "author": pl.UInt64})
    segment = Segment(frame, IngestCounts(read=len(posts), counted=len(posts)), SETTINGS.versions)
    offset = store.get_offset(stream)
    assert store.append_segment(stream, offset, (offset or 0) + 1, segment.to_bytes())


def assert_store_matches(store, sent, is_erased=lambda post: False):
    winners = list({post[0]: post for post in sorted(sent)}.values())
    expected_posts = [post for post in winners if not is_erased(post)]
    catalog, actual_rows, mentions = read_catalog(store), [], 0
    for category, month, table in catalog.list_tables():
        actual_rows += [(category, month, text) for text in read_table_posts(store, table)["text"]]
        mentions += read_table_keyphrases(store, table)["posts"].sum()
    expected_rows = [
        (category, month, f"{name} at {second}")
        for name, month, second, _ in expected_posts
        for category in get_categories(second)
    ]
    assert (sorted(actual_rows), mentions) == (sorted(expected_rows), len(expected_rows))
    accounts = catalog.accounts
    assert (accounts.read, accounts.counted, accounts.duplicate) == (
        len(sent),
        len(expected_posts),
        len(sent) - len(winners),
    )
    assert accounts.balanced
    assert not store.list_segments()
    assert {name.rpartition("/")[0] for name in store.list_keys(TABLES_PREFIX)} == set(catalog.list_table_names())


@pytest.mark.parametrize("seed", range(3))
def test_result_is_independent_of_order_batching_and_duplicates(open_test_store, seed):
    posts, rng, digest_lists = generate_posts(seed), random.Random(seed), []
    for name in range(2):
        store, sent = open_test_store(name), posts + rng.sample(posts, 15)
        rng.shuffle(sent)
        boundaries = [0, *sorted(rng.sample(range(1, len(sent)), 5)), len(sent)]
        for start, end in itertools.pairwise(boundaries):
            enqueue_posts(store, sent[start:end])
            if rng.random() < 0.6:
                compact(store)
        digest_lists.append([table.digest for *_, table in compact(store).list_tables()])
        assert_store_matches(store, sent)
    assert digest_lists[0] == digest_lists[1]


@pytest.mark.parametrize("step", [1, -1])
def test_later_version_moves_post_to_its_month(open_test_store, step):
    store, sent = open_test_store(), [("p1", 24000, 1, "ann"), ("p1", 24001, 2, "ann")][::step]
    for post in sent:
        enqueue_posts(store, [post])
        catalog = compact(store)
    assert {name: list(months) for name, months in catalog.tables.items()} == {"kettles": [24001]}
    assert catalog.accounts == IngestCounts(read=2, counted=1, duplicate=1, conflicts=1)


@pytest.mark.parametrize("seed", range(4))
def test_result_is_independent_of_erasure_time(open_test_store, seed):
    store, sent = open_test_store(), generate_posts(7)
    for batch_index in range(4):
        enqueue_posts(store, sent[batch_index::4])
        if batch_index == seed:
            record_erasures(store, [Erasure.from_author("author1"), Erasure("p3"), Erasure("p4", "elsewhere")])
        compact(store)
    assert_store_matches(store, sent, is_erased=lambda post: post[3] == "author1" or post[0] == "p3")
    assert read_catalog(store).accounts.skipped["erased"] > 1


def test_crash_before_any_write_neither_loses_nor_double_counts(open_test_store):
    sent = generate_posts(1, count=12, months=2)
    for write_index in itertools.count():
        store = open_test_store(write_index)
        enqueue_posts(store, sent[:6])
        compact(store)
        enqueue_posts(store, sent[6:9])
        enqueue_posts(store, sent[9:])
        record_erasures(store, [Erasure(sent[0][0])])
        has_crashed = crash_at_write(store, write_index, compact)
        enqueue_posts(store, sent[::2])  # these are duplicates only if the version index was updated
        compact(store)
        assert_store_matches(store, sent + sent[::2], is_erased=lambda post: post[0] == sent[0][0])
        if not has_crashed:
            break
    assert write_index > 8


def test_concurrent_commit_before_any_write_is_safe(open_test_store):
    sent = generate_posts(2, count=12, months=2)
    for write_index in itertools.count():
        store, write_counter = open_test_store(write_index), itertools.count()

        def compact_concurrently(*_, store=store, write_counter=write_counter, write_index=write_index):
            if next(write_counter) == write_index:
                for post in sent[10:]:
                    enqueue_posts(store, [post])
                    compact(store)

        enqueue_posts(store, sent[:5])
        compact(store)
        enqueue_posts(store, sent[5:10])
        compact(InterceptedStore(store, compact_concurrently))
        if next(write_counter) <= write_index:
            break
        assert_store_matches(store, sent)
    assert write_index > 8


def test_concurrent_compactions_give_correct_tables(open_test_store):
    sent = generate_posts(3, count=60)

    def compact_partition(partition):
        store = open_test_store()
        for start in range(partition * 5, len(sent), 10):
            enqueue_posts(store, sent[start : start + 5], stream=f"posts-{partition}")
            compact(store)

    open_test_store()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compact_partition, range(2)))
    assert_store_matches(open_test_store(), sent)


def test_small_round_spill_and_chunk_limits_give_same_tables(open_test_store, monkeypatch):
    monkeypatch.setattr(compaction, "POSTS_PER_ROUND", 20)
    monkeypatch.setattr(spill, "ROWS_IN_MEMORY", 4)
    monkeypatch.setattr(spill, "SPILL_THRESHOLD_BYTES", 100)
    monkeypatch.setattr(tables, "CHUNK_BYTES", 1024)
    store, sent = open_test_store(), generate_posts(4)
    for start in range(0, len(sent), 8):
        enqueue_posts(store, sent[start : start + 8])
    assert compact(store).generation > 1
    assert_store_matches(store, sent)


def test_lost_table_is_reported_and_segments_are_kept(open_test_store):
    store = open_test_store()
    enqueue_posts(store, [("p1", 24000, 2, "ann")])
    compact(store)
    store.delete(store.list_keys(TABLES_PREFIX))
    enqueue_posts(store, [("p2", 24000, 4, "ann")])
    with pytest.raises(NeedstreamError, match=r"has lost tables/.*backup"):
        compact(store)
    assert len(store.list_segments()) == 1


def test_segment_rolled_back_during_compaction_is_not_reported_as_lost(open_test_store, monkeypatch):
    store = open_test_store()
    enqueue_posts(store, [("p1", 24000, 2, "ann")])
    surviving_names = store.list_segments()
    enqueue_posts(store, [("p2", 24000, 4, "ann")])
    read_segment = store.read_segment

    def roll_back_and_read(name):
        store.drop_segments([queued for queued in store.list_segments() if queued not in surviving_names])
        return read_segment(name)

    monkeypatch.setattr(store, "read_segment", roll_back_and_read)
    assert compact(store).accounts.counted == 1


def test_drop_versions_stops_at_month_boundary(open_test_store):
    store = open_test_store()
    enqueue_posts(store, [("p1", 24000, 0xFFFFFE, "ann"), ("p2", 24001, 0, "ann")])
    compact(store)
    store.drop_versions(get_min_version(24001))
    assert list(map(bool, store.get_versions([b"p1".ljust(16), b"p2".ljust(16)]))) == [False, True]
