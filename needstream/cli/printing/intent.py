"""Print intent labels batch by batch, so that memory use does not depend on the input size."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl
import polars.selectors as cs

from needstream.cli.options import OutputFormat
from needstream.cli.output import print_frame, print_note, strip_control_characters
from needstream.core.errors import NeedstreamError
from needstream.core.spreadsheets import escape_formulas
from needstream.intent.labelling import RESULT_SCHEMA
from needstream.store.corrections import LABELS, Correction

_COUNTED_LABELS = ("positive", "negative", "unknown", "wish")
_PROGRESS_INTERVAL_ROWS = 100_000
_TABLE_HEADER = f"{'id':12} {'intent':34} {'words':40} text\n"


def print_labels(batches: Iterable[pl.DataFrame], output_format: OutputFormat) -> None:
    header = {
        OutputFormat.csv: ",".join(RESULT_SCHEMA.names()) + "\n",
        OutputFormat.json: "[",
        OutputFormat.table: _TABLE_HEADER,
    }[output_format]
    separator, footer = (",", "]\n") if output_format is OutputFormat.json else ("", "")
    counts: Counter[str] = Counter()
    row_count = 0
    for batch in batches:
        if batch.is_empty():
            continue
        sys.stdout.write((separator if row_count else header) + _format_batch(batch, output_format))
        counts.update(
            batch.select(pl.col(_COUNTED_LABELS).sum(), unread=pl.col("wish").null_count()).row(0, named=True)
        )
        if row_count // _PROGRESS_INTERVAL_ROWS != (row_count := row_count + batch.height) // _PROGRESS_INTERVAL_ROWS:
            print_note(f"{row_count:,} posts labelled")
    sys.stdout.write(("" if row_count else header) + footer)
    if counts["unread"] == row_count > 0:
        raise NeedstreamError("No row could be read.")
    print_note(f"{row_count:,} posts: " + ", ".join(f"{count:,} {name}" for name, count in counts.items() if count))


def print_corrections(corrections: Sequence[Correction], output_format: OutputFormat) -> None:
    rows = [{"text": correction.text, **correction.labels} for correction in corrections]
    print_frame(pl.DataFrame(rows, {"text": pl.String, **dict.fromkeys(LABELS, pl.Int8)}, strict=False), output_format)


def _format_batch(batch: pl.DataFrame, output_format: OutputFormat) -> str:
    numeric_batch = batch.with_columns(cs.boolean().cast(pl.Int8), cs.float().cast(pl.Float64).round(4))
    if output_format is OutputFormat.csv:
        return escape_formulas(numeric_batch).write_csv(include_header=False)
    if output_format is OutputFormat.json:
        return numeric_batch.write_json()[1:-1]
    label_texts = [
        pl.when(name).then(pl.format(f"{name} {{}}%", (pl.col(f"p_{name}") * 100).cast(int))) for name in LABELS
    ]
    intent_text = pl.concat_str(
        pl.when("unknown").then(pl.lit("unknown")), *label_texts, separator=", ", ignore_nulls=True
    )
    words = [pl.when(name).then(pl.col(f"{name}_words").list.join(" ")) for name in LABELS]
    line = pl.concat_str(
        pl.col("id").str.pad_end(12),
        intent_text.str.pad_end(34),
        pl.concat_str(words, separator="; ", ignore_nulls=True).str.pad_end(40),
        pl.col("text").fill_null("").str.slice(0, 60),
        separator=" ",
    )
    return strip_control_characters("".join(batch.select(line.str.replace_all(r"\s", " ") + "\n").to_series()))
