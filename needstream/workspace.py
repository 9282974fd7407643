"""The facade of a store: add posts, read forecasts, and merge or hide phrases."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl

from needstream.aggregates.catalog import read_catalog, retry_on_conflict
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month, parse_month
from needstream.core.progress import Progress, discard_progress
from needstream.forecast.curation import Curation, apply_edits, read_curation, update_curation
from needstream.forecast.jobs import create_window_job, list_forecast_months, resolve_category, resolve_month
from needstream.forecast.records import Forecast, Listing, build_forecast_frame
from needstream.forecast.repository import read_forecast, read_latest_revisions, save_forecast
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.store.connection import open_store
from needstream.store.settings import Models

if TYPE_CHECKING:
    from needstream.forecast.scorer import Scorer
    from needstream.ingest.file_loader import LoadResult
    from needstream.posts.reading import Inputs


class Workspace:
    """A store of posts and forecasts. Use it as a context manager, or call `close`.

    Models are imported only when a method needs them, so reading is fast.

    Args:
        location: A directory or a Redis URL.
        create: Create the workspace if it does not exist.

    Attributes:
        store: The open store, which `erase`, `rebuild`, `set_retention` and `keep_up` take.

    Raises:
        NeedstreamError: If `location` has no workspace and `create` is false, or has an unsupported format.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     workspace.categories()
        ['headphones', 'snack bars']
    """

    def __init__(self, location: str | Path, *, create: bool = False) -> None:
        self.store = open_store(location, create=create)
        # Scorer agents store a forecast only after they have published it.
        self._stores_forecasts = not self.store.has_scorer_agents

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store.

        Examples:
            >>> workspace = needstream.Workspace("needstream-workspace")
            >>> len(workspace.categories())
            2
            >>> workspace.close()
        """
        self.store.close()

    def run(
        self,
        inputs: "Inputs",
        categories: Sequence[str] = (),
        *,
        options: ReadOptions = DEFAULT_OPTIONS,
        models: Models | None = None,
        processes: int | None = None,
        progress: Progress = discard_progress,
    ) -> "LoadResult":
        """Add posts, close every past month, and `refresh`. Repeating an interrupted run resumes it.

        Args:
            inputs: A path, several paths, or a data frame of posts.
            categories: Category definitions, as `parse_category` reads them.
            options: How to read `inputs`.
            models: The extraction models. Unset ones are the workspace's, or the bundled ones.
            processes: The number of worker processes. The default is the CPU count, up to 8.
            progress: Called with a stage name, the completed count and the total.

        Returns:
            The row counts of this run, and its rejected rows.

        Raises:
            NeedstreamError: If `inputs` cannot be read, or the models differ from those of the stored posts.

        Examples:
            >>> with needstream.Workspace("example", create=True) as workspace:
            ...     first, second = workspace.run("reviews.csv").accounts, workspace.run("reviews.csv").accounts
            >>> second.counted, second.duplicate == first.counted
            (0, True)
        """
        from needstream.ingest.file_loader import load_posts
        from needstream.posts.categories import parse_category

        parsed_categories = [parse_category(definition) for definition in categories]
        result = load_posts(self.store, inputs, options, parsed_categories, models or Models(), processes, progress)
        self.refresh(processes, progress)
        return result

    def refresh(self, processes: int | None = None, progress: Progress = discard_progress) -> None:
        """Score every month whose forecast is missing or stale, and apply retention.

        Does nothing in Redis, where the agents do this work.

        Args:
            processes: The number of worker processes. The default is the CPU count, up to 8.
            progress: Called with a stage name, the completed count and the total.

        Examples:
            >>> with needstream.Workspace("example", create=True) as workspace:
            ...     _ = workspace.run("reviews.csv")
            ...     workspace.hide(workspace.forecast("headphones").established[0].phrase)
            ...     workspace.refresh()
            ...     workspace.forecast("headphones", revision=2).revision
            2
        """
        from needstream.forecast.scorer import score_due_windows
        from needstream.upkeep.routine import keep_up

        while self._stores_forecasts:
            retry_on_conflict(self.store, lambda: score_due_windows(self.store, processes, progress))
            if not keep_up(self.store):
                break

    def categories(self) -> list[str]:
        """Return the names of the categories that have posts, sorted.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.categories()
            ['headphones', 'snack bars']
        """
        return list(read_catalog(self.store).tables)

    def months(self, category: str) -> list[str]:
        """List the months that can be forecast.

        Args:
            category: A category name.

        Returns:
            "YYYY-MM" labels, oldest first.

        Raises:
            NeedstreamError: If `category` is unknown.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.months("headphones")[-2:]
            ['2025-11', '2025-12']
        """
        catalog = read_catalog(self.store)
        return [format_month(month) for month in list_forecast_months(catalog, resolve_category(catalog, category))]

    def forecast(self, category: str | None = None, month: str | None = None, revision: int | None = None) -> Forecast:
        """Return one forecast. Score it first if the posts or the curation have changed.

        Args:
            category: A category name. Optional if the workspace has only one.
            month: "YYYY-MM", or None for the latest.
            revision: A stored revision to read without scoring, or None for the current one.

        Returns:
            The ranked needs, with their reasons and example posts.

        Raises:
            NeedstreamError: If there is no forecast for `category`, `month` and `revision`.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     forecast = workspace.forecast("headphones")
            ...     forecast.month, forecast.revision
            ('2025-12', 1)
        """
        return retry_on_conflict(self.store, lambda: self._read_or_score_forecast(category, month, revision))

    def forecasts(
        self, category: str | None = None, month: str | None = None, *, top: int = 20, listing: Listing = "needs"
    ) -> pl.DataFrame:
        """Return the forecasts of `select` as a data frame.

        Args:
            category: A category name, or None for all that have forecasts.
            month: "YYYY-MM", "all", or None for the latest.
            top: The maximum number of needs per forecast.
            listing: The list to return: "needs", "established" or "fading".

        Returns:
            One row per need.

        Raises:
            NeedstreamError: If there is no forecast for `category` and `month`.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.forecasts("headphones", top=1).select("month", "rank").rows()
            [('2025-12', 1)]
        """
        return build_forecast_frame(self.select(category, month), top, listing)

    def select(self, category: str | None = None, month: str | None = None) -> list[Forecast]:
        """Return several forecasts, scoring those that are missing or stale.

        Args:
            category: A category name, or None for all that have forecasts.
            month: "YYYY-MM", "all", or None for the latest.

        Returns:
            The forecasts, ordered by category and month.

        Raises:
            NeedstreamError: If there is no forecast for `category` and `month`.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     [(forecast.category, forecast.month) for forecast in workspace.select()]
            [('headphones', '2025-12'), ('snack bars', '2025-12')]
        """
        names = [category] if category else self.categories()
        requested = [(name, label) for name in names for label in _select_months(self.months(name), month)]
        if not requested:  # `forecast` raises an error that gives the cause
            return [self.forecast(category, None if month == "all" else month)]
        return [self.forecast(name, label) for name, label in requested]

    def aggregates(self, category: str, month: str, series: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the signals of each keyphrase in one month.

        Args:
            category: A category name.
            month: "YYYY-MM".
            series: Names of series, features such as "emotions.joy", or families. None selects all.

        Returns:
            One row per keyphrase: `key`, `phrase`, `month`, and a column per series. Null is missing.

        Raises:
            NeedstreamError: If `category` has no posts in `month`, or a name in `series` is unknown.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.aggregates("headphones", "2025-12", ["frequency.posts"]).columns
            ['key', 'phrase', 'month', 'frequency.posts']
        """
        from needstream.aggregates.series import read_month_aggregates

        def read_aggregates() -> pl.DataFrame:
            catalog = read_catalog(self.store)
            if not (table := catalog.tables[resolve_category(catalog, category)].get(parse_month(month))):
                raise NeedstreamError(f"{category} has no posts in {month}.")
            return read_month_aggregates(self.store, table, parse_month(month), series)

        return retry_on_conflict(self.store, read_aggregates)

    def curate(self, change: Callable[[Curation], Curation]) -> Curation:
        """Update the curation atomically. Unlike `edit`, this neither normalizes nor validates phrases.

        Args:
            change: Maps the current curation to the new one. It may be called several times.

        Returns:
            The new curation.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     list(workspace.curate(lambda curation: curation.with_hidden_phrase("gift")).ignored)
            ['gift']
        """
        return update_curation(self.store, change)

    def edit(
        self, merge: Sequence[tuple[str, str]] = (), hide: Sequence[str] = (), restore: Sequence[str] = ()
    ) -> Curation:
        """Restore, merge and hide phrases in any spelling, atomically, for every category and month.

        Args:
            merge: Pairs of a phrase and the phrase to count it under.
            hide: Phrases to exclude from the lists.
            restore: Phrases whose merge or hiding to undo. These are applied first.

        Returns:
            The new curation.

        Raises:
            NeedstreamError: If a phrase is invalid, or a restore or a merge would change nothing.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.edit(merge=[("anc", "noise cancelling")], hide=["gift"]).aliases
            {'anc': 'noise cancelling'}
        """
        return self.curate(lambda curation: apply_edits(curation, merge, hide, restore))

    def merge(self, phrase: str, into: str) -> None:
        """Count one phrase under another, in every category and month.

        Args:
            phrase: The phrase to merge, in any spelling.
            into: The phrase to count it under.

        Raises:
            NeedstreamError: If either is invalid, or both are spellings of one phrase.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.merge("anc", "noise cancelling")
            ...     workspace.edit().aliases
            {'anc': 'noise cancelling'}
        """
        self.edit(merge=[(phrase, into)])

    def hide(self, phrase: str) -> None:
        """Exclude a phrase from the lists of every category and month.

        Args:
            phrase: The phrase, in any spelling.

        Raises:
            NeedstreamError: If `phrase` is invalid.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.hide("Gift")
            ...     list(workspace.edit().ignored)
            ['gift']
        """
        self.edit(hide=[phrase])

    def restore(self, phrase: str) -> None:
        """Undo `merge` and `hide`.

        Args:
            phrase: The phrase, in any spelling.

        Raises:
            NeedstreamError: If `phrase` is neither merged nor hidden.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     workspace.hide("gift")
            ...     workspace.restore("gifts")
            ...     list(workspace.edit().ignored)
            []
        """
        self.edit(restore=[phrase])

    @cached_property
    def scorer(self) -> "Scorer":
        from needstream.forecast.scorer import Scorer

        return Scorer(self.store)

    def _read_or_score_forecast(self, category: str | None, label: str | None, revision: int | None) -> Forecast:
        catalog = read_catalog(self.store)
        category = resolve_category(catalog, category)
        # A stored revision stays readable after its month has lost coverage.
        month = parse_month(label) if label and revision is not None else resolve_month(catalog, category, label)
        latest = read_latest_revisions(self.store, category).get(month)
        job = create_window_job(
            catalog, read_curation(self.store), category, month, latest.revision + 1 if latest else 1
        )
        if revision is None and latest and (latest.signature == job.signature or month < catalog.retention_start_month):
            revision = latest.revision
        if revision is None:
            forecast = self.scorer.score(job)
            return save_forecast(self.store, forecast, job.signature) if self._stores_forecasts else forecast
        if (stored := read_forecast(self.store, category, month, revision)) is None:
            raise NeedstreamError(f"The forecast for {category} in {format_month(month)} has no revision {revision}.")
        return stored


def _select_months(months: list[str], month: str | None) -> list[str]:
    if month is None:
        return months[-1:]
    return months if month == "all" else [label for label in months if parse_month(label) == parse_month(month)]
