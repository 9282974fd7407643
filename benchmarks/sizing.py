"""Measure the cost per stored post: Redis memory, and the CPU and memory of compaction, scoring and maintenance.

python -m benchmarks.sizing DATA
"""

import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"), "1")

import msgspec
import polars as pl

from deploy.services import RedisServer
from needstream.aggregates.catalog import IngestCounts, read_catalog
from needstream.aggregates.erasures import Erasure
from needstream.aggregates.tables import Segment, read_table_posts
from needstream.core.progress import discard_progress
from needstream.forecast.curation import Curation
from needstream.forecast.jobs import create_window_job, list_forecast_months
from needstream.forecast.repository import encode_forecast
from needstream.forecast.scorer import Scorer
from needstream.ingest.compaction import compact
from needstream.ingest.file_loader import load_posts
from needstream.posts.messages import encode_posts
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.posts.reading import read_posts
from needstream.store.connection import open_store
from needstream.store.settings import Models, read_settings, reconcile_settings
from needstream.upkeep.copying import copy_workspace
from needstream.upkeep.erasing import erase

SAMPLE_SIZES = {"wine": 40_000, "cars": 20_000}
BATCH_SIZE = 1000


def measure_cost(operation: Callable[[], object]) -> tuple[float, int]:
    """Return the CPU seconds of `operation`, and the peak growth of resident memory in bytes."""

    def read_memory(name: str) -> int:
        return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    Path("/proc/self/clear_refs").write_text("5")
    before, started = read_memory("VmRSS"), time.process_time()
    operation()
    return time.process_time() - started, read_memory("VmHWM") - before


def measure_compaction(url: str) -> tuple[float, int]:
    store = open_store(url)
    return measure_cost(lambda: compact(store))


def measure_scoring(directory: Path) -> tuple[float, int, int, int]:
    """Score the last window with cold caches. Return CPU seconds, memory growth, post count and forecast bytes."""
    store = open_store(directory)
    catalog = read_catalog(store)
    (category,) = catalog.tables
    months = list_forecast_months(catalog, category)
    first, last = (create_window_job(catalog, Curation(), category, month, 1) for month in (months[0], months[-1]))
    Scorer(store).score(first)  # loads the models
    forecasts = []
    cost = measure_cost(lambda: forecasts.append(Scorer(store).score(last)))
    return *cost, sum(table.posts for table in last.tables.values()), len(encode_forecast(forecasts[0]))


def run_in_subprocess(operation: Callable[..., tuple], *arguments: object) -> tuple:
    """Run `operation` in a new process, which has no freed memory to reuse."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(operation, arguments)


def measure_corpus(name: str, posts: pl.DataFrame, directory: Path, url: str) -> None:
    multi_month_store, single_month_store = open_store(directory / name, create=True), open_store(url)
    load_posts(multi_month_store, posts[:100], DEFAULT_OPTIONS, (), Models(), 1, discard_progress)  # loads the models
    extraction_seconds, _ = measure_cost(
        lambda: load_posts(multi_month_store, posts[100:], DEFAULT_OPTIONS, (), Models(), 1, discard_progress)
    )
    rows = pl.concat(
        read_table_posts(multi_month_store, table) for *_, table in read_catalog(multi_month_store).list_tables()
    )
    post_count, month = rows.height, rows["month"][0]
    rows = rows.with_columns(month=pl.lit(month, pl.Int32), version=f"{month:05x}" + pl.col("version").str.slice(5))
    versions = reconcile_settings(single_month_store, read_settings(multi_month_store)).versions

    def append_segment(batch_rows: pl.DataFrame) -> None:
        segment, offset = (
            Segment(batch_rows, IngestCounts(batch_rows.height, batch_rows.height), versions),
            single_month_store.get_offset("posts"),
        )
        single_month_store.append_segment("posts", offset, (offset or 0) + 1, segment.to_bytes())

    message_bytes = sum(map(len, encode_posts(posts))) / posts.height
    print(f"{name}: {post_count:,} posts of {rows['words'].mean():.0f} words, {message_bytes:,.0f} bytes a message")
    print(f"  Extracting and compacting once: {extraction_seconds / (posts.height - 100) * 1e6:,.0f} µs a post")
    empty_size = single_month_store.get_size()
    for batch_rows in rows[1:].iter_slices(BATCH_SIZE):
        append_segment(batch_rows)
    print(f"  Redis, queued: {(single_month_store.get_size() - empty_size) / post_count:,.0f} bytes a post")
    compact(single_month_store)
    time.sleep(3)  # Redis shrinks its clients' buffers
    compacted_bytes = single_month_store.get_size() - empty_size
    print(f"  Redis, in one month's table and the version index: {compacted_bytes / post_count:,.0f} bytes a post")
    table_count = len(read_catalog(multi_month_store).list_tables())
    print(f"  A directory, over {table_count} months: {multi_month_store.get_size() / post_count:,.0f} bytes a post")
    append_segment(rows[:1])
    seconds, memory_growth = run_in_subprocess(measure_compaction, url)
    print(
        f"  Compacting that month again: {seconds / post_count * 1e6:.0f} µs "
        f"and {memory_growth / post_count / 1e3:.1f} KB a post in it"
    )
    seconds, memory_growth, scored_count, forecast_bytes = run_in_subprocess(measure_scoring, directory / name)
    print(
        f"  Scoring {scored_count:,} posts: {seconds / scored_count * 1e6:.0f} µs "
        f"and {memory_growth / scored_count / 1e3:.1f} KB a post"
    )
    print(f"  A stored forecast: {forecast_bytes / 1e3:.0f} KB")
    seconds, _ = measure_cost(lambda: copy_workspace(url, directory / f"{name}-copy"))
    print(f"  Export: {seconds / post_count * 1e6:.0f} µs a post")
    seconds, _ = measure_cost(lambda: erase(multi_month_store, [Erasure(rows["id"][0])]))
    print(f"  Erasing a post: {seconds / post_count * 1e6:.0f} µs a post")
    catalog = read_catalog(multi_month_store)
    print(f"  The catalog: {len(msgspec.json.encode(catalog)) // len(catalog.list_table_names())} bytes a month")


def main(data_directory: Path, directory: Path) -> None:
    for name, count in SAMPLE_SIZES.items():
        posts = pl.concat(batch.posts for batch in read_posts([data_directory / "posts" / f"{name}.parquet"]))
        with RedisServer(directory / f"redis-{name}") as redis:
            measure_corpus(name, posts.sort("date").tail(count), directory, redis.url)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        main(Path(sys.argv[1]), Path(temp_directory))
