"""The state that a running worker reloads: settings, erasures, retention and the corrected intent model."""

import logging
import time

import polars as pl

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasures, read_erasures
from needstream.ingest.extractor import Extractor
from needstream.intent.labels import round_probabilities
from needstream.intent.loading import load_intent_model
from needstream.intent.online import CorrectedModel, load_store_model
from needstream.store.corrections import Correction, add_corrections, decode_correction
from needstream.store.keys import SETTINGS_KEY
from needstream.store.protocol import Store
from needstream.store.settings import get_category_settings, reconcile_settings, restore_categories
from needstream.streaming import metrics
from needstream.streaming.deployment import Binding, Deployment
from needstream.streaming.erasures import ErasureReplicator
from needstream.streaming.messages import IntentMessage
from needstream.streaming.partition_state import PartitionStateStore
from needstream.streaming.replicator import TopicReplicator
from needstream.streaming.service import Service
from needstream.text.cleaning import clean_posts

log = logging.getLogger(__name__)

REFRESH_INTERVAL_SECONDS = 1


class IntentLabeller:
    """Every worker learns the stored corrections in their order, so all reach the same model."""

    def __init__(self, model_name: str | None) -> None:
        self._model_name = model_name
        self.model = CorrectedModel(load_intent_model(model_name))  # loaded at start-up, before the first round

    def sync_corrections(self, store: Store) -> None:
        previous_version = self.model.version
        self.model = load_store_model(store, self._model_name, previous=self.model)
        if self.model.version != previous_version:
            log.info("Intent labels now come from %s.", self.model.version)

    def build_messages(self, posts: pl.DataFrame) -> list[tuple[bytes, bytes]]:
        labels = self.model.label(clean_posts(posts))
        for label in ("positive", "negative", "unknown", "wish"):
            metrics.INTENTS.labels(label).inc(int(labels[label].sum()))
        rows = posts.select("id", "source", "date", "category", "product").hstack(labels)
        rows = round_probabilities(rows).with_columns(model=pl.lit(self.model.version))
        return [IntentMessage(**row).encode() for row in rows.iter_rows(named=True)]


class WorkerRuntimeState:
    def __init__(
        self, service: Service, store: Store, partition_state: PartitionStateStore, extractor: Extractor
    ) -> None:
        self.extractor = extractor
        self.labeller = IntentLabeller(extractor.settings.models.intent_model)
        self.erasures = Erasures()
        self.retention_start_month = 0
        self._service, self._store, self._partition_state = service, store, partition_state
        self._erasure_replicator = ErasureReplicator(service, store)
        self._feedback = TopicReplicator(service, store, "feedback", decode_correction, self._store_corrections)
        self._binding = Binding(service.broker, store, reads_posts=True)
        self._stored_settings: bytes | None = None
        self._next_refresh_at = 0.0

    def refresh(self) -> None:
        """Call before each round. An emptied store gets its settings and erasures back before it gets a post."""
        stored = self._store.get(SETTINGS_KEY)
        is_changed = stored is None or stored != self._stored_settings
        if not is_changed and time.monotonic() < self._next_refresh_at:
            return
        deployment = self._binding.bind_store(accept_copy=False)
        if is_changed or deployment.category_settings != get_category_settings(self.extractor.settings):
            self._sync_settings(deployment)
            self._partition_state.register_topic_id()
            self._stored_settings, self._next_refresh_at = stored, 0
        self._erasure_replicator.copy_erasures(deployment.secret)
        self.erasures, self.retention_start_month = (
            read_erasures(self._store),
            read_catalog(self._store).retention_start_month,
        )
        if 0 in self._service.partitions:  # two workers at once could copy a correction twice
            self._feedback.sync_to_store()
        self.labeller.sync_corrections(self._store)
        versions = self.extractor.settings.versions | {"intent": self.labeller.model.version}
        metrics.MODEL.info({step.replace(" ", "_"): version for step, version in versions.items()})
        self._next_refresh_at = time.monotonic() + REFRESH_INTERVAL_SECONDS

    def has_replaced_store(self) -> bool:
        """Return `Binding.has_replaced_store`, as of the last `refresh`."""
        return self._binding.has_replaced_store()

    def _sync_settings(self, deployment: Deployment) -> None:
        """Merge this worker's, the store's and the deployment's settings, and write the result to all three."""
        previous = self.extractor.settings
        reconcile_settings(self._store, previous)  # first, so that an emptied store gets the previous author key
        restore_categories(self._store, deployment.category_settings)
        self.extractor.settings = reconcile_settings(self._store, previous)
        merged = get_category_settings(self.extractor.settings)
        self._binding.bind_store(accept_copy=False, category_settings=merged)
        if merged != get_category_settings(previous):
            log.warning("Another process changed the categories. %s", merged.describe_rules())

    def _store_corrections(self, corrections: list[Correction]) -> None:
        add_corrections(self._store, corrections)
        metrics.CORRECTIONS.inc(len(corrections))
