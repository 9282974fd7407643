"""Print the demo's results, truncated for a terminal."""

import textwrap

import polars as pl

from needstream.cli.options import OutputFormat
from needstream.cli.output import print_frame, strip_control_characters
from needstream.cli.printing.forecast import print_forecast
from needstream.demo.posts import generate_demo_posts
from needstream.explore.explorer import Explorer
from needstream.intent.labelling import label_intent
from needstream.store.sections import Section

_LINE_WIDTH = 100
_MAX_PRINTED_NEEDS = 8
_MAX_EXPLAINED_NEEDS = 2
_MAX_PRINTED_ROWS = 3
_MAX_PRINTED_COLUMNS = 5


def print_wrapped(text: str, indent: str = "") -> None:
    print(
        textwrap.fill(strip_control_characters(text), _LINE_WIDTH, initial_indent=indent, subsequent_indent=indent),
        flush=True,
    )


def print_category(explorer: Explorer, category: str) -> None:
    forecast = explorer.board(category).forecast
    print_forecast(forecast, _MAX_PRINTED_NEEDS)
    for need in forecast.needs[:_MAX_EXPLAINED_NEEDS]:
        print(strip_control_characters(f"\n{need.rank}. {need.phrase}"))
        print_wrapped(" ".join(need.reasons[:2]), "   ")
        for example in need.examples:
            print_wrapped(f'{example.date} "{example.text}"', "   ")
    print()
    print_wrapped(f"Fading: {', '.join(need.phrase for need in forecast.fading) or 'none'}.")


def print_intents() -> None:
    """Label three months of demo posts, and print one short post per combination of labels."""
    labelled = label_intent(generate_demo_posts(months=3))
    label_names = [pl.when(name).then(pl.lit(name)) for name in ("positive", "negative", "unknown", "wish")]
    examples = labelled.select(intent=pl.concat_str(label_names, separator=", ", ignore_nulls=True), post="text")
    examples = examples.filter(pl.col("post").str.len_chars().is_between(_LINE_WIDTH // 2, _LINE_WIDTH)).sort(
        pl.col("post").str.len_chars(), "post"
    )
    examples = examples.unique("intent", keep="first").sort("intent")
    print("\nEvery post gets purchase-intent labels:")
    print_frame(examples, OutputFormat.table)


def print_section(section: Section) -> None:
    table = section.tables[0]
    print(f"\n{section.title} (needstream {section.name}, on generated data)")
    print_wrapped(" ".join(section.notes[:2]))
    rows = pl.DataFrame(table.rows[:_MAX_PRINTED_ROWS], table.columns, orient="row")
    print_frame(rows.select(table.columns[:_MAX_PRINTED_COLUMNS]), OutputFormat.table)
