"""Compacts, closes months and publishes their windows, in a background thread of the leader.

The leader is the worker that holds partition 0. Each step is derived from the store, and is safe to kill or to run
concurrently, so a change of leader needs no handover.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from needstream.aggregates.catalog import Catalog, close_months_through, read_catalog
from needstream.aggregates.erasures import has_pending_erasures
from needstream.core.months import format_month, get_month_start
from needstream.forecast.jobs import WindowJob, list_due_windows
from needstream.ingest.compaction import compact
from needstream.store.protocol import Store
from needstream.streaming import metrics
from needstream.streaming.messages import WindowMessage
from needstream.streaming.settings import ClosingSettings
from needstream.streaming.watermark import PartitionProgress, Watermark, WatermarkState
from needstream.upkeep.routine import keep_up

log = logging.getLogger(__name__)
REPUBLISH_INTERVAL_SECONDS = 10
# A backfill passes months in quick succession. The cooldown limits compaction to about a tenth of the time.
COMPACTION_COOLDOWN_FACTOR = 9
MAX_COOLDOWN_SECONDS = 600


class MonthCloser:
    """Decides when to compact and to close months. It reaches Kafka only through the callables that it is given.

    `clock` returns monotonic seconds, and `wall_clock` the time in UTC. `raise_if_stopping` interrupts a compaction.
    """

    def __init__(
        self,
        store: Store,
        settings: ClosingSettings,
        *,
        is_leader: Callable[[], bool],
        read_progress: Callable[[], Mapping[int, PartitionProgress]],
        publish_windows: Callable[[Sequence[tuple[bytes, bytes]]], None],
        has_scorer_lag: Callable[[], bool],
        raise_if_stopping: Callable[..., None] = lambda *_: None,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._store, self._settings, self._clock = store, settings, clock
        self._is_leader, self._read_progress, self._raise_if_stopping = is_leader, read_progress, raise_if_stopping
        self._publish_windows, self._has_scorer_lag = publish_windows, has_scorer_lag
        grace, idle = timedelta(hours=settings.grace_hours), timedelta(seconds=settings.quiet_seconds)
        self._watermark = Watermark(grace, idle, wall_clock)
        self._compacted_at = self._cooldown_end = self._republished_at = clock()
        self._last_catalog: Catalog | None = None
        self._published_windows: set[tuple[str, int, str]] = set()

    def run_once(self) -> None:
        """Do whatever is due. Blocks during a compaction, and raises ServiceUnavailableError during an outage."""
        if not self._is_leader():
            self._reset_leader_state()
            return
        watermark, now = self._watermark.advance(self._read_progress()), self._clock()
        catalog = self._compact_if_due(watermark, now)
        if watermark:
            metrics.WATERMARK.set(watermark.time.timestamp())
        should_republish = now - self._republished_at >= REPUBLISH_INTERVAL_SECONDS
        if should_republish or catalog != self._last_catalog:
            keep_up(self._store)
            with metrics.STAGE_SECONDS.labels("close").time():
                self._publish_due_windows(should_republish)
            self._update_metrics(catalog)
            self._last_catalog = catalog

    def _compact_if_due(self, watermark: WatermarkState | None, now: float) -> Catalog:
        """Compact, then close the months that `watermark` has passed. Idle partitions override the cooldown."""
        catalog, segment_count = read_catalog(self._store), len(self._store.list_segments())
        metrics.PENDING_SEGMENTS.set(segment_count)
        has_pending = segment_count or has_pending_erasures(self._store, catalog)
        should_close = (
            watermark
            and (has_pending or catalog.tables)
            and (catalog.closed is None or watermark.month > catalog.closed)
        )
        if watermark and watermark.is_idle:
            is_due = has_pending or should_close
        else:
            should_revise = has_pending and now - self._compacted_at >= self._settings.revise_seconds
            is_due = (should_close or should_revise) and now >= self._cooldown_end
        if not is_due:
            return catalog
        with metrics.STAGE_SECONDS.labels("compact").time():
            catalog = compact(self._store, self._raise_if_stopping)
        self._compacted_at = self._clock()
        cooldown_seconds = min(COMPACTION_COOLDOWN_FACTOR * (self._compacted_at - now), MAX_COOLDOWN_SECONDS)
        self._cooldown_end = self._compacted_at + cooldown_seconds
        if watermark and should_close:
            catalog = close_months_through(self._store, watermark.month)
            metrics.LAST_CLOSE.set_to_current_time()
            log.info("Closed the months up to %s.", format_month(watermark.month))
        return catalog

    def _publish_due_windows(self, should_republish: bool) -> None:
        """The store is the outbox: a window that is still due when the scorers have no lag is published again."""
        jobs = list_due_windows(self._store)
        metrics.DUE_WINDOWS.set(len(jobs))
        if should_republish:
            self._republished_at = self._clock()
            if jobs and not self._has_scorer_lag():
                self._published_windows.clear()
        due = {(job.category, job.month, job.signature): job for job in jobs}
        self._publish_windows([_encode_window(job) for key, job in due.items() if key not in self._published_windows])
        self._published_windows = set(due)

    def _update_metrics(self, catalog: Catalog) -> None:
        counts = catalog.accounts
        for outcome in ("counted", "duplicate", "dead_lettered"):
            metrics.STORED_POSTS.labels(outcome).set(getattr(counts, outcome))
        metrics.STORED_POSTS.labels("skipped").set(sum(counts.skipped.values()))
        metrics.CLOSED_THROUGH.set(0 if catalog.closed is None else get_month_start(catalog.closed + 1).timestamp())

    def _reset_leader_state(self) -> None:
        self._last_catalog = None
        metrics.STORED_POSTS.clear()
        for gauge in (metrics.WATERMARK, metrics.CLOSED_THROUGH, metrics.DUE_WINDOWS, metrics.PENDING_SEGMENTS):
            gauge.set(0)


def _encode_window(job: WindowJob) -> tuple[bytes, bytes]:
    return WindowMessage(
        category=job.category,
        month=format_month(job.month),
        revision=job.revision,
        signature=job.signature,
        tables={format_month(month): table.name for month, table in job.tables.items()},
    ).encode()
