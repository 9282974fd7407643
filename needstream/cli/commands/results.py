"""Commands that read a workspace's results: in the terminal, in a browser or as a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from needstream.cli.kafka_options import with_kafka_options
from needstream.cli.options import DEFAULT_WORKSPACE, FormatOption, OutputFormat, WorkspaceOption, with_read_options
from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions
from needstream.streaming.settings import KafkaSettings

app = typer.Typer()

CategoryFilterOption = Annotated[
    list[str] | None, Option("--category", metavar="NAME", help="Only this category. Repeatable.")
]
MonthOption = Annotated[str | None, Option(metavar="YYYY-MM", help="The latest month by default.")]


@app.command("forecasts")
def list_forecasts(
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    categories: CategoryFilterOption = None,
    month: MonthOption = None,
    all_months: Annotated[bool, typer.Option("--all", help="Every month.")] = False,
    top: Annotated[int, typer.Option(min=1, max=50, help="The number of needs per list.")] = 20,
    listing: Annotated[
        Literal["needs", "established", "fading"],
        typer.Option("--list", help="The needs likely to grow, the most mentioned, or the fading."),
    ] = "needs",
    revision: Annotated[int | None, typer.Option(help="An earlier revision of one month's forecast.")] = None,
    details: Annotated[bool, typer.Option("--details", help="In a table, add reasons and example posts.")] = False,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    """Print the needs that are likely to grow in one to three years."""
    from needstream.cli.output import print_frame
    from needstream.cli.printing.forecast import print_forecast
    from needstream.forecast.records import build_forecast_frame
    from needstream.workspace import Workspace

    if all_months and (month or revision):
        raise NeedstreamError("--all cannot be combined with --month or --revision.")
    names: Sequence[str | None] = categories or [None]
    with Workspace(location) as workspace:
        if revision is None:
            forecasts = [
                forecast for name in names for forecast in workspace.select(name, "all" if all_months else month)
            ]
        else:
            forecasts = [workspace.forecast(name, month, revision) for name in names]
    if output_format is OutputFormat.table:
        for forecast in forecasts:
            print_forecast(forecast, top, listing, details=details)
    else:
        print_frame(build_forecast_frame(forecasts, top, listing), output_format)


@app.command("serve")
@with_kafka_options
def serve_workspace(
    kafka: KafkaSettings,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    host: Annotated[str, Option(help="The bind address. Any but loopback requires --token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 8000,
    token: Annotated[str | None, Option(help="The access token. Prefer NEEDSTREAM_TOKEN.", show_default=False)] = None,
) -> None:
    """Serve the results as a web page and a JSON API. Kafka is used only for posts sent to a Redis workspace."""
    from needstream.web import app as server
    from needstream.workspace import Workspace

    with Workspace(location) as workspace:
        server.serve(
            workspace, host, port, token, kafka, lambda url: print(f"Open {url}  (Ctrl-C stops it)", flush=True)
        )


@app.command("report")
def write_reports(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Each ends in .html, .xlsx, .csv or .parquet.  [default: needstream-report.html]"
        ),
    ] = None,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    categories: CategoryFilterOption = None,
    month: MonthOption = None,
    all_months: Annotated[bool, Option("--all", help="Every month, in a table.")] = False,
    top: Annotated[
        int | None, Option(min=1, max=50, help="The number of needs per list.  [default: all; 20 in HTML]")
    ] = None,
    listing: Annotated[
        Literal["needs", "established", "fading"], Option("--list", help="The list that CSV and Parquet hold.")
    ] = "needs",
) -> None:
    """Write a self-contained HTML report, or an Excel, CSV or Parquet export."""
    from needstream.report.files import write_report
    from needstream.workspace import Workspace

    if all_months and month:
        raise NeedstreamError("--all cannot be combined with --month.")
    with Workspace(location) as workspace:
        for file in files or [Path("needstream-report.html")]:
            print(
                write_report(
                    workspace, file, categories or [], "all" if all_months else month, top=top, listing=listing
                )
            )


@app.command("phrase")
@with_read_options
def show_phrase(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="Without it, lists the merged and hidden phrases.")
    ] = None,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    categories: CategoryFilterOption = None,
    month: MonthOption = None,
    merge_target: Annotated[str | None, Option("--merge-into", metavar="TEXT", help="Count it as this phrase.")] = None,
    hide: Annotated[bool, Option("--hide", help="Exclude it from the lists.")] = False,
    restore: Annotated[bool, Option("--restore", help="Undo --merge-into and --hide.")] = False,
    aliases: Annotated[str | None, Option(metavar="FILE", help="Merges to add. Columns: phrase, into.")] = None,
    ignore: Annotated[
        str | None, Option(metavar="FILE", help="Phrases to hide: a column `phrase`, or one per line in a .txt file.")
    ] = None,
    output_format: FormatOption = OutputFormat.table,
    *,
    options: ReadOptions,
) -> None:
    """Show any phrase's history and posts, and why it is or is not listed. Also merges and hides phrases."""
    from needstream.cli.printing.phrase import print_edits, print_phrases
    from needstream.explore.explorer import Explorer
    from needstream.workspace import Workspace

    text = " ".join(words) if words else None
    if (merge_target is not None) + hide + restore > (text is not None):
        raise NeedstreamError("Give a phrase and at most one of --merge-into, --hide and --restore.")
    with Workspace(location) as workspace:
        explorer = Explorer(workspace)
        if aliases or ignore:
            from needstream.explore.edits import read_aliases, read_ignored

            merges = read_aliases(aliases, options) if aliases else ()
            explorer.edit(merges, read_ignored(ignore, options) if ignore else ())
        if text is None:
            print_edits(explorer.overview().edits, output_format)
            return
        if merge_target is not None:
            explorer.edit(merge=[(text, merge_target)])
        elif hide:
            explorer.edit(hide=[text])
        elif restore:
            explorer.edit(restore=[text])
        print_phrases(explorer, text, categories or [], month, output_format)
