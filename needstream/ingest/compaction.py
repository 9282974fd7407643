"""Runs compaction with the re-extraction step that `aggregates`, a lower layer, cannot import."""

from collections.abc import Callable

from needstream.aggregates.catalog import Catalog
from needstream.aggregates.compaction import Reextractor, compact_segments
from needstream.store.protocol import Store
from needstream.store.settings import ExtractionSettings, require_versions


def compact(store: Store, on_rows: Callable[[int], None] = lambda row_count: None, threads: int | None = 1) -> Catalog:
    """Run `compact_segments`. Load the models only if a segment was extracted with other model versions."""

    def load_reextractor(settings: ExtractionSettings) -> Reextractor:
        from needstream.ingest.extractor import Extractor  # slow to import, and rarely needed

        extractor = Extractor(settings)
        require_versions(settings, extractor.settings, store.location)
        return extractor.extract_features

    return compact_segments(store, load_reextractor, on_rows, threads)
