"""The worker: reads posts, stores their aggregates, and publishes intents, dead letters and windows."""

import logging
from collections.abc import Sequence
from functools import partial

from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.ingest.extractor import Extractor, open_extractor
from needstream.store.protocol import Store
from needstream.store.settings import Category, Models, get_category_settings, pin_default_category, restore_categories
from needstream.streaming.dead_letters import migrate_replay_cursor
from needstream.streaming.deployment import Binding, Deployment, create_binding_monitor
from needstream.streaming.ingestor import PostIngestor
from needstream.streaming.month_close import MonthCloser
from needstream.streaming.partition_state import PartitionStateStore
from needstream.streaming.recovery import StoreRecovery
from needstream.streaming.redis_monitor import create_redis_monitor, open_shared_store
from needstream.streaming.service import PeriodicTask, Service
from needstream.streaming.settings import ClosingSettings, KafkaSettings, ServiceSettings

log = logging.getLogger(__name__)
DEFAULT_METRICS_PORT = 9464
DEFAULT_CATEGORY = "posts"


def run_worker(
    workspace: str,
    kafka: KafkaSettings,
    settings: ServiceSettings,
    closing: ClosingSettings,
    models: Models,
    categories: Sequence[Category] = (),
    default_category: str | None = None,
    *,
    accept_gaps: bool = False,
) -> None:
    """Ingest the posts topic into a Redis store. Blocks until SIGTERM, SIGINT or `settings.stopping`.

    Args:
        workspace: The Redis URL of the store that all workers share.
        kafka: The connection and the topic prefix.
        settings: The metrics address and the timeouts.
        closing: When months close.
        models: The extraction models, which must match those that filled the store.
        categories: Categories to add to those of the deployment.
        default_category: The category of posts that name none.
        accept_gaps: Continue when Kafka no longer has offsets that the store lacks.

    Raises:
        NeedstreamError: A server is unavailable at start-up, the topics are bound to another store, the settings
            conflict with the store's, or offsets are missing and `accept_gaps` is False.

    Examples:
        >>> settings, closing = needstream.ServiceSettings(), needstream.ClosingSettings()
        >>> needstream.run_worker(redis_url, kafka, settings, closing, needstream.Models())  # doctest: +SKIP
    """
    store = open_shared_store(workspace)
    service = Service("worker", "posts", kafka, settings, DEFAULT_METRICS_PORT)
    recovery = StoreRecovery(store, service.broker, accept_gaps)
    recovery.wait_until_consistent()
    binding = Binding(service.broker, store, reads_posts=True)
    deployment = binding.bind_store(accept_new_kafka=accept_gaps)
    service.broker.create_topics()
    migrate_replay_cursor(service.broker)
    service.topic_id = service.broker.get_topic_state("posts").id
    partition_state = PartitionStateStore(store, kafka.get_topic_name("posts"), service.topic_id, accept_gaps)
    partition_state.register_topic_id()
    recovery.record_sources()
    extractor = _open_shared_extractor(store, deployment, models, categories, default_category)
    category_settings = get_category_settings(extractor.settings)
    binding.bind_store(accept_copy=False, category_settings=category_settings)
    log.info(category_settings.describe_rules())
    ingestor = PostIngestor(service, store, partition_state, extractor)
    month_closer = MonthCloser(
        store,
        closing,
        is_leader=lambda: 0 in service.partitions,
        read_progress=lambda: partition_state.read_progress(service.get_topic_state()),
        publish_windows=partial(service.publisher.publish, "windows"),
        has_scorer_lag=lambda: any(service.broker.get_lag("scorer", "windows").values()),
        raise_if_stopping=service.raise_if_stopping,
    )
    tasks = [
        create_redis_monitor(store),
        create_binding_monitor(binding),  # a standby gets no batches, so the ingestor's check never runs there
        PeriodicTask(recovery.check_store),
        PeriodicTask(month_closer.run_once, 0.5),
    ]
    service.run(ingestor.handle_round, tasks)


def _open_shared_extractor(
    store: Store, deployment: Deployment, models: Models, categories: Sequence[Category], default_category: str | None
) -> Extractor:
    """Add this worker's categories to the deployment's. They never end or rename the default category."""
    try:
        restore_categories(store, deployment.category_settings)
    except NeedstreamError as error:
        if isinstance(error, ServiceUnavailableError):
            raise
        raise NeedstreamError(
            f"{error} The other definition is the deployment's; `needstream bind --reset-categories` drops it."
        ) from error
    stored = pin_default_category(store, default_category, DEFAULT_CATEGORY, defines_categories=bool(categories))
    if (stored.categories or stored.default_is_pinned) and (added := set(categories) - set(stored.categories)):
        names = ", ".join(sorted(category.name for category in added))
        log.warning(
            "New categories cover only the posts that are read from now on: %s. Send the earlier ones again.", names
        )
    return open_extractor(store, models, categories, default_category or stored.default_category or DEFAULT_CATEGORY)
