"""The track record query: a past month's list, evaluated against later posts."""

import msgspec

from needstream.aggregates.window import WindowReader
from needstream.backtest.dataset import load_dataset
from needstream.backtest.track_record import TrackRecord, list_evaluable_months, track_record
from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.core.months import format_month, parse_month
from needstream.explore.queries import CategoryMonth
from needstream.forecast.jobs import LOOKBACK_MONTHS
from needstream.forecast.training.labels import LAST_OUTCOME_MONTH
from needstream.workspace import Workspace


class TrackRecordResponse(msgspec.Struct, frozen=True):
    """A past month's track record.

    Attributes:
        months: The months whose outcome is known, oldest first.
        record: The hits and misses of the selected month, or None if it cannot be evaluated.
        why_none: The reason that `record` is None.
    """

    months: list[str]
    record: TrackRecord | None
    why_none: str | None = None


class TrackRecordReader:
    def __init__(self, workspace: Workspace) -> None:
        # Readers share the tables that any of them references. This one keeps them cached between queries.
        self._workspace, self._window_reader = workspace, WindowReader(workspace.store)

    def read_track_record(self, view: CategoryMonth) -> TrackRecordResponse:
        """Evaluate the latest month up to `view.month` whose outcome is known, or else the first such month."""
        if not (months := list_evaluable_months(self._workspace, view.category)):
            return TrackRecordResponse(
                [], None, load_dataset(self._workspace.store).explain_no_matured_months(view.category)
            )
        selected_month = max((month for month in months if month <= format_month(view.month)), default=months[0])
        self._window_reader.read(
            view.category,
            view.tables,
            parse_month(selected_month) + LAST_OUTCOME_MONTH,
            LOOKBACK_MONTHS + LAST_OUTCOME_MONTH,
        )
        try:
            return TrackRecordResponse(months, track_record(self._workspace, view.category, selected_month))
        except ServiceUnavailableError:
            raise
        except NeedstreamError as error:  # such as a month in which no need could be listed
            return TrackRecordResponse(months, None, str(error))
