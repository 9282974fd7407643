"""Reads the messages of one topic, optionally following new ones."""

import time
from collections.abc import Iterator

from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.records import Record
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.topic_reader import TopicReader


def tail_topic(kafka: KafkaSettings, topic: str, *, last: int | None = None, follow: bool = False) -> Iterator[Record]:
    """Yield the messages of a topic, without joining a consumer group.

    Args:
        kafka: The connection and the topic prefix.
        topic: The name without the prefix, such as "forecasts".
        last: Start this many offsets before the end of each partition. None starts at the first offset.
        follow: Wait for new messages indefinitely, instead of stopping at the current end.

    Yields:
        Records with `topic`, `partition`, `offset`, and `key` and `value` as bytes or None.

    Raises:
        NeedstreamError: Kafka is unavailable, or has no such topic.

    Examples:
        >>> result = needstream.send_posts("reviews.csv", kafka)
        >>> len(list(needstream.tail_topic(kafka, "posts"))) == result.sent
        True
    """
    with KafkaClient(kafka) as broker:
        ends = broker.get_topic_state(topic).ends
        start = {} if last is None else {partition: max(0, end - last) for partition, end in ends.items()}
        reader = TopicReader(broker, topic, start)
        yield from reader.read_new_records()
        while follow:
            time.sleep(0.1)
            yield from reader.read_new_records()
