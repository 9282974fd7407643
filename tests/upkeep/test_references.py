"""Erasure by ids, URLs and handles, on posts in each source's own format."""

import json
import shutil

import msgspec
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure, Erasures
from needstream.aggregates.tables import read_table_posts
from needstream.core.errors import NeedstreamError
from needstream.store.keys import ERASURES_KEY
from needstream.store.settings import read_settings
from needstream.upkeep.erasing import erase, erasures_of
from needstream.workspace import Workspace

DATE = "2020-03-04T10:00:00Z"


def build_bluesky_event(did, label):
    record = {"text": label, "createdAt": DATE}
    commit = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "3kabc", "record": record}
    return {"did": did, "time_us": 1583316000000000, "kind": "commit", "commit": commit}


def build_mastodon_status(host, acct, label):
    urls = {"uri": f"https://{host}/users/Jane/statuses/77", "url": f"https://{host}/@Jane/77"}
    return {"id": "1", "created_at": DATE, "content": label, "account": {"acct": acct}, **urls}


def build_plain_row(source, post_id, label, **fields):
    return {"source": source, "id": post_id, "date": DATE, "text": label, **fields}


REDDIT = {"id": "abc", "created_utc": 1583316000}
FILES = {
    "comments": [
        REDDIT | {"body": "comment", "author": "Jane_Doe", "permalink": "/r/tea/comments/abc/title/abc/"},
        REDDIT | {"id": "abd", "body": "reply", "author": "bob"},
    ],
    "submissions": [REDDIT | {"title": "submission", "author": "carl", "permalink": "/r/tea/comments/abc/title/"}],
    "x": [{"id_str": "123", "created_at": DATE, "text": "tweet", "user": {"screen_name": "Jane_Doe"}}],
    "bluesky": [build_bluesky_event("did:plc:aaa", "skeet"), build_bluesky_event("did:plc:bbb", "neighbour")],
    "mastodon": [
        build_mastodon_status("home.example", "Jane", "local"),
        build_mastodon_status("far.example", "Jane@far.example", "remote"),
    ],
    "plain": [
        build_plain_row("youtube", "UgxAbc", "video", author="@JaneTube"),
        build_plain_row("youtube", "Ugxabc", "lowercase"),
        build_plain_row("Shop", "123", "review", author="jane_doe", url="https://shop.example/kettle"),
        build_plain_row("Shop", "abc", "rating", author="Jane_Doe", url="https://shop.example/kettle"),
        build_plain_row("Shop", "9", "question", url="https://shop.example/questions/9"),
        build_plain_row("brandwatch", "b1", "mention", url="http://twitter.com/jane/statuses/456"),
    ],
}


def read_labels(store):
    return {text for *_, table in read_catalog(store).list_tables() for text in read_table_posts(store, table)["text"]}


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    for name, records in FILES.items():
        (directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    with Workspace(directory / "workspace", create=True) as workspace:
        workspace.run(sorted(directory.glob("*.jsonl")), processes=1)
        assert len(read_labels(workspace.store)) == sum(map(len, FILES.values()))
    return directory / "workspace"


@pytest.fixture
def store(source_directory, tmp_path):
    with Workspace(shutil.copytree(source_directory, tmp_path / "workspace")) as workspace:
        yield workspace.store


def assert_erases(store, erasures, expected_labels):
    labels = read_labels(store)
    result = erase(store, erasures)
    assert labels - read_labels(store) == set(expected_labels.split())
    assert result.unmatched == ([] if expected_labels else erasures)


@pytest.mark.parametrize(
    ("reference", "source", "expected_labels"),
    [
        ("t1_abc", "reddit", "comment"),
        ("t3_abc", "Reddit", "submission"),
        ("T1_ABC", None, "comment"),
        ("t3_abc", "reddit-comments", ""),
        ("t3_abd", "reddit", ""),
        ("abd", "reddit", "reply"),
        ("abc", "REDDIT-COMMENTS", "comment"),
        ("abc", None, "comment submission rating"),
        ("https://old.reddit.com/r/tea/comments/abc/title/abd/?context=3", None, "reply"),
        ("https://www.reddit.com/r/tea/comments/abc/comment/abc/", "reddit", "comment"),
        ("/r/tea/comments/abc/title/", None, "submission"),
        ("https://redd.it/abc", None, "submission"),
        ("https://twitter.com/Jane_Doe/status/123?s=20", None, "tweet"),
        ("123", "Twitter", "tweet"),
        ("123", "shop", "review"),
        ("https://x.com/Jane_Doe/status/123", "shop", ""),
        ("https://x.com/jane/status/456", None, "mention"),
        ("at://did:plc:aaa/app.bsky.feed.post/3kabc", None, "skeet"),
        ("https://bsky.app/profile/did:plc:aaa/post/3kabc", "Bluesky", "skeet"),
        ("https://bsky.app/profile/jane.bsky.social/post/3kabc", None, ""),
        ("https://far.example/@jane/77", None, "remote"),
        ("https://home.example/users/Jane/statuses/77", "mastodon", "local"),
        ("https://home.example/@Jane@far.example/77", None, ""),
        ("https://www.youtube.com/watch?v=v1&lc=UgxAbc", None, "video"),
        ("https://shop.example/questions/9", None, "question"),
    ],
)
def test_post_reference_erases_only_its_post(store, reference, source, expected_labels):
    assert_erases(store, erasures_of([reference], source=source), expected_labels)


@pytest.mark.parametrize(
    ("reference", "source", "expected_labels"),
    [
        ("u/jane_doe", None, "comment"),
        ("https://www.reddit.com/user/JANE_DOE/", None, "comment"),
        ("u/Jane_Doe", "x", ""),
        ("@jane_doe", None, "tweet"),
        ("https://x.com/Jane_Doe", None, "tweet"),
        ("jane_doe", "Reddit", "comment"),
        ("jane_doe", "shop", "review"),
        ("jane_doe", None, "comment tweet review"),
        ("@jane@far.example", None, "remote"),
        ("@jane@Home.example", None, "local"),
        ("https://home.example/@Jane", None, "local"),
        ("https://bsky.app/profile/did:plc:aaa", None, "skeet"),
        ("https://www.youtube.com/@janetube", None, "video"),
    ],
)
def test_author_reference_erases_only_its_author(store, reference, source, expected_labels):
    assert_erases(store, erasures_of(authors=[reference], source=source), expected_labels)


@pytest.mark.parametrize(
    ("erasure", "expected_choices"),
    [(Erasure("abc", "reddit"), "t1_abc, t3_abc"), (Erasure("https://shop.example/kettle"), "123, abc")],
)
def test_ambiguous_reference_is_refused_before_any_write(store, erasure, expected_choices):
    with pytest.raises(NeedstreamError, match=f"matches 2 posts.*{expected_choices}"):
        erase(store, [erasure], publish=pytest.fail)
    assert store.get(ERASURES_KEY) is None


def test_fullname_recorded_by_first_release_takes_effect(store):
    recorded = Erasures(frozenset({("t1_abc", "reddit")}), author_key=read_settings(store).author_key)
    store.put(ERASURES_KEY, msgspec.json.encode(recorded))
    assert_erases(store, [Erasure("t1_abc", "reddit")], "comment")


def test_command_names_each_reference_without_match(run_cli, store):
    flags = ["--in-source", "reddit", "--workspace", store.location]
    output = "".join(run_cli("erase", "--post", "t1_abc", "--post", "t1_zzz", *flags))
    assert "Erased 1 post" in output
    assert "No stored post matches post 't1_zzz' in source 'reddit'" in output and "t1_abc" not in output
