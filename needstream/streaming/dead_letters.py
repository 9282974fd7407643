"""Publishes invalid messages to the dead-letters topic, lists them and replays them."""

import logging
from collections.abc import Sequence

import msgspec
import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.streaming.kafka_client import KafkaClient, MessageTooLargeError
from needstream.streaming.messages import DeadLetterMessage
from needstream.streaming.publisher import Publisher
from needstream.streaming.records import Record, format_origin
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.topic_reader import Cursor, TopicReader, TruncationDetector
from needstream.streaming.topics import Topic

log = logging.getLogger(__name__)
TOPIC = "dead-letters"
# Its last message is the cursor up to which dead letters were replayed. It is created when there is one to store.
REPLAYS_TOPIC = Topic("replays", 1, {"cleanup.policy": "compact"}, permanent=True)
# Release 0.1.0 kept the cursor only as this group's offset, which Kafka expires. Now that offset serves lag monitors.
_REPLAY_GROUP = "replay"
_TRUNCATED_BYTES = 65_536
_SCHEMA = pl.Schema({"origin": pl.String(), "cause": pl.String(), "size": pl.Int64(), "text": pl.String()})


def publish_dead_letters(publisher: Publisher, failures: Sequence[tuple[Record, str]]) -> None:
    """Publish each (record, cause) of `failures`, truncated if too large. Raises as `Publisher.publish` does."""
    try:
        publisher.publish(TOPIC, [_build_dead_letter(record, cause).encode() for record, cause in failures])
    except MessageTooLargeError:
        if len(failures) == 1:
            publisher.publish(TOPIC, [_build_dead_letter(*failures[0], max_bytes=_TRUNCATED_BYTES).encode()])
        else:
            publish_dead_letters(publisher, failures[: len(failures) // 2])
            publish_dead_letters(publisher, failures[len(failures) // 2 :])


def list_dead_letters(kafka: KafkaSettings, *, replayed_too: bool = False) -> pl.DataFrame:
    """List the messages that the agents could not process.

    Args:
        kafka: The connection and the topic prefix.
        replayed_too: Include the dead letters that were already replayed.

    Returns:
        One row per message: `origin` (TOPIC/PARTITION/OFFSET), `cause`, `size` in bytes and `text`.

    Raises:
        NeedstreamError: Kafka is unavailable, or has no dead-letters topic.

    Examples:
        >>> _ = needstream.send_posts("reviews.csv", kafka)
        >>> needstream.list_dead_letters(kafka).columns
        ['origin', 'cause', 'size', 'text']
    """
    with KafkaClient(kafka) as broker:
        letters, _ = _read_dead_letters(broker, Cursor() if replayed_too else _read_replay_cursor(broker))
    rows = [
        (letter.origin, letter.cause, letter.size, letter.value and letter.value.decode(errors="backslashreplace"))
        for letter in letters
    ]
    return pl.DataFrame([(*row[:3], row[3] or None) for row in rows], _SCHEMA, orient="row")


def replay_dead_letters(kafka: KafkaSettings, *, replayed_too: bool = False) -> tuple[int, int]:
    """Send each dead letter back to its original topic, once. One that fails again becomes a new dead letter.

    Args:
        kafka: The connection and the topic prefix.
        replayed_too: Also send the dead letters that were already replayed.

    Returns:
        The number sent, and the number not sent because their value is empty, truncated or too large.

    Raises:
        NeedstreamError: Kafka is unavailable, or has no dead-letters topic.

    Examples:
        >>> _ = needstream.send_posts("reviews.csv", kafka)
        >>> needstream.replay_dead_letters(kafka)
        (0, 0)
    """
    with KafkaClient(kafka) as broker, broker.open_producer() as send:
        letters, cursor = _read_dead_letters(broker, Cursor() if replayed_too else _read_replay_cursor(broker))
        broker.create_topics([REPLAYS_TOPIC])
        sent_count = 0
        for letter in letters:
            if letter.value and len(letter.value) == letter.size:
                try:
                    send(letter.origin.partition("/")[0], [(letter.original_key, letter.value)])
                    sent_count += 1
                except MessageTooLargeError as error:
                    log.warning("Dead letter %s was not replayed. %s", letter.origin, error)
        _write_replay_cursor(broker, cursor)
        broker.commit_offsets(_REPLAY_GROUP, TOPIC, cursor.positions)
    return sent_count, len(letters) - sent_count


def count_dead_letters(broker: KafkaClient) -> int:
    """Return the number of offsets after the replay cursor."""
    cursor, state = _read_replay_cursor(broker), broker.get_topic_state(TOPIC)
    detector, count = TruncationDetector(broker, TOPIC), 0
    for partition, end in state.ends.items():
        position = cursor.positions.get(partition, 0)
        if cursor.topic_id != state.id or detector.is_truncated(partition, cursor.fingerprints.get(partition)):
            position = 0
        count += max(0, end - max(position, broker.get_first_offset(TOPIC, partition)))
    return count


def migrate_replay_cursor(broker: KafkaClient) -> None:
    """Copy the group offset of release 0.1.0 to the replays topic before it expires. Only log a failure."""
    try:
        if _read_stored_cursor(broker) is None and (cursor := _read_group_cursor(broker)).positions:
            broker.create_topics([REPLAYS_TOPIC])
            _write_replay_cursor(broker, cursor)
    except NeedstreamError as error:
        log.warning(
            "Cannot copy the offset of group %s to a topic: %s", broker.settings.get_group_id(_REPLAY_GROUP), error
        )


def _read_replay_cursor(broker: KafkaClient) -> Cursor:
    return _read_stored_cursor(broker) or _read_group_cursor(broker)


def _read_stored_cursor(broker: KafkaClient) -> Cursor | None:
    if not broker.has_topic(REPLAYS_TOPIC.name):
        return None
    values = {record.key: record.value for record in TopicReader(broker, REPLAYS_TOPIC.name).read_new_records()}
    value = values.get(TOPIC.encode())
    return msgspec.json.decode(value, type=Cursor) if value else None


def _read_group_cursor(broker: KafkaClient) -> Cursor:
    return Cursor(broker.get_topic_state(TOPIC).id, broker.get_committed_offsets(_REPLAY_GROUP, TOPIC))


def _write_replay_cursor(broker: KafkaClient, cursor: Cursor) -> None:
    value = msgspec.json.encode({"schema_version": 1, **msgspec.structs.asdict(cursor)})
    with broker.open_producer() as send:
        send(broker.settings.get_topic_name(REPLAYS_TOPIC.name), [(TOPIC.encode(), value)])


def _build_dead_letter(record: Record, cause: str, max_bytes: int | None = None) -> DeadLetterMessage:
    return DeadLetterMessage(
        origin=format_origin(record),
        cause=cause,
        original_key=record.key and record.key[:max_bytes],
        value=record.value and record.value[:max_bytes],
        size=len(record.value or b""),
    )


def _read_dead_letters(broker: KafkaClient, cursor: Cursor) -> tuple[list[DeadLetterMessage], Cursor]:
    reader = TopicReader(broker, TOPIC)
    reader.set_cursor(cursor)
    values = {record.key: record.value for record in reader.read_new_records() if record.value}
    return [msgspec.json.decode(value, type=DeadLetterMessage) for value in values.values()], reader.get_cursor()
