"""The status of a deployment, read from Kafka and the store."""

from dataclasses import dataclass

import polars as pl

from needstream.aggregates.catalog import IngestCounts, read_catalog
from needstream.core.months import format_month
from needstream.forecast.jobs import list_due_windows
from needstream.forecast.repository import read_latest_revisions
from needstream.streaming.dead_letters import count_dead_letters
from needstream.streaming.deployment import Binding
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.partition_state import PartitionStateStore
from needstream.streaming.redis_monitor import open_shared_store
from needstream.streaming.settings import KafkaSettings


@dataclass(frozen=True)
class Status:
    """The result of `read_status`.

    Attributes:
        workers: The number of workers in the consumer group.
        scorers: The number of scorers in the consumer group.
        lag: The number of offsets of the posts topic that are not stored yet.
        pending_segments: The number of stored batches that await compaction.
        closed_through: The last closed month as YYYY-MM, or None.
        due_windows: The number of closed months whose forecast is missing or stale.
        dead_letters: The number of dead letters that were not replayed.
        store_bytes: The size of the store.
        accounts: Row counts by outcome, excluding the `pending_segments`.
        partitions: Columns partition, stored, end, lag and event_time.
        categories: Columns category, posts, first_month, last_month and last_forecast.
    """

    workers: int
    scorers: int
    lag: int
    pending_segments: int
    closed_through: str | None
    due_windows: int
    dead_letters: int
    store_bytes: int
    accounts: IngestCounts
    partitions: pl.DataFrame
    categories: pl.DataFrame

    @property
    def problems(self) -> list[str]:
        """One message for each role that has no running process."""
        problems = []
        if not self.workers:
            problems.append(f"No worker is running, and {self.lag:,} messages wait. Start `needstream worker`.")
        if not self.scorers:
            problems.append(f"No scorer is running, and {self.due_windows:,} windows wait. Start `needstream scorer`.")
        return problems


def read_status(workspace: str, kafka: KafkaSettings) -> Status:
    """Read the status of a deployment.

    Args:
        workspace: The Redis URL of the workers' store.
        kafka: The connection and the topic prefix.

    Returns:
        The running agents, the lag and the stored counts.

    Raises:
        NeedstreamError: A server is unavailable, or the topics are missing or bound to another store.

    Examples:
        >>> result = needstream.send_posts("reviews.csv", kafka)
        >>> status = needstream.read_status(redis_url, kafka)
        >>> status.workers, status.lag == result.sent
        (0, True)
    """
    store = open_shared_store(workspace)
    with KafkaClient(kafka) as broker:
        Binding(broker, store, reads_posts=True).verify_pairing()
        state = broker.get_topic_state("posts")
        workers, scorers = broker.count_group_members("worker"), broker.count_group_members("scorer")
        dead_letters = count_dead_letters(broker)
    # Read in pipeline order, so that work which advances meanwhile is counted twice rather than missed.
    progress = PartitionStateStore(store, kafka.get_topic_name("posts"), state.id).read_progress(state)
    pending, catalog = len(store.list_segments()), read_catalog(store)
    partitions = pl.DataFrame(
        [
            (partition, entry.position, entry.end, max(0, entry.end - entry.position), entry.time)
            for partition, entry in progress.items()
        ],
        {"partition": int, "stored": int, "end": int, "lag": int, "event_time": pl.Datetime("us", "UTC")},
        orient="row",
    )
    categories = [
        (
            category,
            sum(table.posts for table in tables.values()),
            _format_optional_month(min(tables)),
            _format_optional_month(max(tables)),
            _format_optional_month(max(read_latest_revisions(store, category), default=None)),
        )
        for category, tables in catalog.tables.items()
    ]
    columns = {"category": str, "posts": int, "first_month": str, "last_month": str, "last_forecast": str}
    return Status(
        workers,
        scorers,
        int(partitions["lag"].sum()),
        pending,
        _format_optional_month(catalog.closed),
        len(list_due_windows(store)),
        dead_letters,
        store.get_size(),
        catalog.accounts,
        partitions,
        pl.DataFrame(categories, columns, orient="row"),
    )


def _format_optional_month(month: int | None) -> str | None:
    return None if month is None else format_month(month)
