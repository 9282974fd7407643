"""Commands that forecast sales from their history and from reviews."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from needstream.cli.kafka_options import with_kafka_options, with_service_options
from needstream.cli.options import (
    FormatOption,
    OutputFormat,
    ReportOption,
    SaveOption,
    add_to_report,
    with_read_options,
)
from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions
from needstream.sales.settings import DEFAULT_SETTINGS, SalesMethod, SalesSettings
from needstream.streaming.settings import KafkaSettings, ServiceSettings

app = typer.Typer()
_MAX_PLOTS = 100


class ResultTable(StrEnum):
    forecasts = "forecasts"
    scores = "scores"
    factors = "factors"
    rules = "rules"
    clusters = "clusters"
    reviews = "reviews"


class PeriodName(StrEnum):
    day = "day"
    week = "week"
    month = "month"


@app.command("sales")
@with_read_options
def run_sales_forecast(
    sales_file: Annotated[
        str, Option("--sales", metavar="FILE", help="Columns: date, sales and, for several, product.")
    ],
    reviews: Annotated[
        list[str] | None, Option("--reviews", metavar="FILE", help="Dated reviews of the same products. Repeatable.")
    ] = None,
    test_from: Annotated[
        datetime | None,
        Option(formats=["%Y-%m-%d"], metavar="DATE", help="Train before it; forecast later launches one step ahead."),
    ] = None,
    ahead: Annotated[int | None, Option(help="Periods to forecast.  [default: 7 days, 4 weeks or 3 months]")] = None,
    method: Annotated[
        SalesMethod, Option("--sales-method", help="auto tries each on the latest quarter of the training data.")
    ] = SalesMethod.auto,
    factors: Annotated[int, Option(help="Sentiment factors.")] = DEFAULT_SETTINGS.factors,
    sales_lags: Annotated[
        int, Option(help="Past periods of sales in AR, ARSA and ARSQA.")
    ] = DEFAULT_SETTINGS.sales_lags,
    review_lags: Annotated[int, Option(help="Past periods of reviews.")] = DEFAULT_SETTINGS.review_lags,
    table_name: Annotated[ResultTable, Option("--show", help="The table to print.")] = ResultTable.forecasts,
    output_directory: SaveOption = None,
    model_directory: Annotated[
        Path | None, Option("--sales-model", metavar="DIR", help="Use a saved model without training.")
    ] = None,
    location: ReportOption = None,
    plot: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page that plots the forecasts.")] = None,
    output_format: FormatOption = OutputFormat.table,
    *,
    options: ReadOptions,
) -> None:
    """Forecast daily, weekly or monthly sales, with 80% intervals, from past sales and reviews."""
    from needstream.cli.output import print_frame, print_note
    from needstream.sales.analysis import build_sales_section, forecast_sales
    from needstream.sales.model import load_sales_model

    result = forecast_sales(
        sales_file,
        reviews or None,
        test_from=test_from.date() if test_from else None,
        ahead=ahead,
        settings=SalesSettings(method.value, factors, sales_lags, review_lags),
        model=load_sales_model(model_directory) if model_directory else None,
        options=options,
    )
    print_note("\n".join(result.notes))
    if output_directory:
        result.model.save(output_directory)
    if location:
        add_to_report(location, build_sales_section(result))
    if plot:
        from needstream.report.html import write_sections

        write_sections(plot, [build_sales_section(result, chart_count=_MAX_PLOTS)])
    if (frame := getattr(result, table_name)) is None:
        raise NeedstreamError(f"There are no {table_name} to show without reviews to train on. Pass --reviews.")
    print_frame(frame, output_format)


@app.command("sales-agent")
@with_service_options
@with_kafka_options
def run_sales_agent(
    kafka: KafkaSettings,
    service: ServiceSettings,
    period: Annotated[PeriodName, Option("--period", help="The period of one sales message.")] = PeriodName.day,
) -> None:
    """Read the sales topic, update the model on each message, and publish the product's next forecast."""
    from needstream.sales.agent import SalesAgent

    SalesAgent(kafka, service, period.value).run()
