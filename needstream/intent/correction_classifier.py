"""Online learning of one label from corrections: a River classifier over similarities to the corrected passages."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from zlib import crc32

import numpy as np
from river.linear_model import PAClassifier
from scipy import sparse

from needstream.intent.labels import CERTAIN_LOGIT
from needstream.intent.linear import HASH_BUCKETS
from needstream.intent.passages import Passages, get_word_class, normalize_spelling
from needstream.ml.vectors import load_word_vectors

MIN_SIMILARITY = 0.5
_CHUNK_ROWS = 256

# A word from one of these class groups changes the intent, so passages that differ in them are never similar.
_CLASS_GROUPS = ("NOT NEVER WONT CANT DIDNT DOUBT no", "BUY BUYING", "BOUGHT", "SWITCH SWITCHING", "WISH", "YOU")
_CLASS_GROUP_BITS = {name: 1 << bit for bit, names in enumerate(_CLASS_GROUPS) for name in names.split()}

_FULL_WEIGHT_SIMILARITY = 0.9  # at or above this similarity, the base model's weight is 0


def compute_word_rarities(passages: Passages) -> np.ndarray:
    """Return each word's log frequency rank: about 2 for "it", 6 for "buy", 9 if rare or unknown, 0 for a comma."""
    ranks = load_word_vectors().get_rows(passages.words.str.replace(r"'.*", ""))
    rarity = np.round(np.log(np.where(ranks == 0, 8000, ranks.clip(5, 8000))))
    return np.where(passages.words.is_in([",", "?"]).to_numpy(), 0, rarity)


def vectorize_passages(passages: Passages) -> sparse.csr_array:
    """Hash each passage's unigrams and bigrams, weighted by rarity. Multiples of 0.5 keep dot products exact."""
    passage_indices, weights = passages.passage_indices, compute_word_rarities(passages)
    codes = np.fromiter(map(_encode_word, passages.words.to_list()), np.int64, len(passage_indices))
    group_bits = np.bitwise_or.reduceat(codes >> 32, passages.starts[:-1])[passage_indices]
    words = (codes & 0xFFFFFFFF) + group_bits * 7919
    paired = np.flatnonzero(passage_indices[1:] == passage_indices[:-1])
    values = np.concatenate([weights, np.minimum(weights[paired], weights[paired + 1]) / 2])
    buckets = np.concatenate([words, words[paired] * 1_000_003 + words[paired + 1]]) % HASH_BUCKETS
    return sparse.csr_array(
        (values, (np.concatenate([passage_indices, passage_indices[paired]]), buckets)), (len(passages), HASH_BUCKETS)
    )


def find_similar_passages(queries: sparse.csr_array, known: sparse.csr_array) -> Iterator[tuple[int, int, float]]:
    """Yield (row of `queries`, row of `known`, similarity) for pairs of at least MIN_SIMILARITY, in sorted order.

    Similarity is the dot product divided by the larger squared norm, so a passage is not similar to a much longer one
    that contains it.
    """
    used_buckets = np.unique(known.indices)
    known_by_bucket, known_norms = known[:, used_buckets].T.tocsr(), _compute_squared_norms(known)
    queries, query_norms = queries[:, used_buckets], _compute_squared_norms(queries)
    for start in range(0, queries.shape[0], _CHUNK_ROWS):
        products = (queries[start : start + _CHUNK_ROWS] @ known_by_bucket).tocoo()
        similarities = products.data / np.maximum(query_norms[products.row + start], known_norms[products.col])
        is_similar = similarities >= MIN_SIMILARITY
        pairs = (
            (products.row[is_similar] + start).tolist(),
            products.col[is_similar].tolist(),
            similarities[is_similar].tolist(),
        )
        yield from sorted(zip(*pairs, strict=True))


def _compute_squared_norms(rows: sparse.csr_array) -> np.ndarray:
    return np.asarray(rows.multiply(rows).sum(axis=1))


@lru_cache(maxsize=200_000)
def _encode_word(word: str) -> int:
    """Return the class group bits of `word` in the upper 32 bits, and the hash of its spelling in the lower 32."""
    normalized = normalize_spelling(word)
    return _CLASS_GROUP_BITS.get(get_word_class(normalized), 0) << 32 | crc32(normalized.encode())


class CorrectionClassifier:
    def __init__(self) -> None:
        # Passive-aggressive: the smallest update that fits each example exactly, so the latest correction wins.
        self._classifier = PAClassifier(mode=0, learn_intercept=False)
        self._rows: dict[str, int] = {}
        self._known = sparse.csr_array((0, HASH_BUCKETS))

    def learn(self, passages: Passages, values: list[bool]) -> None:
        """Train on `passages` with targets `values`. The result does not depend on how they are batched."""
        queries, new_indices, known_counts = vectorize_passages(passages), [], []
        for index, text in enumerate(passages.to_texts()):
            if text not in self._rows:
                self._rows[text] = len(self._rows)
                new_indices.append(index)
            known_counts.append(len(self._rows))
        self._known = sparse.vstack([self._known, queries[new_indices]], format="csr")
        for index, similarities in self._find_similarities(queries).items():
            features: dict[Hashable, float] = {
                row: similarity for row, similarity in similarities.items() if row < known_counts[index]
            }
            if features:
                self._classifier.learn_one(features, values[index])

    def predict_adjustments(self, queries: sparse.csr_array) -> dict[int, tuple[float, float]]:
        """Map each row similar to a corrected passage to a logit and its weight (0 to 1) against the base model."""
        adjustments = {}
        for index, similarities in self._find_similarities(queries).items():
            probabilities = self._classifier.predict_proba_one(dict(similarities.items()))
            blend_weight = min(
                (max(similarities.values()) - MIN_SIMILARITY) / (_FULL_WEIGHT_SIMILARITY - MIN_SIMILARITY), 1
            )
            adjustments[index] = (CERTAIN_LOGIT * math.log(probabilities[True] / probabilities[False]), blend_weight)
        return adjustments

    def _find_similarities(self, queries: sparse.csr_array) -> dict[int, dict[int, float]]:
        similarities: dict[int, dict[int, float]] = defaultdict(dict)
        for index, row, similarity in find_similar_passages(queries, self._known):
            similarities[index][row] = similarity
        return similarities
