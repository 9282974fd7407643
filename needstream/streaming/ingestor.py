"""The path from a batch of messages to the store.

1. Check that the batch starts at the store's offset. If not, seek there. Check that Kafka still has the last stored
   record: otherwise it lost the end of the partition, and may have reused the offsets.
2. Decode it and extract its rows. A poison message, which makes a model raise, is rejected.
3. Publish its intents and dead letters, and wait for Kafka. After a crash they are published again.
4. Append its segment and advance the partition's offset, in one script. A worker that lost the partition fails here.
5. Commit the group's offset. That offset only serves lag monitors: the store's offset is authoritative.

The batches of all partitions go through steps 2 and 3 together, since those have a high fixed cost.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

import polars as pl
from polars.exceptions import PanicException

from needstream.aggregates.tables import Segment
from needstream.ingest.extractor import Extractor
from needstream.posts.messages import decode_messages
from needstream.posts.schema import PostBatch, Rejected
from needstream.store.protocol import Store
from needstream.streaming import metrics
from needstream.streaming.dead_letters import publish_dead_letters
from needstream.streaming.drift import DriftMonitor
from needstream.streaming.partition_state import PartitionStateStore
from needstream.streaming.records import Batch, format_origin
from needstream.streaming.runtime_state import WorkerRuntimeState
from needstream.streaming.service import Service
from needstream.streaming.topic_reader import Fingerprint, TruncationDetector, is_batch_truncated
from needstream.streaming.watermark import RECENT_POST_COUNT, EventTime

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Values = Mapping[str, bytes | None]
_PROBE_MESSAGE = {"probe": b'{"text": "I like the wide handle.", "date": "2020-01-01", "category": "probe"}'}

_stage_histogram = metrics.STAGE_SECONDS.labels


def process_with_poison_isolation(
    process: Callable[[list[PostBatch]], Result], batches: Sequence[Values], retention_start_month: int = 0
) -> Result:
    """Decode `batches` (values by origin) and return `process` of them, with the messages that make it raise rejected.

    If a valid probe post also makes `process` raise, the messages are not the cause, and that error propagates.
    """
    try:
        return process([_decode_values(values, retention_start_month) for values in batches])
    except MemoryError:
        raise
    except (Exception, PanicException):
        log.exception("A batch could not be processed. Bisecting it to find the poison messages.")
    process([_decode_values(_PROBE_MESSAGE)])
    return process([_decode_without_poison(process, values, retention_start_month) for values in batches])


def _decode_without_poison(
    process: Callable[[list[PostBatch]], object], values: Values, retention_start_month: int
) -> PostBatch:
    poison = _bisect_failing_messages(process, values)
    valid_batch = _decode_values(
        {origin: value for origin, value in values.items() if origin not in poison}, retention_start_month
    )
    return replace(valid_batch, rejected=[*valid_batch.rejected, *poison.values()])


def _bisect_failing_messages(process: Callable[[list[PostBatch]], object], values: Values) -> dict[str, Rejected]:
    try:
        process([_decode_values(values)])
    except MemoryError:
        raise
    except (Exception, PanicException) as error:
        items = list(values.items())
        if len(items) <= 1:
            return {
                origin: Rejected(origin, f"processing it raised {type(error).__name__}", raw) for origin, raw in items
            }
        return _bisect_failing_messages(process, dict(items[::2])) | _bisect_failing_messages(
            process, dict(items[1::2])
        )
    return {}


def _decode_values(values: Values, retention_start_month: int = 0) -> PostBatch:
    with metrics.STAGE_SECONDS.labels("decode").time():
        return decode_messages(list(values.values()), list(values), datetime.now(UTC), retention_start_month)


class PostIngestor:
    def __init__(
        self, service: Service, store: Store, partition_state: PartitionStateStore, extractor: Extractor
    ) -> None:
        self._service, self._store, self._partition_state = service, store, partition_state
        self._runtime = WorkerRuntimeState(service, store, partition_state, extractor)
        self._drift = DriftMonitor()
        self._detector = TruncationDetector(service.broker, "posts")
        self._event_times: dict[int, EventTime] = defaultdict(EventTime)

    def handle_round(self, batches: Sequence[Batch]) -> list[int | None]:
        """The worker's Handler: return None for each stored batch, or else the offset to seek to."""
        retry = self._service.retry_with_backoff
        positions = {batch.partition: retry(self._store.get_offset, self._get_stream_name(batch)) for batch in batches}
        aligned = [batch for batch in batches if self._is_aligned(batch, positions[batch.partition] or 0)]
        if aligned:
            retry(self._runtime.refresh)
        seek_offsets: dict[int, int | None] = {partition: position or 0 for partition, position in positions.items()}
        seek_offsets |= {batch.partition: None for batch in aligned}
        for index, batch in enumerate(aligned):
            if batch.lost:
                self._handle_lost_offsets(batch, positions[batch.partition])
            elif retry(self._is_truncated, batch):
                aligned[index] = self._build_reset_batch(batch)
        if due := [batch for batch in aligned if batch.lost or batch.end != batch.start]:
            for batch, segment in zip(due, self._process_batches(due), strict=True):
                position = self._append_segment(batch, positions[batch.partition], segment)
                seek_offsets[batch.partition] = batch.end if position is None and batch.lost else position
        return [seek_offsets[batch.partition] for batch in batches]

    def _get_stream_name(self, batch: Batch) -> str:
        return self._partition_state.get_stream_name(batch.partition)

    def _is_aligned(self, batch: Batch, position: int) -> bool:
        if position < batch.start:
            self._event_times.pop(batch.partition, None)
            log.warning("The store lacks %d offsets of partition %d that were read before. Reading them again.",
                        batch.start - position, batch.partition)  # fmt: skip
        return position == batch.start

    def _is_truncated(self, batch: Batch) -> bool:
        fingerprint = self._partition_state.read_fingerprint(batch.partition, batch.start)
        return is_batch_truncated(self._detector, batch, fingerprint)

    def _build_reset_batch(self, batch: Batch) -> Batch:
        """Return an empty batch that resets the position to the first offset, as the divergence point is unknown."""
        service = self._service
        service.retry_with_backoff(service.get_topic_state)
        self._partition_state.handle_offset_gap(
            f"Kafka has lost the end of partition {batch.partition} of {self._partition_state.topic}: the messages "
            f"that were read around offset {batch.start} are gone, and newer ones may have their offsets."
        )
        first_offset = service.retry_with_backoff(service.broker.get_first_offset, "posts", batch.partition)
        return Batch(batch.partition, batch.start, first_offset, lost=True)

    def _process_batches(self, batches: list[Batch]) -> list[Segment]:
        records = {format_origin(record): record for batch in batches for record in batch.records}
        values = [{format_origin(record): record.value for record in batch.records} for batch in batches]
        decoded, segments, intents = process_with_poison_isolation(
            self._extract_batches, values, self._runtime.retention_start_month
        )
        with _stage_histogram("publish").time():
            self._service.publish("intents", intents)
            causes = {row.place: row.cause for posts in decoded for row in posts.rejected}  # a page may hold several
            failures = [(records[origin], cause) for origin, cause in causes.items()]
            self._service.retry_with_backoff(publish_dead_letters, self._service.publisher, failures)
        if failures:
            log.warning("Messages dead-lettered: %d, from %s on.", len(failures), format_origin(failures[0][0]))
        for batch, posts, segment in zip(batches, decoded, segments, strict=True):
            self._event_times[batch.partition].observe(posts.posts["date"].tail(RECENT_POST_COUNT))
            self._drift.observe(posts, segment.rows)
        return segments

    def _extract_batches(
        self, batches: list[PostBatch]
    ) -> tuple[list[PostBatch], list[Segment], list[tuple[bytes, bytes]]]:
        """Erased posts get no intent. They are still extracted: compaction removes and counts them."""
        runtime = self._runtime
        with _stage_histogram("extract").time():
            segments = runtime.extractor.extract_batches(batches)
            posts = runtime.erasures.exclude_erased(pl.concat([batch.posts for batch in batches]))
            return batches, segments, runtime.labeller.build_messages(posts)

    def _append_segment(self, batch: Batch, position: int | None, segment: Segment) -> int | None:
        retry, stream = self._service.retry_with_backoff, self._get_stream_name(batch)
        with _stage_histogram("store").time():
            retry(self._write_fingerprint, batch)
            stored = retry(self._store.append_segment, stream, position, batch.end, segment.to_bytes())
        if not stored:
            return retry(self._store.get_offset, stream) or 0
        if event_time := self._event_times[batch.partition].get_time():
            retry(self._partition_state.save_event_time, batch.partition, event_time)
        metrics.POSTS.labels("accepted").inc(segment.accounts.counted)
        metrics.POSTS.labels("skipped").inc(sum(segment.accounts.skipped.values()))
        metrics.POSTS.labels("dead_lettered").inc(segment.accounts.dead_lettered)
        return None

    def _write_fingerprint(self, batch: Batch) -> None:
        if batch.records:
            fingerprint: Fingerprint | None = Fingerprint.from_record(batch.records[-1])
        else:
            fingerprint = None if batch.lost else self._partition_state.read_fingerprint(batch.partition, batch.start)
        self._partition_state.write_fingerprint(batch.partition, batch.start, batch.end, fingerprint)

    def _handle_lost_offsets(self, batch: Batch, position: int | None) -> None:
        service, partition_name = self._service, f"partition {batch.partition} of {self._partition_state.topic}"
        service.retry_with_backoff(service.get_topic_state)
        if batch.end <= batch.start:
            explanation = (
                f"Kafka has lost the end of {partition_name}, which no longer has the store's offset {batch.start}."
            )
        elif position is None and not self._was_ever_stored(batch.partition):
            log.info("Starting %s at offset %d, the oldest that Kafka has.", partition_name, batch.end)
            return
        else:
            explanation = (
                f"Kafka has deleted offsets {batch.start} to {batch.end - 1} of {partition_name}, "
                "and the store lacks them."
            )
        self._partition_state.handle_offset_gap(explanation)

    def _was_ever_stored(self, partition: int) -> bool:
        """Return whether a lost store may have held `partition`. Group offsets expire; deployment records do not."""
        if self._runtime.has_replaced_store():
            return True
        return partition in self._service.retry_with_backoff(
            self._service.broker.get_committed_offsets, "worker", "posts"
        )
