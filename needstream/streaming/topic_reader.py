"""Reads a topic without a consumer group, and detects truncation even after new records reused the offsets.

An unclean leader election, a power loss or a restored disk truncates a partition. A reader keeps the fingerprint of
its last record and compares it with the record that Kafka now has at that offset. Leader epochs are not usable:
aiokafka does not expose them, and they repeat after a disk is restored.
"""

import logging
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import msgspec
from kafka import TopicPartition

from needstream.core.errors import ServiceUnavailableError
from needstream.streaming.kafka_client import KafkaClient, OffsetState
from needstream.streaming.records import Batch, Record

IDLE_CHECK_INTERVAL_SECONDS = 5.0
CONFIRMATION_DELAY_SECONDS = 2.0
TIMEOUT_SECONDS = 15

log = logging.getLogger(__name__)


class Fingerprint(msgspec.Struct, frozen=True):
    offset: int
    timestamp: int
    checksum: int

    @classmethod
    def from_record(cls, record: Any) -> Self:
        """`record` comes from either Kafka client."""
        return cls(record.offset, record.timestamp, zlib.crc32(record.value or b"", zlib.crc32(record.key or b"")))


class TruncationDetector:
    """Not thread-safe. Calls block, and raise ServiceUnavailableError."""

    def __init__(self, broker: KafkaClient, topic: str) -> None:
        self._broker, self._topic = broker, topic
        self._next_idle_check: dict[int, float] = {}

    def is_truncated(self, partition: int, fingerprint: Fingerprint | None, *, is_idle: bool = False) -> bool:
        """Return whether Kafka lost the record. Removal by retention or compaction is no loss.

        Pass `is_idle` when the reader's position does not move: Kafka is then queried only every few seconds.
        """
        if fingerprint is None or (is_idle and time.monotonic() < self._next_idle_check.get(partition, 0)):
            return False
        record = self._broker.fetch_record(self._topic, partition, fingerprint.offset)
        if record is OffsetState.PAST_END:
            # A former leader that resumes after a pause reports its stale log until it learns of the election.
            time.sleep(CONFIRMATION_DELAY_SECONDS)
            record = self._broker.fetch_record(self._topic, partition, fingerprint.offset)
        if record is OffsetState.REMOVED or (
            not isinstance(record, OffsetState) and Fingerprint.from_record(record) == fingerprint
        ):
            self._next_idle_check[partition] = time.monotonic() + IDLE_CHECK_INTERVAL_SECONDS
            return False
        return True


class Cursor(msgspec.Struct, frozen=True):
    """A reader's state, for storage. By partition: the next offset, and the fingerprint of the last record read."""

    topic_id: str | None = None
    positions: dict[int, int] = {}
    fingerprints: dict[int, Fingerprint] = {}


class TopicReader:
    """Tracks its position in each partition. Not thread-safe."""

    def __init__(self, broker: KafkaClient, topic: str, start: Mapping[int, int] | None = None) -> None:
        self.positions = dict(start or {})
        self._broker, self._topic = broker, topic
        self.topic_id: str | None = None
        self._consumer: Any = None
        self._fingerprints: dict[int, Fingerprint] = {}
        self._detector = TruncationDetector(broker, topic)

    def get_cursor(self) -> Cursor:
        return Cursor(self.topic_id, dict(self.positions), dict(self._fingerprints))

    def set_cursor(self, cursor: Cursor) -> None:
        self.topic_id, self.positions = cursor.topic_id, dict(cursor.positions)
        self._fingerprints = dict(cursor.fingerprints)

    def read_new_records(self, on_recreated: Callable[[], None] = lambda: None) -> Iterator[Record]:
        """Yield the records up to the topic's current end. After an outage, the next call resumes where it failed.

        If the topic was recreated or truncated, call `on_recreated` and yield the whole topic again.
        """
        state = self._broker.get_topic_state(self._topic)
        if self.topic_id not in (None, state.id) or self._is_truncated(state.ends):
            on_recreated()
            self.set_cursor(Cursor())
        self.topic_id = state.id
        for partition, end in state.ends.items():
            if self.positions.get(partition, 0) != end:
                with self._broker.translate_errors():
                    yield from self._read_partition(partition, end)

    def _is_truncated(self, ends: Mapping[int, int]) -> bool:
        for partition, end in ends.items():
            is_idle = self.positions.get(partition, 0) == end
            if self._detector.is_truncated(partition, self._fingerprints.get(partition), is_idle=is_idle):
                name = self._broker.settings.get_topic_name(self._topic)
                log.warning("Kafka has lost the end of partition %d of %s. Reading the topic again.", partition, name)
                return True
        return False

    def _read_partition(self, partition: int, end: int) -> Iterator[Record]:
        consumer = self._consumer = self._consumer or self._broker.create_consumer()
        topic_partition = TopicPartition(self._broker.settings.get_topic_name(self._topic), partition)
        start = self.positions.get(partition, 0)
        consumer.assign([topic_partition])
        if start > end:
            start = self.positions[partition] = 0
            self._fingerprints.pop(partition, None)
        consumer.seek(topic_partition, start)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while start < end:
            for record in consumer.poll(200, max_records=5000).get(topic_partition, []):
                yield record
                self.positions[partition] = record.offset + 1
                self._fingerprints[partition] = Fingerprint.from_record(record)
            position = consumer.position(topic_partition, timeout_ms=1000) or start
            if position > start:
                start = self.positions[partition] = position
                deadline = time.monotonic() + TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                # It keeps fetching from an unresponsive former leader. A new consumer looks up the current one.
                self._consumer = None
                self._broker.close_consumer(consumer)
                raise ServiceUnavailableError(
                    "kafka", f"Fetching from {topic_partition.topic} timed out after {TIMEOUT_SECONDS} s."
                )


def is_batch_truncated(detector: TruncationDetector, batch: Batch, fingerprint: Fingerprint | None) -> bool:
    """Return whether Kafka lost the record of `fingerprint`, the last one read, or a prefetched record of `batch`.

    Call it after the fetch, so that a truncation cannot occur between the check and `batch`.
    """
    if batch.lost and batch.end < batch.start:  # the log ends before `batch.start`
        return True
    fingerprints = [fingerprint]
    if batch.prefetched_count:  # a truncation may occur between the batch's two fetch responses
        fingerprints.append(Fingerprint.from_record(batch.records[batch.prefetched_count - 1]))
    is_idle = batch.start == batch.end
    return any(detector.is_truncated(batch.partition, candidate, is_idle=is_idle) for candidate in fingerprints)
