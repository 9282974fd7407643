"""Part-of-speech tagging, with the bundled spaCy tagger or any spaCy pipeline."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import polars as pl
import spacy
from numpy.typing import NDArray
from spacy.tokens import Doc

from needstream.core.arrays import Floats32, Indices
from needstream.core.errors import NeedstreamError
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, compute_model_version
from needstream.text.tokens import Tokens

# The Universal POS tags that the keyphrase patterns distinguish. Every other tag becomes X.
TAGS = ("X", "NOUN", "PROPN", "ADJ", "VERB", "ADV", "NUM")
_EMBEDDING_CACHE_SIZE = 300_000
_CHUNK_TOKEN_COUNT = 2_000  # keeps the layers' arrays in the CPU cache


class Tagger(Protocol):
    version: str

    def tag(self, tokens: Tokens) -> NDArray[np.uint8]:
        """Return each token's index in TAGS. A text's tags are independent of the other texts."""

    def analyze(self, tokens: Tokens) -> tuple[NDArray[np.uint8], pl.DataFrame | None]:
        """Return the tags and, if the pipeline has a parser, each text's `pos` and `dep` labels as list columns."""


def load_tagger(pipeline: str | None = None) -> Tagger:
    return PipelineTagger(pipeline) if pipeline else BundledTagger()


class BundledTagger:
    """Runs the bundled pipeline's layers directly, so that each distinct word is embedded only once."""

    def __init__(self) -> None:
        self.version = compute_model_version(BUNDLED_MODELS_DIRECTORY / "tagger")
        self.nlp = spacy.load(BUNDLED_MODELS_DIRECTORY / "tagger" / "pipeline")
        component: Any = self.nlp.get_pipe("tagger")
        tok2vec = component.model.get_ref("tok2vec")
        self._embed, self._encode = tok2vec.get_ref("embed"), tok2vec.get_ref("encode")
        self._softmax = component.model.get_ref("softmax")
        self._tag_indices = np.array([TAGS.index(label) for label in component.labels], np.uint8)
        # A plain dict: cachetools does per-word bookkeeping in Python, which measurably slows tagging.
        self._embedding_cache: dict[str, Floats32] = {}

    def tag(self, tokens: Tokens) -> NDArray[np.uint8]:
        vectors = self._embed_words(tokens.types.to_list())
        tags = np.zeros(len(tokens.type_indices), np.uint8)
        for starts in _split_into_chunks(tokens.starts):
            chunk = slice(starts[0], starts[-1])
            texts = np.split(vectors[tokens.type_indices[chunk]], starts[1:-1] - starts[0])
            tags[chunk] = self._tag_indices[
                self._softmax.predict(np.concatenate(self._encode.predict(texts))).argmax(axis=1)
            ]
        return tags

    def analyze(self, tokens: Tokens) -> tuple[NDArray[np.uint8], None]:
        return self.tag(tokens), None

    def _embed_words(self, words: list[str]) -> Floats32:
        if len(self._embedding_cache) > _EMBEDDING_CACHE_SIZE:
            self._embedding_cache.clear()
        if new_words := [word for word in words if word not in self._embedding_cache]:
            with self.nlp.memory_zone():
                (new_vectors,) = self._embed.predict([Doc(self.nlp.vocab, new_words)])
            self._embedding_cache.update(zip(new_words, new_vectors, strict=True))
        return np.array([self._embedding_cache[word] for word in words])


def _split_into_chunks(starts: Indices) -> Iterator[Indices]:
    """Yield the token offsets of the non-empty texts, in chunks of about _CHUNK_TOKEN_COUNT tokens."""
    offsets = np.unique(starts)
    split_indices = np.unique(
        [*np.searchsorted(offsets, np.arange(0, offsets[-1], _CHUNK_TOKEN_COUNT)), len(offsets) - 1]
    )
    return (offsets[first : last + 1] for first, last in pairwise(split_indices))


class PipelineTagger:
    """Runs a pipeline with its own tokenizer. Each token gets the tag of the spaCy token in which it starts."""

    def __init__(self, pipeline: str) -> None:
        try:
            self.nlp = spacy.load(pipeline, exclude=["ner", "lemmatizer"])
        except OSError as error:
            raise NeedstreamError(
                f"The spaCy pipeline {pipeline!r} is not installed and is not a directory. Install it, or omit "
                "pipeline (--pipeline) to use the bundled tagger."
            ) from error
        probe = self.nlp("A quiet engine.")
        self.has_parser = probe.has_annotation("DEP")
        if not any(token.pos_ or token.tag_ in TAGS for token in probe):
            raise NeedstreamError(f"The spaCy pipeline {pipeline!r} gives no parts of speech. Use one with a tagger.")
        self.version = "{lang}_{name}-{version}".format(**self.nlp.meta)

    def tag(self, tokens: Tokens) -> NDArray[np.uint8]:
        return self.analyze(tokens)[0]

    def analyze(self, tokens: Tokens) -> tuple[NDArray[np.uint8], pl.DataFrame | None]:
        parse: dict[str, list[list[str]]] = {"pos": [], "dep": []}
        words = tokens.types.gather(tokens.type_indices).to_list()
        index_by_tag = {name: index for index, name in enumerate(TAGS)}
        tags = np.zeros(len(words), np.uint8)
        texts = tokens.texts.to_list()
        with self.nlp.memory_zone():
            for index, doc in enumerate(self.nlp.pipe((text.replace("\n", " ") for text in texts), batch_size=64)):
                parse["pos"].append([spacy_token.pos_ for spacy_token in doc])
                parse["dep"].append([spacy_token.dep_ for spacy_token in doc])
                tag_by_character = np.zeros(len(texts[index]), np.uint8)
                for spacy_token in doc:
                    tag_by_character[spacy_token.idx : spacy_token.idx + len(spacy_token)] = index_by_tag.get(
                        spacy_token.pos_ or spacy_token.tag_, 0
                    )
                position = 0
                for token in range(tokens.starts[index], tokens.starts[index + 1]):
                    position = texts[index].index(words[token], position)
                    tags[token] = tag_by_character[position]
                    position += len(words[token])
        return tags, pl.DataFrame(parse, dict.fromkeys(parse, pl.List(pl.String))) if self.has_parser else None
