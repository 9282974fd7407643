"""Find the posts that mention a category, with their cues and relevance.

Relevance is the probability that a post is about its author's own buying: wanting, comparing, buying or giving up.
"""

from collections.abc import Sequence
from functools import cache

import msgspec
import numpy as np
import polars as pl

from needstream.buyers.cues import find_cues
from needstream.buyers.networks import Network, Sequences
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, load_model
from needstream.ml.vectors import load_word_vectors
from needstream.posts.categories import select_target_sentences
from needstream.store.settings import Category
from needstream.text.cleaning import clean_posts

_MAX_WORD_COUNT = 60
_BATCH_SIZE = 50_000


class RelevanceSettings(msgspec.Struct):
    method: str


def build_word_sequences(texts: pl.Series, with_cues: bool = True) -> Sequences:
    """Encode each text as a sequence of word vectors and, if `with_cues`, its cues as sequence features."""
    words = texts.str.to_lowercase().str.extract_all(r"[\p{L}\p{N}]+").list.head(_MAX_WORD_COUNT)
    vectors = load_word_vectors()
    vector_rows, item_indices = np.unique(vectors.get_rows(words.explode(empty_as_null=False)), return_inverse=True)
    cues = find_cues(texts).to_numpy().astype(np.float32)[:, : 3 * with_cues]
    lengths = words.list.len().to_numpy().astype(np.int64)
    return Sequences(vectors.decode_vectors(vector_rows), np.zeros(len(vector_rows), bool), item_indices, lengths, cues)


def find_best_sentences(network: Network, texts: pl.Series) -> pl.DataFrame:
    """Return each post's most relevant `sentence` and its `relevance`, which is also the post's relevance."""
    sentences = texts.str.split("\n").to_frame("sentence").with_row_index().explode("sentence")
    distinct = sentences.select(pl.col("sentence").unique(maintain_order=True))
    predictions = [
        network.predict(build_word_sequences(batch["sentence"])) for batch in distinct.iter_slices(_BATCH_SIZE)
    ]
    scored = sentences.join(distinct.with_columns(relevance=np.concatenate([[], *predictions])), on="sentence")
    best = scored.sort("index", -pl.col("relevance"), "sentence").unique("index", keep="first", maintain_order=True)
    return best.drop("index")


@cache
def load_bundled_relevance_model() -> Network:
    settings, weights = load_model(BUNDLED_MODELS_DIRECTORY / "buyers", "relevance", RelevanceSettings)
    return Network(settings.method, weights)


def find_mentions(
    posts: pl.DataFrame,
    categories: Sequence[Category],
    default: str | None,
    relevance: Network,
    *,
    default_is_pinned: bool = False,
) -> pl.DataFrame:
    """Return one row per post and category, in the order of `posts`, which breaks ties between equal dates.

    The columns are category, source, author, id, date, text, want, bought, gave_up and relevance. `default` and
    `default_is_pinned` are passed to `select_target_sentences`.
    """
    posts = posts.drop_nulls("author")
    targets = select_target_sentences(posts, categories, default, default_is_pinned=default_is_pinned)
    targets = targets.sort("row", "category")
    posts = posts[targets["row"]]
    mentions = posts.select(targets["category"], "source", "author", "id", "date", targets["text"])
    phrases = [phrase for category in categories for phrase in category.phrases]
    cues = find_cues(mentions["text"], clean_posts(posts) if phrases else None, phrases)
    return mentions.hstack(cues).with_columns(relevance=find_best_sentences(relevance, mentions["text"])["relevance"])
