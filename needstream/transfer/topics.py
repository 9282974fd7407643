"""Reduce sparse word counts to a few dense topics by non-negative matrix factorization."""

import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from sklearn.decomposition import NMF, non_negative_factorization
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.preprocessing import normalize

from needstream.core.arrays import Floats, Floats32
from needstream.core.errors import NeedstreamError
from needstream.text.word_counts import count_words, extract_words

_MAX_VOCABULARY_SIZE = 3000
_MAX_ITERATIONS = 40


@dataclass(frozen=True)
class TopicModel:
    words: list[str]
    idf: Floats32  # each word's inverse document frequency
    loadings: Floats32  # (topic, word)

    def vectorize(self, texts: pl.Series) -> csr_array:
        return _compute_tfidf(count_words(texts, self.words), self.idf)

    def transform(self, texts: pl.Series) -> Floats32:
        """Return the topic weights, shaped (text, topic)."""
        tfidf = self.vectorize(texts)
        if not tfidf.nnz:
            return np.zeros((len(texts), len(self.loadings)), np.float32)
        # With tol=0 the iteration count is fixed, so a text's result does not depend on its batch.
        parameters = {"n_components": len(self.loadings), "update_H": False, "max_iter": 15, "tol": 0}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return np.ascontiguousarray(non_negative_factorization(tfidf, H=self.loadings, **parameters)[0])

    def get_top_words(self, count: int) -> list[list[str]]:
        return [[self.words[i].replace("_", " ") for i in np.argsort(-row)[:count] if row[i]] for row in self.loadings]


def fit_topics(texts: pl.Series, weights: Floats, topic_count: int) -> TopicModel:
    """Fit up to `topic_count` topics. The row `weights` balance a small target against a large source."""
    word = pl.col("word")
    vocabulary = (
        extract_words(texts)
        .group_by("word")
        .agg(texts=pl.col("index").n_unique())
        .filter(pl.col("texts") >= 3, word.str.len_chars() > 2, ~word.is_in(list(ENGLISH_STOP_WORDS)))
        .sort(["texts", "word"], descending=True)
        .head(_MAX_VOCABULARY_SIZE)
        .collect()
    )
    if vocabulary.height < 4:
        raise NeedstreamError("The reviews have too few words in common to form topics. Check the text column.")
    words = vocabulary["word"].to_list()
    idf = (np.log(len(texts) / vocabulary["texts"].to_numpy()) + 1).astype(np.float32)
    tfidf = csr_array(_compute_tfidf(count_words(texts, words), idf) * weights[:, None].astype(np.float32))
    model = NMF(
        max(2, min(topic_count, min(tfidf.shape) // 2)), init="nndsvda", max_iter=_MAX_ITERATIONS, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return TopicModel(words, idf, model.fit(tfidf).components_)


def _compute_tfidf(counts: csr_array, idf: Floats32) -> csr_array:
    """Return L2-normalized sublinear TF-IDF. With raw counts, the longest reviews would dominate the topics."""
    values = (np.log(counts.data) + 1).astype(np.float32) * idf[counts.indices]
    tfidf = csr_array((values, counts.indices, counts.indptr), shape=counts.shape)
    return normalize(tfidf) if tfidf.nnz else tfidf
