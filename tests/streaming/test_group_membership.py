"""An agent stays in its consumer group, or rejoins it, however long it fetches nothing."""

import threading
import time

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError
from kafka import TopicPartition

from deploy.services import wait_until
from needstream.core.errors import ServiceUnavailableError
from needstream.streaming.agent import handle_sequentially
from needstream.streaming.service import Service

POLL_INTERVAL_SECONDS = 2
TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def short_default_poll_interval(monkeypatch):
    """Reduce aiokafka's default of five minutes."""
    monkeypatch.setitem(AIOKafkaConsumer.__init__.__kwdefaults__, "max_poll_interval_ms", POLL_INTERVAL_SECONDS * 1000)


class Member:
    """A group member that records message values. `before_batch(service)` runs before each non-empty batch."""

    def __init__(self, stream, topic="posts", before_batch=lambda service: None, **settings):
        self.values, self.service, self._before_batch = [], None, before_batch

        def run_service(service_settings):
            self.service = Service("reader", topic, stream.kafka, service_settings, 0)
            self.service.run(handle_sequentially(self._handle_batch))

        self.process = stream.start_agent(run_service, **settings)
        wait_until(lambda: self.service and self.service.health.phase is None)

    def _handle_batch(self, batch):
        if batch.records:
            self._before_batch(self.service)
            self.values.extend(record.value for record in batch.records)

    def wait_for_value(self, value):
        wait_until(lambda: value in self.values, f"the message {value}", TIMEOUT_SECONDS)


def start_active_and_standby(stream):
    """The feedback topic has one partition, so one of two members gets none."""
    members = [Member(stream, "feedback"), Member(stream, "feedback")]
    wait_until(lambda: sum(len(member.service.partitions) for member in members) == 1)
    return sorted(members, key=lambda member: not member.service.partitions)


def inject_heartbeat_error(monkeypatch, member, error):
    """Make the next heartbeat of `member` raise `error`, and return an event that is set when it has."""
    coordinator, raised = member.service._agent._consumer._thread._consumer._coordinator, threading.Event()

    async def send_heartbeat():
        if raised.is_set():
            return await GroupCoordinator._do_heartbeat(coordinator)
        raised.set()
        raise error

    monkeypatch.setattr(coordinator, "_do_heartbeat", send_heartbeat)
    return raised


def test_agent_resumes_after_long_outage_with_rebalance(stream):
    failed, recovered = threading.Event(), threading.Event()

    def write_to_store():
        if not recovered.is_set():
            failed.set()
            raise ServiceUnavailableError("redis", "Redis timed out.")

    member = Member(stream, before_batch=lambda service: service.retry_with_backoff(write_to_store))
    stream.send_messages([(b"key", b"before")])
    assert failed.wait(TIMEOUT_SECONDS)
    time.sleep(POLL_INTERVAL_SECONDS + 1)
    other = Member(stream, before_batch=lambda service: service.retry_with_backoff(write_to_store))
    wait_until(lambda: len(member.service.partitions) == len(other.service.partitions) == 1, "a rebalance", 20)
    recovered.set()
    other.process.stop()
    stream.send_messages([(b"key", b"after")])
    member.wait_for_value(b"after")


def test_standby_takes_over_after_long_idle_period(stream):
    active, standby = start_active_and_standby(stream)
    time.sleep(POLL_INTERVAL_SECONDS + 1)
    active.process.stop()
    stream.send_messages([(b"key", b"after")], "feedback")
    standby.wait_for_value(b"after")


def test_standby_rejoins_after_unexpected_heartbeat_error(stream, monkeypatch):
    active, standby = start_active_and_standby(stream)
    assert inject_heartbeat_error(monkeypatch, standby, KafkaError("Unexpected exception in heartbeat task")).wait(20)
    active.process.stop()
    stream.send_messages([(b"key", b"after")], "feedback")
    standby.wait_for_value(b"after")


def test_standby_exits_after_authorization_error(stream, monkeypatch):
    _, standby = start_active_and_standby(stream)
    inject_heartbeat_error(monkeypatch, standby, GroupAuthorizationFailedError("reader"))
    assert "GroupAuthorizationFailedError" in str(standby.process.future.exception(TIMEOUT_SECONDS))


def test_deadlocked_agent_releases_partitions_and_rejoins_afterwards(stream):
    released = threading.Event()
    member = Member(stream, before_batch=lambda service: released.wait(), stall_seconds=3)
    try:
        stream.send_messages([(b"key", b"before")])
        wait_until(lambda: stream.broker.count_group_members("reader") == 0, "an empty group", TIMEOUT_SECONDS)
    finally:
        released.set()
    stream.send_messages([(b"key", b"after")])
    member.wait_for_value(b"after")


def test_lag_reaches_zero_after_retention_deletes_unread_windows(stream):
    """A worker announces due windows again only when the scorers have no lag."""
    stream.send_messages([(b"key", b"expired")] * 3, "windows")
    end_offsets = stream.broker.get_topic_state("windows").ends
    topic = stream.kafka.get_topic_name("windows")
    stream.admin.delete_records({TopicPartition(topic, index): offset for index, offset in end_offsets.items()})
    assert sum(stream.broker.get_lag("reader", "windows").values()) == 3
    member = Member(stream, "windows")
    wait_until(lambda: not any(stream.broker.get_lag("reader", "windows").values()), "zero lag", TIMEOUT_SECONDS)
    assert member.values == []
