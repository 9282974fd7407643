"""A synchronous Kafka client on kafka-python: topics, offsets, consumer groups, producers and consumers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import OffsetSpec
from kafka.protocol.consumer import IsolationLevel
from kafka.structs import OffsetAndMetadata

from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.posts.limits import MAX_ROW_BYTES
from needstream.streaming.kafka_requests import connect_client, describe_topic, fetch_batch, retry_transient_errors
from needstream.streaming.provisioning import TopicProvisioner
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.topics import MAX_MESSAGE_BYTES, TOPICS, Topic, format_alter_command

METADATA_TIMEOUT_MS = 15_000
Send = Callable[[str, Iterable[tuple[bytes | None, bytes | None]]], None]


class MessageTooLargeError(NeedstreamError):
    """A message exceeds the size limit of its topic."""


class OffsetState(Enum):
    """Why a partition has no record at an offset."""

    REMOVED = auto()  # by retention or compaction
    TRANSACTION_MARKER = auto()
    PAST_END = auto()


@dataclass(frozen=True)
class TopicState:
    """`ends` holds each partition's next offset, short of any open transaction. `id` changes if it is recreated."""

    id: str
    ends: dict[int, int]


class KafkaClient:
    """Calls block, and raise ServiceUnavailableError in an outage. `topic` is a short name, such as 'posts'."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._consumers: list[Any] = []
        self._admin = connect_client(self.settings, KafkaAdminClient, request_timeout_ms=10_000)

    def create_topics(self, topics: Iterable[Topic] = TOPICS.values()) -> None:
        """Create the missing `topics` and correct the existing ones. Raise NeedstreamError for an unsafe topic."""
        with self.translate_errors():
            TopicProvisioner(self.settings, self._admin, self._has_keyless_record).provision_topics(list(topics))

    def has_topic(self, topic: str) -> bool:
        with self.translate_errors():
            return self.settings.get_topic_name(topic) in self._admin.list_topics()

    def get_topic_state(self, topic: str) -> TopicState:
        name = self.settings.get_topic_name(topic)
        with self.translate_errors():
            description = describe_topic(self._admin, name)
            request = {
                TopicPartition(name, entry["partition_index"]): OffsetSpec.LATEST for entry in description["partitions"]
            }
            ends = retry_transient_errors(self._admin.list_partition_offsets, request, IsolationLevel.READ_COMMITTED)
        return TopicState(
            str(description.get("topic_id")),
            {topic_partition.partition: ends[topic_partition].offset for topic_partition in sorted(ends)},
        )

    def get_first_offset(self, topic: str, partition: int) -> int:
        topic_partition = TopicPartition(self.settings.get_topic_name(topic), partition)
        with self.translate_errors():
            offsets = retry_transient_errors(self._admin.list_partition_offsets, {topic_partition: OffsetSpec.EARLIEST})
        return int(offsets[topic_partition].offset)

    def fetch_record(self, topic: str, partition: int, offset: int) -> Any:
        """Return the leader's record at exactly `offset`, committed or not, or else an OffsetState."""
        with self.translate_errors():
            batch, high_watermark = fetch_batch(self._admin, self.settings.get_topic_name(topic), partition, offset)
            if batch is not None and batch.is_control_batch and batch.base_offset == offset:
                return OffsetState.TRANSACTION_MARKER
            if offset < high_watermark:
                return next((record for record in batch or () if record.offset == offset), OffsetState.REMOVED)
        if offset < self.get_first_offset(topic, partition):
            return OffsetState.REMOVED
        # A new leader's high watermark may lag. Unlike a fetch, ListOffsets fails until it has caught up (KIP-207).
        if offset >= self.get_topic_state(topic).ends.get(partition, 0):
            return OffsetState.PAST_END
        raise ServiceUnavailableError(
            "kafka", f"Offset {offset} of {self.settings.get_topic_name(topic)}/{partition} is not readable yet."
        )

    def get_committed_offsets(self, role: str, topic: str) -> dict[int, int]:
        group, name = self.settings.get_group_id(role), self.settings.get_topic_name(topic)
        with self.translate_errors():
            offsets = self._call_coordinator(self._admin.list_group_offsets, group)[group]
        return {
            topic_partition.partition: entry.offset
            for topic_partition, entry in offsets.items()
            if topic_partition.topic == name
        }

    def get_lag(self, role: str, topic: str) -> dict[int, int]:
        committed = self.get_committed_offsets(role, topic)
        return {
            partition: max(0, end - committed.get(partition, 0))
            for partition, end in self.get_topic_state(topic).ends.items()
        }

    def commit_offsets(self, role: str, topic: str, offsets: Mapping[int, int]) -> None:
        """Set the `offsets` of the group `role`, which must have no members."""
        name = self.settings.get_topic_name(topic)
        request = {
            TopicPartition(name, partition): OffsetAndMetadata(offset, "", -1) for partition, offset in offsets.items()
        }

        def alter_offsets() -> None:
            for failure in self._admin.alter_group_offsets(self.settings.get_group_id(role), request).values():
                if failure is not errors.NoError:
                    raise failure(name)

        with self.translate_errors():
            self._call_coordinator(alter_offsets)

    def count_group_members(self, role: str) -> int:
        group = self.settings.get_group_id(role)

        def list_members() -> Any:
            description = self._admin.describe_groups([group])[group]
            # kafka-python returns an error as the text "[Error CODE] ...", with no members.
            error = errors.for_code(int(re.findall(r"\d+", description["error"] or "0")[0]))
            if error not in (errors.NoError, errors.GroupIdNotFoundError):
                raise error(group)
            return description["members"]

        with self.translate_errors():
            return len(self._call_coordinator(list_members))

    @contextmanager
    def open_producer(self) -> Iterator[Send]:
        """Yield a function that sends (key, value) pairs to a full topic name, and blocks until acknowledged.

        It raises MessageTooLargeError above MAX_ROW_BYTES or the topic's limit. Other messages may have been sent.
        """
        producer = connect_client(
            self.settings,
            KafkaProducer,
            linger_ms=20,
            batch_size=262_144,
            max_request_size=MAX_MESSAGE_BYTES,
            max_block_ms=METADATA_TIMEOUT_MS,
        )
        _disable_topic_creation(producer._metadata)

        def send(topic: str, messages: Iterable[tuple[bytes | None, bytes | None]]) -> None:
            with self.translate_errors():
                try:
                    futures = [producer.send(topic, _check_size(topic, value), key) for key, value in messages]
                    producer.flush()
                    for future in futures:
                        future.get()
                except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError) as error:
                    command = format_alter_command(self.settings, topic, {"max.message.bytes": str(MAX_MESSAGE_BYTES)})
                    raise MessageTooLargeError(
                        f"A message exceeds max.message.bytes of topic {topic}. Run: {command}"
                    ) from error

        try:
            yield send
        finally:
            producer.close(timeout=5)

    def create_consumer(self) -> Any:
        """Return a consumer that joins no group. `close` closes it."""
        consumer = connect_client(
            self.settings,
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=200,
        )
        _disable_topic_creation(consumer._client.cluster)
        self._consumers.append(consumer)
        return consumer

    def close_consumer(self, consumer: Any) -> None:
        self._consumers.remove(consumer)
        consumer.close(timeout_ms=1000)

    def close(self) -> None:
        for client in (*self._consumers, self._admin):
            client.close()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            raise ServiceUnavailableError("kafka", f"Kafka at {self.settings.servers} failed: {error}.") from error

    def _call_coordinator(self, request: Callable[..., Any], *arguments: object) -> Any:
        """Look up the group's coordinator for each attempt: kafka-python 3.0.13 caches it even after it has moved."""

        def send_request() -> Any:
            self._admin._manager.cluster._coordinators.clear()
            return request(*arguments)

        return retry_transient_errors(send_request)

    def _has_keyless_record(self, topic: str) -> bool:
        for partition, end in self.get_topic_state(topic).ends.items():
            offset = self.get_first_offset(topic, partition)
            while offset < end and (
                batch := fetch_batch(self._admin, self.settings.get_topic_name(topic), partition, offset)[0]
            ):
                if any(record.key is None for record in batch):
                    return True
                offset = batch.next_offset
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _disable_topic_creation(cluster_metadata: Any) -> None:
    """kafka-python 3.0.13 accepts this option on its clients, but does not pass it to their ClusterMetadata."""
    cluster_metadata.config["allow_auto_create_topics"] = False


def _check_size(topic: str, value: bytes | None) -> bytes | None:
    if value and len(value) > MAX_ROW_BYTES:
        raise MessageTooLargeError(
            f"A message for topic {topic} has {len(value):,} bytes; the limit is {MAX_ROW_BYTES:,}. Split it."
        )
    return value
