"""Refills a Redis Cluster from Kafka after one of its nodes lost acknowledged writes.

1. Check that the posts topic still has every post of the store. If not, stop, unless `--accept-gaps` is set.
2. Lock the store. Operations in progress in other processes fail, and are repeated afterwards.
3. Reset the positions and everything that is derived from posts. After a crash, the next worker repeats this.
4. Unlock the store. Workers read the topic from its start, as for an empty store.
"""

import logging
from contextlib import suppress

import msgspec
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.deletions import select_markers
from needstream.core.errors import DataLossError, NeedstreamError
from needstream.store.corrections import (
    add_corrections,
    decode_correction,
    get_active_corrections,
    read_stored_corrections,
)
from needstream.store.keys import FILE_STREAM_PREFIX, KAFKA_PREFIX, REFILL_KEY
from needstream.store.redis_store import FILE_SOURCE, RedisStore
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.partition_state import PartitionStateStore
from needstream.streaming.tailing import tail_topic
from needstream.upkeep.reset import reset_derived_data

log = logging.getLogger(__name__)


class StoreRecovery:
    """Does nothing on a single Redis, which loses writes as a whole and so stays consistent. Not thread-safe."""

    def __init__(self, store: RedisStore, broker: KafkaClient, accept_gaps: bool = False) -> None:
        self._store, self._broker, self._accept_gaps = store, broker, accept_gaps
        self._queued_segments: set[str] | None = None

    def wait_until_consistent(self) -> None:
        """Recover the store, or wait for the worker that does. Call before the first read."""
        Retrying(retry=retry_if_exception_type(DataLossError), wait=wait_fixed(0.5))(self._recover_if_needed)

    def record_sources(self) -> None:
        """Record on every node where the posts came from. Covers imported stores and those of release 0.1.0."""
        if self._store.is_cluster and (source := self._get_topic_source()) not in self._store.read_sources():
            read_count = read_catalog(self._store).accounts.read  # first, since it lags behind the positions
            positions = self._store.get_offsets()
            offset_count = sum(position for stream, position in positions.items() if stream.startswith(KAFKA_PREFIX))
            self._store.add_sources(
                {source, *_list_sources(self._store)} | ({FILE_SOURCE} if read_count > offset_count else set())
            )

    def check_store(self) -> None:
        """The worker's periodic task. Raises NeedstreamError if a recovery would delete the only copy of a post."""
        self._recover_if_needed()
        self._clear_refill_marker()

    def _recover_if_needed(self) -> None:
        if not self._store.has_data_loss():
            return
        topic_source, ends = self._get_topic_source(), self._broker.get_topic_state("posts").ends
        deleted_count = sum(self._broker.get_first_offset("posts", partition) for partition in ends)
        with self._store.lock_for_recovery() as store:
            if store is None:
                return
            sources = _list_sources(store)
            store.add_sources(sources | {topic_source})  # the positions are cleared next
            causes = [
                f"the store holds posts from {_describe_source(source)}" for source in sorted(sources - {topic_source})
            ]
            if deleted_count:
                topic_name = self._broker.settings.get_topic_name("posts")
                causes.append(f"{topic_name} no longer retains its first {deleted_count:,} offsets")
            if causes and not self._accept_gaps:
                raise NeedstreamError(
                    f"A node of the Redis Cluster at {store.location} lost acknowledged writes, and Kafka cannot "
                    f"restore every post: {'; '.join(causes)}. Nothing has been deleted. Empty all nodes and import a "
                    "backup. Or start a worker once with --accept-gaps, which keeps the surviving posts, and then load "
                    "the others again."
                )
            store.clear_offsets()
            for entries in store.scan_versions():  # Kafka may no longer have the deletions behind the tombstones
                store.delete_versions(entries.keys() - (select_markers(entries) if causes else {}))
            reset_derived_data(store, keep_posts=bool(causes))
            # Without its cursor, the erasures topic is copied again.
            store.delete(
                [
                    *store.list_keys(f"{topic_source}/"),
                    *store.list_keys(f"{KAFKA_PREFIX}{self._broker.settings.get_topic_name('erasures')}/"),
                ]
            )
            self._restore_corrections(store)
            store.put(
                REFILL_KEY, msgspec.json.encode({f"{topic_source}/{partition}": end for partition, end in ends.items()})
            )
        log.warning(
            "A node of the Redis Cluster at %s lost acknowledged writes. Refilling the store from Kafka.%s Check the "
            "categories, curation, rankers, retention and --store-only erasures: Kafka cannot restore those.",
            self._store.location,
            f" Posts may be missing, since {'; '.join(causes)}." if causes else "",
        )

    def _restore_corrections(self, store: RedisStore) -> None:
        """The feedback topic's cursor may have survived the corrections that it covers."""
        published = []
        for record in tail_topic(self._broker.settings, "feedback"):
            with suppress(NeedstreamError):  # the replicator dead-letters it
                published.append(decode_correction(record.value))
        stored = read_stored_corrections(store)
        add_corrections(
            store, [correction for correction in get_active_corrections(published) if correction not in stored]
        )

    def _clear_refill_marker(self) -> None:
        """Delete it once the tables hold the topic up to the end offsets that it had at the reset."""
        marker = self._store.get(REFILL_KEY)
        ends = msgspec.json.decode(marker, type=dict[str, int]) if marker else None
        if ends is None or any((self._store.get_offset(stream) or 0) < end for stream, end in ends.items()):
            self._queued_segments = None
            return
        segments = set(self._store.list_segments())
        self._queued_segments = segments if self._queued_segments is None else self._queued_segments & segments
        if not self._queued_segments:
            self._store.delete([REFILL_KEY])

    def _get_topic_source(self) -> str:
        partition_state = PartitionStateStore(
            self._store, self._broker.settings.get_topic_name("posts"), self._broker.get_topic_state("posts").id
        )
        return partition_state.get_stream_name(0).rpartition("/")[0]


def _list_sources(store: RedisStore) -> set[str]:
    """Return FILE_SOURCE and kafka/TOPIC/ID for everything that is known to have filled `store`."""
    streams = store.get_offsets()
    sources = {stream.rpartition("/")[0] for stream in streams if stream.startswith(KAFKA_PREFIX)}
    if any(stream.startswith(FILE_STREAM_PREFIX) for stream in streams):
        sources.add(FILE_SOURCE)
    return sources | store.read_sources()


def _describe_source(source: str) -> str:
    return "files" if source == FILE_SOURCE else f"another topic ({source.removeprefix(KAFKA_PREFIX)})"
