"""One long-running process: a Faust agent on one topic, periodic tasks, health checks and graceful shutdown."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType
from typing import ParamSpec, TypeVar, cast

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.core.termination import exit_successfully, handle_signals
from needstream.streaming import metrics
from needstream.streaming.agent import Agent, Handler
from needstream.streaming.health import Health
from needstream.streaming.kafka_client import KafkaClient, TopicState
from needstream.streaming.metrics_server import format_address, serve_metrics
from needstream.streaming.publisher import Publisher
from needstream.streaming.records import Batch
from needstream.streaming.settings import KafkaSettings, ServiceSettings

log = logging.getLogger(__name__)
MIN_BACKOFF_SECONDS = 0.2
MAX_BACKOFF_SECONDS = 3
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ShutdownRequested(Exception):
    """Shutdown was requested during a retry or a long operation."""


@dataclass(frozen=True)
class PeriodicTask:
    """An `operation` that its own thread repeats. An outage only postpones it by `interval_seconds`."""

    operation: Callable[[], object]
    interval_seconds: float = 1.0


class Service:
    """The constructor connects, so that a wrong address fails immediately. `run` retries during outages.

    `role` names the consumer group, and `topic` is the short name of the topic that it reads.
    """

    def __init__(
        self, role: str, topic: str, kafka: KafkaSettings, settings: ServiceSettings, default_port: int
    ) -> None:
        self.role, self.topic, self.settings = role, topic, settings
        self.health = Health(settings.stall_seconds)
        self._startup = ExitStack()  # closed by `run`; the caller loads its models in between
        self._startup.enter_context(self.health.track_activity())
        self.broker = KafkaClient(kafka)
        self.publisher = Publisher(kafka)
        self.stopping = settings.stopping
        self.topic_id: str | None = None  # `run` stops if the topic is replaced by another of its name
        self._agent = Agent(kafka, role, topic, settings.session_seconds)
        self._failure: BaseException | None = None
        self._last_positions: dict[int, int] = {}
        port = serve_metrics(self.health, settings.metrics_host, settings.metrics_port, default_port)
        address = format_address(settings.metrics_host, port)
        log.info("The %s serves http://%s/metrics, /healthz and /readyz.", role, address)

    @property
    def partitions(self) -> frozenset[int]:
        """The partitions that are currently assigned to this process."""
        return self._agent.partitions

    def run(self, handle: Handler, tasks: Sequence[PeriodicTask] = ()) -> None:
        """Block until SIGTERM or SIGINT, then finish the current round. Raise what `handle` or a task raised."""
        self.topic_id = self.topic_id or self.broker.get_topic_state(self.topic).id
        self._startup.close()
        may_exit_early = signal.getsignal(signal.SIGTERM) is exit_successfully

        def request_stop(signal_number: int, frame: FrameType | None) -> None:
            if may_exit_early and not self._agent.has_ever_joined:  # a pending join cannot be interrupted
                exit_successfully(signal_number, frame)
            # This may have interrupted `stopping.set()`, whose lock is not reentrant.
            threading.Thread(target=self.stopping.set, daemon=True).start()

        with handle_signals([signal.SIGTERM, signal.SIGINT], request_stop):
            self._run_until_stopped(handle, tasks)

    def _run_until_stopped(self, handle: Handler, tasks: Sequence[PeriodicTask]) -> None:
        def handle_round(batches: Sequence[Batch]) -> Sequence[int | None]:
            with self.health.track_activity():
                return handle(batches)

        threads = [
            threading.Thread(target=self._run_periodically, args=[task], daemon=True)
            for task in (PeriodicTask(self._update_health), *tasks)
        ]
        for thread in threads:
            thread.start()
        try:
            asyncio.run(self._agent.run(handle_round, self.stopping, self.health.is_main_loop_stalled))
        except ShutdownRequested:
            pass
        finally:
            self.stopping.set()
            for thread in threads:
                thread.join(10)
            self.publisher.close()
            self.broker.close()
        if self._failure:
            raise self._failure
        log.info("The %s has stopped.", self.role)

    def retry_with_backoff(
        self, operation: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Retry the idempotent `operation` until Kafka or Redis is available, or raise ShutdownRequested."""
        caller, has_failed = object(), False

        def report_outage(state: RetryCallState) -> None:
            nonlocal has_failed
            has_failed = True
            self.health.report(caller, cast(ServiceUnavailableError, state.outcome and state.outcome.exception()))

        retrying = Retrying(
            retry=retry_if_exception_type(ServiceUnavailableError),
            wait=wait_exponential(multiplier=MIN_BACKOFF_SECONDS, max=MAX_BACKOFF_SECONDS),
            before_sleep=report_outage,
            sleep=self._sleep_unless_stopping,
        )
        try:
            return retrying(operation, *args, **kwargs)
        finally:  # also if `operation` raises an error that the caller handles
            if has_failed and not self.stopping.is_set():
                self.health.report(caller, None)

    def publish(self, topic: str, messages: Sequence[tuple[bytes, bytes | None]]) -> None:
        """Block until Kafka has acknowledged `messages`, retrying during an outage."""
        self.retry_with_backoff(self.publisher.publish, topic, messages)

    def get_topic_state(self) -> TopicState:
        state = self.broker.get_topic_state(self.topic)
        if state.id != self.topic_id:
            name = self.broker.settings.get_topic_name(self.topic)
            raise NeedstreamError(f"The topic {name} was deleted and created again. Start the {self.role} again.")
        return state

    def raise_if_stopping(self, *_: object) -> None:
        """Raise ShutdownRequested after a stop signal. A progress callback for operations that are safe to abort."""
        if self.stopping.is_set():
            raise ShutdownRequested

    def _sleep_unless_stopping(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise ShutdownRequested

    def _run_periodically(self, task: PeriodicTask) -> None:
        task_name = getattr(task.operation, "__qualname__", "a background task")
        while not self.stopping.is_set():
            try:
                with self.health.track_activity(task_name):
                    task.operation()
                self.health.report(task, None)
            except ServiceUnavailableError as outage:
                self.health.report(task, outage)
            except ShutdownRequested:
                return
            except BaseException as error:  # a polars panic is no Exception
                self._failure = self._failure or error
                self.stopping.set()
            self.stopping.wait(task.interval_seconds)

    def _update_health(self) -> None:
        """Update the phase and the lag metrics. Record progress only if an offset advanced or there is no lag."""
        partitions, positions = self.partitions, self._agent.get_positions()
        self.health.phase = (
            "stopping" if self.stopping.is_set() else None if self._agent.is_joined else "joining the group"
        )
        metrics.PARTITIONS.set(len(partitions))
        state = self.get_topic_state()
        lags = {
            partition: max(0, state.ends.get(partition, 0) - positions.get(partition, 0)) for partition in partitions
        }
        for partition in self._last_positions.keys() - partitions:
            metrics.LAG.remove(self.topic, partition)
        for partition, lag in lags.items():
            metrics.LAG.labels(self.topic, partition).set(lag)
        current_positions = {
            partition: positions.get(partition, self._last_positions.get(partition, 0)) for partition in partitions
        }
        if self._agent.is_joined and (
            current_positions != self._last_positions or (not any(lags.values()) and self._agent.is_responsive())
        ):
            self.health.record_progress()
        self._last_positions = current_positions
