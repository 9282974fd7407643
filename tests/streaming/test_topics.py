"""Codecs, message sizes, topic configuration and the replay cursor, on a real broker."""

import asyncio
import base64
import json
import logging
import os
import time
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ConfigResource, ConfigResourceType

from deploy.services import wait_until
from needstream.buyers.messages import BUYERS_TOPIC
from needstream.core.errors import NeedstreamError
from needstream.posts.limits import MAX_ROW_BYTES
from needstream.sales.messages import SALES_TOPICS
from needstream.streaming.dead_letters import count_dead_letters, list_dead_letters, replay_dead_letters
from needstream.streaming.kafka_client import KafkaClient, MessageTooLargeError
from needstream.streaming.messages import DeadLetterMessage
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.tailing import tail_topic
from needstream.streaming.topics import DAY_MS, MAX_DEAD_LETTER_BYTES, MAX_MESSAGE_BYTES, TOPICS, Topic

CODECS = ["gzip", "snappy", "lz4", "zstd"]
ALL_TOPICS = [*TOPICS.values(), *SALES_TOPICS, BUYERS_TOPIC]


@pytest.fixture
def broker(kafka_server, prefix):
    with KafkaClient(KafkaSettings(kafka_server.address, prefix, partitions=1)) as broker:
        yield broker


@pytest.fixture
def admin(kafka_server):
    client = KafkaAdminClient(bootstrap_servers=kafka_server.address)
    yield client
    client.close()


def get_configs(admin, name):
    resource = ConfigResource(ConfigResourceType.TOPIC, name)
    configs = admin.describe_configs([resource], config_filter="all")["topic"][name]
    return {key: config["value"] for key, config in configs.items()}


def wait_for_configs(admin, name, expected):
    wait_until(lambda: get_configs(admin, name).items() >= expected.items())


def create_topic(admin, name, configs=None, partition_count=1):
    admin.create_topics({name: {"num_partitions": partition_count, "replication_factor": 1, "configs": configs or {}}})
    admin.wait_for_topics([name])


def send_dead_letter(stream, offset):
    origin = f"{stream.kafka.get_topic_name('posts')}/0/{offset}"
    letter = DeadLetterMessage(origin=origin, cause="test", original_key=None, value=b"{", size=1)
    stream.send_messages([letter.encode()], "dead-letters")


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("side", ["producer", "broker"])
def test_both_clients_decode_codec(broker, codec, side):
    broker.create_topics([Topic("compressed", 1, {"compression.type": codec if side == "broker" else "producer"})])
    name, address = broker.settings.get_topic_name("compressed"), broker.settings.servers
    options = {"bootstrap_servers": address, "compression_type": codec if side == "producer" else None}
    values = [b"kafka-python " * 20_000, b"aiokafka " * 20_000]
    producer = KafkaProducer(**options)
    producer.send(name, values[0]).get()
    producer.close()

    async def send_and_read():
        async with AIOKafkaProducer(**options) as producer:
            await producer.send_and_wait(name, values[1])
        async with AIOKafkaConsumer(name, bootstrap_servers=address, auto_offset_reset="earliest") as consumer:
            return [(await consumer.getone()).value for _ in values]

    assert asyncio.run(send_and_read()) == values
    assert [record.value for record in tail_topic(broker.settings, "compressed")] == values
    assert broker.fetch_record("compressed", 0, 1).value == values[1]


def test_inherited_configs_are_corrected_on_every_topic(broker, admin):
    for topic in ALL_TOPICS:
        create_topic(admin, broker.settings.get_topic_name(topic.name))
    broker.create_topics(ALL_TOPICS)
    for topic in ALL_TOPICS:
        wait_for_configs(admin, broker.settings.get_topic_name(topic.name), topic.configs)
    assert get_configs(admin, broker.settings.get_topic_name("posts"))["retention.ms"] == "-1"
    assert get_configs(admin, broker.settings.get_topic_name("erasures"))["cleanup.policy"] == "compact"


def test_explicit_retention_stays_and_previous_size_limits_are_raised(broker, admin):
    for topic, old_limit, new_limit in [("posts", 8, MAX_MESSAGE_BYTES), ("dead-letters", 16, MAX_DEAD_LETTER_BYTES)]:
        name = broker.settings.get_topic_name(topic)
        create_topic(admin, name, {"retention.ms": str(DAY_MS), "max.message.bytes": str(old_limit << 20)})
        broker.create_topics([TOPICS[topic]])
        wait_for_configs(admin, name, {"max.message.bytes": str(new_limit)})
        assert get_configs(admin, name)["retention.ms"] == str(DAY_MS)


def test_foreign_posts_topic_is_reported_and_not_reconfigured(broker, admin, prefix, caplog):
    create_topic(admin, name := f"{prefix}-foreign")
    with KafkaClient(replace(broker.settings, posts_topic=name)) as foreign, caplog.at_level(logging.WARNING):
        foreign.create_topics([TOPICS["posts"]])
    assert f"--entity-name {name} --add-config 'retention.ms=-1," in caplog.text
    assert get_configs(admin, name)["retention.ms"] == str(7 * DAY_MS)


def test_erasures_topic_with_explicit_expiry_is_refused(broker, admin):
    name = broker.settings.get_topic_name("erasures")
    create_topic(admin, name, {"cleanup.policy": "delete", "retention.ms": str(DAY_MS)})
    with pytest.raises(NeedstreamError, match=f"must never expire.*--entity-name {name} .*retention.ms=-1"):
        broker.create_topics([TOPICS["erasures"]])


def test_topic_with_keyless_message_gets_unlimited_retention_instead_of_compaction(broker, admin):
    create_topic(admin, name := broker.settings.get_topic_name("erasures"))
    with broker.open_producer() as send:
        send(name, [(b"key", b"{}")])
        send(name, [(None, b"{}")])
    broker.create_topics([TOPICS["erasures"]])
    wait_for_configs(admin, name, {"retention.ms": "-1"})
    assert get_configs(admin, name)["cleanup.policy"] == "delete"


def test_ordered_topic_with_several_partitions_is_refused(broker, admin):
    create_topic(admin, name := broker.settings.get_topic_name("feedback"), partition_count=2)
    with pytest.raises(NeedstreamError, match=f"(?s)has 2 partitions.*--delete --topic {name}"):
        broker.create_topics([TOPICS["feedback"]])


def test_message_of_documented_size_is_counted_or_dead_lettered_and_replayed(stream):
    post = json.dumps({"id": "large", "date": "2020-03-04", "text": "I like the wide handle."}).encode()
    invalid = base64.b64encode(os.urandom(MAX_ROW_BYTES))[:MAX_ROW_BYTES]
    stream.send_messages([(b"a", post.ljust(MAX_ROW_BYTES)), (b"d", invalid)])
    stream.start_worker()
    accounts = stream.wait_until_read(2).accounts
    assert (accounts.counted, accounts.dead_lettered) == (1, 1)
    assert replay_dead_letters(stream.kafka) == (1, 0)
    assert stream.wait_until_read(3).accounts.dead_lettered == 2
    assert [base64.b64decode(letter["value"]) == invalid for letter in stream.read_messages("dead-letters")] == [
        True,
        True,
    ]


def test_oversized_message_is_refused_without_retries(stream):
    start_time = time.monotonic()
    with pytest.raises(MessageTooLargeError, match="has 16,777,217 bytes; the limit is 16,777,216"):
        stream.send_messages([(b"key", bytes(MAX_ROW_BYTES + 1))])
    with pytest.raises(MessageTooLargeError, match=r"exceeds max\.message\.bytes"):
        stream.send_messages([(b"key", bytes(2 << 20))], "alerts")
    assert time.monotonic() - start_time < 20


def test_replay_cursor_outlives_group_offset(stream):
    send_dead_letter(stream, 0)
    assert replay_dead_letters(stream.kafka) == (1, 0)
    stream.admin.delete_groups([stream.kafka.get_group_id("replay")])
    assert stream.broker.get_committed_offsets("replay", "dead-letters") == {}
    send_dead_letter(stream, 1)
    assert list_dead_letters(stream.kafka).height == count_dead_letters(stream.broker) == 1
    assert replay_dead_letters(stream.kafka) == (1, 0)

    stream.recreate_topic("dead-letters")
    for offset in range(3):
        send_dead_letter(stream, offset)
    assert list_dead_letters(stream.kafka).height == count_dead_letters(stream.broker) == 3


def test_group_offset_of_previous_release_is_honoured_and_migrated_by_worker(stream):
    send_dead_letter(stream, 0)
    send_dead_letter(stream, 1)
    stream.broker.get_committed_offsets("replay", "dead-letters")  # waits for the group coordinator
    stream.broker.commit_offsets("replay", "dead-letters", {0: 1})
    assert list_dead_letters(stream.kafka).height == 1
    stream.start_worker()
    stream.wait_for_status(lambda status: status.workers)
    stream.admin.delete_groups([stream.kafka.get_group_id("replay")])
    assert replay_dead_letters(stream.kafka) == (1, 0)
