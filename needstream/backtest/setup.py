"""Builds the dataset of a `Scope`, with its label source and its sample of posts, in temporary stores."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import msgspec
import polars as pl

from needstream.aggregates.catalog import Catalog, TableMetadata, read_catalog, retry_on_conflict
from needstream.aggregates.tables import read_table_posts, write_table
from needstream.backtest.dataset import BacktestDataset, load_dataset
from needstream.backtest.label_files import read_launches, read_trending
from needstream.backtest.scope import Scope
from needstream.core.progress import Progress
from needstream.forecast.jobs import resolve_category
from needstream.forecast.training.labels import LabelSource
from needstream.store.protocol import Store
from needstream.store.settings import ExtractionSettings, read_settings
from needstream.store.sqlite_store import SQLiteStore

Result = TypeVar("Result")


def cap_catalog(
    store: Store, catalog: Catalog, cap: int, seed: int, scratch_store: Store, progress: Progress
) -> Catalog:
    """Copy the catalog's tables to `scratch_store` with at most `cap` posts each, as the paper does."""
    tables: dict[str, dict[int, TableMetadata]] = {category: {} for category in catalog.tables}
    all_tables = catalog.list_tables()
    for done_count, (category, month, table) in enumerate(all_tables, 1):
        if table.posts > cap:
            tables[category][month] = write_table(
                scratch_store, sample_posts(read_table_posts(store, table), cap, seed), 0, {}
            )
        else:
            tables[category][month] = table
            for key in store.list_keys(f"{table.name}/"):
                if (blob := store.get(key)) is not None:  # None if the table was replaced; its reader then raises
                    scratch_store.put(key, blob)
        progress("Sampling posts", done_count, len(all_tables))
    return msgspec.structs.replace(catalog, tables=tables)


def sample_posts(posts: pl.DataFrame, cap: int, seed: int) -> pl.DataFrame:
    """Sample by a hash of `seed` and each post's key, so that the result does not depend on row order."""
    sort_keys = pl.Series([blake2b(b"%d:%b" % (seed, key), digest_size=8).digest() for key in posts["post"]])
    return posts[sort_keys.arg_sort().head(cap)]


def run_with_dataset(
    store: Store, scope: Scope, operation: Callable[[BacktestDataset], Result], progress: Progress
) -> Result:
    """Call `operation` with the dataset, and again if a table is replaced meanwhile. Nothing is written to `store`."""
    catalog = read_catalog(store)
    resolve_category(catalog, None)  # raises for a workspace without posts
    requested_categories = [resolve_category(catalog, name) for name in scope.categories]
    with ExitStack() as exit_stack:

        def create_scratch_store() -> Store:
            return exit_stack.enter_context(closing(SQLiteStore(Path(exit_stack.enter_context(TemporaryDirectory())))))

        label_source: LabelSource | None = None
        notes: list[str] = []
        if scope.trending is not None:
            label_source, notes = read_trending(scope, catalog.tables)
        elif scope.launches is not None:
            label_source, notes = read_launches(
                scope, catalog.tables, read_settings(store) or ExtractionSettings(), create_scratch_store(), progress
            )

        def run_attempt() -> Result:
            dataset = replace(load_dataset(store, label_source), notes=notes)
            if scope.cap is None:
                return operation(dataset)
            tables = {name: dataset.catalog.tables[name] for name in requested_categories or dataset.catalog.tables}
            note = f"Rankers see at most {scope.cap:,} posts of a category's month. The truth is not sampled."
            dataset = replace(dataset, catalog=msgspec.structs.replace(dataset.catalog, tables=tables))
            if any(table.posts > scope.cap for *_, table in dataset.catalog.list_tables()):
                sample_store = create_scratch_store()
                dataset = replace(
                    dataset,
                    store=sample_store,
                    catalog=cap_catalog(store, dataset.catalog, scope.cap, scope.seed, sample_store, progress),
                )
            return operation(replace(dataset, notes=[*notes, note]))

        return retry_on_conflict(store, run_attempt)
