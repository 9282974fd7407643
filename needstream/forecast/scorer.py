"""Computes a job's forecast from only the tables that the job names, and scores all due jobs of a store."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from cachetools import LRUCache

from needstream.aggregates.window import Window, WindowReader
from needstream.core.arrays import Floats
from needstream.core.coverage import has_forecast, is_provisional
from needstream.core.months import WINDOW_MONTHS, format_month, get_month_start
from needstream.core.parallel import map_in_processes
from needstream.core.progress import Progress
from needstream.forecast.candidates import Candidates, find_candidates
from needstream.forecast.entries import EntryBuilder
from needstream.forecast.exclusion_reasons import save_exclusion_reasons
from needstream.forecast.forecaster import Forecaster, load_forecaster
from needstream.forecast.jobs import LOOKBACK_MONTHS, WindowJob, count_history_months, get_post_counts, list_due_windows
from needstream.forecast.lists import RankedLists, build_lists, find_exclusion_reasons
from needstream.forecast.records import Forecast
from needstream.forecast.repository import save_forecast
from needstream.forecast.training.labels import LATER_POSTS
from needstream.store.connection import open_store
from needstream.store.protocol import Store
from needstream.themes.need_model import NeedModel, load_need_model

if TYPE_CHECKING:
    from needstream.forecast.training.online import DelayedLabelTrainer


_LIST_NAMES = ("needs", "established", "fading")
_MAX_TRAILING_DAYS = 4  # a long weekend
_MAX_TRAILING_GAPS = 8  # in mean gaps between posts

MONTHS_PER_TASK = 12  # consecutive months share most of their tables
_MIN_PARALLEL_POSTS = 1_000_000  # summed over the windows
_JOB_OVERHEAD_POSTS = 15_000  # the fixed cost of a job, in posts


@dataclass(frozen=True)
class Ranking:
    candidates: Candidates
    probabilities: Floats
    lists: RankedLists


class Scorer:
    """Not thread-safe. It caches the last window, so jobs are cheapest in month order."""

    def __init__(self, store: Store, need_model: NeedModel | None = None, forecaster: Forecaster | None = None) -> None:
        self._store, self._reader = store, WindowReader(store)
        self.need_model, self._forecaster_override = need_model or load_need_model(), forecaster
        self._uses_default_models = need_model is None and forecaster is None  # the ones that a job's signature covers
        self._forecasters: dict[str | None, Forecaster] = {}
        self._trainers: dict[str | None, DelayedLabelTrainer] = {}
        self._rankings: LRUCache[object, Ranking] = LRUCache(maxsize=2)  # a job's month and the previous one

    def score(self, job: WindowJob) -> Forecast:
        """Compute the forecast. Raise `ConcurrentModificationError` if one of the job's tables has been replaced."""
        extended_window = self._reader.read(job.category, job.tables, job.month, LOOKBACK_MONTHS + 1)
        post_counts = get_post_counts(job.tables)
        has_previous_list = has_forecast(post_counts, job.month - 1)
        previous_ranking = (
            self._rank_window(extended_window.slice_last(LOOKBACK_MONTHS, skip=1), job) if has_previous_list else None
        )
        ranking = self._rank_window(extended_window.slice_last(LOOKBACK_MONTHS), job)
        forecaster, window = self._get_forecaster(job, job.month), ranking.candidates.window
        listed_needs = [need for name in _LIST_NAMES for need in getattr(ranking.lists, name)]
        builder = EntryBuilder(
            ranking.candidates, listed_needs, ranking.probabilities, forecaster.predict_outlooks(ranking.candidates)
        )
        lists = {
            name: builder.build_list(getattr(ranking.lists, name), _select_listed_names(previous_ranking, name))
            for name in _LIST_NAMES
        }
        if self._uses_default_models:
            self.find_exclusion_reasons(job)
        return Forecast(
            category=job.category,
            month=format_month(job.month),
            revision=job.revision,
            provisional=is_provisional(post_counts, job.month),
            partial=_is_partial_month(window),
            months_of_history=count_history_months(job.tables, job.month),
            posts=int(window.volume[-WINDOW_MONTHS:].sum()),
            ranker=forecaster.name,
            truth=forecaster.metadata.truth,
            needs=lists["needs"],
            established=lists["established"],
            fading=lists["fading"],
        )

    def rank_needs(self, job: WindowJob) -> Ranking:
        """Rank every need of the job's month, listed or not."""
        window = self._reader.read(job.category, job.tables, job.month, LOOKBACK_MONTHS + 1)
        return self._rank_window(window.slice_last(LOOKBACK_MONTHS), job)

    def find_exclusion_reasons(self, job: WindowJob) -> pl.DataFrame:
        """Compute, store and return the reason why each keyphrase is not listed."""
        ranking = self.rank_needs(job)
        reasons = find_exclusion_reasons(ranking.candidates, ranking.probabilities, ranking.lists.needs)
        save_exclusion_reasons(self._store, job, reasons)
        return reasons

    def _rank_window(self, window: Window, job: WindowJob) -> Ranking:
        forecaster = self._get_forecaster(job, window.month)
        table_names = (month and month.table.name for month in window.months)
        cache_key = (window.month, repr(job.curation), forecaster.ranker, *table_names)
        if cache_key not in self._rankings:
            candidates = find_candidates(window, self.need_model, job.curation)
            probabilities = forecaster.predict_probabilities(candidates)

            self._rankings[cache_key] = Ranking(candidates, probabilities, build_lists(candidates, probabilities))
        return self._rankings[cache_key]

    def _get_forecaster(self, job: WindowJob, month: int) -> Forecaster:
        name = job.curation.ranker
        if name not in self._forecasters:
            self._forecasters[name] = self._forecaster_override or load_forecaster(self._store, name)
        forecaster = self._forecasters[name]
        if forecaster.metadata.kind != "online" or forecaster.metadata.truth != LATER_POSTS:
            return forecaster
        from needstream.forecast.training.online import DelayedLabelTrainer  # River is slow to import

        trainer = self._trainers.setdefault(name, DelayedLabelTrainer(self._store, forecaster, self.need_model))
        return trainer.train_until(job.category, job.tables, month, job.curation)


def _select_listed_names(ranking: Ranking | None, listing: str) -> pl.DataFrame:
    if ranking is None:
        return pl.DataFrame()
    need_indices: list[int] = getattr(ranking.lists, listing)
    return ranking.candidates.needs.select("id", "variants")[need_indices]


def _is_partial_month(window: Window) -> bool:
    """Return whether the last month's posts end long before it does. False if dates have only month precision."""
    dates = window.slice_last(1).read_posts("date")["date"]
    elapsed, remaining = dates[-1] - get_month_start(window.month), get_month_start(window.month + 1) - dates[-1]
    previous_month = window.slice_last(1, skip=1)
    has_month_precision = not elapsed and (
        not previous_month.volume.any() or previous_month.read_posts("date")["date"].n_unique() == 1
    )
    return not has_month_precision and bool(
        remaining > max(timedelta(_MAX_TRAILING_DAYS), _MAX_TRAILING_GAPS * elapsed / len(dates))
    )


def score_due_windows(store: Store, processes: int | None, progress: Progress) -> None:
    """Score and save every due job, in worker processes if the workload is large enough."""
    jobs = list_due_windows(store)
    batches = [jobs[start : start + MONTHS_PER_TASK] for start in range(0, len(jobs), MONTHS_PER_TASK)]
    post_count = sum(table.posts for job in jobs for table in job.tables.values())
    if post_count + len(jobs) * _JOB_OVERHEAD_POSTS < _MIN_PARALLEL_POSTS:
        processes = 1
    open_scorer = partial(_open_scorer, Path(store.location).resolve())
    batch_results = map_in_processes(_score_jobs, batches, Scorer(store), open_scorer, processes, min_task_count=2)
    for done_count, (job, forecast) in enumerate(zip(jobs, chain.from_iterable(batch_results), strict=True), start=1):
        save_forecast(store, forecast, job.signature)
        progress("Scoring months", done_count, len(jobs))


def _open_scorer(directory: Path) -> Scorer:
    return Scorer(open_store(directory))


def _score_jobs(scorer: Scorer, jobs: list[WindowJob]) -> list[Forecast]:
    return [scorer.score(job) for job in jobs]
