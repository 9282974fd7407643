"""The bundled model's architecture: a linear model scores every passage, and an encoder rescores uncertain ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Floats, Indices
from needstream.intent.labels import THRESHOLD, build_label_frame, compute_sigmoid
from needstream.intent.linear import LinearModel
from needstream.intent.passages import Passages, split_passages
from needstream.intent.settings import MODEL_KIND, ModelSettings
from needstream.ml.model_files import save_model
from needstream.store.corrections import LABELS

if TYPE_CHECKING:
    from needstream.intent.encoder import Encoder

# The encoder costs 300 times as much per word as the linear model, so these limits determine throughput.
UNCERTAIN_LOGITS = (-1.9, 1.5)  # logits of the linear model
SHORT_POST_WORDS = 30
SHORT_POST_UNCERTAIN_LOGITS = (-3.0, 3.5)  # a short post is cheap to rescore, so its range is wider
MAX_RESCORED_PASSAGES = 3  # per post and label
RESCORED_WORDS = 16
# Tuned on the validation split, where both models slightly under-predicted the labels.
ENCODER_WEIGHT, LOGIT_BIAS = 0.6, 0.3
_CENTERING_WINDOW = np.hanning(RESCORED_WORDS + 8)[4:-4]


@dataclass(frozen=True)
class Cascade:
    linear: LinearModel
    encoder_arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # empty for a linear-only model
    version: str = "unsaved"

    def label(self, cleaned: pl.Series) -> pl.DataFrame:
        passages = split_passages(cleaned)
        logits = self.linear.compute_logits(passages)
        if self.encoder_arrays and len(uncertain := select_uncertain_passages(passages, logits)):
            encoder_logits = self._encoder.compute_logits(self._extract_excerpts(passages.select(uncertain)))
            logits[uncertain] += ENCODER_WEIGHT * (encoder_logits - logits[uncertain]) + LOGIT_BIAS
        best_passages = np.concatenate([passages.find_best_per_post(column) for column in logits.T])
        label_indices = np.repeat(np.arange(len(LABELS)), len(best_passages) // len(LABELS))
        probabilities = np.zeros((len(cleaned), len(LABELS)), np.float32)
        probabilities[passages.rows[best_passages], label_indices] = compute_sigmoid(
            logits[best_passages, label_indices]
        )
        is_predicted = probabilities[passages.rows[best_passages], label_indices] >= THRESHOLD
        return build_label_frame(
            probabilities,
            self.linear.find_trigger_words(passages.select(best_passages[is_predicted]), label_indices[is_predicted]),
        )

    def save(self, directory: Path) -> None:
        save_model(directory, MODEL_KIND, ModelSettings(), {**self.linear.to_arrays(), **self.encoder_arrays})

    @classmethod
    def restore(cls, arrays: Mapping[str, NDArray[Any]], version: str) -> "Cascade":
        encoder_arrays = {name: arrays[name] for name in ("graph", "vocabulary") if name in arrays}
        return cls(LinearModel.restore(arrays), encoder_arrays, version)

    def _extract_excerpts(self, passages: Passages) -> list[str]:
        """Return the RESCORED_WORDS consecutive words of each passage that centre on the linear model's cues."""
        strength = self.linear.compute_word_contributions(passages).max(axis=1).clip(0) ** 2
        words = passages.words.to_list()
        excerpts = []
        for start, end in pairwise(passages.starts):
            if end - start > RESCORED_WORDS:
                start += np.convolve(strength[start:end], _CENTERING_WINDOW, "valid").argmax()
            excerpts.append(" ".join(words[start : min(end, start + RESCORED_WORDS)]))
        return excerpts

    @cached_property
    def _encoder(self) -> "Encoder":
        from needstream.intent.encoder import Encoder

        return Encoder(self.encoder_arrays)


def select_uncertain_passages(passages: Passages, logits: Floats) -> Indices:
    """Return the indices of each post's top passages whose logit for a label is in the uncertain range.

    A label is skipped for a post in which another passage is already above the range.
    """
    is_short = np.bincount(passages.rows, np.diff(passages.starts))[passages.rows] <= SHORT_POST_WORDS
    low, high = np.where(is_short[:, None], SHORT_POST_UNCERTAIN_LOGITS, UNCERTAIN_LOGITS).T
    selected = []
    for column in logits.T:
        candidates = np.flatnonzero(column > low)
        candidates = candidates[~np.isin(passages.rows[candidates], passages.rows[column >= high])]
        candidates = candidates[np.lexsort((-column[candidates], passages.rows[candidates]))]
        rows = passages.rows[candidates]
        selected.append(candidates[np.arange(len(rows)) - np.searchsorted(rows, rows) < MAX_RESCORED_PASSAGES])
    return np.unique(np.concatenate(selected))
