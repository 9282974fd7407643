"""The series that a store provides, named family.feature.statistic, or family.feature for a keyphrase's own features.

The features defined here are computed from stored rows or from the phrase, so they cost nothing at ingest.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from needstream.core.arrays import Floats
from needstream.core.errors import NeedstreamError
from needstream.signals.model_families import STATIC_EMBEDDING_PREFIX

MONTH_INDEX_COLUMN = "step"  # the column that identifies the month when several are read at once
_KIND = pl.col("kind").str.to_lowercase()
# Only whether two values are equal counts, so the series are the same under any key for author hashes.
DISTINCT = {
    "metadata.products": "product",
    "metadata.threads": "thread",
    "community.communities": "community",
    "author.authors": "author",
}

# From the posts that mention a keyphrase, and the month's posts and words.
FREQUENCY: dict[str, Callable[[Floats, Floats, Floats], Floats]] = {
    "frequency.posts": lambda mentions, posts, words: mentions,
    "frequency.mentioned": lambda mentions, posts, words: np.sign(mentions),
    "frequency.share": lambda mentions, posts, words: mentions / posts,
    "frequency.root_share": lambda mentions, posts, words: np.sqrt(mentions / posts),
    "frequency.per_million_words": lambda mentions, posts, words: mentions / words * 1e6,
    "frequency.log_per_million_words": lambda mentions, posts, words: np.log1p(mentions / words * 1e6),
}

_PHRASE = pl.col("phrase")
SPELLING = {
    "linguistic.phrase_words": _PHRASE.str.count_matches("[ -]") + 1,
    "linguistic.phrase_characters": _PHRASE.str.len_chars(),
    "linguistic.phrase_vowels": _PHRASE.str.count_matches("[aeiou]"),
    "linguistic.phrase_digits": _PHRASE.str.count_matches("[0-9]"),
    "linguistic.phrase_symbols": _PHRASE.str.count_matches(r"[^\p{L}\p{N} ]"),
}

FAMILIES = (
    *("metadata", "frequency", "product", "emotions", "question"),
    *("embedding", "community", "kansei", "linguistic", "author", "model"),
)
NUMBER_STATISTICS = ("mean", "min", "max", "sum_per_1000")
DISTINCT_STATISTICS = ("variety", "reach", "top_share")


def _aggregate_per_author(value: pl.Expr) -> pl.Expr:
    """Evaluate `value` over each author's posts in the same month."""
    return pl.when(pl.col("author").is_not_null()).then(value.over(MONTH_INDEX_COLUMN, "author"))


FIELD_NUMBERS = {
    "metadata.rating": pl.col("rating"),
    "metadata.score": pl.col("score"),
    "metadata.replies": pl.col("replies"),
    "product.p_positive": pl.col("p_positive"),
    "product.p_negative": pl.col("p_negative"),
    "product.p_wish": pl.col("p_wish"),
    "linguistic.words": pl.col("words"),
    "author.posts": _aggregate_per_author(pl.len()),
    "author.words": _aggregate_per_author(pl.col("words").sum()),
}
FIELD_FLAGS = {
    "metadata.weekend": pl.col("date").dt.weekday() > 5,
    "metadata.upvoted": pl.col("score") > 1,
    "metadata.answered": pl.col("replies") > 0,
    **{f"metadata.{kind}": _KIND.eq(kind) for kind in ("submission", "comment", "review")},
    **{f"product.{label}": pl.col(label) for label in ("positive", "negative", "wish")},
    "author.single_post": _aggregate_per_author(pl.len() == 1),
}


@dataclass(frozen=True)
class SeriesSource:
    """The origin of a series. `statistic` is an index into the statistics of `kind`, or a vector dimension."""

    kind: Literal["posts", "distinct", "frequency", "spelling", "vector"]
    feature: str
    statistic: int = 0


def get_series_sources(schema: Mapping[str, pl.DataType]) -> dict[str, SeriesSource]:
    """Return every series of posts with `schema`. The data type of a column family.feature selects its series."""
    signal_columns = {
        name: dtype for name, dtype in schema.items() if name.partition(".")[0] in FAMILIES and "." in name
    }
    flags = [*FIELD_FLAGS, *(name for name, dtype in signal_columns.items() if dtype == pl.Boolean)]
    numbers = [*FIELD_NUMBERS, *(name for name, dtype in signal_columns.items() if dtype != pl.Boolean)]
    sources = {name: SeriesSource("frequency", name) for name in FREQUENCY}
    sources |= {f"{name}.share": SeriesSource("posts", name) for name in flags}
    for name in numbers:
        sources |= {
            f"{name}.{statistic}": SeriesSource("posts", name, index)
            for index, statistic in enumerate(NUMBER_STATISTICS)
        }
    for name in DISTINCT:
        sources |= {
            f"{name}.{statistic}": SeriesSource("distinct", name, index)
            for index, statistic in enumerate(DISTINCT_STATISTICS)
        }
    sources |= {name: SeriesSource("spelling", name) for name in SPELLING}
    for dimension in range(sum(name.startswith(STATIC_EMBEDDING_PREFIX) for name in signal_columns)):
        sources[f"embedding.phrase_{dimension}"] = SeriesSource("vector", STATIC_EMBEDDING_PREFIX, dimension)
    return dict(sorted(sources.items(), key=lambda item: FAMILIES.index(get_family(item[0]))))


def get_family(name: str) -> str:
    return name.partition(".")[0]


def select_series(available: Collection[str], selection: Iterable[str] | None) -> list[str]:
    """Expand `selection`, whose items are series, features such as "emotions.joy", or families. None selects all."""
    if selection is None:
        return list(available)
    names: list[str] = []
    for name in [selection] if isinstance(selection, str) else selection:
        names += (
            [name]
            if name in available
            else [candidate for candidate in available if candidate.startswith(f"{name}.")] or [name]
        )
    require_series(names, available)
    return list(dict.fromkeys(names))


def require_series(names: Iterable[str], available: Collection[str]) -> None:
    if missing := [name for name in names if name not in available]:
        raise NeedstreamError(
            f"This data lacks {len(missing)} of the series needed, such as {', '.join(missing[:3])}. A model reads "
            "only data with the profile and signal models that it was trained on: train one on this data, or extract "
            "the posts again under those settings with `needstream rebuild`."
        )
