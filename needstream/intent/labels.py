"""The intent model protocol, its output schema, and the conversion of probabilities to labels."""

from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Floats
from needstream.store.corrections import LABELS

THRESHOLD = 0.5
CERTAIN_LOGIT = 4  # a probability of 0.98
MAX_TRIGGER_WORDS = 6  # per label, reported as its explanation

LABEL_SCHEMA = pl.Schema(
    {name: pl.Boolean() for name in ("positive", "negative", "unknown", "wish")}
    | {f"p_{name}": pl.Float32() for name in LABELS}
    | {f"{name}_words": pl.List(pl.String) for name in LABELS}
)


class IntentModel(Protocol):
    @property
    def version(self) -> str:
        """An identifier that changes whenever the predictions may change."""

    def label(self, cleaned: pl.Series) -> pl.DataFrame:
        """Return one LABEL_SCHEMA row per text of `cleaned`. A row does not depend on the other texts."""


def build_label_frame(probabilities: NDArray[np.floating], words: pl.DataFrame) -> pl.DataFrame:
    """Build a LABEL_SCHEMA frame from `probabilities`, of shape (posts, LABELS), and trigger words.

    `words` has the columns row, label (an index into LABELS) and word, in text order.
    """
    frame = pl.DataFrame(probabilities.astype(np.float32), schema=[f"p_{name}" for name in LABELS], orient="row")
    word_lists = words.group_by("row").agg(
        pl.col("word").filter(pl.col("label") == index).alias(f"{name}_words") for index, name in enumerate(LABELS)
    )
    return apply_threshold(frame.with_row_index("row").join(word_lists, on="row", how="left", maintain_order="left"))


def apply_threshold(frame: pl.DataFrame) -> pl.DataFrame:
    """Set the labels from the probabilities, and clear the trigger words of labels that are false."""
    is_predicted = {name: pl.col(f"p_{name}") >= THRESHOLD for name in LABELS}
    no_words = pl.lit([], pl.List(pl.String))
    return frame.with_columns(
        *(
            pl.when(is_predicted[name]).then(f"{name}_words").fill_null(no_words).alias(f"{name}_words")
            for name in LABELS
        ),
        unknown=~(is_predicted["positive"] | is_predicted["negative"]),
        **is_predicted,
    ).select(LABEL_SCHEMA.names())


def round_probabilities(labels: pl.DataFrame) -> pl.DataFrame:
    """Round the Float32 columns to 4 decimals, as Float64, so that JSON shows 0.9 and not 0.8999999761581421."""
    return labels.with_columns(pl.col(pl.Float32).cast(pl.Float64).round(4))


def compute_sigmoid(logits: NDArray[np.floating]) -> Floats:
    """Compute the logistic function. scipy's `expit` would add 0.2 s of imports to `needstream intent`."""
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)


def build_word_frame(words: list[tuple[int, int, str]]) -> pl.DataFrame:
    """Build the `words` argument of `build_label_frame` from (row, label, word) tuples."""
    return pl.DataFrame(words, {"row": pl.UInt32, "label": pl.Int64, "word": pl.String}, orient="row")
