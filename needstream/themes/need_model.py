"""The two-stage need classifier: logits from a phrase's word vectors, corrected by its usage in the category."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from cachetools import FIFOCache
from scipy.special import log_softmax, softmax

from needstream.core.arrays import Floats, Floats32
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, load_model, save_model
from needstream.ml.vectors import load_word_vectors, normalize_vectors
from needstream.themes.grouping import exclude_fragments
from needstream.themes.vocabulary import Vocabulary

# Letters as in the labelling guide.
NEED_CLASSES = {
    "N": "a need",
    "G": "the product itself, or a part that every such product has",
    "B": "a brand, a model, a place or a person",
    "D": "a defect or a complaint",
    "P": "an opinion",
    "F": "a fragment or an everyday word",
    "X": "foreign to the category",
}
_CACHE_SIZE = 300_000
_TYPICAL_WORD_COUNT = 300
_BATCH_SIZE = 8_000  # bounds the memory of the inputs and the hidden layer


class NeedSettings(msgspec.Struct):
    trained_on: list[str]


@dataclass(frozen=True)
class Network:
    """A network with one hidden layer. An ensemble is averaged by concatenating its members' hidden units."""

    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    def compute_logits(self, inputs: Floats) -> Floats:
        batches = np.split(inputs, range(_BATCH_SIZE, len(inputs), _BATCH_SIZE))
        sums: Floats = np.vstack(
            [np.maximum(batch @ self.hidden + self.hidden_bias, 0) @ self.output for batch in batches]
        )
        return np.round(sums + self.output_bias, 5)  # the last bits of a matrix product vary with its shape


def compute_wording_features(phrases: pl.Series) -> Floats:
    """Return the embeddings of each phrase and of its first and last word, with word rarity and shape flags."""
    vectors = load_word_vectors()
    words = phrases.str.extract_all(r"[\p{L}\p{N}]+")
    ends = [vectors.get_rows(words.list.first()), vectors.get_rows(words.list.last())]
    rarity = [np.log1p(np.where(rows == 0, len(vectors.words), rows)) / 10 for rows in ends]
    lengths = [words.list.len().to_numpy() == length for length in (1, 2, 3)]
    marks = [phrases.str.contains(pattern).to_numpy() for pattern in (r"\d", "-", r"s$", r"ing\b", r"ed\b")]
    scalars = np.column_stack([*rarity, *(rows == 0 for rows in ends), *lengths, *marks]) * 0.3
    return np.column_stack([vectors.embed(phrases), *map(vectors.decode_vectors, ends), scalars]).astype(np.float64)


def compute_usage_features(vocabulary: Vocabulary, stage1_logits: Floats, embeddings: Floats32) -> Floats:
    """Return the stage 2 inputs: stage 1 output, raw and centered usage, and similarity to the typical words."""
    posts = vocabulary.keyphrases["posts"].to_numpy().astype(np.float64)
    single = np.flatnonzero(vocabulary.usage_features[:, -1] == 1)
    typical = single[
        np.argsort(-posts[single] * vocabulary.usage_features[single, 0], kind="stable")[:_TYPICAL_WORD_COUNT]
    ]
    centroid = normalize_vectors(np.sqrt(posts[None, typical]).astype(np.float32) @ embeddings[typical])[0]
    similarity = np.einsum("pv,v->p", embeddings, centroid, dtype=np.float64)
    usage = np.sign(vocabulary.usage_features) * np.sqrt(np.abs(vocabulary.usage_features))
    mean_usage = np.average(usage, axis=0, weights=np.log(posts))
    log_probabilities = np.maximum(log_softmax(stage1_logits, axis=1), -8)
    return np.column_stack(
        [
            log_probabilities,
            np.exp(log_probabilities),
            usage,
            usage - mean_usage,
            similarity,
            similarity - similarity.mean(),
        ]
    )


class NeedModel:
    def __init__(self, by_wording: Network, by_usage: Network) -> None:
        self._networks = {"wording": by_wording, "usage": by_usage}
        self._wording_cache: FIFOCache[str, Floats32] = FIFOCache(_CACHE_SIZE)

    def predict_classes(self, vocabulary: Vocabulary) -> tuple[Floats, Floats32]:
        """Return each keyphrase's probabilities of `NEED_CLASSES`, and its embedding."""
        phrases = vocabulary.keyphrases["phrase"].to_list()
        width = load_word_vectors().width
        if not phrases:
            return np.zeros((0, len(NEED_CLASSES))), np.zeros((0, width), np.float32)
        embeddings, stage1_logits = np.split(self._encode_phrases(phrases, width), [width], axis=1)
        inputs = compute_usage_features(vocabulary, stage1_logits.astype(np.float64), embeddings)
        probabilities = softmax(self._networks["usage"].compute_logits(inputs), axis=1)
        need = exclude_fragments(probabilities[:, 0], vocabulary)
        probabilities[:, list(NEED_CLASSES).index("F")] += np.maximum(probabilities[:, 0] - need, 0)
        probabilities[:, 0] = need
        return probabilities, embeddings

    def _encode_phrases(self, phrases: list[str], width: int) -> Floats32:
        """Return each phrase's embedding of `width` values, followed by its stage 1 logits."""
        # Collected apart from the cache, which may evict some of these phrases while the new ones are inserted.
        rows = {phrase: self._wording_cache[phrase] for phrase in phrases if phrase in self._wording_cache}
        uncached = [phrase for phrase in phrases if phrase not in rows]
        for start in range(0, len(uncached), _BATCH_SIZE):
            batch = uncached[start : start + _BATCH_SIZE]
            features = compute_wording_features(pl.Series(batch))
            logits = self._networks["wording"].compute_logits(features)
            batch_rows = np.column_stack([features[:, :width], logits]).astype(np.float32)
            rows.update(zip(batch, batch_rows, strict=True))
        self._wording_cache.update({phrase: rows[phrase] for phrase in uncached})
        return np.array([rows[phrase] for phrase in phrases])

    def save(self, directory: Path, trained_on: list[str]) -> None:
        arrays = {
            f"{name}.{part}": array.astype(np.float16 if name == "wording" else np.float32)
            for name, network in self._networks.items()
            for part, array in vars(network).items()
        }
        save_model(directory, "needs", NeedSettings(trained_on), arrays)


def load_need_model(directory: Path = BUNDLED_MODELS_DIRECTORY / "needs") -> NeedModel:
    _, arrays = load_model(directory, "needs", NeedSettings)
    return NeedModel(_build_network(arrays, "wording."), _build_network(arrays, "usage."))


def _build_network(arrays: Mapping[str, Floats], prefix: str) -> Network:
    parts = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    return Network(**{part: array.astype(np.float64) for part, array in parts.items()})
