"""Erasure on real Kafka and Redis: the binding, keyed authors, and the current messages of compacted topics."""

import json
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import polars as pl
import pytest
import redis
from kafka import TopicPartition

from deploy.services import wait_until
from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure
from needstream.aggregates.identity import compute_author_digest
from needstream.aggregates.tables import read_table_posts
from needstream.buyers.agent import BuyersAgent
from needstream.buyers.messages import BUYERS_TOPIC
from needstream.buyers.model import BuyersModel
from needstream.core.errors import NeedstreamError
from needstream.forecast.repository import iterate_quotes
from needstream.store.keys import ERASURES_KEY, REGISTRY, Content, find_entry
from needstream.streaming.erasures import decode_erasure, encode_erasure
from needstream.streaming.outbox import Outbox
from needstream.streaming.publisher import Publisher
from needstream.streaming.tailing import tail_topic
from needstream.upkeep.erasing import erase
from needstream.workspace import Workspace
from streams.generate import CHANNELS
from tests.upkeep.stores import dump_store, generate_posts, get_marker, read_examples


def send_rows(stream, rows):
    stream.send_messages([(None, json.dumps(row).encode()) for row in rows])


def build_post(author, **fields):
    date = datetime.now(UTC).isoformat()
    return {"id": f"{author}1", "author": author, "date": date, "text": "I want to buy a camera.", **fields}


def read_current_messages(stream, topic):
    latest = {record.key: record.value for record in tail_topic(stream.kafka, topic)}
    return {key: value for key, value in latest.items() if value is not None}


def read_stored_ids(stream):
    tables = read_catalog(stream.store).list_tables()
    return sorted(post_id for *_, table in tables for post_id in read_table_posts(stream.store, table)["id"])


def connect_redis(stream):
    return redis.from_url(stream.workspace.partition("?")[0])


def assert_keys_registered(stream):
    keys = [key.decode() for key in connect_redis(stream).keys(f"*{stream.kafka.prefix}:*")]
    assert keys and [key for key in keys if not find_entry("redis", key.partition(":")[2])] == []
    assert [name for name in stream.store.list_keys("") if not find_entry("blob", name)] == []


def start_buyers_agent(stream):
    stream.broker.create_topics([BUYERS_TOPIC])
    return stream.start_agent(
        lambda service: BuyersAgent(stream.kafka, service, stream.workspace, [], BuyersModel()).run()
    )


def wait_for_buyers(stream, expected_ids):
    wait_until(
        lambda: (
            sorted(json.loads(value)["id"] for value in read_current_messages(stream, "buyers").values())
            == expected_ids
        )
    )


def test_every_topic_is_registered():
    registered = {entry.pattern for entry in REGISTRY if entry.medium == "topic"}
    assert registered == CHANNELS.keys()


def test_author_token_needs_its_secret():
    erasure = Erasure(source="x", author_sha256=compute_author_digest("ann"))
    key, value = encode_erasure(erasure, b"a" * 32)
    assert decode_erasure(value, b"a" * 32) == erasure
    assert erasure.author_sha256.encode() not in key + value and encode_erasure(erasure, b"b" * 32)[0] != key
    with pytest.raises(NeedstreamError, match="another deployment's secret"):
        decode_erasure(value, b"b" * 32)


def test_erase_refuses_other_prefix_before_any_write(stream, run_cli):
    def assert_refused(*flags):
        topics = {"__consumer_offsets", *stream.admin.list_topics()}
        arguments = ["--post", "ann1", "--workspace", stream.workspace, "--kafka", stream.kafka.servers, *flags]
        assert "--topic-prefix" in run_cli("erase", *arguments, exit_code=1).err
        assert set(stream.admin.list_topics()) <= topics and stream.store.get(ERASURES_KEY) is None

    assert_refused()  # as after a lost Redis, while the workers are stopped
    send_rows(stream, [build_post("ann")])
    stream.start_worker()
    stream.wait_until_read(1)
    assert_refused()
    assert_refused("--topic-prefix", f"{stream.kafka.prefix}-other")
    assert read_stored_ids(stream) == ["ann1"]


def test_topic_keeps_no_plain_hash_and_erasures_hold_after_refill(stream, run_cli, caplog):
    reddit_posts = [build_post(name, source="reddit-comments") for name in ("Bob", "carl", "dora")]
    send_rows(stream, [build_post("ann"), *reddit_posts])
    stream.start_worker()
    stream.wait_until_read(4)
    digest = compute_author_digest("ann")
    messages = {
        f"author/{digest}": {"author_sha256": digest, "source": "ignored"},
        "post/Reddit/t1_carl1": {"id": "t1_carl1", "source": "Reddit"},
        "post//unknown": {"id": "unknown"},
    }
    stream.send_messages([(key.encode(), json.dumps(value).encode()) for key, value in messages.items()], "erasures")
    wait_until(lambda: "match no stored post" in caplog.text)
    assert "only: post 'unknown'." in caplog.text
    run_cli("erase", "--author", "u/bob", "--workspace", stream.workspace, *stream.flags)
    assert read_stored_ids(stream) == ["dora1"]

    wait_until(lambda: digest not in str(read_current_messages(stream, "erasures")))
    current = read_current_messages(stream, "erasures")
    assert compute_author_digest("Bob") not in str(current) and not stream.read_messages("dead-letters")
    # Leave what log compaction would leave.
    end_offset = stream.broker.get_topic_state("erasures").ends[0]
    stream.send_messages(current.items(), "erasures")
    stream.configure_topic("erasures", {"cleanup.policy": "compact,delete", "retention.ms": "-1"})
    stream.admin.delete_records({TopicPartition(stream.kafka.get_topic_name("erasures"), 0): end_offset})
    stream.flush_redis()
    stream.wait_until_read(4)
    assert read_stored_ids(stream) == ["dora1"]


def test_erased_text_leaves_store_and_current_messages(stream, run_cli):
    def search_text(post_ids):
        topics = [entry.pattern for entry in REGISTRY if entry.content is Content.PUBLISHED_FORECAST]
        messages = [value for topic in topics for value in read_current_messages(stream, topic).values()]
        return [
            any(get_marker(name) in data for name in post_ids)
            for data in (dump_store(stream.store), b"".join(messages))
        ]

    def erase_posts(post_ids):
        run_cli("erase", *(f"--post={name}" for name in post_ids), "--workspace", stream.workspace, *stream.flags)

    posts = generate_posts(400)
    send_rows(stream, posts.to_dicts())
    stream.start_worker(), stream.start_scorer()
    stream.wait_until_settled()
    keys = sorted(wait_until(lambda: len(messages := read_current_messages(stream, "forecasts")) == 3 and messages))
    last_month = posts.filter(pl.col("date").str.starts_with(keys[-1].decode()[-7:]))["id"].to_list()
    erased_ids = [*last_month, read_examples(stream.store)[0].post]
    assert search_text(erased_ids) == [True, True]

    erase_posts(erased_ids)
    wait_until(lambda: sorted(read_current_messages(stream, "forecasts")) == keys[:-1])
    wait_until(lambda: search_text(erased_ids) == [False, False])

    erase_posts(posts["id"])
    wait_until(lambda: search_text(posts["id"]) == [False, False])
    assert read_current_messages(stream, "forecasts") == {}
    assert_keys_registered(stream)


def test_emptied_store_withdraws_only_forecasts_that_quote_erased_posts(stream, tmp_path):
    posts = generate_posts(400)
    with Workspace(tmp_path / "lost", create=True) as lost:
        lost.run(posts, processes=1)
        forecasts = lost.select(month="all")
    stream.send_messages(
        [(f"kettles/{forecast.month}".encode(), msgspec.json.encode(forecast)) for forecast in forecasts], "forecasts"
    )
    quoted = max((example for _, example in iterate_quotes(forecasts[-1])), key=lambda example: example.date)

    with Workspace(tmp_path / "refilled", create=True) as refilled, closing(Publisher(stream.kafka)) as publisher:
        outbox = Outbox(SimpleNamespace(broker=stream.broker, publisher=publisher), refilled.store, refilled.scorer)
        refilled.run(posts.filter(id=quoted.post), processes=1)
        outbox.reconcile()
        keys = sorted(read_current_messages(stream, "forecasts"))
        assert len(keys) == len(forecasts) > 1
        erase(refilled.store, [Erasure(quoted.post)])
        outbox.reconcile()
        assert sorted(read_current_messages(stream, "forecasts")) == keys[:-1]


@pytest.mark.parametrize("has_first_release_key", [False, True])
def test_buyer_is_withdrawn_after_lost_redis(stream, run_cli, has_first_release_key):
    if has_first_release_key:
        connect_redis(stream).set(f"{stream.kafka.prefix}:buyers:key", b"k" * 32)
    send_rows(stream, [build_post("ann"), build_post("bob")])
    agent = start_buyers_agent(stream)
    wait_for_buyers(stream, ["ann1", "bob1"])
    wait_until(lambda: not any(stream.broker.get_lag("buyers-agent", "posts").values()))
    assert_keys_registered(stream)
    agent.stop()
    stream.flush_redis()
    start_buyers_agent(stream)
    if has_first_release_key:  # its hashes are lost for good, so the refilled store has to identify the post
        stream.start_worker()
    run_cli("erase", "--author", "ann", "--workspace", stream.workspace, *stream.flags)
    wait_for_buyers(stream, ["bob1"])


def test_deletion_at_source_withdraws_buyer(stream):
    send_rows(stream, [build_post("ann", source="x"), build_post("bob", source="x")])
    start_buyers_agent(stream)
    wait_for_buyers(stream, ["ann1", "bob1"])
    send_rows(stream, [{"delete": {"status": {"id_str": "ann1"}}}])
    wait_for_buyers(stream, ["bob1"])
    wait_until(lambda: len(connect_redis(stream).keys(f"{stream.kafka.prefix}:buyers:post:*")) == 1)
