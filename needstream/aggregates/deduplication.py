"""Last-write-wins resolution of post versions, against the version index in the store.

An uncounted edit is an edit that is skipped or matches no category. It has no row, but supersedes the earlier versions
of its post. Its content digest is zero, so that a counted copy of the same edit supersedes it in turn.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import polars as pl

from needstream.aggregates.catalog import IngestCounts
from needstream.aggregates.identity import get_version_month
from needstream.posts.identity import CONTENT_VERSION, CONTENT_VERSION_LENGTH, EDIT_PREFIX, VERSION_TIME
from needstream.store.protocol import Store

_UNCOUNTED_DIGEST = "0" * 16
IDENTITY_COLUMNS = ("post", "version")
ARRIVAL_SCHEMA = pl.Schema(
    {
        "post": pl.Binary(),
        "version": pl.String(),
        "month": pl.Int32(),
        "source": pl.String(),
        "id": pl.String(),
        "version_of": pl.String(),
        "legacy_post": pl.Binary(),
    }
)


@dataclass(frozen=True)
class VersionResolution:
    winners: pl.DataFrame  # each arrived post's current version, which may be the stored one
    superseded_versions: pl.DataFrame  # stored versions that an arrived one replaces
    counts: IngestCounts


def resolve_versions(
    store: Store, arrived: pl.DataFrame, counts: IngestCounts, retention_start_month: int
) -> VersionResolution:
    """Select the current version of each post in `arrived`, and reclassify the other versions in `counts`.

    Erased posts take part, so the result is the same whether a post is erased before or after it arrives.
    """
    retained = arrived.filter(pl.col("month") >= retention_start_month)
    counted = arrived.filter(~_is_uncounted(pl.col("version")))
    expired_count = counted.filter(pl.col("month") < retention_start_month).n_unique(IDENTITY_COLUMNS)
    posts = retained.group_by("post").agg(pl.col("version").max(), contents=CONTENT_VERSION.unique())
    posts = posts.with_columns(stored=read_versions(store, posts["post"]))
    stored = pl.col("stored")  # an expired edit still supersedes earlier versions
    posts = posts.with_columns(
        pl.when((get_version_month(stored) >= retention_start_month) | (stored > pl.col("version"))).then(stored)
    )
    current = pl.max_horizontal("version", "stored")
    # Negative if uncounted edits remove more posts than arrive. `sum` ignores the nulls in `stored`.
    new_count = posts.select(
        (~_is_uncounted(current)).cast(pl.Int64).sum() - (~_is_uncounted(stored)).cast(pl.Int64).sum()
    ).item()
    duplicate_count = counts.counted - new_count - expired_count
    conflict_counts = posts.select(
        pl.concat_list("contents", stored.str.tail(CONTENT_VERSION_LENGTH)).list.drop_nulls().list.n_unique() - 1
    ).to_series()
    return VersionResolution(
        posts.select("post", current),
        posts.filter(pl.col("stored") < pl.col("version")).select("post", version="stored"),
        msgspec.structs.replace(
            counts,
            counted=new_count,
            duplicate=duplicate_count,
            dead_lettered=counts.dead_lettered + expired_count,
            conflicts=min(int(conflict_counts.sum()), duplicate_count),
        ),
    )


def mark_uncounted(version: pl.Expr) -> pl.Expr:
    """Return the version of an uncounted edit, given the version that it would have if it were counted."""
    return version.str.head(-len(_UNCOUNTED_DIGEST)) + _UNCOUNTED_DIGEST


def _is_uncounted(version: pl.Expr) -> pl.Expr:
    return version.str.starts_with(EDIT_PREFIX) & version.str.ends_with(_UNCOUNTED_DIGEST)


def select_uncounted_edits(entries: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Return the version index entries of uncounted edits."""
    rows = pl.DataFrame(
        [list(entries), list(entries.values())], {"post": pl.Binary, "version": pl.Binary}, orient="col"
    )
    return dict(rows.filter(_is_uncounted(pl.col("version").cast(pl.String))).iter_rows())


def read_versions(store: Store, keys: pl.Series) -> pl.Series:
    return pl.Series(store.get_versions(keys.to_list()), dtype=pl.Binary).cast(pl.String)


def resolve_legacy_keys(store: Store, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `legacy_post` and `version` of the rows whose post is stored or queued under its key of release 0.1.0.

    That key ignores the date, so the dates must also agree. Adding `rows` to the version index gives the same result.
    """
    candidates = rows.select("legacy_post", "version").drop_nulls().unique()
    if candidates.is_empty():
        return candidates
    queued = rows.group_by(legacy_post="post").agg(queued=pl.col("version").max())
    candidates = candidates.with_columns(stored=read_versions(store, candidates["legacy_post"]))
    current = pl.max_horizontal("stored", "queued").str.tail(CONTENT_VERSION_LENGTH)
    candidates = candidates.join(queued, on="legacy_post", how="left")
    return candidates.filter(current.str.starts_with(VERSION_TIME)).select("legacy_post", "version")


def apply_legacy_keys(rows: pl.DataFrame, legacy_keys: pl.DataFrame) -> pl.DataFrame:
    """Give the rows that `resolve_legacy_keys` found their stored key, and drop the column `legacy_post`."""
    if legacy_keys.height:
        legacy_rows = legacy_keys.with_columns(is_legacy=True)
        rows = rows.join(legacy_rows, on=["legacy_post", "version"], how="left", maintain_order="left")
        rows = rows.with_columns(
            post=pl.when("is_legacy").then("legacy_post").otherwise("post"),
            version_of=pl.when("is_legacy").then(None).otherwise("version_of"),
        ).drop("is_legacy")
    return rows.drop("legacy_post")


def update_version_index(store: Store, rows: pl.DataFrame, retention_start_month: int) -> None:
    posts = rows.filter(get_version_month(pl.col("version")) >= retention_start_month).sort("version")
    store.upsert_max_versions(dict(zip(posts["post"], posts["version"].cast(pl.Binary), strict=True)))


def get_min_version(month: int) -> bytes:
    """Return a value that sorts after every version of an earlier month, and before all others."""
    return b"%05x" % month
