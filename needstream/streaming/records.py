"""The input of an agent's handler: an offset range of one partition, not yet decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


class Record(Protocol):
    """A message as either Kafka client returns it. A tombstone's value is None."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


def format_origin(record: Record) -> str:
    """Return TOPIC/PARTITION/OFFSET, such as 'needstream.posts/2/1041'."""
    return f"{record.topic}/{record.partition}/{record.offset}"


@dataclass(frozen=True)
class Batch:
    """The committed records from offset `start` up to `end`. Transactions and compaction leave gaps between them.

    An idle partition yields an empty batch about once a second. If Kafka no longer has `start`, the batch is
    `lost`: it is empty, and `end` is the first offset that Kafka has.
    """

    partition: int
    start: int
    end: int
    records: Sequence[Record] = ()
    lost: bool = False
    prefetched_count: int = 0  # leading records from an earlier fetch response; 0 if there was only one response
