"""Copies a small topic, such as feedback or erasures, into the store."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from needstream.core.errors import NeedstreamError
from needstream.store.keys import KAFKA_PREFIX
from needstream.store.protocol import Store
from needstream.streaming.dead_letters import publish_dead_letters
from needstream.streaming.kafka_client import OffsetState
from needstream.streaming.records import Record
from needstream.streaming.service import Service
from needstream.streaming.topic_reader import Cursor, Fingerprint, TopicReader
from needstream.streaming.topics import TOPICS

Item = TypeVar("Item")


class TopicReplicator(Generic[Item]):
    """The cursor is in the store, so an emptied store receives the whole topic again.

    `decode` raises NeedstreamError for a message to dead-letter. `apply` may receive an item twice.
    """

    def __init__(
        self,
        service: Service,
        store: Store,
        topic: str,
        decode: Callable[[bytes | None], Item],
        apply: Callable[[list[Item]], None],
    ) -> None:
        self._service, self._store, self._decode, self._apply = service, store, decode, apply
        self._reader = TopicReader(service.broker, topic)
        self._topic = topic
        self._positions_key = f"{KAFKA_PREFIX}{service.broker.settings.get_topic_name(topic)}/copied"
        self._cursor_key = f"{KAFKA_PREFIX}{service.broker.settings.get_topic_name(topic)}/cursor"

    def sync_to_store(self) -> None:
        reader, stored_positions = self._reader, self._store.get(self._positions_key)
        stored_cursor = self._store.get(self._cursor_key)
        reader.set_cursor(self._decode_cursor(stored_positions, stored_cursor))
        items = []
        failures: list[tuple[Record, str]] = []
        for record in reader.read_new_records(self._check_topic):
            try:
                items.append(self._decode(record.value))
            except NeedstreamError as error:
                failures.append((record, str(error)))
        publish_dead_letters(self._service.publisher, failures)
        if items:
            self._apply(items)
        if (cursor := msgspec.json.encode(reader.get_cursor())) != stored_cursor:
            self._store.put(self._cursor_key, cursor)
        if (positions := msgspec.json.encode((reader.topic_id, reader.positions))) != stored_positions:
            self._store.put(self._positions_key, positions)

    def _check_topic(self) -> None:
        """Another client may have auto-created the topic, with the broker's default retention."""
        self._service.broker.create_topics([TOPICS[self._topic]])

    def _decode_cursor(self, stored_positions: bytes | None, stored_cursor: bytes | None) -> Cursor:
        """Positions without a matching cursor, as release 0.1.0 stored them, get fingerprints from Kafka."""
        topic_id, positions = msgspec.json.decode(
            stored_positions or b"[null, {}]", type=tuple[str | None, dict[int, int]]
        )
        cursor = msgspec.json.decode(stored_cursor or b"{}", type=Cursor)
        if (cursor.topic_id, cursor.positions) == (topic_id, positions):
            return cursor
        broker, fingerprints = self._service.broker, {}
        if topic_id == broker.get_topic_state(self._topic).id:
            for partition, position in positions.items():
                record = broker.fetch_record(self._topic, partition, max(0, position - 1))
                if position and not isinstance(record, OffsetState):
                    fingerprints[partition] = Fingerprint.from_record(record)
        return Cursor(topic_id, positions, fingerprints)
