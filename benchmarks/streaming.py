"""Compare one worker on Kafka and Redis with file mode, then measure latency and month close at half load.

python -m benchmarks.streaming DATA
"""

import json
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"), "1")

import numpy as np
import polars as pl

from deploy.services import KafkaServer, RedisServer, wait_until
from needstream.core.errors import ServiceUnavailableError
from needstream.core.months import format_month, get_month_start, to_month_number
from needstream.core.progress import discard_progress
from needstream.ingest.file_loader import load_posts
from needstream.posts.messages import encode_posts
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.posts.reading import read_posts
from needstream.store.connection import open_store
from needstream.store.settings import Models
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.sending import send_posts
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.status import Status, read_status
from needstream.streaming.tailing import tail_topic
from tests.chaos.processes import AgentProcess

WARM_UP_COUNT, POST_COUNT = 500, 20_000
LIVE_MONTHS, SECONDS_PER_MONTH = 5, 8
CPU_METRIC = "process_cpu_seconds_total"


def time_file_mode(warm_up: pl.DataFrame, posts: pl.DataFrame, directory: Path) -> float:
    """Return the CPU time from a Parquet file to stored aggregates, with the models already loaded."""
    with closing(open_store(directory / "workspace", create=True)) as store:
        for frame in (warm_up, posts):
            frame.write_parquet(directory / "posts.parquet")
            started = time.process_time()
            load_posts(store, [directory / "posts.parquet"], DEFAULT_OPTIONS, (), Models(), 1, discard_progress)
        return time.process_time() - started


def read_cpu_seconds(server: KafkaServer | RedisServer) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def record_arrivals(kafka: KafkaSettings, topic: str, field: str) -> dict[str, float]:
    """Return a dict that a background consumer fills with the first arrival time of each value of `field`."""
    arrival_times: dict[str, float] = {}

    def consume_topic() -> None:
        with suppress(ServiceUnavailableError):  # the broker stops at the end
            for record in tail_topic(kafka, topic, last=0, follow=True):
                arrival_times.setdefault(json.loads(record.value)[field], time.time())

    threading.Thread(target=consume_topic, daemon=True).start()
    return arrival_times


def send_live(kafka: KafkaSettings, posts: pl.DataFrame, first_month: int, rate: float) -> dict[str, float]:
    """Send a batch every 50 ms, advancing one month per SECONDS_PER_MONTH. Return each id's scheduled send time."""
    start, step = get_month_start(first_month), timedelta(days=30.5) / (SECONDS_PER_MONTH * rate)
    posts = posts.head(int(rate * SECONDS_PER_MONTH * LIVE_MONTHS))
    dates = pl.Series("date", [start + step * index for index in range(posts.height)])
    messages = list(zip(posts["id"].cast(pl.Binary), encode_posts(posts.with_columns(dates)), strict=True))
    send_times: dict[str, float] = {}
    batch_size = max(1, round(rate / 20))
    with KafkaClient(kafka) as broker, broker.open_producer() as send:
        started = time.time()
        for offset in range(0, len(messages), batch_size):
            time.sleep(max(0, (due := started + offset / rate) - time.time()))
            send(kafka.get_topic_name("posts"), messages[offset : offset + batch_size])
            send_times |= dict.fromkeys(posts["id"][offset : offset + batch_size], due)
    return send_times


def read_close_times(worker: AgentProcess) -> dict[str, float]:
    lines = re.findall(r"^(\S+) info Closed the months up to (\d{4}-\d\d)", worker.log, re.MULTILINE)
    return {month: datetime.fromisoformat(timestamp).astimezone(UTC).timestamp() for timestamp, month in lines}


def main(data_directory: Path, directory: Path) -> None:
    cars = pl.concat(batch.posts for batch in read_posts([data_directory / "posts" / "cars.parquet"])).sort("date")
    warm_up, posts, live_posts = (
        cars[:WARM_UP_COUNT],
        cars[WARM_UP_COUNT : WARM_UP_COUNT + POST_COUNT],
        cars[WARM_UP_COUNT + POST_COUNT :],
    )
    file_seconds = time_file_mode(warm_up, posts, directory)
    with KafkaServer(directory / "kafka") as broker, RedisServer(directory / "redis") as redis:
        kafka, flags = KafkaSettings(broker.address), ["--kafka", broker.address, "--workspace", redis.url]

        def wait_for_status(condition: Callable[[Status], bool]) -> Status:
            return wait_until(lambda: condition(status := read_status(redis.url, kafka)) and status, seconds=1800)

        def wait_until_stored(count: int) -> None:
            wait_for_status(lambda status: status.accounts.read >= count and not status.pending_segments)

        # A long --quiet-seconds prevents an idle timeout from closing every past month before the live phase.
        with AgentProcess(
            directory / "worker", "worker", [*flags, "--quiet-seconds", "3600", "--revise-seconds", "10"]
        ) as worker:
            send_posts(warm_up, kafka)
            wait_until_stored(WARM_UP_COUNT)
            before = worker.read_metric(CPU_METRIC), read_cpu_seconds(broker), read_cpu_seconds(redis)
            send_posts(posts, kafka)
            wait_until_stored(WARM_UP_COUNT + POST_COUNT)
            worker_cpu, kafka_cpu, redis_cpu = np.subtract(
                (worker.read_metric(CPU_METRIC), *map(read_cpu_seconds, (broker, redis))), before
            )
            print(f"File mode: {POST_COUNT / file_seconds:,.0f} posts per CPU-second")
            print(
                f"One worker: {POST_COUNT / worker_cpu:,.0f} posts per CPU-second, "
                f"{file_seconds / worker_cpu:.2f}x (target 0.7x)"
            )
            print(f"  beside its {worker_cpu:.1f} CPU-seconds, Kafka took {kafka_cpu:.1f} and Redis {redis_cpu:.1f}")

            with AgentProcess(directory / "scorer", "scorer", flags):
                wait_for_status(lambda status: not status.due_windows)
                intents, forecasts = (
                    record_arrivals(kafka, "intents", "id"),
                    record_arrivals(kafka, "forecasts", "month"),
                )
                time.sleep(2)
                first_month, rate = to_month_number(posts["date"].max()) + 1, POST_COUNT / worker_cpu / 2
                send_times = send_live(kafka, live_posts, first_month, rate)
                months = [format_month(month) for month in range(first_month, first_month + LIVE_MONTHS - 1)]
                wait_until(lambda: send_times.keys() <= intents.keys() and set(months) <= forecasts.keys())
            closed = read_close_times(worker)
    delays = {post: intents[post] - send_times[post] for post in send_times}
    median, p99 = np.percentile(list(delays.values()), [50, 99])
    print(f"Post to intent at {rate:,.0f} posts/s: median {median:.2f} s, p99 {p99:.2f} s (target p99 under 1 s)")
    closed_at = {
        month: min(timestamp for last_month, timestamp in closed.items() if last_month >= month) for month in months
    }
    waits = [forecasts[month] - closed_at[month] for month in months]
    print(f"Month close to forecast, {len(waits)} closes: at most {max(waits):.1f} s (target under 5 s)")
    close_delays = [
        delays[post] for post in send_times if any(closed_at[m] - 1 < send_times[post] < forecasts[m] for m in months)
    ]
    print(
        f"  {len(close_delays):,} posts sent during those closes "
        f"waited at most {max(close_delays):.2f} s for their intent"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        main(Path(sys.argv[1]), Path(temp_directory))
