"""The Faust app and its single agent, which passes each round of batches to a synchronous handler."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterable, Callable, Sequence
from typing import Any

import faust
from faust.app.base import BootStrategy
from faust.transport.drivers.aiokafka import Transport

from needstream.core.errors import NeedstreamError
from needstream.streaming.consumer import BatchConsumer
from needstream.streaming.records import Batch
from needstream.streaming.settings import KafkaSettings

log = logging.getLogger(__name__)

# Takes a round: at most one batch per partition. Runs in a thread, one round at a time, and may block. Returns, for
# each batch, None if it is processed, or else the offset to seek to. If it raises, the process stops and the round
# is read again after a restart.
Handler = Callable[[Sequence[Batch]], Sequence[int | None]]


def handle_sequentially(handle: Callable[[Batch], int | None]) -> Handler:
    """Return a Handler that calls `handle` on each batch of a round."""
    return lambda batches: [handle(batch) for batch in batches]


class _Transport(Transport):
    Consumer = BatchConsumer


class _ConsumerOnlyBoot(BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    BootStrategy = _ConsumerOnlyBoot
    logger = logging.getLogger("faust.app")

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """There are no Faust tables, so nothing is kept on disk."""


class Agent:
    def __init__(self, kafka: KafkaSettings, role: str, topic: str, session_seconds: float) -> None:
        self.partitions: frozenset[int] = frozenset()
        self.is_joined = self.has_ever_joined = False
        self._kafka, self._role, self._topic, self._session_seconds = kafka, role, topic, session_seconds
        self._consumer: Any = None
        self._is_busy = False
        self._handled_at = time.monotonic()
        self._failure: BaseException | None = None

    def get_positions(self) -> dict[int, int]:
        return dict(self._consumer.next_offsets) if self._consumer else {}

    def is_responsive(self) -> bool:
        """Return whether the handler still returns. Even an idle partition yields a batch every second."""
        return not (self.partitions or self._is_busy) or time.monotonic() - self._handled_at < 5

    async def run(self, handle: Handler, stopping: threading.Event, is_stalled: Callable[[], bool]) -> None:
        """Consume until `stopping` is set. The agent leaves its group while `handle` runs and `is_stalled()` holds."""
        app = self._create_app()
        topic = app.topic(
            self._kafka.get_topic_name(self._topic), acks=False, key_serializer="raw", value_serializer="batch"
        )
        consumer = self._consumer = app.consumer

        async def consume_rounds(rounds: AsyncIterable[list[Batch]]) -> None:
            consumer.is_idle = lambda: not self._is_busy and rounds.channel.queue.empty()  # type: ignore[attr-defined]
            async for batches in rounds:
                current_batches = [
                    batch for batch in batches if batch.start == consumer.next_offsets.get(batch.partition)
                ]
                if current_batches and not stopping.is_set():
                    await self._run_handler(current_batches, handle, stopping)
                consumer.wake_event.set()

        async def handle_revocation(*_: Any, **__: Any) -> None:
            self.partitions, self.is_joined = frozenset(), False

        async def handle_assignment(_: Any, partitions: Any, **__: Any) -> None:
            self.partitions, self.is_joined = frozenset(partition.partition for partition in partitions), True
            self.has_ever_joined = True
            consumer.offsets_to_commit.clear()
            log.info("The %s holds partitions %s of %s.", self._role, sorted(self.partitions), topic.get_topic_name())

        app.agent(topic, name=self._role)(consume_rounds)
        app.on_partitions_revoked.connect(handle_revocation)
        app.on_partitions_assigned.connect(handle_assignment)
        consumer.client_options = self._kafka.get_client_options()
        consumer.is_deadlocked = lambda: self._is_busy and is_stalled()
        started = asyncio.create_task(app.start())
        while self._is_busy or not (stopping.is_set() or app.should_stop or app.crashed or consumer.fatal_error):
            if started.done() and started.exception():
                break
            await asyncio.sleep(0.1)
        crash = consumer.fatal_error or app.crash_reason or (started.exception() if started.done() else None)
        stopping.set()
        # Leaving the group needs Kafka, which may be unavailable.
        await asyncio.wait([asyncio.create_task(app.stop())], timeout=15)
        if self._failure:
            raise self._failure
        if crash:
            raise NeedstreamError(f"The {self._role} cannot read {topic.get_topic_name()}: {crash!r}")

    async def _run_handler(self, batches: list[Batch], handle: Handler, stopping: threading.Event) -> None:
        self._is_busy, started, cpu_started = True, time.monotonic(), time.process_time()
        try:
            seek_offsets = await asyncio.to_thread(handle, batches)
        except BaseException as error:  # Faust would restart the agent and continue
            self._failure = error
            stopping.set()
        else:
            if record_count := sum(len(batch.records) for batch in batches):
                # Exclude waiting time: on a loaded machine, smaller batches would only add overhead.
                self._consumer.adjust_batch_size(
                    record_count, min(time.monotonic() - started, time.process_time() - cpu_started)
                )
            for batch, seek_offset in zip(batches, seek_offsets, strict=True):
                self._consumer.next_offsets[batch.partition] = batch.end if seek_offset is None else seek_offset
                if seek_offset is None and batch.end > 0:
                    self._consumer.offsets_to_commit[batch.partition] = batch.end
        finally:
            self._is_busy, self._handled_at = False, time.monotonic()

    def _create_app(self) -> Any:
        return _App(
            self._kafka.get_group_id(self._role),
            broker_session_timeout=self._session_seconds,
            broker_request_timeout=self._session_seconds + 65,  # longer than a rebalance may take
            loop=asyncio.get_running_loop(),
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )


class _IdentityCodec(faust.Codec):
    def _loads(self, s: Any) -> Any:
        return s


faust.serializers.codecs.register("batch", _IdentityCodec())
