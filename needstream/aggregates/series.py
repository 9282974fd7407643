"""Computes each keyphrase's series from a window's stored posts. A month's value depends on that month alone."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.aggregates.catalog import TableMetadata
from needstream.aggregates.series_kernels import summarize_distinct, summarize_numbers
from needstream.aggregates.series_names import (
    DISTINCT,
    DISTINCT_STATISTICS,
    FIELD_FLAGS,
    FIELD_NUMBERS,
    FREQUENCY,
    MONTH_INDEX_COLUMN,
    NUMBER_STATISTICS,
    SPELLING,
    SeriesSource,
    get_series_sources,
    select_series,
)
from needstream.aggregates.window import Mentions, MonthTableReader, Window
from needstream.core.arrays import Floats32, Indices
from needstream.core.months import format_month
from needstream.ml.vectors import load_word_vectors
from needstream.store.protocol import Store
from needstream.text.lemmas import compute_keyphrase_keys

_FIELD_FEATURES = FIELD_NUMBERS | FIELD_FLAGS


def list_series_names(window: Window, selection: Iterable[str] | None = None) -> list[str]:
    """Return the series of the window's profile, or those of the families and features in `selection`."""
    return select_series(_get_window_sources(window), selection)


class WindowSeries:
    """Reads the columns of the selected series once. `phrases` has the spelling of each group in `mentions`."""

    def __init__(
        self, window: Window, mentions: Mentions, phrases: pl.Series, selection: Iterable[str] | None = None
    ) -> None:
        if len(phrases) != len(mentions) or mentions.posts.max(initial=0) >= len(window.month_indices):
            raise ValueError(
                f"`mentions` must index posts of `window`, with one group per phrase; got {len(mentions)} groups "
                f"and {len(phrases)} phrases."
            )
        available = _get_window_sources(window)
        self.names = select_series(available, selection)
        self._sources = [available[name] for name in self.names]
        self._window, self._mentions = window, mentions
        self._posts, self._words = np.where(window.volume, [window.volume, window.words], np.nan)
        self._frequencies = [
            (index, FREQUENCY[source.feature])
            for index, source in enumerate(self._sources)
            if source.kind == "frequency"
        ]
        self._constant_indices, self._constants = self._compute_phrase_features(phrases)

        features, self._number_outputs = self._select_outputs("posts")
        self._values = self._read_features(
            [_FIELD_FEATURES.get(name, pl.col(name)).cast(pl.Float32) for name in features], np.float32
        )
        fields, self._distinct_outputs = self._select_outputs("distinct")
        ranks = [
            pl.col(DISTINCT[name]).rank("dense").over(MONTH_INDEX_COLUMN).fill_null(0).cast(pl.Int64) for name in fields
        ]
        self._codes = self._read_features(ranks, np.int64)
        self._month_distinct_counts = self._reduce_by_month(np.maximum, self._codes)

        # Where no post mentions a keyphrase, a sum or a reach is zero if the month has the field. The rest is missing.
        self._fill_values = np.full((len(self.names), len(window)), np.nan, np.float32)
        for rows, statistic, is_present in (
            (self._number_outputs, NUMBER_STATISTICS.index("sum_per_1000"), ~np.isnan(self._values)),
            (self._distinct_outputs, DISTINCT_STATISTICS.index("reach"), self._codes > 0),
        ):
            columns, _, series_indices = rows[rows[:, 1] == statistic].T
            self._fill_values[series_indices] = np.where(
                self._reduce_by_month(np.maximum, is_present).T[columns], 0, np.nan
            )

    def compute(self, groups: slice = slice(None)) -> Floats32:
        """Return an array of shape (groups, series, months), oldest month first. NaN is missing. Thread-safe."""
        window, mentions = self._window, self._mentions.select_groups(np.arange(*groups.indices(len(self._mentions))))
        series = np.repeat(self._fill_values[None], len(mentions), axis=0)
        mention_arrays = (mentions.starts, mentions.posts, window.month_indices)
        if len(self._number_outputs):
            summarize_numbers(*mention_arrays, self._values, window.volume, self._number_outputs, series)
        if len(self._distinct_outputs):
            summarize_distinct(
                *mention_arrays, self._codes, self._month_distinct_counts, self._distinct_outputs, series
            )
        counts = np.where(window.volume, window.sum_by_month(mentions), np.nan)
        for series_index, rate in self._frequencies:
            series[:, series_index] = rate(counts, self._posts, self._words)
        series[:, self._constant_indices] = self._constants[groups, :, None]
        return series

    def _select_outputs(self, kind: str) -> tuple[list[str], Indices]:
        """Return the features of `kind`, and a row per series: feature column, statistic index and series index."""
        columns: dict[str, int] = {}
        rows = [
            (columns.setdefault(source.feature, len(columns)), source.statistic, series_index)
            for series_index, source in enumerate(self._sources)
            if source.kind == kind
        ]
        return list(columns), np.array(rows, np.int64).reshape(-1, 3)

    def _read_features(self, features: list[pl.Expr], dtype: type[np.generic]) -> NDArray[Any]:
        if not features:
            return np.empty((len(self._window.month_indices), 0), dtype)
        stored = sorted({name for feature in features for name in feature.meta.root_names()} - {MONTH_INDEX_COLUMN, ""})
        posts = self._window.read_posts(*stored).with_columns(pl.Series(MONTH_INDEX_COLUMN, self._window.month_indices))
        return posts.select(feature.alias(str(index)) for index, feature in enumerate(features)).to_numpy(
            order="c", writable=True
        )

    def _reduce_by_month(self, reduction: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        volume = self._window.volume
        reduced = np.zeros((len(volume), values.shape[1]), values.dtype)
        for month_index, end in enumerate(volume.cumsum()):
            reduced[month_index] = reduction.reduce(values[end - volume[month_index] : end], axis=0, initial=0)
        return reduced

    def _compute_phrase_features(self, phrases: pl.Series) -> tuple[Indices, Floats32]:
        (spellings, spelling_rows), (_, dimensions) = self._select_outputs("spelling"), self._select_outputs("vector")
        values = np.empty((len(phrases), len(spelling_rows) + len(dimensions)), np.float32)
        if spellings:
            features = (SPELLING[name].alias(name) for name in spellings)
            values[:, : len(spelling_rows)] = phrases.cast(pl.String).to_frame("phrase").select(features).to_numpy()
        if len(dimensions):
            values[:, len(spelling_rows) :] = load_word_vectors().embed(phrases.cast(pl.String))[:, dimensions[:, 1]]
        return np.concatenate([spelling_rows[:, 2], dimensions[:, 2]]), values


def _get_window_sources(window: Window) -> dict[str, SeriesSource]:
    month = next(month for month in reversed(window.months) if month)
    return get_series_sources(month.schema)


def read_month_aggregates(
    store: Store, table: TableMetadata, month: int, selection: Iterable[str] | None = None, min_posts: int = 1
) -> pl.DataFrame:
    """Return a row per keyphrase, sorted by key: key, phrase, month and a column per series. Null is missing."""
    window = Window("", month, (MonthTableReader(store, table),))
    spelling_rows = window.find_keyphrases(min_posts)
    keyphrases = (
        spelling_rows.with_columns(key=compute_keyphrase_keys(spelling_rows["phrase"]))
        .sort("key")
        .with_row_index("group")
    )
    series = WindowSeries(window, window.find_mentions(keyphrases, keyphrases.height), keyphrases["phrase"], selection)
    columns = zip(series.names, series.compute()[:, :, 0].T, strict=True)
    return keyphrases.select(
        "key",
        "phrase",
        pl.lit(format_month(month)).alias("month"),
        *(pl.Series(name, values, nan_to_null=True) for name, values in columns),
    )
