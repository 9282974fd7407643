"""Cached, column-wise reads of a category's monthly tables.

Unlike `aggregates.window`, which serves scoring, this reader has a memory bound and keeps the keys' text for search.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl
from cachetools import LRUCache

from needstream.aggregates.catalog import TableMetadata
from needstream.aggregates.tables import decode_frame, read_table_part
from needstream.store.protocol import Store

CACHE_BYTES = 512 << 20


class ColumnCache:
    """An LRU cache of up to `max_bytes`. Tables are immutable, so entries never go stale. Not thread-safe."""

    def __init__(self, store: Store, max_bytes: int = CACHE_BYTES) -> None:
        self._store = store
        self._frames: LRUCache[tuple[str, str, tuple[str, ...]], pl.DataFrame] = LRUCache(
            max_bytes, getsizeof=pl.DataFrame.estimated_size
        )

    def read_columns(self, table: TableMetadata, part: str, columns: tuple[str, ...]) -> pl.DataFrame:
        key = (table.name, part, columns)
        if (frame := self._frames.get(key)) is None:
            frame = decode_frame(read_table_part(self._store, table, part), columns)
            with suppress(ValueError):  # the frame is larger than the cache
                self._frames[key] = frame
        return frame


@dataclass(frozen=True)
class MonthRange:
    """Consecutive months, at least one of which has posts. A `post_index` counts from the range's first post."""

    cache: ColumnCache
    tables: Mapping[int, TableMetadata]
    months: range

    @property
    def months_with_posts(self) -> list[int]:
        return [month for month in self.months if month in self.tables]

    @property
    def post_counts(self) -> list[int]:
        return [self.tables[month].posts if month in self.tables else 0 for month in self.months]

    def read_posts(self, *columns: str) -> pl.DataFrame:
        """Return one row per post, oldest first."""
        return pl.concat([self._read_month(month, "posts", columns) for month in self.months_with_posts])

    def read_posts_at(self, post_indices: Sequence[int], *columns: str) -> pl.DataFrame:
        """Return the rows at the non-empty `post_indices`, reading only the months that contain them."""
        locations = self.build_index()[list(post_indices)]
        return pl.concat([self._read_month(month, "posts", columns).slice(row, 1) for month, row in locations.rows()])

    def build_index(self) -> pl.DataFrame:
        """Return each post's `month`, and its `row` in that month's table."""
        months = self.months_with_posts
        sizes = pl.DataFrame({"month": months, "posts": [self.tables[month].posts for month in months]})
        return sizes.select("month", row=pl.int_ranges("posts")).explode("row", empty_as_null=False)

    def read_spellings(self) -> pl.DataFrame:
        """Return the columns key, spelling, posts, rows and `offset`: the post index of the month's first post."""
        months = self.months_with_posts
        frames = [self._read_month(month, "keyphrases", ("key", "spelling", "posts", "rows")) for month in months]
        sizes = pl.Series([self.tables[month].posts for month in months], dtype=pl.UInt32)
        offsets = [
            pl.repeat(offset, len(frame), dtype=pl.UInt32, eager=True)
            for offset, frame in zip(sizes.cum_sum() - sizes, frames, strict=True)
        ]
        return pl.concat(frames).with_columns(offset=pl.concat(offsets))

    def find_mentions(self, keys: Sequence[str]) -> pl.DataFrame:
        """Return key, spelling and post_index for each mention of a keyphrase in `keys`."""
        mentions = self.read_spellings().filter(pl.col("key").is_in(list(keys))).explode("rows", empty_as_null=False)
        return mentions.select("key", "spelling", post_index=pl.col("offset") + pl.col("rows"))

    def count_by_month(self, post_indices: pl.Series) -> list[int]:
        counts = dict(self.build_index()["month"].gather(post_indices).value_counts().iter_rows())
        return [counts.get(month, 0) for month in self.months]

    def _read_month(self, month: int, part: str, columns: tuple[str, ...]) -> pl.DataFrame:
        return self.cache.read_columns(self.tables[month], part, columns)
