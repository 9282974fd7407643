"""Commands that evaluate, train and select rankers."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from needstream.backtest.scope import DEFAULT_PAPER_SETTINGS, RESULT_TABLES, PaperSettings, Scope
from needstream.cli.options import (
    DEFAULT_WORKSPACE,
    FormatOption,
    OutputFormat,
    ProcessesOption,
    WorkspaceOption,
    create_option_group,
    with_read_options,
)
from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions

app = typer.Typer()


def _build_scope(
    categories: Annotated[
        list[str] | None, Option("--category", metavar="NAME", help="Only this category. Repeatable.")
    ] = None,
    first_month: Annotated[
        str | None, Option("--from", metavar="YYYY-MM", help="The first forecast month to use.")
    ] = None,
    last_month: Annotated[str | None, Option("--to", metavar="YYYY-MM", help="The last forecast month to use.")] = None,
    every: Annotated[int | None, Option(min=1, metavar="N", help="Use every Nth month.")] = None,
    trending: Annotated[
        str | None, Option(metavar="FILE", help="Ground truth as trending needs. Columns: category, month, phrase.")
    ] = None,
    launches: Annotated[
        str | None, Option(metavar="FILE", help="Ground truth as dated descriptions of launched products.")
    ] = None,
    cap: Annotated[
        int | None,
        Option(min=1, metavar="POSTS", help="Maximum posts per category and month; the paper uses 5000."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
) -> Scope:
    return Scope(categories or [], first_month, last_month, every, trending, launches, cap=cap, seed=seed)


with_scope_options = create_option_group("scope", _build_scope)


@app.command("backtest")
@with_read_options
@with_scope_options
def run_backtest(
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    rankers: Annotated[
        list[str] | None,
        Option(
            "--ranker", metavar="NAME|DIR", help="Another ranker to evaluate; for paper, a kind to train. Repeatable."
        ),
    ] = None,
    protocol: Annotated[
        Literal["replay", "paper"], Option(help="Replay past months as they were, or train and test as the paper does.")
    ] = "replay",
    runs: Annotated[int, Option(help="Paper: the number of train-and-test runs.")] = DEFAULT_PAPER_SETTINGS.runs,
    train_months: Annotated[
        int, Option(help="Paper: the length of the training period.")
    ] = DEFAULT_PAPER_SETTINGS.train_months,
    gap: Annotated[
        int, Option(help="Paper: months from the last training month to the first test.")
    ] = DEFAULT_PAPER_SETTINGS.gap,
    unseen: Annotated[
        list[str] | None, Option(metavar="NAME", help="Paper: a category to test but never train on. Repeatable.")
    ] = None,
    table_name: Annotated[
        str | None,
        Option(
            "--show",
            metavar="TABLE",
            help=" ".join(f"For {name}: {', '.join(table_names)}." for name, table_names in RESULT_TABLES.items()),
        ),
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Write every table as CSV and JSON, and a page with the charts.")
    ] = None,
    output_format: FormatOption = OutputFormat.table,
    *,
    scope: Scope,
    options: ReadOptions,
) -> None:
    """Evaluate past forecasts against outcomes and baselines, and add the result to the report."""
    if table_name and table_name not in RESULT_TABLES[protocol]:
        raise NeedstreamError(
            f"--protocol {protocol} has no table {table_name!r}. It has: {', '.join(RESULT_TABLES[protocol])}."
        )
    settings, scope = PaperSettings(runs, train_months, gap, unseen or ()), replace(scope, options=options)
    if export:
        export.mkdir(parents=True, exist_ok=True)  # fail before the long computation

    from needstream.backtest.results import build_backtest_section
    from needstream.cli.output import create_progress_display
    from needstream.cli.printing.backtest import print_backtest_result
    from needstream.store.sections import save_section
    from needstream.workspace import Workspace

    with Workspace(location) as workspace:
        with create_progress_display() as progress:
            if protocol == "paper":
                from needstream.backtest.paper.protocol import paper_backtest

                result = paper_backtest(workspace, rankers or (), scope, settings, progress)
            else:
                from needstream.backtest import replay

                result = replay.backtest(workspace, rankers or (), scope, progress)
        print_backtest_result(result, table_name, output_format)
        section = build_backtest_section(result)
        if export:
            from needstream.report.html import write_sections

            result.export(export)
            write_sections(export / "findings.html", [section])
        save_section(workspace.store, section)


@app.command("train")
@with_read_options
@with_scope_options
def run_training(
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    kind: Annotated[
        str | None,
        Option(
            "--ranker", metavar="KIND", help="linear, trees, online or minirocket.  [default: as the bundled ranker]"
        ),
    ] = None,
    series: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A series or family for minirocket to read. Repeatable.  [default: all]"),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The directory to save the ranker in.")] = Path(
        "needstream-ranker"
    ),
    output_format: FormatOption = OutputFormat.table,
    *,
    scope: Scope,
    options: ReadOptions,
) -> None:
    """Train a ranker on the months whose outcome is known: by the later posts, --trending or --launches."""
    from needstream.backtest.train import train_ranker
    from needstream.cli.output import create_progress_display, print_note
    from needstream.cli.printing.backtest import print_backtest_result
    from needstream.forecast.rankers.registry import DEFAULT_RANKER
    from needstream.workspace import Workspace

    with Workspace(location) as workspace, create_progress_display() as progress:
        result = train_ranker(
            workspace, out, kind or DEFAULT_RANKER, replace(scope, options=options), progress, series or ()
        )
    print_backtest_result(result, "lessons", output_format)
    # "./" distinguishes the directory from the name of a bundled ranker.
    quoted_directory = shlex.quote(str(out) if out.name != str(out) else f"./{out}")
    print_note(
        f"Saved. Evaluate it with `needstream backtest --ranker {quoted_directory}`, "
        f"and use it with `needstream ranker {quoted_directory}`."
    )


@app.command("ranker")
def select_ranker(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME|DIR]", help="A listed ranker, a directory from `needstream train`, or default."),
    ] = None,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    processes: ProcessesOption = None,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    """Show the workspace's rankers, or switch to one and score every month again."""
    from needstream.backtest.choosing import list_rankers, use_ranker
    from needstream.cli.output import create_progress_display, print_frame, print_note
    from needstream.workspace import Workspace

    with Workspace(location) as workspace:
        if name is not None:
            print_note(f"The workspace now uses {use_ranker(workspace, name)}. `needstream ranker default` resets it.")
            with create_progress_display() as progress:
                workspace.refresh(processes, progress)
        print_frame(list_rankers(workspace), output_format)
