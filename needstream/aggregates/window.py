"""Reads consecutive months of one category, and finds the posts that mention each keyphrase in them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.aggregates.catalog import TableMetadata
from needstream.aggregates.tables import decode_frame, read_table_keyphrases, read_table_part
from needstream.core.arrays import Floats, Indices, gather_ranges
from needstream.core.months import WINDOW_MONTHS
from needstream.store.protocol import Store

Hashes = NDArray[np.uint64]

# The paper's support thresholds, over a window.
MIN_POSTS = 2
MIN_SHARE = 0.00005
_BUCKET_COUNT = 1 << 20
_LARGE_COLUMNS = ("text", "id", "url")


def hash_keys(keys: pl.Series) -> pl.Series:
    """Return in-memory surrogates for `keys`. They vary with the Polars version: never store or order by them."""
    return keys.hash().rename("hash")


class KeyphraseIndex:
    """One month's keyphrase table as arrays sorted by hash, for lookup by binary search.

    The spellings of keyphrase k start at `spelling_starts[k]`, and its mentions at `mention_starts[k]`.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        table = table.with_columns(hash_keys(table["key"])).drop("key").sort("hash")
        hashes = table["hash"].to_numpy()
        self.spellings, self.spelling_posts = table["spelling"], table["posts"].to_numpy()
        self.spelling_hashes = self.spellings.hash().to_numpy()
        self.spelling_starts = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1], [len(hashes) > 0]]))
        self.hashes = hashes[self.spelling_starts[:-1]]
        self.mention_starts = np.concatenate([[0], self.spelling_posts.cumsum(dtype=np.int64)])[self.spelling_starts]
        self.mentions = {name: table[name].explode(empty_as_null=False).to_numpy() for name in ("rows", "usage")}

    def find(self, hashes: Hashes) -> tuple[Indices, Indices]:
        """Return the indices in `hashes` that occur in this month, and their indices here. Fastest on sorted input."""
        indices = np.searchsorted(self.hashes, hashes)
        query_indices = (
            np.flatnonzero(self.hashes.take(indices, mode="clip") == hashes) if len(self.hashes) else indices[:0]
        )
        return query_indices, indices[query_indices]


class MonthTableReader:
    """Reads the columns of one table lazily, and caches them."""

    def __init__(self, store: Store, table: TableMetadata) -> None:
        self.table, self._store = table, store
        self._columns: dict[str, pl.Series] = {}

    @cached_property
    def index(self) -> KeyphraseIndex:
        return KeyphraseIndex(read_table_keyphrases(self._store, self.table))

    @cached_property
    def schema(self) -> Mapping[str, pl.DataType]:
        return pl.read_parquet_schema(read_table_part(self._store, self.table, "posts"))

    def read_columns(self, columns: Sequence[str]) -> list[pl.Series]:
        cached_columns = self._columns  # another thread may replace the attribute
        if missing := [name for name in columns if name not in cached_columns]:
            cached_columns |= decode_frame(read_table_part(self._store, self.table, "posts"), missing).to_dict()
        return [cached_columns[name] for name in columns]

    def evict_columns(self, columns: Sequence[str]) -> None:
        self._columns = {name: column for name, column in self._columns.copy().items() if name not in columns}


@dataclass(frozen=True)
class Mentions:
    """Group g is mentioned by `posts[starts[g] : starts[g + 1]]`: distinct post indices in a window, ascending."""

    starts: Indices
    posts: Indices

    def __len__(self) -> int:
        return len(self.starts) - 1

    def get_posts(self, group: int) -> Indices:
        return self.posts[self.starts[group] : self.starts[group + 1]]

    @cached_property
    def groups(self) -> Indices:
        """The group of each entry in `posts`."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def select_groups(self, groups: Indices) -> "Mentions":
        indices, sizes = gather_ranges(self.starts, groups)
        return Mentions(np.concatenate([[0], sizes.cumsum()]), self.posts[indices])


@dataclass(frozen=True)
class Window:
    """`months` runs from the oldest to `month`, with None where there are no posts. At least one has posts."""

    category: str
    month: int
    months: tuple[MonthTableReader | None, ...]

    def __len__(self) -> int:
        return len(self.months)

    def slice_last(self, length: int = WINDOW_MONTHS, *, skip: int = 0) -> "Window":
        """Return the `length` months that end `skip` months before `month`."""
        months = ((None,) * length + self.months[: len(self) - skip])[-length:]
        return Window(self.category, self.month - skip, months)

    @cached_property
    def volume(self) -> Indices:
        """Posts in each month."""
        return np.array([month.table.posts if month else 0 for month in self.months])

    @cached_property
    def words(self) -> Indices:
        return np.array([month.table.words if month else 0 for month in self.months])

    @cached_property
    def month_indices(self) -> Indices:
        """The month index of each post."""
        return np.repeat(np.arange(len(self)), self.volume)

    def read_posts(self, *columns: str) -> pl.DataFrame:
        """Return `columns` of every post, oldest first."""
        chunks = zip(*(month.read_columns(columns) for month in self.months if month), strict=True)
        return pl.DataFrame([pl.concat(column, rechunk=True) for column in chunks])

    def read_posts_at(self, indices: Indices, *columns: str) -> pl.DataFrame:
        """Return the posts at `indices`. Months without any evict _LARGE_COLUMNS, which dominate memory use."""
        month_indices, month_starts = self.month_indices[indices], self.volume.cumsum() - self.volume
        parts = [pl.DataFrame(next(month for month in reversed(self.months) if month).read_columns(columns)).clear()]
        for month_index, month in enumerate(self.months):
            if month and len(rows := indices[month_indices == month_index] - month_starts[month_index]):
                parts.append(pl.DataFrame(month.read_columns(columns))[rows])
            elif month:
                month.evict_columns(_LARGE_COLUMNS)
        return pl.concat(parts)[np.argsort(np.argsort(month_indices, kind="stable"))]

    def find_supported_keyphrases(self, min_posts: int = MIN_POSTS) -> pl.DataFrame:
        """Return the keyphrases that reach the support thresholds."""
        return self.find_keyphrases(max(min_posts, MIN_POSTS, math.ceil(MIN_SHARE * self.volume.sum())))

    def find_keyphrases(self, min_posts: int) -> pl.DataFrame:
        """Return `hash`, `posts` and `phrase` (the most common spelling) of keyphrases with `min_posts`, by phrase."""
        indexes = [month.index for month in self.months if month]
        hashes = np.concatenate([index.hashes for index in indexes])
        posts = np.concatenate([np.diff(index.mention_starts) for index in indexes])
        # Most keyphrases occur once. Counting by buckets excludes them without a sort.
        buckets = (hashes % _BUCKET_COUNT).astype(np.int64)
        is_candidate = np.bincount(buckets, posts)[buckets] >= min_posts
        distinct, indices = np.unique(hashes[is_candidate], return_inverse=True)
        spellings = self.find_spellings(distinct[np.bincount(indices, posts[is_candidate]) >= min_posts])
        spellings = spellings.sort("posts", "spelling", descending=[True, False])
        return spellings.group_by("hash").agg(pl.col("posts").sum(), phrase=pl.col("spelling").first()).sort("phrase")

    def find_spellings(self, hashes: Hashes) -> pl.DataFrame:
        """Return `hash`, `spelling` and `posts` for each spelling of the distinct keyphrases in `hashes`."""
        parts, texts, spelling_offset = [], [], 0
        for _, index, query_indices, indices in self._find_in_months(hashes):
            rows, sizes = gather_ranges(index.spelling_starts, indices)
            parts.append(
                (
                    index.spelling_hashes[rows],
                    hashes[query_indices].repeat(sizes),
                    index.spelling_posts[rows],
                    rows + spelling_offset,
                )
            )
            texts.append(index.spellings)
            spelling_offset += len(index.spellings)
        spelling_hashes, keys, posts, rows = map(np.concatenate, zip(*parts, strict=True))
        _, indices = np.unique(spelling_hashes, return_inverse=True)
        totals = np.bincount(indices, posts).astype(np.uint32)
        representatives = np.zeros(len(totals), np.int64)
        representatives[indices] = np.arange(len(indices))
        return pl.DataFrame(
            {"hash": keys[representatives], "spelling": pl.concat(texts).gather(rows[representatives]), "posts": totals}
        )

    def count_posts(self, hashes: Hashes) -> Floats:
        """Return the post counts, with shape (keyphrases, months)."""
        counts = np.zeros((len(hashes), len(self)))
        for month_index, index, query_indices, indices in self._find_in_months(hashes):
            counts[query_indices, month_index] = index.mention_starts[indices + 1] - index.mention_starts[indices]
        return counts

    def find_occurrences(self, members: pl.DataFrame, column: str) -> pl.DataFrame:
        """Return `group` and `column` ("usage", or "rows" for the post index) per mention of a hash in `members`."""
        groups, parts = members["group"].to_numpy(), []
        month_starts = (self.volume.cumsum() - self.volume).astype(np.uint32) * (column == "rows")
        for month_index, index, query_indices, indices in self._find_in_months(members["hash"].to_numpy()):
            mentions, sizes = gather_ranges(index.mention_starts, indices)
            parts.append(
                (groups[query_indices].repeat(sizes), index.mentions[column][mentions] + month_starts[month_index])
            )
        return pl.DataFrame(dict(zip(("group", column), map(np.concatenate, zip(*parts, strict=True)), strict=True)))

    def _find_in_months(self, hashes: Hashes) -> Iterator[tuple[int, KeyphraseIndex, Indices, Indices]]:
        order = np.argsort(hashes)
        sorted_hashes = hashes[order]
        for month_index, month in enumerate(self.months):
            if month:
                query_indices, indices = month.index.find(sorted_hashes)
                yield month_index, month.index, order[query_indices], indices

    def find_mentions(self, members: pl.DataFrame, group_count: int) -> Mentions:
        """`members` maps each `hash` to a `group` below `group_count`. A post counts once for a group."""
        occurrences = self.find_occurrences(members, "rows")
        pairs = np.sort(occurrences["group"].to_numpy().astype(np.int64) << 32 | occurrences["rows"].to_numpy())
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        return Mentions(np.searchsorted(pairs, np.arange(group_count + 1) << 32), pairs & 0xFFFFFFFF)

    def sum_by_month(self, mentions: Mentions, weights: Floats | None = None) -> Floats:
        """Return the mention counts, or the sums of `weights`, with shape (groups, months)."""
        cell_indices = mentions.groups * len(self) + self.month_indices[mentions.posts]
        return np.bincount(cell_indices, weights, len(mentions) * len(self)).reshape(-1, len(self)).astype(np.float64)


class WindowReader:
    """Caches the months of the last window, so that the next window reads only the new months."""

    # All WindowReaders of one store share their cached months.
    _shared_readers: ClassVar[WeakValueDictionary[tuple[int, str], MonthTableReader]] = WeakValueDictionary()

    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers: dict[str, MonthTableReader] = {}

    def read(
        self, category: str, tables: Mapping[int, TableMetadata], month: int, length: int = WINDOW_MONTHS
    ) -> Window:
        window_tables = [tables.get(earlier) for earlier in range(month - length + 1, month + 1)]
        self._readers = {
            table.name: self._shared_readers.setdefault(
                (id(self._store), table.name), MonthTableReader(self._store, table)
            )
            for table in window_tables
            if table
        }
        return Window(category, month, tuple(self._readers[table.name] if table else None for table in window_tables))
