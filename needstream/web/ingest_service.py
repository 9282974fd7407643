"""The API's write path: stores posts and labels texts."""

import threading
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import msgspec
import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.core.progress import discard_progress
from needstream.posts.limits import MAX_POST_CHARACTERS
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.settings import Models
from needstream.store.sqlite_store import SQLiteStore
from needstream.streaming.settings import KafkaSettings
from needstream.workspace import Workspace

if TYPE_CHECKING:
    from needstream.intent.online import CorrectedModel


MAX_TEXT_COUNT = 1_000
_MAX_REPORTED_CAUSES = 100


class IntentRequest(msgspec.Struct, forbid_unknown_fields=True):
    texts: Annotated[
        list[Annotated[str, msgspec.Meta(max_length=MAX_POST_CHARACTERS)]], msgspec.Meta(max_length=MAX_TEXT_COUNT)
    ]


class Intent(msgspec.Struct):
    positive: bool
    negative: bool
    unknown: bool
    wish: bool
    p_positive: float
    p_negative: float
    p_wish: float
    positive_words: list[str]
    negative_words: list[str]
    wish_words: list[str]


class IntentResponse(msgspec.Struct):
    model: str
    intents: list[Intent]  # in the order of the texts


class IngestResponse(msgspec.Struct):
    """read = accepted + duplicate + skipped + rejected. With Kafka, the workers detect duplicates later."""

    read: int
    accepted: int
    duplicate: int
    skipped: dict[str, int]
    rejected: int
    causes: list[str]  # of the first rejections


class IngestService:
    """Handles one request at a time, because the models are not thread-safe. Read requests are not blocked."""

    def __init__(self, workspace: Workspace, kafka: KafkaSettings) -> None:
        self._store, self._kafka, self._lock = workspace.store, kafka, threading.Lock()
        self._model: CorrectedModel | None = None

    def label_texts(self, texts: list[str]) -> IntentResponse:
        """Label `texts` with the workspace's intent model and its corrections."""
        from needstream.intent.labels import round_probabilities
        from needstream.intent.online import load_store_model
        from needstream.text.cleaning import clean_text

        with self._lock:
            model = self._model = load_store_model(self._store, previous=self._model)
            labels = model.label(clean_text(pl.Series(texts, dtype=pl.String)))
        return IntentResponse(model.version, msgspec.convert(round_probabilities(labels).to_dicts(), list[Intent]))

    def add_posts(self, body: bytes) -> IngestResponse:
        """Add the posts in `body`, a message of the posts topic. Blocks until the store or Kafka has them."""
        from needstream.posts.identity import OccurrenceCounter
        from needstream.posts.messages import build_message_rows, decode_messages
        from needstream.posts.schema import DELETED, NO_TEXT

        # Identical rows are numbered per request, as in a file, so that a retry is idempotent.
        with closing(OccurrenceCounter()) as occurrences:
            batch = decode_messages([body], ["the request"], datetime.now(UTC), occurrence_counter=occurrences)
        rows = build_message_rows(batch)
        causes = [f"{row.place}: {row.cause}" for row in batch.rejected]
        if causes and len(causes) == batch.read:
            raise NeedstreamError(f"No post could be read. {causes[0]}.")
        write_rows = self._store_posts if isinstance(self._store, SQLiteStore) else self._publish_posts
        with self._lock:
            written = write_rows(rows) if rows.height else IngestResponse(0, 0, 0, {}, 0, [])
        # `written` counts the deletions and skipped edits a second time.
        resent_counts = Counter({DELETED: batch.deletions.height, NO_TEXT: batch.skipped_edits.height})
        skipped = batch.skipped + Counter(written.skipped) - resent_counts
        return IngestResponse(
            read=batch.read,
            accepted=written.accepted,
            duplicate=written.duplicate,
            skipped=dict(skipped),
            rejected=len(causes) + written.rejected,
            causes=(causes + written.causes)[:_MAX_REPORTED_CAUSES],
        )

    def _store_posts(self, posts: pl.DataFrame) -> IngestResponse:
        """Store `posts` without scoring: one late post can invalidate five years of forecasts.

        Each forecast is recomputed when it is next requested.
        """
        from needstream.ingest.file_loader import load_posts

        with Workspace(self._store.location) as workspace:
            result = load_posts(workspace.store, posts, DEFAULT_OPTIONS, [], Models(), 1, discard_progress)
        counts, causes = result.accounts, result.rejected["cause"].to_list()
        return IngestResponse(
            counts.read, counts.counted, counts.duplicate, counts.skipped, counts.dead_lettered, causes
        )

    def _publish_posts(self, posts: pl.DataFrame) -> IngestResponse:
        from needstream.streaming.sending import send_posts

        result = send_posts(posts, self._kafka)
        causes = [cause for _, cause in result.first_rejected]
        return IngestResponse(posts.height, result.sent, 0, result.skipped, result.rejected, causes)
