import base64
import json

import pytest
from kafka import TopicPartition

from deploy.services import find_free_port, wait_until
from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure
from needstream.aggregates.tables import read_table_posts
from needstream.core.errors import NeedstreamError
from needstream.store.keys import SETTINGS_KEY
from needstream.store.settings import read_settings
from needstream.streaming.dead_letters import list_dead_letters, replay_dead_letters
from needstream.streaming.deployment import read_deployment
from needstream.streaming.erasures import publish_erasures
from needstream.streaming.settings import ClosingSettings, KafkaSettings
from needstream.streaming.status import read_status
from tests.chaos.posts import build_bad_messages, generate_post_messages


def build_post(post_id, text="I like the wide handle.", **fields):
    return b"key", json.dumps({"id": post_id, "date": "2020-03-04", "text": text, **fields}).encode()


def delete_old_records(stream):
    name = stream.kafka.get_topic_name("posts")
    ends = stream.broker.get_topic_state("posts").ends
    stream.admin.delete_records({TopicPartition(name, partition): end for partition, end in ends.items()})


def test_invalid_messages_are_dead_lettered_listed_and_replayed(stream, run_cli):
    bad = build_bad_messages()
    stream.send_messages([build_post("before"), *bad, build_post("after", "I will definitely buy this again.")])
    stream.start_worker()
    accounts = stream.wait_until_read(7).accounts
    assert (accounts.read, accounts.counted, accounts.dead_lettered) == (7, 2, 5)
    assert {intent["id"]: intent["positive"] for intent in stream.read_messages("intents")} == {
        "before": False,
        "after": True,
    }

    letters = {base64.b64decode(letter["original_key"]): letter for letter in stream.read_messages("dead-letters")}
    assert {key: letter["value"] and base64.b64decode(letter["value"]) for key, letter in letters.items()} == dict(bad)
    assert "tombstone" in letters[b"bad/tombstone"]["cause"]
    listed = json.loads(run_cli("dead-letters", *stream.flags, "--format", "json").out)
    assert {row["origin"] for row in listed} == {letter["origin"] for letter in letters.values()}

    assert replay_dead_letters(stream.kafka) == (4, 1)
    assert stream.wait_until_read(11).accounts.dead_lettered == 9
    assert list_dead_letters(stream.kafka).height == 4
    assert list_dead_letters(stream.kafka, replayed_too=True).height == 9


def test_oversized_dead_letter_is_truncated(stream):
    stream.configure_topic("dead-letters", {"max.message.bytes": "200000"})
    stream.send_messages([(b"key", b"{" * 500_000), (b"key", b"{"), build_post("after")])
    stream.start_worker()
    assert stream.wait_until_read(3).accounts.counted == 1
    assert sorted(list_dead_letters(stream.kafka)["size"]) == [1, 500_000]
    assert replay_dead_letters(stream.kafka) == (1, 1)


def test_months_close_on_event_time_while_posts_keep_coming(stream):
    stream.send_messages(generate_post_messages(2000, months=10))
    stream.start_worker(ClosingSettings(quiet_seconds=3600))
    status = stream.wait_for_status(lambda status: not status.lag and status.closed_through == "2018-09")
    assert status.categories["last_month"].to_list() == ["2018-10", "2018-10"]


def test_added_partition_is_read(stream):
    stream.send_messages([build_post("first")])
    stream.start_worker()
    stream.wait_until_read(1)
    stream.admin.create_partitions({stream.kafka.get_topic_name("posts"): 3})
    stream.wait_for_status(lambda status: status.partitions.height == 3)
    stream.send_messages(generate_post_messages(30, months=1))
    assert stream.wait_until_read(31).partitions["stored"].min() > 0


def test_recreated_topic_requires_accept_gaps(stream):
    stream.send_messages([build_post("old")])
    first = stream.start_worker()
    stream.wait_until_read(1)
    stream.recreate_topic("posts")
    stream.send_messages([build_post("new 1"), build_post("new 2")])
    assert "deleted and created again" in first.wait_for_failure()
    assert "deleted and created again" in stream.start_worker().wait_for_failure()
    stream.start_worker(accept_gaps=True)
    assert stream.wait_for_status(lambda status: not status.lag and status.accounts.counted == 3)


def test_offsets_lost_to_retention_require_accept_gaps(stream):
    stream.send_messages([build_post("before the first start")])
    delete_old_records(stream)
    stream.send_messages([build_post("read")])
    first = stream.start_worker()
    stream.wait_until_read(1)
    first.stop()
    stream.send_messages([build_post("lost 1"), build_post("lost 2")])
    delete_old_records(stream)
    stream.send_messages([build_post("kept")])
    assert "deleted offsets 2 to 3" in stream.start_worker().wait_for_failure()
    second = stream.start_worker(accept_gaps=True)
    assert stream.wait_until_read(2).accounts.counted == 2
    second.stop()

    stream.flush_redis()
    assert "deleted offsets 0 to 3" in stream.start_worker().wait_for_failure()


def test_lost_store_with_expired_group_offsets_is_not_first_start(stream):
    stream.send_messages([build_post("lost")])
    worker = stream.start_worker()
    stream.wait_until_read(1)
    worker.stop()
    delete_old_records(stream)
    wait_until(lambda: not stream.broker.count_group_members("worker"))
    stream.admin.delete_groups([stream.kafka.get_group_id("worker")])
    assert stream.broker.get_committed_offsets("worker", "posts") == {}
    stream.flush_redis()
    for _ in range(2):  # the refused start has bound the emptied store, which must not hide the loss
        assert "deleted offsets 0 to 0" in str(stream.start_worker().future.exception(120))


def test_conflicting_store_settings_stop_worker(stream):
    worker = stream.start_worker()
    version = wait_until(lambda: (stored := read_settings(stream.store)) and stored.versions.get("tagger")).encode()
    stream.store.put(SETTINGS_KEY, stream.store.get(SETTINGS_KEY).replace(version, b"another"))
    assert "tagger was another" in worker.wait_for_failure()


def test_feedback_reaches_every_worker_and_survives_store_loss_until_reset(stream):
    text = "The wide handle is in my future."
    stream.send_messages(
        [(None, b"not JSON"), (None, json.dumps({"text": text, "negative": True}).encode())], "feedback"
    )
    stream.start_worker(), stream.start_worker()
    stream.wait_for_status(lambda status: status.workers == 2 and status.dead_letters)

    def wait_for_labels(negative, name):
        def has_expected_labels():
            count = len(stream.read_messages("intents"))
            stream.send_messages([(b"%d" % key, build_post(f"{name} {count} {key}", text)[1]) for key in range(8)])
            stream.wait_for_status(lambda status: not status.lag)
            intents = [
                intent for intent in stream.read_messages("intents") if intent["id"].startswith(f"{name} {count} ")
            ]
            assert len({intent["id"] for intent in intents}) == 8
            return all(intent["negative"] == negative == ("+1-" in intent["model"]) for intent in intents)

        wait_until(has_expected_labels, name)

    wait_for_labels(True, "corrected")
    stream.flush_redis()
    wait_until(lambda: stream.store.list_keys("intent/"))
    wait_for_labels(True, "still corrected")
    stream.send_messages([(None, b'{"reset": true}')], "feedback")
    wait_for_labels(False, "reset")


def test_erased_author_stays_erased_after_refill(stream):
    stream.send_messages([build_post("hers", author="ann"), build_post("his", author="bob")])
    stream.start_worker()
    stream.wait_until_read(2)
    publish_erasures(stream.broker, [Erasure.from_author("ann")], read_deployment(stream.store).secret)
    stream.wait_for_status(lambda status: status.categories["posts"].sum() == 1)
    stream.flush_redis()
    stream.send_messages([build_post("hers again", author="ann")])
    status = stream.wait_until_read(3)
    assert status.accounts.balanced
    (table,) = read_catalog(stream.store).tables["posts"].values()
    assert read_table_posts(stream.store, table)["id"].to_list() == ["his"]
    assert [intent["id"] for intent in stream.read_messages("intents") if intent["id"] != "his"] == ["hers"]


def test_connection_error_names_cause(redis_url):
    with pytest.raises(NeedstreamError, match=r"Cannot connect to Kafka at 127\.0\.0\.1.*(?i:refused)"):
        read_status(redis_url, KafkaSettings(f"127.0.0.1:{find_free_port()}"))
