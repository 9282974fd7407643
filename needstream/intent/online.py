"""A base model with corrections applied. Only the corrected texts and similar texts get different labels."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import polars as pl
from scipy.special import logit

from needstream.core.arrays import Floats, Floats32, Indices
from needstream.intent.correction_classifier import compute_word_rarities, vectorize_passages
from needstream.intent.labels import (
    CERTAIN_LOGIT,
    MAX_TRIGGER_WORDS,
    THRESHOLD,
    IntentModel,
    apply_threshold,
    compute_sigmoid,
)
from needstream.intent.loading import load_intent_model
from needstream.intent.passages import Passages, split_passages
from needstream.store.corrections import LABELS, Correction, get_active_corrections, read_stored_corrections
from needstream.store.protocol import Store
from needstream.store.settings import read_settings
from needstream.text.cleaning import clean_text

if TYPE_CHECKING:
    from needstream.intent.correction_classifier import CorrectionClassifier

_PROBABILITY_COLUMNS = [f"p_{name}" for name in LABELS]
_MIN_TRAINING_PROBABILITY = 0.1


class CorrectedModel:
    """The same corrections in the same order give the same labels, in one `learn` call or many. Not thread-safe."""

    def __init__(self, base: IntentModel, corrections: Sequence[Correction] = ()) -> None:
        self.base = base
        self._reset()
        self.learn(corrections)

    @property
    def version(self) -> str:
        """The base model's version, plus the count and digest of any corrections: "intent-1a2b+3-9f8e7d6c"."""
        return self.base.version + (f"+{len(self.log)}-{self._digest.hexdigest()[:8]}" if self.log else "")

    def learn(self, corrections: Sequence[Correction]) -> None:
        active = get_active_corrections(corrections)
        if len(active) < len(corrections):
            self._reset()
        if not active:
            return
        from needstream.intent.correction_classifier import CorrectionClassifier  # River is slow to import

        passages = split_passages(clean_text(pl.Series([correction.text for correction in active])))
        for row, key in _compute_post_keys(passages).items():
            self._overrides[key] = self._overrides.get(key, {}) | active[row].labels
        for name, scores in zip(LABELS, self._score_passages(passages).T, strict=True):
            overrides = [correction.labels.get(name) for correction in active]
            if len(train_indices := _select_training_passages(passages, scores, overrides)):
                values = [bool(overrides[row]) for row in passages.rows[train_indices]]
                self._classifiers.setdefault(name, CorrectionClassifier()).learn(passages.select(train_indices), values)
        self.log += active
        self._digest.update(msgspec.json.Encoder().encode_lines(active))

    def sync_corrections(self, log: list[Correction]) -> bool:
        """Learn the new entries of `log`, or all of it after a reset. Return whether the model changed."""
        if log == self.log:
            return False
        if log[: len(self.log)] != self.log:
            self._reset()
        self.learn(log[len(self.log) :])
        return True

    def label(self, cleaned: pl.Series) -> pl.DataFrame:
        return self.apply_corrections(cleaned, self.base.label(cleaned))

    def apply_corrections(self, cleaned: pl.Series, base_labels: pl.DataFrame) -> pl.DataFrame:
        """Return `base_labels`, the base model's labels for `cleaned`, with the corrections applied."""
        if not self.log or not len(passages := split_passages(cleaned)):
            return base_labels
        queries = vectorize_passages(passages)
        adjustments = np.zeros((len(passages), len(LABELS), 2))
        for name, classifier in self._classifiers.items():
            for passage, adjustment in classifier.predict_adjustments(queries).items():
                adjustments[passage, LABELS.index(name)] = adjustment
        overrides = {
            row: self._overrides[key] for row, key in _compute_post_keys(passages).items() if key in self._overrides
        }
        affected = np.flatnonzero(np.isin(passages.rows, [*overrides, *passages.rows[adjustments.any(axis=(1, 2))]]))
        return (
            self._blend_labels(base_labels, passages.select(affected), adjustments[affected], overrides)
            if len(affected)
            else base_labels
        )

    def _blend_labels(
        self,
        base_labels: pl.DataFrame,
        passages: Passages,
        adjustments: Floats,
        overrides: dict[int, dict[str, bool]],
    ) -> pl.DataFrame:
        learned_logits, blend_weights = adjustments[..., 0], adjustments[..., 1]
        base_scores = self._score_passages(passages)
        scores = np.where(
            blend_weights > 0,
            compute_sigmoid(
                blend_weights * learned_logits
                + (1 - blend_weights) * logit(base_scores).clip(-CERTAIN_LOGIT, CERTAIN_LOGIT)
            ),
            base_scores,
        )
        for label, name in enumerate(LABELS):
            probabilities, words = base_labels[f"p_{name}"].to_numpy().copy(), base_labels[f"{name}_words"].to_list()
            changed_rows = set(passages.rows[blend_weights[:, label] > 0].tolist())
            best = passages.find_best_per_post(scores[:, label])
            for passage, row, rarest_words in zip(
                best, passages.rows[best], _find_rarest_words(passages.select(best)), strict=True
            ):
                learned_value = scores[passage, label] if row in changed_rows else probabilities[row]
                probabilities[row] = overrides.get(row, {}).get(name, learned_value)
                words[row] = words[row] or rarest_words
            base_labels = base_labels.with_columns(
                pl.Series(f"p_{name}", probabilities), pl.Series(f"{name}_words", words, pl.List(pl.String))
            )
        return apply_threshold(base_labels)

    def _score_passages(self, passages: Passages) -> Floats32:
        return self.base.label(pl.Series(passages.to_texts(), dtype=pl.String)).select(_PROBABILITY_COLUMNS).to_numpy()

    def _reset(self) -> None:
        self.log: list[Correction] = []
        self._digest = hashlib.sha256()
        self._overrides: dict[str, dict[str, bool]] = {}
        self._classifiers: dict[str, CorrectionClassifier] = {}


def load_store_model(
    store: Store, name: str | None = None, *, previous: CorrectedModel | None = None
) -> CorrectedModel:
    """Return intent model `name` (by default the one in `store`'s settings) with `store`'s corrections applied.

    If `previous` has the same base model, it is updated in place and returned, so only new corrections are learned.
    """
    if not name and (settings := read_settings(store)):
        name = settings.models.intent_model
    base = load_intent_model(name)
    model = previous if previous is not None and previous.base.version == base.version else CorrectedModel(base)
    model.sync_corrections(read_stored_corrections(store))
    return model


def _select_training_passages(passages: Passages, scores: Floats32, overrides: list[bool | None]) -> Indices:
    """Return the indices of the passages to train on, given each post's corrected value in `overrides`.

    False applies to every passage predicted true; True applies to the top-scoring passage. If no passage of a
    multi-passage post reaches _MIN_TRAINING_PROBABILITY, none is used: a wrong guess could label every "Nice one." as a
    purchase.
    """
    values = np.array([np.nan if value is None else value for value in overrides])[passages.rows]
    is_best = np.isin(np.arange(len(passages)), passages.find_best_per_post(scores))
    is_plausible = (scores >= _MIN_TRAINING_PROBABILITY) | (np.bincount(passages.rows)[passages.rows] == 1)
    return np.flatnonzero((is_best & is_plausible & ~np.isnan(values)) | ((values == 0) & (scores >= THRESHOLD)))


def _compute_post_keys(passages: Passages) -> dict[int, str]:
    """Map each post's row to its words, as a key that ignores case and punctuation."""
    words = pl.DataFrame({"row": passages.rows[passages.passage_indices], "word": passages.words})
    words = words.filter(~pl.col("word").is_in([",", "?"]))
    return dict(words.group_by("row", maintain_order=True).agg(pl.col("word").str.join(" ")).iter_rows())


def _find_rarest_words(passages: Passages) -> list[list[str]]:
    """Return each passage's rarest words, the trigger words of a label that only a correction set."""
    words = pl.DataFrame(
        {"passage": passages.passage_indices, "word": passages.words, "rarity": compute_word_rarities(passages)}
    )
    is_rarest = (pl.col("rarity").rank("ordinal", descending=True) <= MAX_TRIGGER_WORDS) & (pl.col("rarity") > 0)
    return words.group_by("passage", maintain_order=True).agg(pl.col("word").filter(is_rarest))["word"].to_list()
