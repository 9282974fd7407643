"""Builds the input of `Family.measure` without a store."""

from functools import cache

import polars as pl

from needstream.signals.family import TaggedBatch
from needstream.text.cleaning import clean_text
from needstream.text.tagging import load_tagger
from needstream.text.tokens import tokenize

_load_shared_tagger = cache(load_tagger)


def build_batch(texts, communities=None, parse=None):
    rows = pl.DataFrame({"text": clean_text(pl.Series(texts, dtype=pl.String))})
    rows = rows.with_columns(community=pl.Series(communities or [None] * len(texts), dtype=pl.String))
    tokens = tokenize(rows["text"])
    return TaggedBatch(rows, tokens, _load_shared_tagger().tag(tokens), parse)
