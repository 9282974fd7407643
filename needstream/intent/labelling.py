"""Intent labels for every row of input files, and readers for labelled posts and corrections."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.intent.labels import LABEL_SCHEMA, IntentModel
from needstream.intent.loading import load_intent_model
from needstream.posts.limits import MAX_POST_CHARACTERS
from needstream.posts.mapping import SchemaMatcher
from needstream.posts.options import DEFAULT_OPTIONS, ReadOptions
from needstream.posts.reading import Inputs, open_inputs
from needstream.posts.schema import ERROR_COLUMN
from needstream.posts.sources import PLAIN, VENDORS
from needstream.posts.tables import Column, read_table
from needstream.store.corrections import LABELS, Correction
from needstream.text.cleaning import clean_posts, join_title_and_text

RESULT_SCHEMA = pl.Schema({"id": pl.String(), **LABEL_SCHEMA, "model": pl.String(), "text": pl.String()})
_TEXT_HEADERS = tuple(name for rule in PLAIN.fields["text"] if isinstance(rule, tuple) for name in rule)
_LABELLED_COLUMNS = {
    "text": Column("text", _TEXT_HEADERS, required=False),
    "title": Column("text", required=False),
    "positive": Column("flag", ("ppi",), required=False),
    "negative": Column("flag", ("npi",), required=False),
    "unknown": Column("flag", ("upi",), required=False),
    "wish": Column("flag", required=False),
}


def label_intent(
    posts: Inputs,
    *,
    model: str | None = None,
    workspace: str | Path | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> pl.DataFrame:
    """Label each post with purchase intent (positive, negative or unknown) and whether it states a wish.

    Args:
        posts: A data frame, or one or more files or directories. Only a text column is required.
        model: A directory saved by `train_intent`, or a Hugging Face classifier. Defaults to the model of
            `workspace`, or else the bundled model.
        workspace: The directory or Redis URL of a workspace whose corrections are applied.
        options: How to read the files, such as column names and encoding.

    Returns:
        One row per input row, in order: `id`, the flags `positive`, `negative`, `unknown` and `wish`, the
        probabilities `p_LABEL`, the trigger words `LABEL_words`, `model` and `text`. An unreadable row has null labels.

    Raises:
        NeedstreamError: If an input has no text column, or an input, `model` or `workspace` cannot be opened.

    Examples:
        >>> import polars as pl
        >>> posts = pl.DataFrame({"text": ["I will buy it again.", "I wish it had a lid."]})
        >>> needstream.label_intent(posts).select("positive", "wish").rows()
        [(True, False), (False, True)]
    """
    batches = label_rows(posts, load_corrected_model(model, workspace), options)
    return pl.concat([RESULT_SCHEMA.to_frame(), *batches])


def load_corrected_model(name: str | None, workspace: str | Path | None) -> IntentModel:
    """Load model `name` (by default the workspace's) with the corrections of `workspace`, if one is given."""
    if workspace is None:
        return load_intent_model(name)
    from needstream.intent.online import load_store_model
    from needstream.store.connection import open_store

    with closing(open_store(workspace)) as store:
        return load_store_model(store, name)


def label_rows(
    inputs: Inputs, model: IntentModel, options: ReadOptions, report: Callable[[str], None] = lambda _: None
) -> Iterator[pl.DataFrame]:
    """Yield RESULT_SCHEMA batches with one row per input row.

    A row without an id gets its 1-based number. An unreadable row is passed to `report` and gets null labels.
    """
    row_count = 0
    for _, read_batches in open_inputs(inputs, SchemaMatcher((*VENDORS, PLAIN), ("text",), options.columns), options):
        for batch in read_batches():
            too_long = pl.when(pl.col("text").str.len_chars() > MAX_POST_CHARACTERS).then(
                pl.lit(f"its text is longer than {MAX_POST_CHARACTERS:,} characters")
            )
            rows = batch.frame.with_columns(pl.coalesce(ERROR_COLUMN, too_long))
            for position, error in rows.select("position", ERROR_COLUMN).drop_nulls().iter_rows():
                report(f"{batch.get_location(position)}: {error}.")
            is_valid = pl.col(ERROR_COLUMN).is_null()
            rows = rows.with_columns(pl.when(is_valid).then(name) for name in ("text", "title"))
            row_number = (pl.int_range(pl.len()) + row_count + 1).cast(pl.String)
            yield rows.hstack(model.label(clean_posts(rows))).select(
                pl.coalesce("id", row_number),
                *(pl.when(is_valid).then(name) for name in LABEL_SCHEMA),
                model=pl.lit(model.version),
                text=join_title_and_text(rows),
            )
            row_count += rows.height


def read_labelled(source: str | Path | pl.DataFrame, options: ReadOptions = DEFAULT_OPTIONS) -> pl.DataFrame:
    """Read the columns text, LABELS and unknown, with null for a blank cell. Rows without text are dropped."""
    table = read_table(source, _LABELLED_COLUMNS, options)
    table = (
        table.with_columns(text=join_title_and_text(table))
        .drop("title")
        .filter(pl.col("text").str.contains(r"[\p{L}\p{N}]"))
    )
    if table.is_empty():
        location = "the data frame" if isinstance(source, pl.DataFrame) else source
        raise NeedstreamError(f"{location}: no row has a text. Set the text column in columns (--column text=HEADER).")
    return table


def read_corrections(source: str | Path | pl.DataFrame, options: ReadOptions = DEFAULT_OPTIONS) -> list[Correction]:
    """Read one correction per row that has a label. A blank cell leaves that label uncorrected."""
    table = read_labelled(source, options).filter(
        pl.any_horizontal(pl.col(LABELS).is_not_null()) | pl.col("unknown").fill_null(False)
    )
    if table.is_empty():
        raise NeedstreamError("No row has a label. Add a column positive, negative or wish, with 1 and 0.")
    corrections = []
    for row in table.iter_rows(named=True):
        try:
            corrections.append(Correction(**row))
        except ValueError as error:
            raise NeedstreamError(f"The row that starts {row['text'][:40]!r}: {error}.") from error
    return corrections
