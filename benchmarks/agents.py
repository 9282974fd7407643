"""Time `send`, `tail`, and the sales and buyers agents on Kafka: python -m benchmarks.agents DATA"""

import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.timing import run_needstream
from deploy.services import KafkaServer, RedisServer, wait_until
from needstream.sales.messages import SalesMessage
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.sending import send_posts
from needstream.streaming.settings import KafkaSettings
from tests.chaos.processes import AgentProcess

CPU_METRIC = "process_cpu_seconds_total"


def measure_drain_time(
    agent: AgentProcess, client: KafkaClient, topic: str, message_count: int, send: Callable[[], object]
) -> None:
    """Time from the first message sent until `agent` commits the last. The agent commits once per second."""
    start, cpu = time.perf_counter(), agent.read_metric(CPU_METRIC)
    send()
    wait_until(lambda: not any(client.get_lag(agent.role, topic).values()), seconds=1800)
    seconds, cpu = time.perf_counter() - start, agent.read_metric(CPU_METRIC) - cpu
    print(
        f"{agent.role}, {message_count:,} messages: {seconds:.1f} s, {message_count / cpu:,.0f} a CPU-second",
        flush=True,
    )


def benchmark_commands(data_directory: Path, directory: Path, address: str) -> None:
    wine = pl.read_parquet(data_directory / "posts/wine.parquet")
    for posts in (wine.gather_every(10), wine):
        posts.write_csv(directory / "wine.csv")
        flags = ("--kafka", address, "--topic-prefix", f"wine{posts.height}")
        print(f"send, {posts.height:,} posts: {run_needstream('send', directory / 'wine.csv', *flags)}")
        print(f"tail, {posts.height:,} posts: {run_needstream('tail', 'posts', '--from-start', '--until-end', *flags)}")


def benchmark_sales_agent(data_directory: Path, directory: Path, client: KafkaClient) -> None:
    sales = pl.read_csv(data_directory / "sales/film_sales.csv", try_parse_dates=True).sort("date")
    messages = [SalesMessage(*row).encode() for row in sales.iter_rows()]

    def send_messages(batch: list[tuple[bytes, bytes]]) -> None:
        with client.open_producer() as produce:
            produce(client.settings.get_topic_name("sales"), batch)

    with AgentProcess(directory / "sales", "sales-agent", ["--kafka", client.settings.servers]) as agent:
        for batch in (messages[:1_000], messages[1_000:]):
            measure_drain_time(agent, client, "sales", len(batch), partial(send_messages, batch))


def benchmark_buyers_agent(data_directory: Path, directory: Path, client: KafkaClient, redis: str) -> None:
    """The agent skips old posts, so the corpus's dates are compressed into the last 50 days."""
    posts = pl.read_parquet(data_directory / "posts/reddit_shaving.parquet").sort("date")
    start_date = datetime.now(UTC) - timedelta(50)
    posts = posts.with_columns(date=pl.lit(start_date) + pl.duration(seconds=pl.int_range(pl.len()) * 100))
    flags = ["--kafka", client.settings.servers, "--workspace", redis, "--category", "razor"]
    with AgentProcess(directory / "buyers", "buyers-agent", flags) as agent:
        for batch in (posts[:4_000], posts[4_000:]):
            measure_drain_time(agent, client, "posts", batch.height, partial(send_posts, batch, client.settings))


def main(data_directory: Path, directory: Path) -> None:
    with KafkaServer(directory / "kafka") as kafka, RedisServer(directory / "redis") as redis:
        benchmark_commands(data_directory, directory, kafka.address)
        with KafkaClient(KafkaSettings(kafka.address)) as client:
            benchmark_sales_agent(data_directory, directory, client)
            benchmark_buyers_agent(data_directory, directory, client, redis.url)


if __name__ == "__main__":
    with TemporaryDirectory() as temp_directory:
        main(Path(sys.argv[1]), Path(temp_directory))
