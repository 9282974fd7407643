"""Signal families that wrap the intent model, the word vectors or a Hugging Face model."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from needstream.intent.loading import load_intent_model
from needstream.intent.online import CorrectedModel
from needstream.ml.huggingface import TextClassifier, TextEncoder, is_classifier
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, compute_model_version
from needstream.ml.vectors import compute_word_weights, load_word_vectors
from needstream.signals.family import TaggedBatch, build_rounded_columns
from needstream.store.corrections import Correction

STATIC_EMBEDDING_PREFIX = (
    "embedding.static_"  # column prefix; phrase vectors are truncated to the stored dimension count
)

MAX_ENCODER_DIMENSIONS = 96  # of an encoder's embedding; each costs one byte per post and yields four series


class ProductInformation:
    """The intent labels and their probabilities: positive and negative purchase intent, and wishes."""

    name = "product"

    def __init__(self, intent_model: str | None, corrections: Sequence[Correction] = ()) -> None:
        self._model = CorrectedModel(load_intent_model(intent_model), corrections)
        self.version = self._model.version

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        labels = self._model.label(batch.rows["text"])
        return labels.select("positive", "negative", "wish", "p_positive", "p_negative", "p_wish")


class StaticEmbedding:
    """The first `dimensions` dimensions of a post's weighted mean word vector."""

    name = "embedding"

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        self.version = f"{compute_model_version(BUNDLED_MODELS_DIRECTORY / 'vectors')}-{dimensions}"

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        sentences, vectors = batch.sentences, load_word_vectors()
        rows = vectors.get_rows(sentences.lowercase_types)
        weights = compute_word_weights(rows)
        weight_matrix = csr_array(
            (weights[sentences.type_indices], sentences.type_indices, sentences.starts[sentences.text_starts]),
            (batch.rows.height, len(rows)),
        )
        totals = weight_matrix @ np.column_stack(
            [vectors.decode_vectors(rows)[:, : self._dimensions], np.ones(len(rows))]
        )
        with np.errstate(invalid="ignore"):  # a post without a known word has no vector
            return build_rounded_columns(
                STATIC_EMBEDDING_PREFIX, range(self._dimensions), totals[:, :-1] / totals[:, -1:]
            )


class Transformer:
    """A Hugging Face classifier's probabilities, or the first dimensions of an encoder's embedding.

    Columns are named `family`.MODEL_LABEL, where MODEL is the last component of the model's name or directory.
    """

    def __init__(self, model: str, family: str = "model") -> None:
        self._model = TextClassifier(model) if is_classifier(model) else TextEncoder(model)
        self.name = f"{family}.{_to_identifier(Path(model).absolute().name)}"
        self.version = self._model.version

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        texts = batch.rows["text"].str.replace_all("\n", " ").to_list()
        if isinstance(self._model, TextEncoder):
            vectors = self._model.embed(texts)[:, :MAX_ENCODER_DIMENSIONS] * np.sqrt(
                self._model.width / MAX_ENCODER_DIMENSIONS
            )
            return build_rounded_columns(f"{self.name}_", range(vectors.shape[1]), vectors)
        labels = [_to_identifier(label) for label in self._model.labels]
        feature_names = labels if len(set(labels)) == len(labels) else range(len(labels))
        return build_rounded_columns(f"{self.name}_", feature_names, self._model.predict_probabilities(texts))


def _to_identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower())
