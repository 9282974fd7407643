"""Loads posts from files or a data frame into a store, and closes every past month."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import polars as pl

from needstream.aggregates.catalog import IngestCounts, close_months_through, read_catalog
from needstream.aggregates.tables import enqueue_segment
from needstream.core.parallel import map_in_processes
from needstream.core.progress import Progress
from needstream.ingest.compaction import compact
from needstream.ingest.extractor import Extractor, open_extractor
from needstream.posts.categories import get_default_category
from needstream.posts.reading import Inputs, ReadOptions, read_posts
from needstream.posts.schema import DELETED, PostBatch
from needstream.store.keys import FILE_STREAM_PREFIX
from needstream.store.protocol import Store
from needstream.store.settings import Category, ExtractionSettings, Models, read_settings

MAX_REPORTED_REJECTIONS = 10_000
MIN_PARALLEL_BATCHES = 3  # fewer do not repay the start of worker processes


@dataclass(frozen=True)
class LoadResult:
    """The outcome of one load.

    Attributes:
        accounts: The row counts of this load alone.
        rejected: `place` (file and line) and `cause` of the first 10,000 rows that could not be read.
    """

    accounts: IngestCounts
    rejected: pl.DataFrame


def load_posts(
    store: Store,
    inputs: Inputs,
    options: ReadOptions,
    categories: Sequence[Category],
    models: Models,
    processes: int | None,
    progress: Progress,
) -> LoadResult:
    """Store each batch as soon as it is extracted, so that repeating an interrupted load resumes it."""
    initial_catalog = compact(store)
    options = replace(options, kept_from=initial_catalog.retention_start_month)
    extractor = open_extractor(store, models, categories, _select_default_category(store, inputs))
    if categories:  # a load that names its categories adds nothing to the default one
        extractor.settings = msgspec.structs.replace(extractor.settings, default_is_pinned=False)
    rejected: list[tuple[str, str]] = []

    def generate_tasks() -> Iterator[tuple[str, bool, PostBatch]]:
        for batch in read_posts(inputs, options):
            rejected.extend((row.place, row.cause) for row in batch.rejected[: MAX_REPORTED_REJECTIONS - len(rejected)])
            stream = _compute_stream_name(batch, extractor.settings)
            yield stream, store.get_offset(stream) is not None, batch

    read_count = 0
    create_extractor = partial(Extractor, extractor.settings)
    for stream, row_count, segment in map_in_processes(
        _extract_task, generate_tasks(), extractor, create_extractor, processes, min_task_count=MIN_PARALLEL_BATCHES
    ):
        enqueue_segment(store, stream, segment)
        progress("Reading posts", read_count := read_count + row_count, None)

    catalog = compact(store, lambda merged_count: progress("Aggregating months", merged_count, None), processes)
    if catalog.tables:
        close_months_through(store, max(max(months) for months in catalog.tables.values()))
    accounts = _clamp_counted(catalog.accounts.subtract(initial_catalog.accounts))
    return LoadResult(accounts, pl.DataFrame(rejected, {"place": str, "cause": str}, orient="row"))


def _clamp_counted(counts: IngestCounts) -> IngestCounts:
    """Cancel a negative `counted`: deletions and uncounted edits can remove posts that this load did not read."""
    excess = max(-counts.counted, 0)
    deleted_count = min(excess, counts.skipped.get(DELETED, 0))
    counts = counts.subtract(
        IngestCounts(counted=-excess, duplicate=excess - deleted_count, skipped={DELETED: deleted_count})
    )
    return msgspec.structs.replace(counts, conflicts=min(counts.conflicts, counts.duplicate))


def _select_default_category(store: Store, inputs: Inputs) -> str:
    """Return the first file's name, unless earlier posts without a category have already set the default."""
    settings = read_settings(store)
    if settings and settings.default_category in read_catalog(store).tables:
        return settings.default_category
    return get_default_category(inputs)


def _compute_stream_name(batch: PostBatch, settings: ExtractionSettings) -> str:
    """Name a batch by its content. If another Polars version hashes it differently, it is only extracted again."""
    digest = hashlib.sha256(msgspec.json.encode((settings.categories, settings.default_category)))
    if settings.categories and settings.default_is_pinned:
        digest.update(b"pinned")
    digest.update(batch.posts.hash_rows().to_numpy().tobytes())
    return f"{FILE_STREAM_PREFIX}{digest.hexdigest()[:24]}"


def _extract_task(extractor: Extractor, task: tuple[str, bool, PostBatch]) -> tuple[str, int, bytes]:
    stream, stored_before, batch = task
    return stream, batch.read, extractor.extract(batch, stored_before=stored_before).to_bytes()
