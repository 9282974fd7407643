"""Liveness and readiness of a process. CPU time distinguishes a long computation from a deadlock."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from needstream.core.errors import ServiceUnavailableError
from needstream.streaming import metrics

# Fractions of one core. A thread that polls for a lock uses less than the first, and an idle agent than the second.
MIN_THREAD_UTILIZATION = 0.01
MIN_PROCESS_UTILIZATION = 0.25
MIN_SAMPLE_SECONDS = 1.0

log = logging.getLogger(__name__)


class CpuActivity:
    """Tracks when the thread that created it last computed.

    The whole process's CPU time counts too, because a thread blocks while a native thread pool (polars, BLAS,
    LightGBM) computes for it. It is the only measure on platforms without per-thread CPU clocks, such as macOS.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        has_thread_clocks = hasattr(time, "pthread_getcpuclockid")
        self._thread_clock_id = time.pthread_getcpuclockid(threading.get_ident()) if has_thread_clocks else None
        self.reset()

    def reset(self) -> None:
        self.active_at = self._clock()
        self._thread_seconds, self._process_seconds = self._get_thread_seconds(), time.process_time()

    def sample(self) -> bool:
        """Return whether the mean utilization since `active_at` shows computation, and if so advance `active_at`."""
        elapsed = self._clock() - self.active_at
        is_active = elapsed >= MIN_SAMPLE_SECONDS and (
            self._get_thread_seconds() - self._thread_seconds >= MIN_THREAD_UTILIZATION * elapsed
            or time.process_time() - self._process_seconds >= MIN_PROCESS_UTILIZATION * elapsed
        )
        if is_active:
            self.reset()
        return is_active

    def _get_thread_seconds(self) -> float:
        if self._thread_clock_id is not None:
            with suppress(OSError):  # the thread has exited
                return time.clock_gettime(self._thread_clock_id)
        return 0.0


class Health:
    """Alive: the loop advances, computes or is idle and no background task is blocked; or an outage explains the wait.

    Ready: it has joined its group, is not stalled or stopping, and its last calls to Kafka and Redis worked.
    """

    def __init__(self, stall_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.phase: str | None = "starting"
        self._stall_seconds, self._clock = stall_seconds, clock
        self.record_progress()  # otherwise the progress metric reads 1970 during start-up, and NeedstreamStalled fires
        self._outages: dict[object, ServiceUnavailableError] = {}
        self._activities: dict[CpuActivity, str | None] = {}
        self._lock = threading.Lock()

    @contextmanager
    def track_activity(self, background_task: str | None = None) -> Iterator[None]:
        """Monitor the calling thread during the block, which is not stalled for as long as it computes.

        `background_task` names work that runs beside the main loop. Without it, the block is part of the main loop.
        """
        activity = CpuActivity(self._clock)
        with self._lock:
            self._activities[activity] = background_task
        try:
            yield
        finally:
            with self._lock:
                self._sample_activities()
                del self._activities[activity]

    def record_progress(self) -> None:
        self._progressed_at = self._clock()
        metrics.LAST_PROGRESS.set_to_current_time()

    def report(self, caller: object, outage: ServiceUnavailableError | None) -> None:
        """Record the result of `caller`'s last attempt. One caller's success does not hide another's outage."""
        with self._lock:
            previous_outage = self._outages.pop(caller, None)
            if outage:
                self._outages[caller] = outage
                metrics.DEPENDENCY_ERRORS.labels(outage.dependency).inc()
            unavailable = [open_outage.dependency for open_outage in self._outages.values()]
            if (
                previous_outage and previous_outage.dependency not in unavailable
            ):  # the outage's duration is not part of any stall
                self._progressed_at = self._clock()
                for activity in self._activities:
                    activity.reset()
        if outage and not previous_outage and unavailable.count(outage.dependency) == 1:
            log.warning("%s Retrying until it succeeds.", outage)
        if previous_outage and previous_outage.dependency not in unavailable:
            log.info("%s is available again.", previous_outage.dependency.capitalize())
        for dependency in ("kafka", "redis"):
            metrics.DEPENDENCY_UP.labels(dependency).set(dependency not in unavailable)

    def get_liveness_failure(self) -> str | None:
        stalls = (
            f"stalled for {seconds:.0f} s" + (f" in {task}" if task else "")
            for task, seconds in self._find_stalls().items()
        )
        return next(stalls, None)

    def is_main_loop_stalled(self) -> bool:
        return None in self._find_stalls()

    def get_readiness_failure(self) -> str | None:
        unavailable = sorted({outage.dependency for outage in list(self._outages.values())})
        return f"waiting for {' and '.join(unavailable)}" if unavailable else self.phase or self.get_liveness_failure()

    def _find_stalls(self) -> dict[str | None, float]:
        """Return the duration of each stall in seconds, by background task. The main loop's key is None."""
        with self._lock:
            self._sample_activities()
            if self._outages:
                return {}
            background = {task: activity.active_at for activity, task in self._activities.items() if task}
            durations = {
                task: self._clock() - since for task, since in [(None, self._progressed_at), *background.items()]
            }
        return {task: seconds for task, seconds in durations.items() if seconds > self._stall_seconds}

    def _sample_activities(self) -> None:
        for activity, background_task in self._activities.items():
            if activity.sample() and not background_task:
                self._progressed_at = self._clock()
