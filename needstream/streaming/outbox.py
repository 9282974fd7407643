"""Reconciles the forecasts and alerts topics with the store.

A forecast is stored first and published from the store. Comparing the store with the topic repairs a crash in
between, a late write by a paused scorer, and a store that was emptied and refilled.
"""

import hashlib
import logging
import zlib
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from needstream.aggregates.catalog import Catalog, ConcurrentModificationError, read_catalog
from needstream.alerts.bursts import find_bursts
from needstream.core.months import format_month, parse_month
from needstream.forecast.jobs import list_forecast_months
from needstream.forecast.records import Forecast
from needstream.forecast.repository import (
    ExampleFilter,
    LatestRevision,
    compute_example_digest,
    iterate_quotes,
    read_forecast,
    read_latest_revisions,
    save_forecast,
)
from needstream.forecast.scorer import Scorer
from needstream.store.keys import KAFKA_PREFIX
from needstream.store.protocol import Store, update_blob
from needstream.streaming import metrics
from needstream.streaming.messages import format_alert_key, format_forecast_key
from needstream.streaming.service import Service
from needstream.streaming.topic_reader import TopicReader

log = logging.getLogger(__name__)


class _Revision(msgspec.Struct):
    revision: int


@dataclass(frozen=True)
class _PublishedState:
    """The highest revision under one key, and checksums of its message and of the key's last message."""

    revision: int = 0
    highest_checksum: int | None = None
    last_checksum: int | None = None


@dataclass(frozen=True)
class _QuotedPosts:
    """The last message under one key, with a digest of each post that it quotes."""

    category: str
    month: int
    digests: frozenset[int]


class Outbox:
    def __init__(self, service: Service, store: Store, scorer: Scorer) -> None:
        self._service, self._store, self._scorer = service, store, scorer
        self._forecasts, self._alerts = TopicReader(service.broker, "forecasts"), TopicReader(service.broker, "alerts")
        self._published: dict[bytes, _PublishedState] = {}
        self._checked: dict[bytes, tuple[LatestRevision, _PublishedState]] = {}
        self._quoted: dict[bytes, _QuotedPosts] = {}
        self._removed: tuple[str | None, frozenset[int]] = None, frozenset()  # a `Catalog.erased` and its digests
        self._alert_offsets: dict[str, tuple[int, int]] = {}  # (partition, offset) by key digest
        self._generation: int | None = None

    def read_published(self) -> None:
        """Read the forecasts topic. Call before reading the store, so that the store's state is never the older."""
        for record in self._forecasts.read_new_records(self._clear_topic_state):
            key = record.key or b""
            published = self._published.get(key, _PublishedState())
            if record.value is None:  # the revision is kept, so that a forecast that returns gets a higher one
                self._published[key] = _PublishedState(published.revision)
                self._quoted.pop(key, None)
                continue
            with suppress(msgspec.DecodeError, ValueError):  # another producer's message
                forecast = msgspec.json.decode(record.value, type=Forecast)
                digests = frozenset(map(compute_example_digest, iterate_quotes(forecast)))
                self._quoted[key] = _QuotedPosts(forecast.category, parse_month(forecast.month), digests)
            with suppress(msgspec.DecodeError):
                revision, checksum = (
                    msgspec.json.decode(record.value, type=_Revision).revision,
                    zlib.crc32(record.value),
                )
                if revision > published.revision:
                    self._published[key] = _PublishedState(revision, checksum, checksum)
                else:  # two different values with one revision invalidate both
                    is_conflict = revision == published.revision and checksum != published.highest_checksum
                    self._published[key] = _PublishedState(
                        published.revision, None if is_conflict else published.highest_checksum, checksum
                    )

    def get_next_revision(self, category: str, month: int) -> int:
        return self._published.get(_encode_key(category, month), _PublishedState()).revision + 1

    def publish(self, category: str, month: int) -> None:
        latest = read_latest_revisions(self._store, category).get(month)
        forecast = latest and read_forecast(self._store, category, month, latest.revision)
        if not latest or not forecast:
            return
        key, value = _encode_key(category, month), msgspec.json.encode(forecast)
        published = self._published.get(key, _PublishedState())
        if published.last_checksum == published.highest_checksum == zlib.crc32(value):
            self._checked[key] = latest, published
            return
        if forecast.revision <= published.revision and published.highest_checksum != zlib.crc32(value):
            forecast = msgspec.structs.replace(forecast, revision=published.revision + 1)
            save_forecast(self._store, forecast, latest.signature, renumber=True)
        self._service.publisher.publish("forecasts", [(key, msgspec.json.encode(forecast))])
        metrics.FORECASTS.inc()
        metrics.LAST_FORECAST.set_to_current_time()
        log.info("Published revision %d of the forecast for %s.", forecast.revision, forecast.month)

    def reconcile(self) -> None:
        self.read_published()
        catalog = read_catalog(self._store)
        for category in {*catalog.tables, *(quoted.category for quoted in self._quoted.values())}:
            self._reconcile_category(catalog, category)
        if catalog.generation != self._generation:
            self._publish_alerts()
            self._generation = catalog.generation

    def _reconcile_category(self, catalog: Catalog, category: str) -> None:
        """Publish the stored forecasts, and withdraw with a tombstone those that no longer exist.

        A month that this store has never scored may be waiting for a refill. Its message stays, unless it quotes a
        post that the store knows to be removed.
        """
        stored, current_months = (
            read_latest_revisions(self._store, category),
            set(list_forecast_months(catalog, category)),
        )
        closed_months = range(catalog.retention_start_month, (catalog.closed or 0) + 1)  # earlier forecasts are final
        ended_months = {month for month in stored if month in closed_months and month not in current_months}
        for month, latest in stored.items():
            key = _encode_key(category, month)
            if month not in ended_months and self._checked.get(key) != (latest, self._published.get(key)):
                self.publish(category, month)
        tombstones = [
            (key, None)
            for key, quoted in self._quoted.items()
            if quoted.category == category
            and (
                quoted.month in ended_months
                or (quoted.month not in stored and not quoted.digests.isdisjoint(self._read_removed_digests(catalog)))
            )
        ]
        self._service.publisher.publish("forecasts", tombstones)

    def _read_removed_digests(self, catalog: Catalog) -> frozenset[int]:
        if self._removed[0] != catalog.erased:
            with suppress(ConcurrentModificationError):  # the next `reconcile` reads the newer catalog
                self._removed = catalog.erased, ExampleFilter.from_store(self._store, catalog).erased
        return self._removed[1]

    def _clear_topic_state(self) -> None:
        self._published.clear()
        self._quoted.clear()

    def _publish_alerts(self) -> None:
        """Publish each need at most once a month. A month that already has a forecast is only being refilled."""
        alerted = self._read_alert_digests()
        messages = [
            (key, msgspec.json.encode(burst))
            for burst in find_bursts(self._store, self._scorer)
            if _digest_key(key := format_alert_key(burst).encode()) not in alerted
            and _encode_key(burst.category, parse_month(burst.month)) not in self._published
        ]
        if messages:
            self._service.publisher.publish("alerts", messages)
            self._read_alert_digests()  # stores their offsets

    def _read_alert_digests(self) -> set[str]:
        """Return the key digests of the alerts that are on the topic or have expired from it.

        The store keeps each alert's offset, which distinguishes an expired alert from one that Kafka lost.
        """
        broker = self._service.broker
        for record in self._alerts.read_new_records(self._alert_offsets.clear):
            self._alert_offsets[_digest_key(record.key or b"")] = record.partition, record.offset
        stored = update_blob(
            self._store,
            f"{KAFKA_PREFIX}{broker.settings.get_topic_name('alerts')}/{self._alerts.topic_id}/published",
            lambda blob: msgspec.json.decode(blob or b"{}", type=dict[str, tuple[int, int]]),
            lambda offsets: offsets | self._alert_offsets,
        )
        missing = {digest: location for digest, location in stored.items() if digest not in self._alert_offsets}
        partitions = {partition for partition, _ in missing.values()}
        first_offsets = {partition: broker.get_first_offset("alerts", partition) for partition in partitions}
        expired = {digest for digest, (partition, offset) in missing.items() if offset < first_offsets[partition]}
        return expired | self._alert_offsets.keys()


def _digest_key(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:16]


def _encode_key(category: str, month: int) -> bytes:
    return format_forecast_key(category, format_month(month)).encode()
