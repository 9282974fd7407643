"""Turns a batch of posts into rows: one per post and category, with its keyphrases and signals."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np
import polars as pl

from needstream.aggregates.catalog import IngestCounts
from needstream.aggregates.deduplication import ARRIVAL_SCHEMA, mark_uncounted
from needstream.aggregates.identity import MONTH, compute_text_fingerprints, hash_authors
from needstream.aggregates.tables import Segment
from needstream.posts.categories import select_target_sentences
from needstream.posts.identity import SHARED_ID, compute_legacy_keys, compute_post_keys, compute_versions
from needstream.posts.schema import NO_CATEGORY, POST_SCHEMA, PostBatch
from needstream.signals.family import TaggedBatch
from needstream.signals.profiles import load_families, load_profile_tagger
from needstream.store.protocol import Store
from needstream.store.settings import Category, ExtractionSettings, Models, read_settings, reconcile_settings
from needstream.text.keyphrases import RULES_VERSION, extract_keyphrases
from needstream.text.tokens import tokenize

SOURCE_COLUMNS = ("post", "version", "month", *(name for name in POST_SCHEMA if name not in ("title", "edited_at")))


class Extractor:
    """Loads the models in `settings`. The attribute `settings` adds their versions."""

    def __init__(self, settings: ExtractionSettings) -> None:
        models = settings.models
        self._tagger = load_profile_tagger(models.profile, models.pipeline)
        self._families = load_families(
            models.profile or "default", models.intent_model, models.signal_models, models.corrections
        )
        versions = {"keyphrase rules": RULES_VERSION, "tagger": self._tagger.version}
        versions |= {f"{family.name} signals": family.version for family in self._families}
        self.settings = msgspec.structs.replace(settings, versions=versions)

    def extract(self, batch: PostBatch, *, stored_before: bool = False) -> Segment:
        """With `stored_before`, return only the counts: the store already has the rows of `batch`."""
        return self.extract_batches([batch], stored_before=stored_before)[0]

    def extract_batches(self, batches: Sequence[PostBatch], *, stored_before: bool = False) -> list[Segment]:
        """Return a segment per batch, paying the fixed cost of extraction once."""
        posts = pl.concat([batch.posts for batch in batches], rechunk=True)
        targets = select_target_sentences(
            posts,
            self.settings.categories,
            self.settings.default_category,
            default_is_pinned=self.settings.default_is_pinned,
        )
        posts = posts[targets["row"]]
        posts = posts.with_columns(compute_versions(posts))
        rows = posts.with_columns(
            compute_post_keys(posts, SHARED_ID),
            compute_legacy_keys(posts),
            hash_authors(posts["author"].to_list(), self.settings.author_key),
            targets["category"],
            targets["text"],
            month=MONTH,
        )
        rows = rows.clear() if stored_before else rows
        rows = self.extract_features(rows).with_columns(rows["legacy_post"])
        batch_starts = np.cumsum([0, *(batch.posts.height for batch in batches)])
        boundaries = np.searchsorted(targets["row"], batch_starts).tolist()
        segments = []
        for batch, batch_start, (start, end) in zip(batches, batch_starts.tolist(), pairwise(boundaries), strict=False):
            counted_indices = targets["row"][start:end].unique() - batch_start
            counts, edits = (
                _count_outcomes(batch, counted_indices.len()),
                _identify_uncounted_edits(batch, counted_indices),
            )
            segments.append(Segment(rows[start:end], counts, self.settings.versions, batch.deletions, edits))
        return segments

    def extract_features(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add every column that can be recomputed from the SOURCE_COLUMNS of a stored row."""
        rows = rows.select(SOURCE_COLUMNS).with_columns(words=pl.col("text").str.count_matches(r"[ \n]") + 1)
        tokens = tokenize(rows["text"])
        tagged = TaggedBatch(rows, tokens, *self._tagger.analyze(tokens))
        signals = [family.measure(tagged) for family in self._families]
        keyphrases = extract_keyphrases(tokens, tagged.tags)
        keyphrases = keyphrases.with_columns(compute_text_fingerprints(keyphrases["keyphrases"]))
        return pl.concat([rows, keyphrases, *signals], how="horizontal")


def _identify_uncounted_edits(batch: PostBatch, counted_indices: pl.Series) -> pl.DataFrame:
    """Return the ARRIVAL_SCHEMA columns of the edits that produce no row, but supersede their post's earlier text."""
    edits = batch.skipped_edits
    if batch.posts["edited_at"].count():
        is_counted = pl.int_range(pl.len()).is_in(counted_indices.cast(pl.Int64).implode())
        edits = pl.concat([edits, batch.posts.filter(pl.col("edited_at").is_not_null(), ~is_counted)])
    if edits.is_empty():
        return ARRIVAL_SCHEMA.to_frame()
    edits = edits.with_columns(compute_versions(edits)).with_columns(mark_uncounted(pl.col("version")), month=MONTH)
    edits = edits.with_columns(compute_post_keys(edits, SHARED_ID), compute_legacy_keys(edits))
    return edits.select(ARRIVAL_SCHEMA.names())


def _count_outcomes(batch: PostBatch, counted_count: int) -> IngestCounts:
    skipped = batch.skipped + Counter({NO_CATEGORY: batch.posts.height - counted_count})
    return IngestCounts(batch.read, counted_count, skipped=dict(skipped), dead_lettered=len(batch.rejected))


def open_extractor(
    store: Store,
    models: Models = Models(),  # noqa: B008 (frozen)
    categories: Sequence[Category] = (),
    default_category: str | None = None,
    author_key: bytes | None = None,
) -> Extractor:
    """Return an extractor whose settings are reconciled with the store's. `author_key` applies only to a new store."""
    stored = read_settings(store)
    requested = ExtractionSettings(
        models.with_defaults(stored.models) if stored else models, {}, tuple(categories), default_category
    )
    extractor = Extractor(msgspec.structs.replace(requested, author_key=author_key or requested.author_key))
    extractor.settings = reconcile_settings(store, extractor.settings)
    return extractor
