"""Extracts every stored post again from its stored text, with other models or settings.

1. Stage a new table beside each current one. The catalog lists them, so an interrupted rebuild resumes.
2. Commit all of them at once. Until then, readers see only the old tables.
3. Update the settings, and delete the old tables. After a crash, the next compaction does this.
"""

import msgspec
import polars as pl

from needstream.aggregates.catalog import (
    Catalog,
    ConcurrentModificationError,
    TableMetadata,
    read_catalog,
    retry_on_conflict,
    update_catalog,
)
from needstream.aggregates.compaction import finalize_compaction
from needstream.aggregates.tables import read_table_posts, write_table
from needstream.aggregates.transaction import CatalogTransaction
from needstream.core.errors import NeedstreamError
from needstream.core.progress import Progress, discard_progress
from needstream.ingest.compaction import compact
from needstream.ingest.extractor import SOURCE_COLUMNS, Extractor
from needstream.store.corrections import read_stored_corrections
from needstream.store.protocol import Store
from needstream.store.settings import Models, read_settings

ROWS_PER_BATCH = 5000


def rebuild(
    store: Store, models: Models | None = None, *, drop_expired: bool = False, progress: Progress = discard_progress
) -> int:
    """Extract every stored post again, with `models` and the stored intent corrections. Resumes if repeated.

    Args:
        store: The `store` attribute of a `Workspace`.
        models: The models to change. Unset ones stay as stored, and the name "default" selects the bundled one.
        drop_expired: Delete the months past retention, which have no text to extract.
        progress: Called with a stage name, the completed count and the total.

    Returns:
        The number of extracted rows, or 0 if the store already has these model versions.

    Raises:
        NeedstreamError: If the store has no posts, has expired months and `drop_expired` is false, or another
            rebuild commits first.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     needstream.rebuild(workspace.store)  # the models have not changed
        0
    """
    finalize_compaction(store, catalog := read_catalog(store))
    if not (settings := read_settings(store)) or not settings.versions:
        raise NeedstreamError(f"{store.location} holds no posts, so there is nothing to rebuild.")
    if not drop_expired and not all(table.has_text for *_, table in catalog.list_tables()):
        raise NeedstreamError(
            f"{store.location} has months past retention, whose text is gone, so they cannot be extracted again. "
            "Set drop_expired (--drop-expired) to delete them, or load the posts into a new workspace."
        )
    models = msgspec.structs.replace(
        _resolve_models(models, settings.models), corrections=tuple(read_stored_corrections(store))
    )
    extractor = Extractor(msgspec.structs.replace(settings, models=models, rebuilds=settings.rebuilds + 1))
    if extractor.settings.versions == settings.versions:
        return 0
    catalog = retry_on_conflict(store, lambda: _stage_and_commit(store, extractor, progress))
    finalize_compaction(store, catalog)
    compact(store)
    return sum(table.posts for *_, table in catalog.list_tables())


def _resolve_models(requested: Models | None, stored: Models) -> Models:
    """The name "default" selects the bundled model, or no signal models."""
    models = requested.with_defaults(stored) if requested else stored
    return msgspec.structs.replace(
        models,
        pipeline=None if models.pipeline == "default" else models.pipeline,
        intent_model=None if models.intent_model == "default" else models.intent_model,
        signal_models=tuple(name for name in models.signal_models if name != "default"),
    )


def _stage_and_commit(store: Store, extractor: Extractor, progress: Progress) -> Catalog:
    finalize_compaction(store, catalog := read_catalog(store))
    transaction, versions = CatalogTransaction(store, catalog), extractor.settings.versions
    transaction.tables = {table_key: table for table_key, table in transaction.tables.items() if table.has_text}
    staged = catalog.staged if catalog.staged_versions == versions else {}
    completed_count, total_count = 0, sum(table.posts for table in transaction.tables.values())
    for table_key, table in list(transaction.tables.items()):
        transaction.tables[table_key] = staged.get(table.name) or _stage_table(store, table, extractor)
        progress("Extracting again", completed_count := completed_count + table.posts, total_count)
    if catalog.rebuilt and catalog.rebuilt.rebuilds >= extractor.settings.rebuilds:
        raise NeedstreamError(f"Another rebuild of {store.location} finished first. Run this one again if it differs.")
    return transaction.commit(rebuilt=extractor.settings)


def _stage_table(store: Store, table: TableMetadata, extractor: Extractor) -> TableMetadata:
    versions = extractor.settings.versions
    rows = pl.concat(
        map(extractor.extract_features, read_table_posts(store, table, SOURCE_COLUMNS).iter_slices(ROWS_PER_BATCH))
    )
    base = read_catalog(store)
    if all(table != current for *_, current in base.list_tables()):
        raise ConcurrentModificationError(table.name)
    staged = write_table(store, rows, base.generation, versions)

    def add_staged_table(current: Catalog) -> Catalog:
        if current.generation != base.generation:  # a compaction may have deleted it as unreferenced
            raise ConcurrentModificationError(staged.name)
        staged_tables = current.staged if current.staged_versions == versions else {}
        return msgspec.structs.replace(current, staged=staged_tables | {table.name: staged}, staged_versions=versions)

    update_catalog(store, add_staged_table)
    return staged
