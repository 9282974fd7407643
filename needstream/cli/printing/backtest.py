"""Print the result of a backtest."""

import textwrap

import polars as pl
import polars.selectors as cs

from needstream.backtest.results import OUTCOME_TITLES, TABLE_TITLES, BacktestResult, select_top_needs
from needstream.cli.options import OutputFormat
from needstream.cli.output import print_frame, print_note, strip_control_characters

_MAX_PRINTED_NEEDS = 10
_RATE_COLUMNS = cs.float() & cs.matches("^(precision|recall|f1|chance|coverage|base)|_auc$") & ~cs.ends_with("_p")


def print_backtest_result(result: BacktestResult, table_name: str | None, output_format: OutputFormat) -> None:
    """Print the notes and the tables, or only `table_name`. CSV and JSON hold one table, with notes on stderr."""
    if output_format is not OutputFormat.table:
        print_note("\n".join(result.notes))
        print_frame(result.tables[table_name or next(iter(result.tables))], output_format)
        return
    print(strip_control_characters("\n".join(result.notes)))
    for name in [table_name] if table_name else [name for name in result.tables if name in TABLE_TITLES]:
        print(f"\n{TABLE_TITLES.get(name, name.capitalize())}")
        table = result.tables[name].drop("truth").with_columns(_RATE_COLUMNS.round(3))
        if name == "lists":  # too wide for one table
            _print_table(table.drop(cs.starts_with("recall")))
            print()
            table = table.select(cs.string(), cs.starts_with("recall"))
        _print_table(table)
    if not table_name:
        _print_needs(result)


def _print_table(table: pl.DataFrame) -> None:
    """Print `table` with spaces in its headers, so that a narrow terminal can wrap them between words."""
    print_frame(table.rename(lambda name: name.replace("_", " ")), OutputFormat.table)


def _print_needs(result: BacktestResult) -> None:
    all_needs = result.tables["needs"]
    for category in all_needs["category"].unique(maintain_order=True):
        ranker = ", ".join(reversed(all_needs.filter(category=category).select("^(ranker|training)$").row(0)))
        print(strip_control_characters(f"\nNeeds of {category}, as ranked by {ranker} (in brackets: months)"))
        for outcome, title in OUTCOME_TITLES.items():
            needs = select_top_needs(result, outcome, _MAX_PRINTED_NEEDS).filter(category=category)
            need_list = ", ".join(
                f"{phrase} ({months} of {months_listed})" if outcome == "hit" else f"{phrase} ({months})"
                for phrase, months, months_listed in needs.select("phrase", "months", "months_listed").rows()
            )
            line = strip_control_characters(f"{title}: {need_list or 'none'}")
            print(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    "))
