"""A Faust consumer whose event is a round of batches, one per partition, and whose offsets the agent advances.

Faust's acknowledgements are disabled: they lose messages when an agent raises, mishandle the offset gaps that
transactions leave, and cost more per message than most of the extraction. This module overrides internal methods of
Faust's aiokafka driver, so the Faust version is bounded.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import aiokafka
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage
from mode import Service

from needstream.streaming.publisher import disable_topic_creation
from needstream.streaming.records import Batch

log = logging.getLogger(__name__)
TICK_SECONDS = 1.0
TARGET_ROUND_SECONDS = 5


class BatchConsumer(driver.Consumer):
    """`next_offsets` holds the offset at which each partition's next batch must start. The agent advances it.

    Whatever Faust drops in a rebalance is therefore fetched again. Nothing is fetched until `is_idle()` is true,
    which bounds memory while the agent retries during an outage.
    """

    client_options: dict[str, Any]
    is_idle: Callable[[], bool]
    is_deadlocked: Callable[[], bool]
    _thread: "_ConsumerThread"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.next_offsets: dict[int, int] = {}
        self.offsets_to_commit: dict[int, int] = {}
        self.wake_event = asyncio.Event()
        self.max_records = 500
        self.fatal_error: KafkaError | None = None
        super().__init__(*args, **kwargs)

    def adjust_batch_size(self, record_count: int, seconds: float) -> None:
        """Keep a round near TARGET_ROUND_SECONDS, given that `record_count` records took `seconds`."""
        if seconds > TARGET_ROUND_SECONDS:
            self.max_records = max(10, int(record_count * TARGET_ROUND_SECONDS / seconds))
        elif 4 * record_count >= self.max_records:
            self.max_records = min(2 * self.max_records, 50_000)

    def _new_consumer_thread(self) -> "_ConsumerThread":
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """Faust calls this after a rebalance. Each partition starts again from the group's offset."""
        self.next_offsets.clear()

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        while not self.is_idle():
            self.wake_event.clear()
            asyncio.get_running_loop().call_later(TICK_SECONDS, self.wake_event.set)
            await self.wake_event.wait()
        partitions = [aiokafka.TopicPartition(*topic_partition) for topic_partition in active_partitions or ()]
        return await self._thread.call_thread(self._thread.poll, partitions, self.next_offsets, self.offsets_to_commit)

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        generation = self.app.consumer_generation_id
        return ConsumerMessage(*tp, 0, 0.0, 0, None, None, record, None, 0, 0, tp, generation_id=generation)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Disable Faust's stall warnings, which depend on its acknowledgements. `Health` detects stalls."""

    async def on_stop(self) -> None:
        await self._thread.call_thread(self._thread.commit_processed_offsets, self.offsets_to_commit)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    consumer: BatchConsumer
    logger = driver.logger
    _epoch: tuple[int, int] | None = None
    _last_tick_at = 0.0

    def _create_worker_consumer(self, transport: Any) -> Any:
        self._fetch_positions: dict[int, int] = {}
        consumer = aiokafka.AIOKafkaConsumer(
            **self.consumer.client_options,
            group_id=self.app.conf.id,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            # One long poll of a quiet partition delays every other partition on that broker.
            fetch_max_wait_ms=100,
            max_partition_fetch_bytes=2 << 20,
            metadata_max_age_ms=5000,
            request_timeout_ms=int(self.app.conf.broker_request_timeout * 1000),
            session_timeout_ms=int(self.app.conf.broker_session_timeout * 1000),
            heartbeat_interval_ms=1000,
            # After this long without a fetch, aiokafka leaves the group until the next fetch, and Faust does not fetch
            # without partitions. A standby, an outage and a long round would all end there. The broker never sees it.
            max_poll_interval_ms=math.inf,
        )
        disable_topic_creation(consumer._client)
        return consumer

    @Service.task
    async def _monitor_membership(self) -> None:
        """Keep the group coordinator running while nothing is fetched, and leave the group during a deadlock.

        aiokafka suspends heartbeats and joins after an error until a fetch consumes that error.
        """
        while not self.should_stop:
            await self.sleep(TICK_SECONDS)
            coordinator = self._ensure_consumer()._coordinator
            coordinator._max_poll_interval = 0 if self.consumer.is_deadlocked() else math.inf
            try:
                self._check_coordinator(coordinator)
            except KafkaError as error:
                self.consumer.fatal_error = error
                return

    def _check_coordinator(self, coordinator: Any) -> None:
        """Rejoin the group after a transient coordinator error. Raise any other."""
        if coordinator._coordination_task.done() and not self.should_stop:
            raise KafkaError("The group coordination task has terminated")
        try:
            coordinator.check_errors()
        except KafkaError as error:
            # aiokafka wraps each error code that it does not expect from a join or a heartbeat in the base class.
            if type(error) is not KafkaError and not _is_transient(error):
                raise
            log.info("Rejoining the group after %r", error)
            coordinator.request_rejoin()

    async def poll(
        self, partitions: list[Any], next_offsets: dict[int, int], offsets_to_commit: dict[int, int]
    ) -> dict[Any, Any]:
        """Return the next round as one Faust event. Runs in the consumer thread."""
        epoch = self._get_epoch()
        if epoch != self._epoch:
            self._epoch, self._fetch_positions = epoch, {}
        is_tick = time.monotonic() - self._last_tick_at >= TICK_SECONDS
        if is_tick:
            self._last_tick_at = time.monotonic()
            await self.commit_processed_offsets(offsets_to_commit)
        try:
            async with asyncio.timeout(10):
                batches = await self._fetch(partitions, next_offsets)
        except (KafkaError, TimeoutError) as error:
            if not _is_transient(error):
                raise
            log.info("Fetching again after %r", error)
            self._fetch_positions.clear()
            await asyncio.sleep(0.2)
            return {}
        if self._get_epoch() != epoch:
            return {}
        due = {
            topic_partition: batch
            for topic_partition, batch in batches.items()
            if is_tick or batch.lost or batch.end != batch.start
        }
        return {min(due): [list(due.values())]} if due else {}  # a Faust event has one partition

    async def _fetch(self, partitions: list[Any], next_offsets: dict[int, int]) -> dict[Any, Batch]:
        client = self._ensure_consumer()
        starts = {}
        for topic_partition in set(partitions) & client.assignment():
            start = next_offsets.get(topic_partition.partition)
            starts[topic_partition] = (
                next_offsets.setdefault(topic_partition.partition, await client.committed(topic_partition) or 0)
                if start is None
                else start
            )
        for topic_partition, start in starts.items():
            if self._fetch_positions.get(topic_partition.partition) != start:
                client.seek(topic_partition, start)
                self._fetch_positions[topic_partition.partition] = start
        if not starts:
            await asyncio.sleep(0.1)
            return {}
        try:
            records, prefetched_counts = await self._poll_records(list(starts))
        except NoOffsetForPartitionError:  # raised for a partition before it was given its start
            self._fetch_positions.clear()
            return {}
        except OffsetOutOfRangeError as error:
            self._fetch_positions.clear()
            first_offsets = await client.beginning_offsets(
                [topic_partition for topic_partition in error.args[0] if topic_partition in starts]
            )
            return {
                topic_partition: Batch(topic_partition.partition, starts[topic_partition], first_offset, lost=True)
                for topic_partition, first_offset in first_offsets.items()
            }
        batches = {}
        for topic_partition, start in starts.items():
            end = self._fetch_positions[topic_partition.partition] = await client.position(topic_partition)
            prefetched_count = prefetched_counts.get(topic_partition, 0)
            batches[topic_partition] = Batch(
                topic_partition.partition,
                start,
                end,
                records.get(topic_partition, ()),
                prefetched_count=prefetched_count,
            )
        return batches

    async def _poll_records(self, partitions: list[Any]) -> tuple[dict[Any, list[Any]], dict[Any, int]]:
        """Return the records and `Batch.prefetched_count`, each by partition."""
        client, max_records = self._ensure_consumer(), self.consumer.max_records
        self._check_coordinator(client._coordinator)  # otherwise getmany raises the coordinator's error
        records: dict[Any, list[Any]] = await client.getmany(*partitions, timeout_ms=500, max_records=max_records)
        prefetched_counts = {}
        # Those were prefetched while the last batch was handled. Newer records should not wait for another round.
        if records and (remaining_count := max_records - sum(map(len, records.values()))):
            for topic_partition, new_records in (
                await client.getmany(*partitions, timeout_ms=30, max_records=remaining_count)
            ).items():
                prefetched_counts[topic_partition] = len(records.setdefault(topic_partition, []))
                records[topic_partition].extend(new_records)
        return records, prefetched_counts

    async def commit_processed_offsets(self, pending: dict[int, int]) -> None:
        """Commit and remove the `pending` offsets. A failed commit only causes reprocessing."""
        client = self._ensure_consumer()
        offsets = {
            topic_partition: pending.pop(topic_partition.partition)
            for topic_partition in client.assignment()
            if topic_partition.partition in pending
        }
        try:
            if offsets:
                await asyncio.wait_for(client.commit(offsets), 5)
        except (KafkaError, TimeoutError) as error:
            log.info("Offsets are not committed yet: %r", error)
            for topic_partition, offset in offsets.items():
                pending.setdefault(topic_partition.partition, offset)

    def _get_epoch(self) -> tuple[int, int]:
        return self.app.rebalancing_count, self.app.consumer_generation_id


def _is_transient(error: KafkaError | TimeoutError) -> bool:
    return isinstance(error, TimeoutError | aiokafka.errors.IllegalStateError) or error.retriable
