"""Sends posts from files or a frame to the posts topic."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from needstream.core.progress import Progress, discard_progress
from needstream.posts.messages import build_message_rows, encode_posts
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import Inputs, read_posts
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.settings import KafkaSettings

MAX_REPORTED_REJECTIONS = 20


@dataclass
class SendResult:
    """The row counts of `send_posts`.

    Attributes:
        sent: The number of posts that Kafka acknowledged.
        skipped: The number of skipped rows, by reason.
        rejected: The number of unreadable rows.
        first_rejected: The location and cause of the first 20 unreadable rows.
    """

    sent: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: int = 0
    first_rejected: list[tuple[str, str]] = field(default_factory=list)


def send_posts(
    inputs: Inputs, kafka: KafkaSettings, options: ReadOptions = DEFAULT_OPTIONS, progress: Progress = discard_progress
) -> SendResult:
    """Send posts to the posts topic, and block until Kafka has acknowledged them. Creates the missing topics.

    Each message includes the post's id, so a file that is sent twice counts once.

    Args:
        inputs: Files, directories or a data frame.
        kafka: The connection and the topic prefix.
        options: How to read `inputs`.
        progress: Called after each batch with the number of posts sent.

    Returns:
        The counts of sent, skipped and rejected rows.

    Raises:
        NeedstreamError: An input is unreadable, a post is too large, or Kafka is unavailable.

    Examples:
        >>> result = needstream.send_posts("reviews.csv", kafka)
        >>> result.sent > 0, result.rejected
        (True, 0)
    """
    result = SendResult()
    with KafkaClient(kafka) as broker, broker.open_producer() as send:
        broker.create_topics()
        for batch in read_posts(inputs, options):
            rows = build_message_rows(batch)
            keys = (rows["source"] + "/" + rows["id"]).cast(pl.Binary)
            send(kafka.get_topic_name("posts"), zip(keys, encode_posts(rows), strict=True))
            result.sent += batch.posts.height
            result.skipped += batch.skipped
            result.rejected += len(batch.rejected)
            remaining_count = MAX_REPORTED_REJECTIONS - len(result.first_rejected)
            result.first_rejected += [(row.place, row.cause) for row in batch.rejected[:remaining_count]]
            progress("Sending posts", result.sent, None)
    return result
