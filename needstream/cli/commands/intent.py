"""Commands that label purchase intent, record corrections and train an intent model."""

from pathlib import Path
from typing import Annotated

import typer

from needstream.cli.options import (
    DEFAULT_WORKSPACE,
    FormatOption,
    IntentModelOption,
    OutputFormat,
    PipelineOption,
    SaveOption,
    WorkspaceOption,
    with_read_options,
)
from needstream.intent.settings import Method
from needstream.posts.options import ReadOptions

app = typer.Typer()


@app.command("intent")
@with_read_options
def label_posts(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Posts; only the text column is required. - is stdin.")
    ],
    output_format: FormatOption = OutputFormat.table,
    model: IntentModelOption = None,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    *,
    options: ReadOptions,
) -> None:
    """Label every post: positive, negative or unknown purchase intent, and wish. The workspace's corrections apply."""
    from needstream.cli.output import print_note
    from needstream.cli.printing.intent import print_labels
    from needstream.intent.labelling import label_rows, load_corrected_model
    from needstream.store.sqlite_store import DATABASE_FILE_NAME

    has_workspace = location != DEFAULT_WORKSPACE or (Path(location) / DATABASE_FILE_NAME).is_file()
    corrected_model = load_corrected_model(model, location if has_workspace else None)
    print_labels(label_rows(files, corrected_model, options, print_note), output_format)


@app.command("feedback")
@with_read_options
def apply_feedback(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Columns: text, and any of positive, negative and wish.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="First delete all earlier corrections.")] = False,
    output_format: FormatOption = OutputFormat.table,
    location: WorkspaceOption = DEFAULT_WORKSPACE,
    *,
    options: ReadOptions,
) -> None:
    """Correct intent labels. With no file and no --reset, list the active corrections."""
    from contextlib import closing

    from needstream.cli.output import print_note
    from needstream.cli.printing.intent import print_corrections
    from needstream.intent.labelling import read_corrections
    from needstream.store.connection import open_store
    from needstream.store.corrections import Correction, add_corrections

    corrections = [Correction(reset=True)] * reset + (read_corrections(file, options) if file else [])
    with closing(open_store(location, create=file is not None)) as store:
        active_corrections = add_corrections(store, corrections)
        if not corrections:
            print_corrections(active_corrections, output_format)
        print_note(f"Corrections in force in {store.location}: {len(active_corrections):,}")


@app.command("intent-train")
@with_read_options
def train_intent_model(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Columns: text, and any of positive, negative and wish.")],
    methods: Annotated[
        list[Method] | None,
        typer.Option(
            "--intent-method", help="Repeatable. Default: linear. All others need a --pipeline with a parser."
        ),
    ] = None,
    pipeline: PipelineOption = None,
    folds: Annotated[int, typer.Option("--folds", min=2, help="The number of cross-validation folds.")] = 10,
    output_directory: SaveOption = None,
    output_format: FormatOption = OutputFormat.table,
    *,
    options: ReadOptions,
) -> None:
    """Cross-validate intent models on labelled posts, and save the best."""
    import polars.selectors as cs

    from needstream.cli.output import print_frame, print_note
    from needstream.intent.labelling import read_labelled
    from needstream.intent.training import train_intent

    labelled = read_labelled(file, options)
    table = train_intent(
        labelled, methods or [Method.linear], folds=folds, pipeline=pipeline, save=output_directory, progress=print_note
    )
    print_frame(table.with_columns(cs.float().round(3)), output_format)
