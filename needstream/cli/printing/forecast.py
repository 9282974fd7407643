"""Print forecasts, and the row counts of a run."""

from typing import TYPE_CHECKING

import polars as pl

from needstream.aggregates.catalog import describe_conflicts, read_catalog
from needstream.cli.options import OutputFormat
from needstream.cli.output import print_frame, print_note, strip_control_characters
from needstream.core.errors import NeedstreamError
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.jobs import explain_insufficient_history
from needstream.forecast.records import Forecast, Listing, Need
from needstream.workspace import Workspace

if TYPE_CHECKING:
    from needstream.ingest.file_loader import LoadResult

_HEADINGS = {"needs": "needs likely to grow", "established": "established needs", "fading": "fading needs"}
_BARS = "▁▂▃▄▅▆▇█"
_MAX_PRINTED_REJECTIONS = 20


def print_forecast(forecast: Forecast, top: int = 20, listing: Listing = "needs", *, details: bool = False) -> None:
    needs: list[Need] = getattr(forecast, listing)[:top]
    print(
        strip_control_characters(
            f"\n{forecast.category}, {forecast.month}: {_HEADINGS[listing]}, from {forecast.posts:,} posts"
        )
    )
    if forecast.provisional:
        print(f"Provisional: {forecast.months_of_history} of {WINDOW_MONTHS} months have enough posts.")
    if forecast.partial:
        print("The posts cover only a part of the last month.")
    if not needs:
        print("No need has enough separate posts behind it. `needstream phrase TEXT` says what a phrase lacks.")
        return
    rows = [
        (
            need.rank,
            _format_rank_change(need),
            need.phrase,
            f"{need.probability:.0%}",
            need.stage,
            need.posts,
            render_sparkline(need.shares),
        )
        for need in needs
    ]
    print_frame(
        pl.DataFrame(rows, ["#", "move", "need", "chance", "stage", "posts", "3 years"], orient="row"),
        OutputFormat.table,
    )
    print(strip_control_characters(f"Chance: that it {forecast.truth}. Ranker: {forecast.ranker}."))
    for need in needs if details else ():
        lines = [*need.reasons, *(f'{example.date} "{example.text}"' for example in need.examples)]
        print(strip_control_characters("\n   ".join([f"\n{need.rank}. {need.phrase}", *lines])))


def print_latest(workspace: Workspace) -> None:
    catalog = read_catalog(workspace.store)
    if not catalog.tables:
        raise NeedstreamError("No post was stored. `needstream check FILE` shows how a file is read.")
    for category in catalog.tables:
        if workspace.months(category):
            print_forecast(workspace.forecast(category))
        else:
            print_note(explain_insufficient_history(catalog, category))


def print_load_summary(result: "LoadResult") -> None:
    counts = result.accounts
    for location, cause in result.rejected.head(_MAX_PRINTED_REJECTIONS).iter_rows():
        print_note(f"{location}: {cause}")
    if counts.dead_lettered > _MAX_PRINTED_REJECTIONS:
        print_note(f"... and {counts.dead_lettered - _MAX_PRINTED_REJECTIONS:,} more rows that could not be read.")
    skipped = "".join(f", {count:,} skipped ({reason})" for reason, count in sorted(counts.skipped.items()))
    print_note(
        f"Read {counts.read:,}: {counts.counted:,} counted, {counts.duplicate:,} duplicate{skipped}, "
        f"{counts.dead_lettered:,} rejected."
    )
    if counts.conflicts:
        print_note(describe_conflicts(counts.conflicts))


def _format_rank_change(need: Need) -> str:
    if need.previous_rank is None:
        return "new"
    return f"{need.previous_rank - need.rank:+}" if need.previous_rank != need.rank else "="


def render_sparkline(shares: list[float | None]) -> str:
    """Return one bar per quarter of the monthly `shares`, scaled to the largest quarter."""
    quarters = [sum(share or 0 for share in shares[start : start + 3]) for start in range(0, WINDOW_MONTHS, 3)]
    return "".join(_BARS[round(7 * quarter / (max(quarters) or 1))] for quarter in quarters)
