"""Commands that predict which authors will buy."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from needstream.buyers.settings import BuyersMethod, BuyersSettings, RelevanceMethod
from needstream.cli.kafka_options import DEFAULT_REDIS, RedisOption, with_kafka_options, with_service_options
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
from needstream.streaming.settings import KafkaSettings, ServiceSettings

app = typer.Typer()
ModelOption = Annotated[
    Path | None, Option("--buyers-model", metavar="DIR", help="Use a saved model without training.")
]
_MAX_PRINTED_ROWS = 20


class ResultTable(StrEnum):
    buyers = "buyers"
    posts = "posts"
    scores = "scores"


@app.command("buyers")
@with_read_options
def list_buyers(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Posts with a text, a date and an author.")],
    categories: CategoriesOption = None,
    outcomes: Annotated[
        str | None, Option(metavar="FILE", help="Training data. Columns: author, bought; optional: date, category.")
    ] = None,
    as_of: Annotated[
        datetime | None, Option(formats=["%Y-%m-%d"], metavar="DATE", help="Ignore later posts.  [default: the last]")
    ] = None,
    min_posts: Annotated[int, Option(help="Exclude authors with fewer mentions in 60 days.")] = 1,
    method: Annotated[
        BuyersMethod, Option("--buyers-method", help="Training rnn or lstm needs the extra `deep`.")
    ] = BuyersMethod.ordered,
    relevance: Annotated[bool, Option(help="Whether the purchase model reads each post's relevance and cues.")] = True,
    relevance_labels: Annotated[
        str | None, Option(metavar="FILE", help="Training data for a relevance model. Columns: text, relevant.")
    ] = None,
    relevance_method: Annotated[
        RelevanceMethod, Option(help="The model to train on --relevance-labels.")
    ] = RelevanceMethod.feed_forward,
    table_name: Annotated[ResultTable, Option("--show", help="The table to print.")] = ResultTable.buyers,
    output_directory: SaveOption = None,
    model_directory: ModelOption = None,
    location: ReportOption = None,
    name_authors: Annotated[
        bool, Option("--name-authors", help="Add names and posts to the report, which otherwise has only counts.")
    ] = False,
    output_format: FormatOption = OutputFormat.table,
    *,
    options: ReadOptions,
) -> None:
    """Predict each author's probability of buying within 60 days of their latest post."""
    from needstream.buyers.analysis import build_buyers_section, find_buyers
    from needstream.buyers.model import load_buyers_model
    from needstream.cli.output import print_frame, print_note
    from needstream.posts.categories import parse_category

    result = find_buyers(
        files,
        [parse_category(definition) for definition in categories or ()],
        outcomes=outcomes,
        relevance_labels=relevance_labels,
        as_of=as_of.date() if as_of else None,
        settings=BuyersSettings(method.value, relevance, relevance_method.value, min_posts),
        model=load_buyers_model(model_directory) if model_directory else None,
        options=options,
    )
    print_note("\n".join(result.notes))
    if output_directory:
        result.model.save(output_directory)
    if location:
        add_to_report(location, build_buyers_section(result, name_authors=name_authors))
    frame = getattr(result, table_name)
    if table_name is ResultTable.scores and frame.is_empty():
        raise NeedstreamError("There are no scores, since no purchase model was trained. Pass --outcomes.")
    if output_format is OutputFormat.table and frame.height > _MAX_PRINTED_ROWS:
        print_note(f"These are the first {_MAX_PRINTED_ROWS} of {frame.height:,} rows. --format csv prints them all.")
        frame = frame.head(_MAX_PRINTED_ROWS)
    print_frame(frame, output_format)


@app.command("buyers-agent")
@with_service_options
@with_kafka_options
def run_buyers_agent(
    kafka: KafkaSettings,
    service: ServiceSettings,
    location: RedisOption = DEFAULT_REDIS,
    categories: CategoriesOption = None,
    model_directory: ModelOption = None,
) -> None:
    """Publish likely buyers from the posts topic. It profiles people, and runs only where you start it."""
    from needstream.buyers.agent import BuyersAgent
    from needstream.buyers.model import BuyersModel, load_buyers_model
    from needstream.posts.categories import parse_category

    parsed_categories = [parse_category(definition) for definition in categories or ()]
    buyers_model = load_buyers_model(model_directory) if model_directory else BuyersModel()
    BuyersAgent(kafka, service, location, parsed_categories, buyers_model).run()
