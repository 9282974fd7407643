"""Commands that load posts, check input files and run the demo."""

from pathlib import Path
from typing import Annotated

import typer

from needstream.cli.options import (
    DEFAULT_WORKSPACE,
    CategoriesOption,
    FormatOption,
    IntentModelOption,
    OutputFormat,
    PipelineOption,
    ProcessesOption,
    ProfileOption,
    SignalModelsOption,
    WorkspaceOption,
    with_read_options,
)
from needstream.posts.options import ReadOptions

app = typer.Typer()


@app.command("run")
@with_read_options
def ingest_files(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files or directories of posts; - is standard input.")
    ],
    options: ReadOptions,
    categories: CategoriesOption = None,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    pipeline: PipelineOption = None,
    profile: ProfileOption = None,
    intent_model: IntentModelOption = None,
    signal_models: SignalModelsOption = None,
    processes: ProcessesOption = None,
) -> None:
    """Add posts to a workspace, and print each category's latest forecast."""
    from needstream.cli.output import create_progress_display
    from needstream.cli.printing.forecast import print_latest, print_load_summary
    from needstream.store.settings import Models
    from needstream.workspace import Workspace

    models = Models(pipeline, profile, intent_model, tuple(signal_models or ()))
    with Workspace(location, create=True) as workspace:
        with create_progress_display() as progress:
            load_result = workspace.run(
                files, categories or (), options=options, models=models, processes=processes, progress=progress
            )
        print_load_summary(load_result)
        print_latest(workspace)


@app.command("check")
@with_read_options
def check_files(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, directories or archives. - is stdin.")],
    categories: CategoriesOption = None,
    output_format: FormatOption = OutputFormat.table,
    *,
    options: ReadOptions,
) -> None:
    """Show how posts would be read, and whether they are enough for a forecast. Stores nothing."""
    import msgspec

    from needstream.cli.output import print_frame
    from needstream.cli.printing.check import print_check_result
    from needstream.posts.categories import parse_category
    from needstream.posts.check import check_posts

    result = check_posts(files, [parse_category(definition) for definition in categories or ()], options)
    if output_format is OutputFormat.json:
        print(msgspec.json.encode(result, enc_hook=lambda frame: frame.to_dicts()).decode())
    elif output_format is OutputFormat.csv:
        print_frame(result.months, output_format)
    else:
        print_check_result(result)


@app.command("demo")
def run_demo(
    # Not --workspace, which a user may have set to their production workspace.
    directory: Annotated[
        Path, typer.Option("--demo-folder", metavar="DIR", help="The directory for the demo's workspace.")
    ] = Path("needstream-demo"),
) -> None:
    """Try everything on generated posts: forecasts, intent, the side analyses and a report."""
    import shlex

    from needstream.cli.output import create_progress_display
    from needstream.cli.printing.demo import print_category, print_intents, print_section, print_wrapped
    from needstream.demo.workspace import NOTICE, add_analyses, create_demo_workspace
    from needstream.explore.explorer import Explorer
    from needstream.report.files import write_report

    print_wrapped(NOTICE)
    with create_progress_display() as progress:
        workspace = create_demo_workspace(directory, progress)
    with workspace:
        explorer = Explorer(workspace)
        for category in workspace.categories():
            print_category(explorer, category)
        print_intents()
        for section in add_analyses(workspace):
            print_section(section)
        report_path = write_report(workspace, directory / "report.html")
    print("\nYour own posts:  needstream run FILE")
    print(f"The web page:    needstream serve --workspace {shlex.quote(str(directory))}")
    print(f"The report:      {report_path.resolve()}")
