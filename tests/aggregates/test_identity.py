"""Which records are one post, which version is current, and what a deletion removes, in any order of arrival."""

import json
import lzma
from datetime import UTC, datetime

import pytest

from needstream.aggregates.catalog import IngestCounts, read_catalog
from needstream.aggregates.erasures import Erasure, record_erasures
from needstream.aggregates.tables import read_table_posts
from needstream.core.progress import discard_progress
from needstream.ingest.compaction import compact
from needstream.ingest.extractor import open_extractor
from needstream.ingest.file_loader import load_posts
from needstream.posts.categories import parse_category
from needstream.posts.messages import decode_messages
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.posts.reading import read_all_posts, read_posts
from needstream.store.connection import open_store
from needstream.store.settings import Models
from needstream.store.sqlite_store import DATABASE_FILE_NAME
from needstream.upkeep.copying import copy_store
from needstream.upkeep.rebuilding import rebuild
from tests.aggregates.source_records import (
    DATE,
    LEGACY_RECORDS,
    LEGACY_WORKSPACE,
    QUEUED_RECORDS,
    RESYNC_DATE,
    make_amazon,
    make_jetstream,
    make_plain,
    make_reddit,
    make_tweet,
    write_records,
)
from tests.upkeep.stores import read_table_digests

ARCHIVED_TWEET = {"id_str": "501", "created_at": DATE, "full_text": "Old archive text."}
FIRST_RECORDS = [
    make_plain("1", "First file."),
    make_plain("1", "Old shop text.", "2024-05-01", source="shop", edited_at="2024-05-02"),
    *(make_reddit(f"e{index}", f"Old comment {index}.", edited=False) for index in range(6)),
    make_tweet(["101"], "Old tweet."),
    ARCHIVED_TWEET,
    make_amazon("R1", "Voted review.", "3"),
    make_plain(None, "Great!", likes=1),
    make_plain(None, "Great!", likes=2),
    make_jetstream("Resynced post.", client_time="1970-01-01T00:00:00Z"),
    make_jetstream("Old post.", clock_id=1),
    make_jetstream("Deleted post.", clock_id=2),
    make_reddit("d1", "Deleted comment.", category="tents"),
    make_plain("9", "Deleted row."),
    make_tweet(["201"], "Deleted original."),
    make_tweet(["201", "202"], "Deleted edit."),
    make_tweet(["301", "302"], "Deleted by first id."),
]
SECOND_RECORDS = [
    make_plain("1", "Second file.", "2024-03-06"),
    make_plain("1", "New shop text.", "2024-03-01", source="shop", edited_at="2024-06-01"),
    *(make_reddit(f"e{index}", "New comment.", edited=1709640000 if index else True) for index in range(6)),
    make_tweet(["101", "102"], "New tweet."),
    ARCHIVED_TWEET
    | {"id_str": "502", "full_text": "New archive text.", "edit_info": {"edit": {"initialTweetId": "501"}}},
    make_amazon("R1", "Voted review.", "8"),
    make_plain(None, "Great!", likes=3),
    make_jetstream("Resynced post.", RESYNC_DATE, client_time="1970-01-01T00:00:00Z"),
    make_jetstream("New post.", RESYNC_DATE, "update", clock_id=1),
    make_jetstream(None, RESYNC_DATE, "delete", clock_id=2),
    make_jetstream(None, RESYNC_DATE, "delete", clock_id=3),
    make_reddit("d1", "[deleted]"),
    make_plain("9", "[removed]"),
    make_plain("1", "[removed]", "2024-03-07"),
    {"delete": {"status": {"id_str": "202"}}},
    {"data": {"delete": {"tweet": {"id": "301"}}}},
]
EXPECTED_TEXTS = sorted(
    ["First file.", "Second file.", "New shop text.", *["New comment."] * 6, "New tweet.", "New archive text.",
     "Voted review.", "Great!", "Great!", "Resynced post.", "New post."]
)  # fmt: skip
EXPECTED_SKIPPED = {"deleted": 7 + 5}  # the notices, and the posts that they name


@pytest.fixture
def load(tmp_path):
    def load_records(store, records):
        path = write_records(tmp_path / "kettles.jsonl", records)
        return load_posts(store, path, DEFAULT_OPTIONS, (), Models(), 1, discard_progress).accounts

    return load_records


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "workspace", create=True)


@pytest.fixture
def legacy_store(tmp_path):
    (tmp_path / DATABASE_FILE_NAME).write_bytes(lzma.decompress(LEGACY_WORKSPACE.read_bytes()))
    return open_store(tmp_path)


def read_texts(store):
    return sorted(
        text for *_, table in read_catalog(store).list_tables() for text in read_table_posts(store, table)["text"]
    )


def test_tables_and_accounts_are_independent_of_order(tmp_path, load):
    results = []
    orders = [(FIRST_RECORDS, SECOND_RECORDS), (SECOND_RECORDS, FIRST_RECORDS)]
    for index, files in enumerate(orders):
        store = open_store(tmp_path / str(index), create=True)
        for records in files * 2:
            assert load(store, records).balanced
        accounts = read_catalog(store).accounts
        assert read_texts(store) == EXPECTED_TEXTS
        assert (accounts.counted, accounts.skipped) == (len(EXPECTED_TEXTS), {"deleted": 7 * 2 + 5})
        assert {month for _, month in read_table_digests(store)} == {2024 * 12 + 2}
        results.append((read_table_digests(store), accounts.duplicate))
    assert results[0] == results[1]


def test_one_compaction_and_read_all_posts_select_the_same_versions(tmp_path, store):
    paths = [write_records(tmp_path / "a.jsonl", SECOND_RECORDS), write_records(tmp_path / "b.jsonl", FIRST_RECORDS)]
    assert (
        load_posts(store, paths, DEFAULT_OPTIONS, (), Models(), 1, discard_progress).accounts.skipped
        == EXPECTED_SKIPPED
    )
    assert read_texts(store) == sorted(read_all_posts(paths, DEFAULT_OPTIONS)[0]["text"]) == EXPECTED_TEXTS


def test_tombstone_survives_export(tmp_path, store, load):
    load(store, [make_reddit("c1", "[deleted]"), make_reddit("c2", "Kept comment.")])
    copy_store(store, target := open_store(tmp_path / "copy", create=True))
    assert load(target, [make_reddit("c1", "Deleted comment.")]).skipped == {"deleted": 1}
    assert read_texts(target) == ["Kept comment."]


def test_deletion_of_earlier_post_reports_no_negative_count(store, load):
    load(store, [make_reddit("c1", "Deleted comment.")])
    accounts = load(store, [make_reddit("c1", "[deleted]")])
    assert (accounts.counted, accounts.skipped, read_texts(store)) == (0, {"deleted": 1}, [])


def test_erasure_of_one_version_holds_for_later_versions(store, load):
    load(store, [make_tweet(["101", "102"], "Second version."), make_tweet(["201", "202"], "Other post.")])
    record_erasures(store, [Erasure("102"), Erasure("201")])
    load(store, [make_tweet(["101", "102", "103"], "Third version.")])
    assert (read_texts(store), read_catalog(store).accounts.skipped) == ([], {"erased": 2})


def test_reloading_into_legacy_workspace_changes_no_table(legacy_store, load):
    rebuild(legacy_store)
    before = compact(legacy_store).accounts
    tables = read_table_digests(legacy_store)
    assert (before.counted, before.skipped) == (14, {"erased": 4})
    for records in (LEGACY_RECORDS[::2], LEGACY_RECORDS[::-1] + QUEUED_RECORDS, LEGACY_RECORDS):
        accounts = load(legacy_store, records)
        assert (accounts.counted, accounts.duplicate, read_table_digests(legacy_store)) == (0, len(records), tables)
    accounts = load(legacy_store, [make_plain("1", "Other file.", "2024-01-01"), make_plain("2", "[deleted]")])
    assert accounts.skipped == {"deleted": 2}
    assert {"Other file.", "The lid is loose.", "The cord is short."} - {*read_texts(legacy_store)} == {
        "The cord is short."
    }


def test_legacy_segment_and_new_segment_compact_together(tmp_path, legacy_store):
    batch = next(read_posts(write_records(tmp_path / "queued.jsonl", QUEUED_RECORDS)))
    legacy_store.append_segment(
        "posts", 1, 2, open_extractor(legacy_store, default_category="kettles").extract(batch).to_bytes()
    )
    accounts = compact(legacy_store).accounts
    assert (accounts.counted, accounts.duplicate, len(read_texts(legacy_store))) == (14, 2, 14)


@pytest.mark.parametrize(
    "record",
    [
        *(
            {"uri": "u", "content": "Hi", "created_at": DATE, "account": {}, "visibility": name}
            for name in ("direct", "private")
        ),
        ARCHIVED_TWEET | {"user": {"protected": True}},
        make_reddit("c1", "Hi", subreddit_type="private"),
    ],
)
def test_non_public_post_is_skipped(record):
    batch = decode_messages([json.dumps(record).encode()], ["0"], datetime.now(UTC))
    assert (batch.posts.height, batch.skipped) == (0, {"not public": 1})


def test_backfill_without_tid_uses_plausible_client_time():
    records = [make_jetstream("Hi", RESYNC_DATE, client_time=time) for time in (DATE, "2001-01-01", "2099-01-01")]
    values = [json.dumps({"payload": record["payload"] | {"rkey": "self"}}).encode() for record in records]
    assert decode_messages(values, "abc", datetime.now(UTC)).posts["date"].dt.year().to_list() == [2024, 2026, 2026]


ORIGINAL = make_plain("1", "The kettle leaks.", source="shop")
OFF_TOPIC_EDIT = ORIGINAL | {"text": "Never mind.", "edited_at": "2024-03-06"}
ON_TOPIC_EDIT = ORIGINAL | {"text": "The kettle is fine.", "edited_at": "2024-03-07"}


@pytest.fixture
def load_category(tmp_path):
    def load_records(store, records, category="kettle"):
        path = write_records(tmp_path / "posts.jsonl", records)
        counts = load_posts(
            store, path, DEFAULT_OPTIONS, [parse_category(category)], Models(), 1, discard_progress
        ).accounts
        assert counts.balanced and min(counts.counted, counts.duplicate, *counts.skipped.values()) >= 0
        return counts

    return load_records


@pytest.mark.parametrize(
    "loads", [[[ORIGINAL], [OFF_TOPIC_EDIT]], [[OFF_TOPIC_EDIT], [ORIGINAL]], [[ORIGINAL, OFF_TOPIC_EDIT]]]
)
def test_edit_without_category_supersedes_earlier_version(store, load_category, loads):
    for records in loads:
        load_category(store, records)
    assert read_texts(store) == []
    assert read_catalog(store).accounts == IngestCounts(
        read=2, duplicate=1, skipped={"about no category": 1}, conflicts=1
    )
    assert load_category(store, [ON_TOPIC_EDIT]).counted == 1
    load_category(store, [OFF_TOPIC_EDIT])
    assert (read_texts(store), read_catalog(store).accounts.counted) == (["The kettle is fine."], 1)


@pytest.mark.parametrize("categories", [("kettle", "tent"), ("tent", "kettle")])
def test_edit_stays_counted_when_loaded_with_other_category(store, load_category, categories):
    for category in categories:
        load_category(store, [ON_TOPIC_EDIT], category)
    assert (read_texts(store), read_catalog(store).accounts.counted) == (["The kettle is fine."], 1)


def test_uncounted_edit_survives_export(tmp_path, store, load_category):
    load_category(store, [OFF_TOPIC_EDIT])
    copy_store(store, target := open_store(tmp_path / "copy", create=True))
    assert (load_category(target, [ORIGINAL]).duplicate, read_texts(target)) == (1, [])
