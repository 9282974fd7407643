"""Post ids, keys and versions: which rows are the same post, and which of its versions is current.

A version is a hexadecimal string, and the greatest wins. Its last 27 digits are the content version: month (5), second
of the month (6) and content digest (16). An edited post's starts with EDIT_PREFIX, month (5) and millisecond (8) of
`edited_at`. Ids, keys and versions are stored, so their encodings must not change.
"""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b

import msgspec
import polars as pl
import polars.selectors as cs

from needstream.core.months import to_month_numbers
from needstream.posts.schema import CONTENT_FIELDS

# A long id that a spreadsheet has rounded: 1.2E+18, or the same value in full digits.
ROUNDED_ID = r"^[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{2}$|^[1-9][0-9]{6,10}0{9}$"
DERIVED_ID = r"^[0-9a-f]{24}(?:-[0-9]+|[@#].+)?$"
_MUTABLE_FIELDS = ("score", "replies")
_SELECT_COUNTS = "SELECT hash, times FROM json_each(?) CROSS JOIN seen ON hash = value"
_INCREMENT_COUNTS = (
    "INSERT INTO seen SELECT value, 1 FROM json_each(?) WHERE true ON CONFLICT (hash) DO UPDATE SET times = times + 1"
)

EDIT_PREFIX = "e"  # sorts after the first digit of every month
CONTENT_VERSION_LENGTH = 27
_DIGEST_LENGTH = 16
CONTENT_VERSION = pl.col("version").str.tail(CONTENT_VERSION_LENGTH)
VERSION_TIME = CONTENT_VERSION.str.head(11)
SHARED_ID = pl.coalesce("version_of", "id")


def derive_ids(posts: pl.DataFrame) -> pl.Series:
    """Return a hash of each post's other content fields. It identifies stored posts, so it must never change."""
    fields = posts.select(CONTENT_FIELDS).drop("id")
    integer_fields = fields.with_columns(
        cs.datetime().dt.epoch("us"), (cs.float() * 1e6).round().cast(pl.Int64, strict=False)
    )
    joined = integer_fields.select(
        pl.concat_str(pl.all().cast(pl.String).fill_null(""), separator="\x1f").cast(pl.Binary)
    )
    return pl.Series(
        "id", [blake2b(row, digest_size=12).hexdigest() for row in joined.to_series().to_list()], pl.String
    )


def derive_shared_ids(posts: pl.DataFrame, derived_ids: pl.Series) -> pl.Series:
    """Like `derive_ids`, whose result is `derived_ids`, but without the fields that change after a post is written."""
    indices = posts.select(pl.any_horizontal(pl.col(_MUTABLE_FIELDS).is_not_null())).to_series().arg_true()
    immutable = posts[indices].with_columns(pl.lit(None, pl.Float64).alias(name) for name in _MUTABLE_FIELDS)
    return derived_ids.clone().scatter(indices, derive_ids(immutable))


class OccurrenceCounter:
    """Numbers the identical rows of one file. Counts spill to a temporary database, so memory use is bounded."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.execute("CREATE TABLE seen (hash INTEGER PRIMARY KEY, times INTEGER)")

    def append_occurrence_numbers(self, ids: pl.Series) -> pl.Series:
        """Number repeated ids, continuing from earlier calls: ['a', 'b', 'a'] -> ['a', 'b', 'a-2']."""
        rows = pl.DataFrame(
            {"id": ids, "occurrence": self._count_occurrences(ids.str.head(15).str.to_integer(base=16))}
        )
        return rows.select(
            pl.when(pl.col("occurrence") == 1).then("id").otherwise(pl.format("{}-{}", "id", "occurrence"))
        ).to_series()

    def number_shared_ids(self, ids: pl.Series) -> pl.Series:
        """Number all ids: ['a', 'b', 'a'] -> ['a#1', 'b#1', 'a#2'].

        The hashes are negated to keep these counts separate from those of `append_occurrence_numbers`.
        """
        return ids + "#" + self._count_occurrences(-1 - ids.str.head(15).str.to_integer(base=16)).cast(pl.String)

    def _count_occurrences(self, hashes: pl.Series) -> pl.Series:
        """Return each hash's running count, including earlier calls: [7, 8, 7] -> [1, 1, 2]."""
        parameters = [msgspec.json.encode(hashes.sort().to_list()).decode()]
        previous_counts = dict(self._connection.execute(_SELECT_COUNTS, parameters))
        self._connection.execute(_INCREMENT_COUNTS, parameters)
        previous_count = pl.col("hash").replace_strict(previous_counts, default=0, return_dtype=pl.Int64)
        return hashes.to_frame("hash").select(pl.int_range(1, pl.len() + 1).over("hash") + previous_count).to_series()

    def close(self) -> None:
        self._connection.close()


@dataclass(frozen=True)
class CurrentVersions:
    rows: pl.DataFrame
    post_count: int
    deleted_count: int  # distinct posts that a deletion removed


def identify_posts(posts: pl.DataFrame) -> pl.DataFrame:
    """Return `post`, `version` and the two tombstone key columns for each row of `posts`."""
    rows = posts.with_columns(compute_versions(posts))
    return rows.select(
        compute_post_keys(rows, SHARED_ID),
        "version",
        tombstone=compute_tombstone_keys(rows, pl.col("id")),
        shared_tombstone=compute_tombstone_keys(rows, SHARED_ID),
    )


def get_tombstone_keys(deletions: pl.DataFrame) -> pl.Series:
    """Return the key of each row of `PostBatch.deletions`."""
    return compute_tombstone_keys(add_time_versions(deletions), pl.col("id"))


def identify_skipped_edits(edits: pl.DataFrame) -> pl.DataFrame:
    """Return `post` and `version` without its digest, so that a counted version with the same times is greater."""
    return identify_posts(edits).select("post", pl.col("version").str.head(-_DIGEST_LENGTH))


def select_current_versions(
    rows: pl.DataFrame, tombstone_keys: pl.Series, skipped_edits: pl.DataFrame
) -> CurrentVersions:
    """Deduplicate in memory as compaction does. `rows` has the columns of `identify_posts`, and keeps its order.

    With a `category` column, the result has a row per post and category. `skipped_edits` comes from
    `identify_skipped_edits`; a post whose latest version is among them has no row.
    """
    has_tombstone = pl.any_horizontal(pl.col("tombstone", "shared_tombstone").is_in(tombstone_keys.implode()))
    deleted = rows.filter(has_tombstone).select("post").unique()
    latest = pl.concat([rows.select("post", "version"), skipped_edits]).group_by("post").agg(pl.col("version").max())
    current = rows.join(latest, on=["post", "version"], how="semi", maintain_order="left")
    current = current.join(deleted, on="post", how="anti", maintain_order="left")
    current = current.unique({"post", "category"} & {*rows.columns}, keep="first", maintain_order=True)
    return CurrentVersions(current, current["post"].n_unique(), deleted.height)


def compute_versions(posts: pl.DataFrame) -> pl.Series:
    """Order versions by `edited_at` (null first), then by `date`, then by digest."""
    contents = posts.select(CONTENT_FIELDS).with_columns(pl.col("date").dt.epoch()).iter_rows()
    times = zip(_encode_times(posts["date"], "s"), _encode_times(posts["edited_at"], "ms"), contents, strict=True)
    versions = [
        f"{EDIT_PREFIX + edited_at if edited_at else ''}{date}{compute_digest(row, 8).hex()}"
        for date, edited_at, row in times
    ]
    return pl.Series("version", versions, pl.String)


def add_time_versions(deletions: pl.DataFrame) -> pl.DataFrame:
    """Add a `version` that holds only the time, which is all that a key depends on."""
    return deletions.with_columns(version=pl.Series(_encode_times(deletions["date"], "s"), dtype=pl.String))


def compute_post_keys(rows: pl.DataFrame, post_id: pl.Expr) -> pl.Series:
    """Return each row's key. An id is unique per source and category; without a source, also per date."""
    return _compute_keys(_select_key_fields(rows, post_id).iter_rows()).alias("post")


def compute_legacy_keys(rows: pl.DataFrame) -> pl.Series:
    """Return the key that release 0.1.0 gave each row, or null where it equals the current key."""
    fields = _select_key_fields(rows, pl.col("id"))
    indices = (fields["time"].is_not_null() | rows["version_of"].is_not_null()).arg_true()
    keys: list[bytes | None] = [None] * rows.height
    for index, row in zip(indices.to_list(), fields.drop("time")[indices].iter_rows(), strict=True):
        keys[index] = compute_digest(row, 16)
    return pl.Series("legacy_post", keys, pl.Binary)


def compute_tombstone_keys(rows: pl.DataFrame, post_id: pl.Expr) -> pl.Series:
    """Return each row's key without its category, since a deletion names none and applies to all."""
    fields = _select_key_fields(rows.with_columns(category=pl.lit(None, pl.String)), post_id)
    return _compute_keys(fields.with_columns(category=False).iter_rows())


def compute_digest(values: tuple[object, ...], size: int) -> bytes:
    return blake2b(msgspec.msgpack.encode(values), digest_size=size).digest()


def _select_key_fields(rows: pl.DataFrame, post_id: pl.Expr) -> pl.DataFrame:
    is_row_number = (pl.col("source") == "") & ~post_id.str.contains(DERIVED_ID)  # a derived id hashes the date
    category = pl.col("category").str.strip_chars().str.to_lowercase()
    return rows.select("source", category, id=post_id, time=pl.when(is_row_number).then(VERSION_TIME))


def _compute_keys(rows: Iterable[tuple[object, ...]]) -> pl.Series:
    return pl.Series([compute_digest(row[:-1] if row[-1] is None else row, 16) for row in rows], dtype=pl.Binary)


def _encode_times(times: pl.Series, unit: str) -> list[str | None]:
    """Encode the month and the offset into it, in `unit` "s" or "ms": 2020-01-01 00:00:16 -> '05eb0000010'."""
    if times.null_count() == times.len():
        return [None] * times.len()
    months, offsets = to_month_numbers(times), times - times.dt.truncate("1mo")
    pattern, counts = (
        ("%05x%06x", offsets.dt.total_seconds()) if unit == "s" else ("%05x%08x", offsets.dt.total_milliseconds())
    )
    return [
        None if pair[0] is None else pattern % pair for pair in zip(months.to_list(), counts.to_list(), strict=True)
    ]
