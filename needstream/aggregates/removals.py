"""Digests of the text that compaction has removed from the tables, by which derived data is redacted.

A removal record describes an erased or deleted post. A retraction describes any removed text, also one that an edit
replaced.
"""

from collections.abc import Sequence
from hashlib import blake2b

import msgspec
import polars as pl

from needstream.aggregates.catalog import Catalog, ConcurrentModificationError, read_catalog, retry_on_conflict
from needstream.aggregates.erasures import SELECTORS, Erasure, Erasures, read_erasures
from needstream.aggregates.tables import create_table_name, decode_frame, encode_frame
from needstream.store.protocol import Store

_REMOVAL_SCHEMA = pl.Schema(
    {
        "post": pl.Binary(),
        "version": pl.String(),
        "quote": pl.UInt64(),
        "passages": pl.List(pl.UInt64),
        "selectors": pl.List(pl.UInt64),
    }
)
_MIN_PASSAGE_LENGTH = 30  # unrelated texts share shorter sentences by chance

_RETRACTION_SCHEMA = pl.Schema(
    {"generation": pl.Int64(), "month": pl.Int32(), "quote": pl.UInt64(), "passages": pl.List(pl.UInt64)}
)
_RETRACTION_SOURCE_COLUMNS = ("month", "category", "source", "id", "text")


def build_removal_records(rows: pl.DataFrame) -> pl.DataFrame:
    fields = rows.select("post", "version", "category", "source", "id", "text").iter_rows()
    variants = [rows, rows.with_columns(id="version_of")] if "version_of" in rows else [rows]
    selectors = (
        sorted({_compute_digest(pair) for values in row for pair in values.items() if pair[1] is not None})
        for row in zip(*(variant.select(**SELECTORS).iter_rows(named=True) for variant in variants), strict=True)
    )
    records = [
        (post, version, compute_quote_digest(*identifiers), compute_passage_digests(text), digests)
        for (post, version, *identifiers, text), digests in zip(fields, selectors, strict=True)
    ]
    return pl.DataFrame(records, _REMOVAL_SCHEMA, orient="row")


def check_matches(store: Store, groups: Sequence[Sequence[Erasure]]) -> list[bool]:
    """Return, for each group of erasures, whether any of them matches a post that compaction has erased."""
    records = retry_on_conflict(store, lambda: read_removal_records(store, read_catalog(store)))
    erased, author_key = set(records["selectors"].explode(empty_as_null=False)), read_erasures(store).author_key
    selected = (Erasures().merge_erasures(group, author_key).list_selector_values() for group in groups)
    return [
        any(_compute_digest((kind, value)) in erased for kind in values for value in values[kind])
        for values in selected
    ]


def compute_quote_digest(*category_source_and_id: str) -> int:
    return _compute_digest(category_source_and_id)


def compute_passage_digests(cleaned_text: str) -> list[int]:
    """Return the digests of the whole text, and of each sentence with at least _MIN_PASSAGE_LENGTH characters."""
    sentences = (line for line in cleaned_text.split("\n") if len(line) >= _MIN_PASSAGE_LENGTH)
    return sorted(_compute_digest(passage) for passage in {cleaned_text, *sentences} if passage)


def read_removal_records(store: Store, catalog: Catalog) -> pl.DataFrame:
    if catalog.erased is None:
        return pl.DataFrame(schema=_REMOVAL_SCHEMA)
    if (blob := store.get(f"{catalog.erased}/traces")) is None:
        raise ConcurrentModificationError(catalog.erased)
    # Release 0.1.0 wrote no column `selectors`.
    return pl.concat([pl.DataFrame(schema=_REMOVAL_SCHEMA), decode_frame(blob)], how="diagonal")


def write_removal_records(
    store: Store, records: pl.DataFrame, generation: int, retractions: pl.DataFrame | None = None
) -> str | None:
    """Write under a table name, so that the blobs are committed and deleted like a table. Return the name."""
    parts = {"traces": records} | (
        {"retractions": retractions} if retractions is not None and retractions.height else {}
    )
    if all(part.is_empty() for part in parts.values()):
        return None
    name = create_table_name(generation)
    for part, frame in parts.items():
        store.put(f"{name}/{part}", encode_frame(frame))
    return name


def _compute_digest(value: object) -> int:
    return int.from_bytes(blake2b(msgspec.msgpack.encode(value), digest_size=8).digest())


def read_retractions(store: Store, catalog: Catalog) -> pl.DataFrame:
    """Return a row per removed text within retention. Raise ConcurrentModificationError if `catalog` is stale."""
    blob = store.get(f"{catalog.erased}/retractions") if catalog.erased else None
    if blob is not None:
        return decode_frame(blob).filter(pl.col("month") >= catalog.retention_start_month)
    if catalog.erased and read_catalog(store).erased != catalog.erased:
        raise ConcurrentModificationError(catalog.erased)
    return pl.DataFrame(schema=_RETRACTION_SCHEMA)


class RetractionCollector:
    """Collects the rows that one compaction removes. Threads that merge different months may share it."""

    def __init__(self) -> None:
        self._removed: list[pl.DataFrame] = []
        self._replacements: list[pl.DataFrame] = []

    def add_month(self, stored: pl.DataFrame | None, merged: pl.DataFrame, replaced_posts: pl.Series) -> None:
        """Compare a month's rows before and after the merge.

        `replaced_posts` holds the keys of the posts that get a new version in this compaction, in any month.
        """
        if stored is not None:
            removed = stored.select("post", "version", *_RETRACTION_SOURCE_COLUMNS).join(
                merged, on=["post", "version"], how="anti"
            )
            self._removed.append(removed.select(_RETRACTION_SOURCE_COLUMNS))
        if replaced_posts.len():
            self._replacements.append(
                merged.filter(pl.col("post").is_in(replaced_posts.implode())).select(_RETRACTION_SOURCE_COLUMNS)
            )

    def build_frame(self, generation: int) -> pl.DataFrame:
        """Return the new retractions. A new version with the same text, such as one with more votes, gives none."""
        new_texts = {
            compute_quote_digest(*identifiers): text
            for frame in self._replacements
            for _, *identifiers, text in frame.iter_rows()
        }
        rows = []
        for month, *identifiers, text in (row for frame in self._removed for row in frame.iter_rows()):
            digest = compute_quote_digest(*identifiers)
            if text != (new_text := new_texts.get(digest, "")):
                rows.append(
                    (
                        generation,
                        month,
                        digest,
                        sorted({*compute_passage_digests(text)} - {*compute_passage_digests(new_text)}),
                    )
                )
        return pl.DataFrame(rows, _RETRACTION_SCHEMA, orient="row").sort("month", "quote")
