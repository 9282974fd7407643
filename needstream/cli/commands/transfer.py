"""The command that finds the needs that a product shares with a rival product."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from needstream.cli.options import (
    CategoriesOption,
    FormatOption,
    OutputFormat,
    ReportOption,
    SaveOption,
    add_to_report,
    with_read_options,
)
from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions

app = typer.Typer()


class ResultTable(StrEnum):
    needs = "needs"
    topics = "topics"
    reviews = "reviews"
    scores = "scores"


@app.command("transfer")
@with_read_options
def run_transfer(
    target: Annotated[str, Option(metavar="NAME|FILE", help="Your product: a category of FILE, or a file of reviews.")],
    rival: Annotated[str | None, Option(metavar="NAME|FILE", help="The competing product, given the same way.")] = None,
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Rated reviews in categories.")] = None,
    categories: CategoriesOption = None,
    topics: Annotated[int, Option(help="NMF topics.")] = 50,
    trees: Annotated[int, Option(help="Trees in each of the two forests.")] = 500,
    top: Annotated[int, Option(min=1, help="How many praised needs to list, and how many criticised.")] = 10,
    table_name: Annotated[ResultTable, Option("--show", help="The table to print.")] = ResultTable.needs,
    output_directory: SaveOption = None,
    model_directory: Annotated[
        Path | None, Option("--transfer-model", metavar="DIR", help="A saved model, instead of --rival.")
    ] = None,
    location: ReportOption = None,
    output_format: FormatOption = OutputFormat.table,
    *,
    options: ReadOptions,
) -> None:
    """List the praised and criticised needs that a product shares with a rival, such as phones with cameras."""
    from msgspec.structs import replace

    from needstream.cli.output import print_frame, print_note
    from needstream.posts.categories import normalize_category_name, parse_category
    from needstream.transfer.analysis import build_transfer_section, select_first_example, transfer_needs
    from needstream.transfer.model import load_transfer_model

    result = transfer_needs(
        target,
        rival,
        files or None,
        [parse_category(definition) for definition in categories or ()],
        topics=topics,
        trees=trees,
        top=top,
        model=load_transfer_model(model_directory) if model_directory else None,
        options=options,
    )
    print_note("\n".join(result.notes))
    if output_directory:
        result.model.save(output_directory)
    if location:
        is_category = bool(files) and not Path(target).exists()
        add_to_report(
            location,
            replace(
                build_transfer_section(result), categories=[normalize_category_name(target)] if is_category else []
            ),
        )
    frame = getattr(result, table_name)
    if table_name is ResultTable.scores and frame.is_empty():
        raise NeedstreamError("There are no scores, since no model was trained.")
    if output_format is OutputFormat.table and table_name is ResultTable.needs:
        frame = select_first_example(frame)
    print_frame(frame, output_format)
