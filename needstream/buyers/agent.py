"""The agent that publishes likely buyers. It profiles people, so only its own command starts it."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime

import polars as pl

from needstream.aggregates.catalog import read_catalog, retry_on_conflict
from needstream.aggregates.erasures import Erasure, Erasures
from needstream.aggregates.identity import compute_author_digest, hash_author_digests
from needstream.aggregates.removals import compute_quote_digest, read_removal_records
from needstream.buyers.histories import HISTORY_DURATION, add_history_columns
from needstream.buyers.mentions import find_mentions
from needstream.buyers.messages import BUYERS_TOPIC, BuyerMessage, format_buyer_key
from needstream.buyers.model import BASIS_DESCRIPTIONS, BuyersModel, score_authors
from needstream.buyers.repository import Checkpoint, CheckpointRepository, MentionRepository, PublishedBuyers
from needstream.core.errors import NeedstreamError
from needstream.posts.messages import decode_messages
from needstream.store.connection import open_store
from needstream.store.settings import Category, ExtractionSettings, read_settings
from needstream.streaming.agent import handle_sequentially
from needstream.streaming.deployment import Binding, bind_and_monitor
from needstream.streaming.erasures import decode_erasure
from needstream.streaming.records import Batch, Record, format_origin
from needstream.streaming.service import Service
from needstream.streaming.settings import KafkaSettings, ServiceSettings
from needstream.streaming.topic_reader import Fingerprint, TopicReader, TruncationDetector, is_batch_truncated
from needstream.streaming.topics import TOPICS

log = logging.getLogger(__name__)
DEFAULT_METRICS_PORT = 9467


class BuyersAgent:
    """Consumes the posts topic in its own consumer group. The worker dead-letters invalid posts.

    Without `categories`, it uses the workers' categories and pinned default category, as they are stored at startup.
    If Kafka truncates a partition, it reads that partition again from the start, which is idempotent.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        settings: ServiceSettings,
        redis: str,
        categories: Sequence[Category],
        model: BuyersModel,
    ) -> None:
        self._repository, self._model = MentionRepository(redis), model
        self._store = open_store(redis, create=True)
        worker_settings = read_settings(self._store) or ExtractionSettings()
        self._categories = categories or worker_settings.categories
        self._default_category = worker_settings.default_category or "posts"
        self._default_is_pinned = worker_settings.default_is_pinned and not categories
        self.service = Service("buyers-agent", "posts", kafka, settings, DEFAULT_METRICS_PORT)
        self._binding_task = bind_and_monitor(self.service.broker, self._store, reads_posts=True)
        self._secret = Binding(self.service.broker, self._store).require_deployment().secret
        self.service.broker.create_topics([TOPICS["posts"], TOPICS["erasures"], BUYERS_TOPIC])
        self._erasure_reader = TopicReader(self.service.broker, "erasures")
        self._detector = TruncationDetector(self.service.broker, "posts")
        self._checkpoints = CheckpointRepository(self._store, kafka.get_group_id(self.service.role))
        self._reread_ends: dict[int, int] = {}  # by partition, the position before the last truncation
        self._published = PublishedBuyers(self.service.broker)
        self._checked_removal_table: str | None = None  # the `Catalog.erased` that the topic was last compared with
        self._erasures = Erasures()
        self._applied_erasures: list[Erasure] = []
        self._pending_erasures: list[Erasure] = []
        self._has_logged_old_posts = False

    def run(self) -> None:
        log.info(BASIS_DESCRIPTIONS[self._model.basis])
        with closing(self._store):
            self.service.run(handle_sequentially(self._handle_batch), [self._binding_task])

    def _handle_batch(self, batch: Batch) -> int | None:
        self.service.retry_with_backoff(self._apply_erasures)
        self.service.retry_with_backoff(retry_on_conflict, self._store, self._apply_store_removals)
        retry, partition = self.service.retry_with_backoff, batch.partition
        checkpoint = retry(self._checkpoints.read_checkpoint, partition) or Checkpoint(batch.start)
        if batch.start > checkpoint.next_offset:  # for example, a rewind that the consumer group has not committed
            return checkpoint.next_offset
        if retry(is_batch_truncated, self._detector, batch, checkpoint.fingerprint):
            log.warning("Kafka has lost the end of partition %d of the posts topic. Reading it again.", partition)
            retry(self._checkpoints.write_checkpoint, partition, Checkpoint(0))
            self._reread_ends[partition] = batch.start
            return 0
        fingerprint = checkpoint.fingerprint
        if batch.records:
            self._process_records(batch.records)
            fingerprint = Fingerprint.from_record(batch.records[-1])
            if batch.start < self._reread_ends.get(partition, 0):
                self._checked_removal_table = None  # a message in another partition may have deleted a reread post
        if batch.end != batch.start:
            retry(self._checkpoints.write_checkpoint, partition, Checkpoint(batch.end, fingerprint))
        return None

    def _process_records(self, records: Sequence[Record]) -> None:
        now = datetime.now(UTC)
        decoded = decode_messages([record.value for record in records], list(map(format_origin, records)), now)
        posts = decoded.posts
        recent_posts = posts.filter(pl.col("date") > now - HISTORY_DURATION)
        if recent_posts.height < posts.height and not self._has_logged_old_posts:
            log.info("Posts that are over 60 days old are skipped.")
            self._has_logged_old_posts = True
        if decoded.deletions.height:
            self.service.retry_with_backoff(self._apply_deletions, decoded.deletions)
            recent_posts = recent_posts.filter(~_match_deletions(recent_posts, decoded.deletions))
        recent_posts = self._erasures.exclude_erased(recent_posts)
        mentions = find_mentions(
            recent_posts,
            self._categories,
            self._default_category,
            self._model.relevance,
            default_is_pinned=self._default_is_pinned,
        )
        if mentions.height:
            self.service.retry_with_backoff(self._add_mentions, mentions)

    def _add_mentions(self, mentions: pl.DataFrame) -> None:
        mentions = mentions.with_columns(self._hash_authors(map(compute_author_digest, mentions["author"])))
        self._repository.save_mentions(mentions)
        self._publish_scores(mentions, self._repository.load_mentions(mentions["author"].unique().to_list()))

    def _apply_erasures(self) -> None:
        for record in self._erasure_reader.read_new_records():
            with suppress(NeedstreamError):  # the worker reports it
                self._pending_erasures += filter(None, [decode_erasure(record.value, self._secret)])
        author_key = self._repository.get_author_key(self._secret)
        if author_key != self._erasures.author_key:  # Redis has lost the author key that release 0.1.0 stored
            self._pending_erasures, self._applied_erasures = [*self._applied_erasures, *self._pending_erasures], []
            self._erasures = Erasures(author_key=author_key)
        if self._pending_erasures:
            new_erasures = Erasures().merge_erasures(self._pending_erasures, author_key)
            author_hashes = [
                f"{value:016x}"
                for value in {*new_erasures.authors, *(value for value, _ in new_erasures.scoped_authors)}
            ]
            post_mentions = self._repository.load_post_mentions(post_id for post_id, _ in new_erasures.posts)
            mentions = pl.concat([post_mentions, self._repository.load_mentions(author_hashes, max_posts=0)])
            self._withdraw_mentions(
                _select_erased(mentions, new_erasures), _select_erased(self._published.read_current(), new_erasures)
            )
            self._erasures = self._erasures.merge_erasures(self._pending_erasures, author_key)
            self._applied_erasures += self._pending_erasures
            self._pending_erasures = []

    def _apply_deletions(self, deletions: pl.DataFrame) -> None:
        mentions = self._repository.load_post_mentions(deletions["id"])
        if (deleted := mentions.filter(_match_deletions(mentions, deletions))).height:
            self._withdraw_mentions(deleted, deleted)

    def _apply_store_removals(self) -> None:
        """Withdraw the messages whose post the workers have erased or deleted, which needs no buyers data in Redis."""
        if (catalog := read_catalog(self._store)).erased == self._checked_removal_table:
            return
        removed, published = set(read_removal_records(self._store, catalog)["quote"]), self._published.read_current()
        is_removed = [
            any(compute_quote_digest(name, source, post_id) in removed for name in {category, *catalog.tables})
            for category, source, post_id in published.select("category", "source", "id").iter_rows()
        ]
        published = published.filter(pl.Series(is_removed, dtype=pl.Boolean))
        mentions = self._repository.load_post_mentions(published["id"]).join(published, on=["source", "id"], how="semi")
        self._withdraw_mentions(mentions, published)
        self._checked_removal_table = catalog.erased

    def _withdraw_mentions(self, mentions: pl.DataFrame, published: pl.DataFrame) -> None:
        """Delete `mentions`, and republish the messages of their authors and of the authors in `published`."""
        changed = pl.concat([frame.select("category", "author") for frame in (mentions, published)])
        remaining = self._repository.load_mentions(changed["author"].unique().to_list()).join(
            mentions, on=["source", "id"], how="anti"
        )
        self._publish_scores(changed, remaining)  # before the deletion, so that it is retried after a crash
        self._repository.delete_mentions(mentions)

    def _hash_authors(self, digests: Iterable[str]) -> pl.Series:
        hashes = hash_author_digests(digests, self._erasures.author_key)
        return pl.Series("author", [f"{value:016x}" for value in hashes], pl.String)

    def _publish_scores(self, changed: pl.DataFrame, mentions: pl.DataFrame) -> None:
        """For each author and category in `changed`, publish the score from `mentions`, or a tombstone."""
        authors = changed.select("category", "author").unique(maintain_order=True)
        messages: dict[bytes, bytes | None] = {format_buyer_key(*author).encode(): None for author in authors.rows()}
        mentions = mentions.join(authors, on=authors.columns, how="semi", maintain_order="left")
        if mentions.height:
            scores = score_authors(self._model, add_history_columns(mentions)).filter(pl.col("left_out").is_null())
            fields = [name for name in BuyerMessage.__struct_fields__ if name in scores.columns]
            messages.update(BuyerMessage(**row).encode() for row in scores.select(fields).iter_rows(named=True))
        self.service.publish("buyers", list(messages.items()))


def _select_erased(rows: pl.DataFrame, erasures: Erasures) -> pl.DataFrame:
    """Return the `rows` that match `erasures`. Their `author` column holds hexadecimal hashes."""
    authors = pl.Series("author", [int(author, 16) for author in rows["author"]], pl.UInt64)
    return rows.filter(rows.with_columns(authors, url=pl.lit(None, pl.String)).select(erasures.is_erased).to_series())


def _match_deletions(rows: pl.DataFrame, deletions: pl.DataFrame) -> pl.Series:
    """Return whether each row is deleted. Without a source, an id is unique only within its date."""
    key = pl.struct("source", "id", pl.when(pl.col("source") == "").then(pl.col("date").dt.epoch()))
    deleted = set(deletions.select(key.struct.unnest()).iter_rows())
    return pl.Series([row in deleted for row in rows.select(key.struct.unnest()).iter_rows()], dtype=pl.Boolean)
