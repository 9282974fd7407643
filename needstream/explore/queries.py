"""Resolves a query's category and month, and serializes access to the scorer and the caches."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import polars as pl
from cachetools import LRUCache
from msgspec.structs import replace

from needstream.aggregates.catalog import Catalog, TableMetadata, read_catalog, retry_on_conflict
from needstream.core.months import WINDOW_MONTHS, format_month, parse_month
from needstream.explore.tables import ColumnCache, MonthRange
from needstream.forecast.curation import read_curation
from needstream.forecast.exclusion_reasons import read_exclusion_reasons
from needstream.forecast.jobs import WindowJob, create_window_job, list_forecast_months, resolve_category, resolve_month
from needstream.forecast.records import Forecast
from needstream.forecast.repository import read_latest_revisions
from needstream.workspace import Workspace

NO_EXCLUSION_REASONS = pl.Schema(
    {"key": str, "need": str, "verdict": str, "detail": str, "posts": int, "probability": float}
).to_frame()

Result = TypeVar("Result")
_MAX_CACHED_RESULTS = 64


@dataclass(frozen=True)
class CategoryMonth:
    """A view of one category as of one month.

    If the month has too little history, `forecast` is None and `exclusion_reasons` is empty.
    """

    catalog: Catalog
    job: WindowJob
    forecast_months: list[int]
    column_cache: ColumnCache
    load_forecast: Callable[[], Forecast]
    load_exclusion_reasons: Callable[[], pl.DataFrame]

    @property
    def category(self) -> str:
        return self.job.category

    @property
    def month(self) -> int:
        return self.job.month

    @property
    def tables(self) -> Mapping[int, TableMetadata]:
        """The category's tables for all months, including those after `month`."""
        return self.catalog.tables[self.category]

    @property
    def is_open(self) -> bool:
        return self.month > (self.catalog.closed or 0)

    @cached_property
    def forecast(self) -> Forecast | None:
        return self.load_forecast() if self.month in self.forecast_months else None

    @cached_property
    def exclusion_reasons(self) -> pl.DataFrame:
        return self.load_exclusion_reasons() if self.forecast else NO_EXCLUSION_REASONS

    @property
    def window(self) -> MonthRange:
        return self.get_month_range(self.month - WINDOW_MONTHS + 1, self.month)

    def get_month_range(self, first_month: int, last_month: int) -> MonthRange:
        return MonthRange(self.column_cache, self.tables, range(first_month, last_month + 1))


class QueryRunner:
    """Runs one query at a time, because the scorer and the caches are not thread-safe."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store = workspace, workspace.store
        self._column_cache = ColumnCache(self._store)
        self._lock = threading.RLock()
        self._results: LRUCache[Hashable, Any] = LRUCache(_MAX_CACHED_RESULTS)

    def run_query(self, category: str | None, month: str | None, query: Callable[[CategoryMonth], Result]) -> Result:
        """Call `query` with the view of `category` and `month`, retrying if a writer replaces its tables.

        `month` is any month with posts. It defaults to the latest with a forecast, or else the latest with posts.
        """

        def run_attempt() -> Result:
            catalog = read_catalog(self._store)
            category_name = resolve_category(catalog, category)
            forecast_months = list_forecast_months(catalog, category_name)
            month_number = parse_month(month) if month else max(forecast_months or catalog.tables[category_name])
            if month_number not in catalog.tables[category_name]:
                resolve_month(catalog, category_name, month)  # raises an error that lists the available months
            return query(self.get_category_month(catalog, category_name, month_number, forecast_months))

        with self._lock:
            return retry_on_conflict(self._store, run_attempt)

    def get_category_month(
        self, catalog: Catalog, category: str, month: int, forecast_months: list[int]
    ) -> CategoryMonth:
        job = create_window_job(catalog, read_curation(self._store), category, month, 0)
        latest = read_latest_revisions(self._store, category).get(month)

        def load_forecast() -> Forecast:
            # In Redis only the scorer agents store forecasts, so a stale one is recomputed here and cached.
            return self.get_cached(latest, job, lambda: self._workspace.forecast(category, format_month(month)))

        def load_exclusion_reasons() -> pl.DataFrame:
            # Before the retention start, a forecast and its stored exclusion reasons are final.
            stored_job = (
                replace(job, signature=latest.signature) if latest and month < catalog.retention_start_month else job
            )
            stored = read_exclusion_reasons(self._store, stored_job)
            return self._workspace.scorer.find_exclusion_reasons(job) if stored is None else stored

        return CategoryMonth(catalog, job, forecast_months, self._column_cache, load_forecast, load_exclusion_reasons)

    def get_cached(self, query_key: Hashable, job: WindowJob, compute: Callable[[], Result]) -> Result:
        """Return the result of `compute`, cached per `query_key` and job signature. Call it inside `run_query`."""
        key = (query_key, job.category, job.month, job.signature)
        if key not in self._results:
            self._results[key] = compute()
        result: Result = self._results[key]
        return result
