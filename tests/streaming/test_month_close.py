"""The close policy, on a directory store with a fake clock and no Kafka."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.core.months import format_month
from needstream.ingest.extractor import open_extractor
from needstream.posts.messages import decode_messages
from needstream.store.connection import open_store
from needstream.store.settings import Models
from needstream.streaming.month_close import REPUBLISH_INTERVAL_SECONDS, MonthCloser
from needstream.streaming.settings import ClosingSettings
from needstream.streaming.watermark import PartitionProgress
from tests.chaos.posts import generate_post_messages

START_TIME = datetime(2024, 6, 15, tzinfo=UTC)


class FakeWorker:
    """One partition, which has lag until `is_drained` is set. Each compaction takes `compaction_seconds`."""

    def __init__(self, store):
        self.store, self.extractor = store, open_extractor(store, Models(), (), "posts")
        self.seconds, self.compaction_seconds, self.offset, self.event_time = 0, 0, 0, None
        self.is_leader, self.is_drained, self.has_scorer_lag, self.windows = True, False, False, []
        self.closer = MonthCloser(
            store,
            ClosingSettings(grace_hours=48, quiet_seconds=10, revise_seconds=60),
            is_leader=lambda: self.is_leader,
            read_progress=self._read_progress,
            publish_windows=self.windows.extend,
            has_scorer_lag=lambda: self.has_scorer_lag,
            clock=self._read_clock,
            wall_clock=lambda: START_TIME + timedelta(seconds=self.seconds),
        )

    def append_values(self, values):
        batch = decode_messages(values, [f"posts/0/{index}" for index in range(len(values))], START_TIME)
        segment = self.extractor.extract(batch).to_bytes()
        assert self.store.append_segment("test", self.offset or None, self.offset + len(values), segment)
        self.offset += len(values)

    def append_post(self, date):
        self.append_values([json.dumps({"id": str(self.offset), "date": date, "text": "I like the lid."}).encode()])
        self.event_time = datetime.fromisoformat(date).replace(tzinfo=UTC)

    def run_after(self, seconds):
        """Advance the clock, run the closer, and return the last closed month and the pending segment count."""
        self.seconds += seconds
        self.closer.run_once()
        closed = read_catalog(self.store).closed
        return closed and format_month(closed), len(self.store.list_segments())

    def _read_progress(self):
        return {0: PartitionProgress(self.offset, self.offset + (not self.is_drained), self.event_time)}

    def _read_clock(self):
        if not self.store.list_segments():
            self.seconds, self.compaction_seconds = self.seconds + self.compaction_seconds, 0
        return self.seconds


@pytest.fixture
def worker(tmp_path):
    with closing(open_store(tmp_path / "workspace", create=True)) as store:
        yield FakeWorker(store)


def test_only_leader_closes_months(worker):
    worker.append_post("2020-03-10")
    worker.is_leader = False
    assert worker.run_after(100) == (None, 1)
    worker.is_leader = True
    assert worker.run_after(0) == ("2020-02", 0)


def test_posts_within_grace_period_wait_for_revise_interval(worker):
    worker.append_post("2020-03-10")
    worker.run_after(0)
    worker.append_post("2020-04-02")
    assert worker.run_after(59) == ("2020-02", 1)
    assert worker.run_after(1) == ("2020-02", 0)
    worker.append_post("2020-04-03")
    assert worker.run_after(1) == ("2020-03", 0)


@pytest.mark.parametrize(("compaction_seconds", "cooldown_seconds"), [(5, 45), (100, 600)])
def test_cooldown_delays_next_close(worker, compaction_seconds, cooldown_seconds):
    worker.append_post("2020-03-10")
    worker.compaction_seconds = compaction_seconds
    worker.run_after(0)
    worker.append_post("2020-05-10")
    assert worker.run_after(cooldown_seconds - 1) == ("2020-02", 1)
    assert worker.run_after(1) == ("2020-04", 0)


def test_idle_partitions_close_past_months_during_cooldown(worker):
    worker.append_post("2020-03-10")
    worker.compaction_seconds = 100
    worker.run_after(0)
    worker.is_drained = True
    assert worker.run_after(0) == ("2020-02", 0)
    assert worker.run_after(10) == ("2024-05", 0)


def test_due_windows_are_republished_only_when_scorers_have_no_lag(worker):
    worker.append_values([value for _, value in generate_post_messages(1500, months=13)])
    worker.is_drained = worker.has_scorer_lag = True
    worker.run_after(0)
    worker.run_after(10)
    published = list(worker.windows)
    worker.run_after(REPUBLISH_INTERVAL_SECONDS)
    assert published and worker.windows == published
    worker.has_scorer_lag = False
    worker.run_after(REPUBLISH_INTERVAL_SECONDS - 1)
    assert worker.windows == published
    worker.run_after(1)
    assert worker.windows == published * 2
