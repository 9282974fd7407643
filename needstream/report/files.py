"""Writes a workspace's results to a file, in the format that its extension selects."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from needstream.core.errors import NeedstreamError
from needstream.core.spreadsheets import escape_formulas
from needstream.explore.explorer import Explorer
from needstream.explore.summaries import TOP_K
from needstream.forecast.records import Forecast, Listing, build_forecast_frame
from needstream.report.html import render_html_report
from needstream.report.workbook import render_workbook
from needstream.workspace import Workspace

ReportFormat = Literal["html", "xlsx", "csv", "parquet"]
MEDIA_TYPES: dict[ReportFormat, str] = {
    "html": "text/html",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}


def write_report(
    workspace: Workspace,
    path: str | Path = "needstream-report.html",
    categories: Sequence[str] = (),
    month: str | None = None,
    *,
    top: int | None = None,
    listing: Listing = "needs",
) -> Path:
    """Write forecasts as an offline HTML report, an Excel workbook, CSV or Parquet.

    Args:
        workspace: An open workspace.
        path: The output file, which is overwritten. Its extension selects the format: .html, .xlsx, .csv or .parquet.
        categories: The categories to include. Default: all that have a forecast.
        month: The month, as YYYY-MM, or "all" for every month (not in HTML). Default: each category's latest.
        top: The number of needs per list. Default: 20 in HTML, otherwise all.
        listing: The list that CSV and Parquet contain: "needs", "established" or "fading".

    Returns:
        The path of the written file.

    Raises:
        NeedstreamError: The extension is unknown, the directory does not exist, `month` is "all" for HTML, or a
            requested forecast does not exist.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     path = needstream.write_report(workspace, "needs.csv", ["headphones"], top=3)
        >>> len(path.read_text("utf-8-sig").splitlines())  # the header and three needs
        4
    """
    path = Path(path).expanduser()
    report_format = next((name for name in MEDIA_TYPES if path.suffix.lower() == f".{name}"), None)
    if report_format is None:
        raise NeedstreamError(f"{path}: the report's file name must end in .{', .'.join(MEDIA_TYPES)}.")
    if report_format == "html" and month == "all":
        raise NeedstreamError(
            f'{path}: an HTML report holds one month. With month="all" (--all), write .xlsx, .csv or .parquet.'
        )
    if not path.parent.is_dir():
        raise NeedstreamError(f"Cannot write {path}: directory {path.parent} does not exist. Create it first.")
    names: Sequence[str | None] = list(dict.fromkeys(categories)) or [None]
    forecasts = [forecast for name in names for forecast in workspace.select(name, month)]
    content = render_report(Explorer(workspace), forecasts, report_format, top, listing, all_categories=not categories)
    path.write_bytes(content)
    return path


def render_report(
    explorer: Explorer,
    forecasts: Sequence[Forecast],
    report_format: ReportFormat,
    top: int | None,
    listing: Listing,
    *,
    all_categories: bool = False,
) -> bytes:
    """Return the file's content. `top` defaults to 20 needs per list in HTML, and to all in the other formats.

    Unless `all_categories` is set, the file contains data only about the categories of `forecasts`.
    """
    if report_format == "html":
        return render_html_report(explorer, forecasts, top or TOP_K, all_categories=all_categories).encode()
    top = top or sys.maxsize
    if report_format == "xlsx":
        return render_workbook(forecasts, top)
    frame, buffer = build_forecast_frame(forecasts, top, listing), io.BytesIO()
    if report_format == "csv":
        escape_formulas(frame).write_csv(buffer, include_bom=True)  # without a BOM, Excel misreads non-ASCII text
    else:
        frame.write_parquet(buffer)
    return buffer.getvalue()
