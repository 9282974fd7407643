"""Decides from event time which months may close. It performs no I/O, and takes its clock as a parameter."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median_low

from needstream.core.months import to_month_number

RECENT_POST_COUNT = 101
MIN_POST_COUNT = 5


class EventTime:
    """One partition's time: the median date of its last posts, so that a few wrong dates do not move it."""

    def __init__(self) -> None:
        self._recent: deque[datetime] = deque(maxlen=RECENT_POST_COUNT)

    def observe(self, dates: Iterable[datetime]) -> None:
        self._recent.extend(dates)

    def get_time(self) -> datetime | None:
        return median_low(self._recent) if len(self._recent) >= MIN_POST_COUNT else None


@dataclass(frozen=True)
class PartitionProgress:
    """A partition is stored up to `position`, and its log ends at `end`."""

    position: int
    end: int
    time: datetime | None


@dataclass(frozen=True)
class WatermarkState:
    """Every month up to `month` may close. `is_idle` means that every partition is drained and idle."""

    time: datetime
    month: int
    is_idle: bool


class Watermark:
    """The slowest partition's time. A partition that has been drained for `idle` with no new message is excluded."""

    def __init__(
        self, grace: timedelta, idle: timedelta, clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    ) -> None:
        self._grace, self._idle, self._clock = grace, idle, clock
        self._last_change: dict[int, tuple[int, datetime]] = {}

    def advance(self, partitions: Mapping[int, PartitionProgress]) -> WatermarkState | None:
        """Return the watermark, or None while a partition that is not idle has no event time."""
        now = self._clock()
        times = []
        for partition, progress in partitions.items():
            end, since = self._last_change.get(partition, (None, now))
            if end != progress.end:
                self._last_change[partition] = progress.end, (since := now)
            if progress.position < progress.end or now - since < self._idle:
                times.append(progress.time)
        if not times:
            return WatermarkState(now, to_month_number(now) - 1, is_idle=True)
        if None in times:
            return None
        time = min(now, *filter(None, times))
        return WatermarkState(time, to_month_number(time - self._grace) - 1, is_idle=False)
