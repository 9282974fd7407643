"""Lost log tails, topic auto-creation and ACLs, on a broker of this module's own that may be restarted."""

import json
import socket
import time
from contextlib import closing
from dataclasses import replace

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import ACL, ACLFilter, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from kafka.errors import NotCoordinatorError

from deploy.services import KafkaServer, wait_until
from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.store.corrections import read_stored_corrections
from needstream.streaming import publisher, topic_reader
from needstream.streaming.ingestor import PostIngestor
from needstream.streaming.kafka_client import OffsetState
from needstream.streaming.kafka_requests import connect_client
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.topic_reader import Fingerprint, TopicReader, TruncationDetector
from needstream.streaming.topics import TOPICS, Topic
from tests.streaming.harness import replace_logs, retry_on_outage

BROKER_SETTINGS = {
    "auto.create.topics.enable": "true",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "log.cleaner.backoff.ms": "200",
}


@pytest.fixture(scope="module")
def kafka_server(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("kafka"), BROKER_SETTINGS) as server:
        yield server


def make_posts(*post_ids):
    """All have one key, which Kafka assigns to partition 0 of 2."""
    post = {"date": "2020-03-04", "text": "I like the wide handle."}
    return [(b"a", json.dumps({"id": post_id, **post}).encode()) for post_id in post_ids]


def make_corrections(*texts):
    return [(None, json.dumps({"text": text, "positive": True}).encode()) for text in texts]


def deny_operation(stream, topic, operation):
    resource = ResourcePattern(ResourceType.TOPIC, stream.kafka.get_topic_name(topic))
    permissions = {ACLOperation.ALL: ACLPermissionType.ALLOW, operation: ACLPermissionType.DENY}
    result = stream.admin.create_acls(
        [ACL("User:ANONYMOUS", "*", *permission, resource) for permission in permissions.items()]
    )
    assert not result["failed"]
    acl_filter = ACLFilter(None, None, operation, ACLPermissionType.DENY, resource)
    wait_until(lambda: stream.admin.describe_acls(acl_filter)[0])


def test_lost_tail_is_detected_after_its_offsets_are_reused(stream, kafka_server):
    stream.send_messages(make_posts("kept", "lost"))
    stream.send_messages(make_corrections("kept", "lost"), "feedback")
    worker = stream.start_worker()
    assert stream.wait_until_read(2).partitions["stored"].to_list() == [2, 0]
    reader = TopicReader(stream.broker, "feedback")
    assert len(list(reader.read_new_records())) == 2

    # The posts pass the stored position. The feedback ends exactly at it.
    replacements = {"posts": make_posts("kept", "new 1", "new 2"), "feedback": make_corrections("kept", "new")}
    replace_logs(stream, kafka_server, replacements)
    assert "lost the end of partition 0" in worker.wait_for_failure()
    assert "lost the end of partition 0" in stream.start_worker().wait_for_failure()
    worker = stream.start_worker(accept_gaps=True)
    assert stream.wait_until_read(5).accounts.counted == 4
    assert {correction.text for correction in read_stored_corrections(stream.store)} == {"kept", "lost", "new"}
    assert [record.value for record in retry_on_outage(lambda: list(reader.read_new_records()))] == [
        value for _, value in replacements["feedback"]
    ]

    worker.stop()
    stream.send_messages(make_posts("after"))
    stream.start_worker()
    assert stream.wait_until_read(6).accounts.counted == 5


def test_prefetched_record_that_kafka_has_lost_is_detected(stream, monkeypatch):
    handle = PostIngestor.handle_round

    def insert_stale_record(batch):
        if not batch.records:
            return batch
        stale_record = replace(batch.records[0], value=make_posts("lost")[0][1])
        return replace(batch, records=[stale_record, *batch.records[1:]], prefetched_count=1)

    monkeypatch.setattr(
        PostIngestor, "handle_round", lambda self, batches: handle(self, list(map(insert_stale_record, batches)))
    )
    stream.send_messages(make_posts("new 1", "new 2"))
    assert "lost the end of partition 0" in str(stream.start_worker().future.exception(120))


def test_store_without_fingerprints_continues(stream):
    stream.send_messages(make_posts("first"))
    stream.send_messages(make_corrections("first"), "feedback")
    worker = stream.start_worker()
    stream.wait_until_read(1)
    worker.stop()
    names = [name for name in stream.store.list_keys("kafka/") if name.endswith(("/fingerprints", "/cursor"))]
    cursors = {name: stream.store.get(name) for name in names if name.endswith("/cursor")}
    assert len(names) == 3
    stream.store.delete(names)
    stream.send_messages(make_posts("second"))
    stream.start_worker()
    accounts = stream.wait_until_read(2).accounts
    assert (accounts.read, accounts.counted) == (2, 2)
    assert {name: stream.store.get(name) for name in cursors} == cursors


def test_retention_and_compaction_are_not_truncation(stream):
    configs = {"cleanup.policy": "compact,delete", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    stream.broker.create_topics([Topic("compacted", 1, configs)])
    detector = TruncationDetector(stream.broker, "compacted")
    stream.send_messages([(b"other", b"0"), (b"key", b"1")], "compacted")
    fingerprint = Fingerprint.from_record(stream.broker.fetch_record("compacted", 0, 1))
    assert not detector.is_truncated(0, fingerprint)

    def is_compacted():
        stream.send_messages([(b"key", b"2")], "compacted")
        return stream.broker.fetch_record("compacted", 0, 1) is OffsetState.REMOVED

    wait_until(is_compacted)
    assert not detector.is_truncated(0, fingerprint)
    stream.admin.delete_records({TopicPartition(stream.kafka.get_topic_name("compacted"), 0): 3})
    assert not detector.is_truncated(0, fingerprint)


def test_transaction_marker_or_log_end_at_fingerprint_offset_is_truncation(stream):
    producer = KafkaProducer(bootstrap_servers=stream.kafka.servers, transactional_id=stream.kafka.prefix)
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(stream.kafka.get_topic_name("alerts"), b"value").get()
    producer.commit_transaction()
    producer.close()
    wait_until(lambda: stream.broker.get_topic_state("alerts").ends == {0: 2})
    detector = TruncationDetector(stream.broker, "alerts")
    assert not detector.is_truncated(0, Fingerprint.from_record(stream.broker.fetch_record("alerts", 0, 0)))
    assert [detector.is_truncated(0, Fingerprint(offset, 0, 0)) for offset in (1, 2, 3)] == [True, True, True]


def test_clients_do_not_create_topics(stream, monkeypatch):
    monkeypatch.setattr(publisher, "TIMEOUT_SECONDS", 2)
    monkeypatch.setattr("needstream.streaming.kafka_client.METADATA_TIMEOUT_MS", 2000)
    client = publisher.Publisher(stream.kafka)
    with pytest.raises(ServiceUnavailableError):
        client.publish("missing", [(b"key", b"value")])
    client.close()
    with pytest.raises(ServiceUnavailableError):
        stream.send_messages([(b"key", b"value")], "missing")
    consumer = stream.broker.create_consumer()
    consumer.assign([TopicPartition(stream.kafka.get_topic_name("missing"), 0)])
    consumer.poll(1000)
    assert not stream.broker.has_topic("missing")


def test_running_agent_does_not_recreate_its_deleted_topic(stream):
    stream.start_scorer()
    stream.wait_for_status(lambda status: status.scorers)
    stream.admin.delete_topics([stream.kafka.get_topic_name("windows")])
    time.sleep(7)  # longer than the consumer's metadata_max_age_ms
    assert not stream.broker.has_topic("windows")


def test_missing_alter_permission_is_refused_only_if_data_would_expire(stream, caplog):
    stream.broker.create_topics([Topic("unconfigured", 1)])
    deny_operation(stream, "unconfigured", ACLOperation.ALTER_CONFIGS)
    stream.broker.create_topics([Topic("unconfigured", 1, {"max.message.bytes": "2000000"})])
    assert "--add-config 'max.message.bytes=2000000'" in caplog.text
    with pytest.raises(NeedstreamError) as error_info:
        stream.broker.create_topics([Topic("unconfigured", 1, TOPICS["feedback"].configs)])
    assert str(error_info.value).endswith(
        f"kafka-configs.sh --bootstrap-server {stream.kafka.servers} --alter --entity-type topics "
        f"--entity-name {stream.kafka.get_topic_name('unconfigured')} --add-config 'retention.ms=-1'"
    )


def test_missing_describe_permission_is_reported(stream, caplog):
    deny_operation(stream, "posts", ACLOperation.DESCRIBE_CONFIGS)
    stream.broker.create_topics()
    assert f"Cannot check the retention of topic {stream.kafka.get_topic_name('posts')}" in caplog.text


def test_group_request_finds_coordinator_after_it_moved(stream):
    stream.broker.commit_offsets("scorer", "windows", {0: 5})
    cached_coordinators = stream.broker._admin._manager.cluster._coordinators
    assert cached_coordinators
    cached_coordinators.update(dict.fromkeys(cached_coordinators, 99))  # a broker that has left the cluster
    assert stream.broker.get_committed_offsets("scorer", "windows") == {0: 5}


def test_coordinator_error_is_not_counted_as_empty_group(stream, monkeypatch):
    assert stream.broker.count_group_members("worker") == 0
    group = stream.kafka.get_group_id("worker")
    responses = iter([{"error": str(NotCoordinatorError("")), "members": []}, {"error": None, "members": [{}]}])
    monkeypatch.setattr(stream.broker._admin, "describe_groups", lambda _: {group: next(responses)})
    assert stream.broker.count_group_members("worker") == 1


def test_topic_reader_replaces_consumer_after_fetch_timeout(stream, monkeypatch):
    stream.send_messages([(b"key", b"first")], "feedback")
    reader = TopicReader(stream.broker, "feedback")
    assert [record.value for record in reader.read_new_records()] == [b"first"]
    stream.send_messages([(b"key", b"second")], "feedback")
    monkeypatch.setattr(reader._consumer, "poll", lambda *_, **__: {})  # as if its leader had stopped responding
    with monkeypatch.context() as patch, pytest.raises(ServiceUnavailableError, match="timed out"):
        patch.setattr(topic_reader, "TIMEOUT_SECONDS", 0)
        list(reader.read_new_records())
    assert [record.value for record in reader.read_new_records()] == [b"second"]


def test_client_connects_despite_unresponsive_bootstrap_server(kafka_server, monkeypatch):
    def choose_unresponsive_first(servers):
        return min(servers, key=lambda server: getattr(server, "port", None) == kafka_server.port)

    monkeypatch.setattr("kafka.net.manager.random.choice", choose_unresponsive_first)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:  # completes the TCP handshake, and reads nothing
        settings = KafkaSettings(f"127.0.0.1:{unresponsive.getsockname()[1]},{kafka_server.address}")
        with closing(connect_client(settings, KafkaAdminClient)) as admin:
            monkeypatch.undo()
            assert len(admin.describe_cluster()["brokers"]) == 1
