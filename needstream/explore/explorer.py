"""The public read API over a workspace."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from needstream.aggregates.catalog import Catalog, read_catalog
from needstream.core.months import format_month
from needstream.explore import phrases, records
from needstream.explore.edits import get_edits
from needstream.explore.phrases import search_phrases
from needstream.explore.queries import CategoryMonth, QueryRunner
from needstream.explore.resolution import resolve_phrase
from needstream.explore.summaries import compute_changes, compute_intent_over_time, summarize_current_month
from needstream.forecast.curation import read_curation
from needstream.forecast.jobs import WindowJob, count_history_months, explain_insufficient_history, list_forecast_months
from needstream.forecast.records import Burst
from needstream.store.keys import CAVEAT_KEY
from needstream.store.sections import read_sections
from needstream.workspace import Workspace

if TYPE_CHECKING:
    from needstream.explore.track_record import TrackRecordReader, TrackRecordResponse


class Explorer:
    """Queries a workspace for the data behind the web page. Thread-safe.

    In every method, `category` defaults to the category with the most posts, and `month` (YYYY-MM) to the latest
    month with a forecast.

    Args:
        workspace: An open workspace. The caller closes it.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     needstream.Explorer(workspace).phrase("Battery-Life", "headphones").phrase
        'battery life'
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self._queries = workspace, QueryRunner(workspace)

    def overview(self) -> records.Overview:
        """Return the workspace's categories, edits and saved analyses.

        Returns:
            An `Overview`.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     sorted(category.name for category in explorer.overview().categories)
            ['headphones', 'snack bars']
        """
        store = self.workspace.store
        catalog, caveat = read_catalog(store), store.get(CAVEAT_KEY)
        categories = sorted(
            (_summarize_category(catalog, name) for name in catalog.tables), key=lambda summary: -summary.posts
        )
        titles = [section.title for section in read_sections(store)]
        return records.Overview(
            categories, get_edits(read_curation(store)), titles, caveat.decode() if caveat else None
        )

    def board(self, category: str | None = None, month: str | None = None) -> records.ForecastResponse:
        """Return a forecast and its rank changes since the previous month.

        Args:
            category: The category name.
            month: The month, as YYYY-MM.

        Returns:
            A `ForecastResponse`. A missing or stale forecast is recomputed first.

        Raises:
            NeedstreamError: `category` or `month` has no posts, or the month has no forecast.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     explorer.board("headphones").forecast.month
            '2025-12'
        """

        def query(view: CategoryMonth) -> records.ForecastResponse:
            forecast = view.forecast or self.workspace.forecast(view.category, month)  # raises the cause
            return records.ForecastResponse(
                forecast, compute_changes(forecast) if view.month - 1 in view.forecast_months else None
            )

        return self._queries.run_query(category, month, query)

    def phrase(self, text: str, category: str | None = None, month: str | None = None) -> records.Phrase:
        """Return the profile of any phrase, listed or not.

        Args:
            text: A phrase of up to 200 characters, in any spelling.
            category: The category name.
            month: The month, as YYYY-MM.

        Returns:
            A `Phrase`: listing status, variants, intent mix, emotions and products.

        Raises:
            NeedstreamError: `text` is too long or has no letter or digit, or `category` or `month` has no posts.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     explorer.phrase("teleporter", "headphones").standing.status
            'absent'
        """
        return self._queries.run_query(
            category, month, lambda view: phrases.describe_phrase(view, resolve_phrase(view, text))
        )

    def history(self, text: str, category: str | None = None, month: str | None = None) -> records.History:
        """Return a phrase's monthly post counts.

        Args:
            text: A phrase of up to 200 characters, in any spelling.
            category: The category name.
            month: The month, as YYYY-MM.

        Returns:
            A `History`, from up to five years before `month` to up to three years after.

        Raises:
            NeedstreamError: `text` is too long or has no letter or digit, or `category` or `month` has no posts.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     explorer.history("battery life", "headphones").months[0]
            '2021-01'
        """
        return self._queries.run_query(
            category, month, lambda view: phrases.get_phrase_history(view, resolve_phrase(view, text))
        )

    def posts(
        self,
        text: str,
        category: str | None = None,
        month: str | None = None,
        label: records.Label | None = None,
        offset: int = 0,
        count: int = 10,
    ) -> records.Quotes:
        """Return excerpts of the posts that mention a phrase in the 36 months up to `month`.

        Args:
            text: A phrase of up to 200 characters, in any spelling.
            category: The category name.
            month: The month, as YYYY-MM.
            label: Only posts with this intent: "positive", "negative" or "wish".
            offset: The number of posts to skip.
            count: The maximum number of posts.

        Returns:
            `Quotes`, newest first. Posts past retention are omitted.

        Raises:
            NeedstreamError: `text` is too long or has no letter or digit, or `category` or `month` has no posts.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     [quote.mark.lower() for quote in explorer.posts("battery life", "headphones", count=2).quotes]
            ['battery life', 'battery life']
        """
        return self._queries.run_query(
            category, month, lambda view: phrases.find_quotes(view, resolve_phrase(view, text), label, offset, count)
        )

    def search(
        self, text: str, category: str | None = None, month: str | None = None, count: int = 30
    ) -> list[records.Match]:
        """Find the keyphrases that contain the words of `text`.

        Args:
            text: Up to 200 characters. The last word may be incomplete.
            category: The category name.
            month: The month, as YYYY-MM.
            count: The maximum number of matches.

        Returns:
            `Match` records: `text` itself, then needs, then other keyphrases.

        Raises:
            NeedstreamError: `text` is too long or has no letter or digit, or `category` or `month` has no posts.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     "battery life" in [match.phrase for match in explorer.search("batt", "headphones")]
            True
        """
        return self._queries.run_query(category, month, lambda view: search_phrases(view, text, count))

    def products(
        self, category: str | None = None, month: str | None = None, named: str = "", count: int = 25
    ) -> records.IntentOverTime:
        """Return monthly intent counts for a category and its most mentioned products.

        Args:
            category: The category name.
            month: The month, as YYYY-MM.
            named: Words that a product's name must all contain, in any case.
            count: The maximum number of products.

        Returns:
            An `IntentOverTime` for the five years up to `month`.

        Raises:
            NeedstreamError: `category` or `month` has no posts.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     [series.product for series in explorer.products("headphones", named="pro").products]
            ['Demophone Pro']
        """
        return self._queries.run_query(category, month, lambda view: compute_intent_over_time(view, named, count))

    def newest_month(self, category: str | None = None) -> records.CurrentMonthSummary:
        """Summarize a category's newest month to date.

        Args:
            category: The category name.

        Returns:
            A `CurrentMonthSummary` of the open month or, if none is open, the last closed month.

        Raises:
            NeedstreamError: `category` has no posts.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     explorer.newest_month("headphones").month
            '2025-12'
        """

        def query(latest: CategoryMonth) -> records.CurrentMonthSummary:
            def get_view(month: int) -> CategoryMonth:
                return self._queries.get_category_month(latest.catalog, latest.category, month, latest.forecast_months)

            view = get_view(max(latest.tables))
            earlier_months = [month for month in view.forecast_months if month < view.month]
            forecast = get_view(earlier_months[-1]).forecast if earlier_months else None
            bursts = (
                self._queries.get_cached("bursts", view.job, lambda: self._detect_bursts(view.job))
                if view.is_open
                else []
            )
            return summarize_current_month(view, forecast.needs if forecast else [], bursts)

        return self._queries.run_query(category, None, query)

    def track_record(self, category: str | None = None, month: str | None = None) -> "TrackRecordResponse":
        """Evaluate a past list against the posts that followed it.

        Args:
            category: The category name.
            month: Selects the latest month up to this one whose outcome is known, or else the first such month.

        Returns:
            A `TrackRecordResponse`, with the hits and misses of the ranker and the baselines.

        Raises:
            NeedstreamError: `category` or `month` has no posts.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     explorer.track_record("headphones").record.month
            '2022-12'
        """

        def query(view: CategoryMonth) -> "TrackRecordResponse":
            catalog_version = (view.catalog.generation, view.catalog.closed)
            return self._queries.get_cached(
                catalog_version, view.job, lambda: self._track_record_reader.read_track_record(view)
            )

        return self._queries.run_query(category, month, query)

    def edit(
        self, merge: Sequence[tuple[str, str]] = (), hide: Sequence[str] = (), restore: Sequence[str] = ()
    ) -> records.Edits:
        """Merge, hide and restore phrases in every category and month. Forecasts are recomputed on demand.

        Args:
            merge: Pairs of a phrase and the phrase to count it as.
            hide: Phrases to exclude from the lists.
            restore: Phrases to unmerge and unhide. These are applied first.

        Returns:
            All `Edits` of the workspace after the change.

        Raises:
            NeedstreamError: A phrase is invalid, or a merge or restore would change nothing.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     explorer.edit(merge=[("Quick Charge", "fast charging")], hide=["USB"])
            Edits(merged={'quick charge': 'fast charging'}, hidden=['usb'])
        """
        return get_edits(self.workspace.edit(merge, hide, restore))

    def warm_up(self) -> None:
        """Load the models and the largest category's latest tables, so that the first query is fast.

        Raises:
            NeedstreamError: The workspace has no forecast.

        Examples:
            >>> with needstream.Workspace("needstream-workspace") as workspace:
            ...     explorer = needstream.Explorer(workspace)
            ...     explorer.warm_up()
            ...     explorer.board().forecast.month
            '2025-12'
        """
        for need in self.board().forecast.needs[:1]:
            self.phrase(need.phrase)
        self._queries.run_query(None, None, lambda view: self.workspace.scorer.score(view.job))
        self.track_record()

    @cached_property
    def _track_record_reader(self) -> "TrackRecordReader":
        from needstream.explore.track_record import TrackRecordReader

        return TrackRecordReader(self.workspace)

    def _detect_bursts(self, job: WindowJob) -> list[Burst]:
        from needstream.alerts.bursts import MIN_HISTORY_MONTHS, detect_bursts

        has_history = count_history_months(job.tables, job.month) >= MIN_HISTORY_MONTHS
        return detect_bursts(self.workspace.scorer.rank_needs(job).candidates) if has_history else []


def _summarize_category(catalog: Catalog, category: str) -> records.CategorySummary:
    months = list(map(format_month, list_forecast_months(catalog, category)))
    post_count = sum(table.posts for table in catalog.tables[category].values())
    return records.CategorySummary(
        category, post_count, months, None if months else explain_insufficient_history(catalog, category)
    )
