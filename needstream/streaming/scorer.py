"""The scorer: reads windows, stores their forecasts, and publishes forecasts and alerts."""

import time
from contextlib import suppress

import msgspec

from needstream.aggregates.catalog import ConcurrentModificationError, read_catalog
from needstream.core.months import parse_month
from needstream.forecast.curation import read_curation
from needstream.forecast.jobs import create_window_job, list_forecast_months
from needstream.forecast.repository import read_latest_revisions, save_forecast
from needstream.forecast.scorer import Scorer
from needstream.store.protocol import Store
from needstream.streaming import metrics
from needstream.streaming.agent import handle_sequentially
from needstream.streaming.dead_letters import publish_dead_letters
from needstream.streaming.deployment import bind_and_monitor
from needstream.streaming.messages import WindowMessage
from needstream.streaming.outbox import Outbox
from needstream.streaming.records import Batch
from needstream.streaming.redis_monitor import create_redis_monitor, open_shared_store
from needstream.streaming.service import Service
from needstream.streaming.settings import KafkaSettings, ServiceSettings

DEFAULT_METRICS_PORT = 9465
RECONCILE_INTERVAL_SECONDS = 2


def run_scorer(workspace: str, kafka: KafkaSettings, settings: ServiceSettings) -> None:
    """Score the windows that the workers publish. Blocks until SIGTERM, SIGINT or `settings.stopping`.

    Args:
        workspace: The Redis URL of the workers' store.
        kafka: The connection and the topic prefix.
        settings: The metrics address and the timeouts.

    Raises:
        NeedstreamError: A server is unavailable at start-up, or the topics are bound to another store.

    Examples:
        >>> needstream.run_scorer(redis_url, kafka, needstream.ServiceSettings())  # doctest: +SKIP
    """
    store = open_shared_store(workspace)
    service = Service("scorer", "windows", kafka, settings, DEFAULT_METRICS_PORT)
    binding_monitor = bind_and_monitor(service.broker, store)
    service.broker.create_topics()
    service.run(
        handle_sequentially(_WindowHandler(service, store).handle_batch), [create_redis_monitor(store), binding_monitor]
    )


class _WindowHandler:
    def __init__(self, service: Service, store: Store) -> None:
        self._service, self._store = service, store
        self._scorer = Scorer(store)
        self._outbox = Outbox(service, store, self._scorer)
        self._reconciled_at = 0.0

    def handle_batch(self, batch: Batch) -> int | None:
        """A lost batch needs no handling: the leader republishes the windows that are still due."""
        service, windows = self._service, set()
        for record in batch.records:
            try:
                window = msgspec.json.decode(record.value or b"", type=WindowMessage)
                windows.add((window.category, parse_month(window.month)))
            except (ValueError, RecursionError) as error:
                service.retry_with_backoff(
                    publish_dead_letters, service.publisher, [(record, f"Not a window: {error}")]
                )
        for category, month in sorted(windows):
            if service.stopping.is_set() or batch.partition not in service.partitions:
                return batch.start
            with suppress(ConcurrentModificationError):  # the newer tables get a window of their own
                service.retry_with_backoff(self._score_window, category, month)
            service.health.record_progress()
        if batch.partition == 0 and time.monotonic() - self._reconciled_at >= RECONCILE_INTERVAL_SECONDS:
            service.retry_with_backoff(self._outbox.reconcile)
            self._reconciled_at = time.monotonic()
        return None

    def _score_window(self, category: str, month: int) -> None:
        self._outbox.read_published()
        catalog, latest = read_catalog(self._store), read_latest_revisions(self._store, category).get(month)
        if month < catalog.retention_start_month or month not in list_forecast_months(catalog, category):
            return
        revision = max(self._outbox.get_next_revision(category, month), latest.revision + 1 if latest else 1)
        job = create_window_job(catalog, read_curation(self._store), category, month, revision)
        if not latest or latest.signature != job.signature:
            with metrics.STAGE_SECONDS.labels("score").time():
                save_forecast(self._store, self._scorer.score(job), job.signature)
        self._outbox.publish(category, month)
