"""The store's state of the posts topic: its id, and each partition's offset, fingerprint and event time."""

import logging
from datetime import datetime

import msgspec

from needstream.core.errors import NeedstreamError
from needstream.store.keys import KAFKA_PREFIX
from needstream.store.protocol import Store
from needstream.streaming import metrics
from needstream.streaming.kafka_client import TopicState
from needstream.streaming.topic_reader import Fingerprint
from needstream.streaming.watermark import PartitionProgress

log = logging.getLogger(__name__)


class PartitionStateStore:
    """A stream name includes `topic_id`, so the offsets of a recreated topic never mix with the old topic's."""

    def __init__(self, store: Store, topic: str, topic_id: str, accept_gaps: bool = False) -> None:
        self._store, self.topic, self._topic_id, self._accept_gaps = store, topic, topic_id, accept_gaps

    def get_stream_name(self, partition: int) -> str:
        return f"{KAFKA_PREFIX}{self.topic}/{self._topic_id}/{partition}"

    def register_topic_id(self) -> None:
        """Store the topic's id. A different stored id means that the topic was recreated, which is an offset gap."""
        key = f"{KAFKA_PREFIX}{self.topic}/id"
        stored_id = self._store.get(key)
        if stored_id not in (None, self._topic_id.encode()):
            self.handle_offset_gap(
                f"The topic {self.topic} was deleted and created again since it filled {self._store.location}, "
                "and what the old one still held was never stored."
            )
        if stored_id != self._topic_id.encode():
            self._store.put(key, self._topic_id.encode())

    def read_fingerprint(self, partition: int, position: int) -> Fingerprint | None:
        """Return the fingerprint of the last record before `position`, or None, as in a store of release 0.1.0."""
        stored = self._store.get(f"{self.get_stream_name(partition)}/fingerprints")
        return msgspec.json.decode(stored or b"{}", type=dict[int, Fingerprint | None]).get(position)

    def write_fingerprint(self, partition: int, start: int, end: int, fingerprint: Fingerprint | None) -> None:
        """Call before the position moves from `start` to `end`. Both keep a fingerprint, in case the move fails."""
        key = f"{self.get_stream_name(partition)}/fingerprints"
        stored = self._store.get(key)
        # A worker that lost the partition must not overwrite the fingerprints of its successor.
        if (self._store.get_offset(self.get_stream_name(partition)) or 0) == start:
            previous = msgspec.json.decode(stored or b"{}", type=dict[int, Fingerprint | None]).get(start)
            self._store.compare_and_swap(key, stored, msgspec.json.encode({start: previous, end: fingerprint}))

    def save_event_time(self, partition: int, time: datetime) -> None:
        self._store.put(f"{self.get_stream_name(partition)}/time", time.isoformat().encode())

    def read_progress(self, state: TopicState) -> dict[int, PartitionProgress]:
        progress = {}
        for partition, end in state.ends.items():
            time = self._store.get(f"{self.get_stream_name(partition)}/time")
            position = self._store.get_offset(self.get_stream_name(partition)) or 0
            progress[partition] = PartitionProgress(
                position, end, datetime.fromisoformat(time.decode()) if time else None
            )
        return progress

    def handle_offset_gap(self, explanation: str) -> None:
        if not self._accept_gaps:
            raise NeedstreamError(
                f"{explanation} Restore the store from a backup, or start the workers once with --accept-gaps and send "
                "the missing posts again. Posts that are already stored will not count twice."
            )
        metrics.GAPS.inc()
        log.warning("%s Continuing, because --accept-gaps is set.", explanation)
