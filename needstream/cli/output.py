"""Print results to standard output, and notes and progress to standard error.

User-supplied text is sanitized: control characters are removed, and formulas in CSV are escaped.
"""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import rich.progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from needstream.cli.options import OutputFormat
from needstream.core.progress import Progress
from needstream.core.spreadsheets import escape_formulas

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_SECONDS_BETWEEN_LINES = 10


def strip_control_characters(text: str) -> str:
    """Remove control and bidirectional-override characters, which a terminal would interpret."""
    return _CONTROL_CHARACTERS.sub("", text)


def print_note(message: str) -> None:
    print(strip_control_characters(message), file=sys.stderr)


def print_frame(frame: pl.DataFrame, output_format: OutputFormat, title: str | None = None) -> None:
    if output_format is OutputFormat.csv:
        sys.stdout.write(escape_formulas(frame).write_csv())
    elif output_format is OutputFormat.json:
        print(frame.write_json())
    else:
        table = Table(
            title=Text(strip_control_characters(title)) if title else None,
            title_justify="left",
            box=None,
            pad_edge=False,
        )
        for name, dtype in frame.schema.items():
            table.add_column(
                Text(strip_control_characters(name)), justify="right" if dtype.is_numeric() else "left", overflow="fold"
            )
        for row in frame.iter_rows():
            table.add_row(*(Text(_format_cell(value)) for value in row))
        Console(width=None if sys.stdout.isatty() else 160).print(table)


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    if isinstance(value, list):
        return ", ".join(map(_format_cell, value))
    return strip_control_characters(str(value))


@contextmanager
def create_progress_display() -> Iterator[Progress]:
    """Yield a callback that draws progress bars in a terminal, and otherwise logs a line at intervals."""
    task_ids: dict[str, rich.progress.TaskID] = {}
    last_log_time = time.monotonic()

    def log_progress(step: str, completed_count: int, total: int | None) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= _SECONDS_BETWEEN_LINES:
            last_log_time = time.monotonic()
            print(f"{step}: {completed_count:,}" + (f" of {total:,}" if total else ""), file=sys.stderr, flush=True)

    def update_bar(step: str, completed_count: int, total: int | None) -> None:
        if step not in task_ids:
            task_ids[step] = bars.add_task(step)
        bars.update(task_ids[step], completed=completed_count, total=total)

    if not sys.stderr.isatty():
        yield log_progress
        return
    columns = (rich.progress.BarColumn(), rich.progress.MofNCompleteColumn(), rich.progress.TimeElapsedColumn())
    with rich.progress.Progress("{task.description}", *columns, console=Console(stderr=True), transient=True) as bars:
        yield update_bar
