from datetime import UTC, datetime, timedelta

import pytest

from needstream.core.months import format_month
from needstream.streaming.watermark import EventTime, PartitionProgress, Watermark


def parse_time(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


class Clock:
    now = parse_time("2024-06-15")

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def advance_watermark(clock):
    watermark = Watermark(timedelta(days=2), timedelta(seconds=10), clock)

    def advance(seconds, *partitions):
        clock.now += timedelta(seconds=seconds)
        progress = [PartitionProgress(position, end, time and parse_time(time)) for position, end, time in partitions]
        state = watermark.advance(dict(enumerate(progress)))
        return state and format_month(state.month)

    return advance


def test_slowest_partition_sets_watermark(advance_watermark):
    assert advance_watermark(0, (5, 9, "2020-07-20"), (5, 9, "2020-03-20")) == "2020-02"


def test_month_closes_after_grace_period(advance_watermark):
    assert advance_watermark(0, (5, 9, "2020-04-02 23:59")) == "2020-02"
    assert advance_watermark(1, (6, 9, "2020-04-03 00:00")) == "2020-03"


def test_empty_partition_blocks_close_until_idle_timeout(advance_watermark):
    assert advance_watermark(0, (5, 9, "2020-07-20"), (0, 0, None)) is None
    assert advance_watermark(9, (6, 9, "2020-07-20"), (0, 0, None)) is None
    assert advance_watermark(1, (7, 9, "2020-07-20"), (0, 0, None)) == "2020-06"


def test_unread_partition_blocks_close_indefinitely(advance_watermark):
    advance_watermark(0, (9, 9, "2020-07-20"), (0, 4, None))
    assert advance_watermark(10**6, (9, 9, "2020-07-20"), (0, 4, None)) is None


def test_idle_partition_is_included_after_new_message(advance_watermark):
    advance_watermark(0, (5, 9, "2020-07-20"), (3, 3, "2020-01-20"))
    assert advance_watermark(60, (6, 9, "2020-07-20"), (3, 3, "2020-01-20")) == "2020-06"
    assert advance_watermark(1, (7, 9, "2020-07-20"), (4, 4, "2020-01-20")) == "2019-12"


def test_past_months_close_when_all_partitions_are_idle(advance_watermark):
    assert advance_watermark(0, (9, 9, "2020-07-20")) == "2020-06"
    assert advance_watermark(10, (9, 9, "2020-07-20")) == "2024-05"


def test_current_month_never_closes(advance_watermark):
    assert advance_watermark(0, (5, 9, "2031-01-20")) == "2024-05"


def test_outlier_dates_do_not_move_event_time():
    time = EventTime()
    time.observe([parse_time("2024-01-01")])
    assert time.get_time() is None
    time.observe([parse_time("2020-03-10")] * 20 + [parse_time("1971-01-01"), parse_time("2024-01-01")])
    assert time.get_time() == parse_time("2020-03-10")
    time.observe([parse_time("2020-05-10")] * 60)
    assert time.get_time() == parse_time("2020-05-10")
