"""Stores why a month's ranking did not list each keyphrase, so that a lookup need not rank again."""

from typing import Literal

import polars as pl

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.tables import decode_frame, encode_frame
from needstream.forecast.curation import read_curation
from needstream.forecast.jobs import WindowJob, create_window_job
from needstream.forecast.repository import get_exclusion_reasons_key, parse_exclusion_reasons_key
from needstream.store.keys import EXCLUSION_REASONS_PREFIX
from needstream.store.protocol import Store

ExclusionReason = Literal["no need", "hidden", "one source", "few voices", "fading", "overlaps", "outranked"]


def save_exclusion_reasons(store: Store, job: WindowJob, reasons: pl.DataFrame) -> None:
    store.put(get_exclusion_reasons_key(job.category, job.month), job.signature.encode() + encode_frame(reasons))


def read_exclusion_reasons(store: Store, job: WindowJob) -> pl.DataFrame | None:
    """Return the stored reasons, or None if they were not computed from `job`'s inputs.

    The columns are key, verdict and detail and, for a need's keyphrases, need, posts and probability. `verdict` is an
    `ExclusionReason`; it is meaningless for a need that is in the main list.
    """
    blob, signature = store.get(get_exclusion_reasons_key(job.category, job.month)), job.signature.encode()
    return decode_frame(blob.removeprefix(signature)) if blob and blob.startswith(signature) else None


def delete_stale_exclusion_reasons(store: Store) -> int:
    """Delete those computed from outdated inputs, which may list removed posts' keyphrases. Return their count."""
    catalog, curation = read_catalog(store), read_curation(store)

    def is_stale(key: str) -> bool:
        category, month = parse_exclusion_reasons_key(key)
        if month not in catalog.tables.get(category, {}):
            return True
        signature = create_window_job(catalog, curation, category, month, 0).signature
        return not (store.get(key) or b"").startswith(signature.encode())

    stale_keys = list(filter(is_stale, store.list_keys(EXCLUSION_REASONS_PREFIX)))
    store.delete(stale_keys)
    return len(stale_keys)
