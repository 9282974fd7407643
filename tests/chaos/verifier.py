"""Compares what went through Kafka and Redis with a clean file run. It is independent of the faults.

python -m tests.chaos.verifier POSTS_FILE KAFKA PREFIX REDIS_URL
"""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from kafka import KafkaConsumer, TopicPartition

from deploy.services import wait_until
from needstream.aggregates.catalog import TableMetadata, read_catalog
from needstream.aggregates.tables import read_table_keyphrases, read_table_posts
from needstream.core.months import format_month
from needstream.forecast.repository import read_forecast, read_latest_revisions
from needstream.store.connection import open_store
from needstream.store.protocol import Store
from needstream.workspace import Workspace
from tests.chaos.posts import BAD_KEY_PREFIX, DELETED_TEXT, OBSOLETE_TEXT

TopicReader = Callable[[str], list[Any]]


def store_differences(clean: Store, store: Store) -> Iterator[str]:
    """Compare every stored post and aggregate, and every latest forecast except for its revision."""
    expected_tables, actual_tables = _read_tables(clean), _read_tables(store)
    for key in sorted(expected_tables.keys() | actual_tables.keys()):
        if key not in expected_tables or key not in actual_tables:
            yield f"{key}: only one store has this month"
        elif not _read_posts(clean, expected_tables[key]).equals(_read_posts(store, actual_tables[key])):
            yield f"{key}: the posts differ"
        elif not read_table_keyphrases(clean, expected_tables[key]).equals(
            read_table_keyphrases(store, actual_tables[key])
        ):
            yield f"{key}: the aggregates differ"
    expected_forecasts, actual_forecasts = _read_forecasts(clean), _read_forecasts(store)
    if not any(forecast["needs"] for forecast in expected_forecasts.values()):
        yield "the clean run has no forecast with needs to compare"
    for key in sorted(expected_forecasts.keys() | actual_forecasts.keys()):
        if expected_forecasts.get(key, {}) | {"revision": 0} != actual_forecasts.get(key, {}) | {"revision": 0}:
            yield f"{key}: the forecasts differ"


def find_topic_differences(clean: Store, store: Store, read_topic: TopicReader) -> Iterator[str]:
    posts, accounts = read_topic("posts"), read_catalog(store).accounts
    bad_origins = {
        f"{post.topic}/{post.partition}/{post.offset}" for post in posts if post.key.startswith(BAD_KEY_PREFIX)
    }
    expected_counts = len(posts), read_catalog(clean).accounts.counted, len(bad_origins)
    if not accounts.balanced or (accounts.read, accounts.counted, accounts.dead_lettered) != expected_counts:
        yield f"{accounts}, but read, counted and dead-lettered should be {expected_counts}"
    if {json.loads(letter.value)["origin"] for letter in read_topic("dead-letters")} != bad_origins:
        yield "the dead letters are not exactly the bad messages"
    valid_posts = [json.loads(post.value) for post in posts if not post.key.startswith(BAD_KEY_PREFIX)]
    current_ids = {post["id"] for post in valid_posts if _is_current(post)}
    intent_ids = {json.loads(intent.value)["id"] for intent in read_topic("intents")}
    if not current_ids <= intent_ids <= {post["id"] for post in valid_posts}:  # a deleted post may have one
        yield "the intents are not exactly those of the valid posts"
    try:  # a forecast is published a moment after it is stored
        wait_until(lambda: _get_last_published(read_topic("forecasts")) == _read_forecasts(store), seconds=60)
    except TimeoutError:
        yield "the last message for each month is not the stored forecast under the highest revision"


def find_version_differences(posts_file: Path, store: Store) -> Iterator[str]:
    """Compare the stored posts with the generator's current versions, since a file run could share an error."""
    posts = map(json.loads, posts_file.read_bytes().splitlines())
    expected = Counter((post["id"], post["text"]) for post in posts if _is_current(post))
    tables = (read_table_posts(store, table) for table in _read_tables(store).values())
    text_column = pl.col("text").str.replace_all("\n", " ")  # the store has one sentence per line
    actual = Counter(row for table in tables for row in table.select("id", text_column).iter_rows())
    for description, rows in (("missing", expected - actual), ("unexpected", actual - expected)):
        if rows:
            yield f"{rows.total()} posts are {description} in the store, such as {next(iter(rows))}"


def create_topic_reader(kafka: str, prefix: str) -> TopicReader:
    def read_topic(name: str) -> list[Any]:
        consumer = KafkaConsumer(
            bootstrap_servers=kafka.split(","), isolation_level="read_committed", fetch_max_wait_ms=100
        )
        partitions = [
            TopicPartition(f"{prefix}.{name}", partition)
            for partition in consumer.partitions_for_topic(f"{prefix}.{name}")
        ]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        records, end_offsets = [], consumer.end_offsets(partitions)
        while any(consumer.position(partition) < end for partition, end in end_offsets.items()):
            records += [record for batch in consumer.poll(200, max_records=10_000).values() for record in batch]
        consumer.close()
        return records

    return read_topic


def _is_current(post: dict[str, Any]) -> bool:
    return post["text"] not in (OBSOLETE_TEXT, DELETED_TEXT)


def _read_tables(store: Store) -> dict[str, TableMetadata]:
    tables = read_catalog(store).tables
    return {f"{name}/{format_month(month)}": table for name in tables for month, table in tables[name].items()}


def _read_posts(store: Store, table: TableMetadata) -> pl.DataFrame:
    """Replace each author hash by the index of its first row, since each store has its own hash key."""
    posts = read_table_posts(store, table).with_row_index()
    return posts.with_columns(author=pl.col("index").min().over("author"))


def _read_forecasts(store: Store) -> dict[str, Any]:
    return {
        f"{name}/{format_month(month)}": json.loads(msgspec.json.encode(read_forecast(store, name, month)))
        for name in read_catalog(store).tables
        for month in read_latest_revisions(store, name)
    }


def _get_last_published(records: list[Any]) -> dict[str, Any]:
    """Omit a key whose last message is not its highest revision, or shares its revision with other contents."""
    by_key: dict[str, list[Any]] = {}
    for record in records:
        if record.value is None:  # a tombstone
            by_key.pop(record.key.decode(), None)
        else:
            by_key.setdefault(record.key.decode(), []).append(json.loads(record.value))
    return {
        key: messages[-1]
        for key, messages in by_key.items()
        if all(earlier == messages[-1] or earlier["revision"] < messages[-1]["revision"] for earlier in messages)
    }


def main(posts_file: str, kafka: str, prefix: str, redis_url: str) -> int:
    with tempfile.TemporaryDirectory() as directory:
        with Workspace(directory, create=True) as workspace:
            workspace.run([posts_file], processes=1)
        clean, store = open_store(Path(directory)), open_store(redis_url)
        differences = [
            *store_differences(clean, store),
            *find_version_differences(Path(posts_file), store),
            *find_topic_differences(clean, store, create_topic_reader(kafka, prefix)),
        ]
        compared = f"{len(_read_tables(clean))} monthly tables and {len(_read_forecasts(clean))} forecasts"
    print(*differences or [f"Equal to a clean file run: {compared}.", read_catalog(store).accounts], sep="\n")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
