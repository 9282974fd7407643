"""Print the result of `needstream check`."""

import calendar

import polars as pl

from needstream.cli.options import OutputFormat
from needstream.cli.output import print_frame, strip_control_characters
from needstream.posts.check import CheckResult

_MAX_PRINTED_CATEGORIES = 20  # CSV and JSON output list all


def print_check_result(result: CheckResult) -> None:
    skipped_count, rejected_count = result.skipped["rows"].sum(), result.rejected["rows"].sum()
    print(
        f"Read {result.read:,} rows: {result.counted:,} counted, {result.duplicate:,} duplicate, "
        f"{skipped_count:,} skipped, {rejected_count:,} rejected."
    )
    if result.first_date:
        print(f"Dated {result.first_date:%Y-%m-%d} to {result.last_date:%Y-%m-%d} (UTC).")
    if result.duplicate > result.counted:
        print("Most rows repeat an id. If that column does not tell posts apart, leave it unread with --column id=")
    for (source,), columns in result.columns.group_by("source", maintain_order=True):
        files = columns["file"].unique(maintain_order=True)
        file_summary = files[0] + f" and {files.len() - 1:,} more" * (files.len() > 1)
        fields = columns.group_by("field", maintain_order=True).agg(pl.col("column").unique(maintain_order=True))
        _print_section(f"Source: {source} ({file_summary})", fields)
    _print_section("Skipped", result.skipped)
    _print_section("Rejected", result.rejected)
    largest = result.categories.sort("posts", descending=True, maintain_order=True).head(_MAX_PRINTED_CATEGORIES)
    month = pl.col("month")
    month_columns = {
        calendar.month_abbr[number]: pl.col("posts").filter(month.str.ends_with(f"-{number:02}")).first()
        for number in range(1, 13)
    }
    for category in largest["category"]:
        years = result.months.filter(category=category).group_by(year=month.str.head(4), maintain_order=True)
        _print_section(f"Posts per month: {category}", years.agg(**month_columns))
    truncation_note = f" (the {_MAX_PRINTED_CATEGORIES} largest of {result.categories.height:,})" * (
        result.categories.height > _MAX_PRINTED_CATEGORIES
    )
    _print_section(f"Enough for a forecast?{truncation_note}", largest)


def _print_section(title: str, frame: pl.DataFrame) -> None:
    if frame.height:
        print(f"\n{strip_control_characters(title)}")
        print_frame(frame, OutputFormat.table)
