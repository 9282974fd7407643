"""Removes the text of erased, deleted, edited and expired posts from every registered blob but the tables."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
import polars as pl

from needstream.aggregates.catalog import Catalog, read_catalog, retry_on_conflict
from needstream.aggregates.removals import compute_passage_digests, read_removal_records, read_retractions
from needstream.forecast.exclusion_reasons import delete_stale_exclusion_reasons
from needstream.forecast.repository import ExampleFilter, Quote, decode_forecast, encode_forecast, iterate_quotes
from needstream.store.corrections import Correction
from needstream.store.keys import (
    REDACTION_STATE_KEY,
    REGISTRY,
    SECTION_ERASURE_COUNT_KEY,
    SECTION_REDACTION_STATE_KEY,
    SECTIONS_PREFIX,
    Content,
)
from needstream.store.protocol import Store, update_blob
from needstream.store.sections import Section, remove_quote_columns
from needstream.text.cleaning import clean_text

Value = TypeVar("Value")
# These name authors and posts from files, which no erasure can be matched with. So each new erasure deletes them.
QUOTING_SECTIONS = (f"{SECTIONS_PREFIX}buyers", f"{SECTIONS_PREFIX}transfer")


class _RedactionState(msgspec.Struct, frozen=True):
    """Changes whenever quoted text may have left the tables. Late posts and posts that arrive erased leave it equal."""

    erasure_count: int = 0
    retraction_generation: int = 0
    retention_start_month: int = msgspec.field(default=0, name="kept_from")


def redact_derived_data(store: Store) -> int:
    """Return the number of changed forecast revisions. Cheap if no text was removed since the last call."""
    return retry_on_conflict(store, lambda: _redact_blobs(store, read_catalog(store)))


def exclude_erased_corrections(store: Store, catalog: Catalog, corrections: Sequence[Correction]) -> list[Correction]:
    """A correction has no post id, so match it by its text or by one of its sentences."""
    if not corrections or not catalog.erased:
        return list(corrections)
    passages = pl.concat([read(store, catalog)["passages"] for read in (read_removal_records, read_retractions)])
    erased = set(passages.explode(empty_as_null=False))
    texts = clean_text(pl.Series([correction.text for correction in corrections]))
    return [
        correction
        for correction, text in zip(corrections, texts, strict=True)
        if erased.isdisjoint(compute_passage_digests(text))
    ]


def _redact_blobs(store: Store, catalog: Catalog) -> int:
    generation = max(read_retractions(store, catalog)["generation"], default=0)
    state = _RedactionState(catalog.erasures, generation, catalog.retention_start_month)
    previous = _read_state(store, REDACTION_STATE_KEY)
    forecast_count = 0
    for entry in REGISTRY:
        if redact := _REDACTORS.get(entry.content):
            changed_count = redact(store, entry.pattern.removesuffix("*"), state, previous)
            forecast_count += changed_count if entry.content is Content.FORECAST else 0
    if state != previous:
        store.put(REDACTION_STATE_KEY, msgspec.json.encode(state))
    return forecast_count


def _read_state(store: Store, name: str) -> _RedactionState:
    with suppress(msgspec.ValidationError):  # release 0.1.0 wrote a list, after a pass that missed earlier versions
        return msgspec.json.decode(store.get(name) or b"{}", type=_RedactionState)
    return _RedactionState()


def _redact_forecasts(store: Store, prefix: str, state: _RedactionState, previous: _RedactionState) -> int:
    if state == previous:
        return 0
    distinct_quotes: dict[Quote, Quote] = {}  # revisions share most of their quotes, so they are interned
    quotes_by_name = {
        name: [distinct_quotes.setdefault(quote, quote) for quote in iterate_quotes(decode_forecast(stored))]
        for name in store.list_keys(prefix)
        if (stored := store.get(name))
    }
    # Release 0.1.0 recorded no retractions, so an erasure checks every quote against the tables.
    verify_all = state.erasure_count != previous.erasure_count
    example_filter = ExampleFilter.from_store(store, read_catalog(store), distinct_quotes, verify_all=verify_all)
    removed = {quote for quote in distinct_quotes if not example_filter.allows(quote)}
    names = [name for name, quotes in quotes_by_name.items() if not removed.isdisjoint(quotes)]
    return sum(_redact_blob(store, name, decode_forecast, example_filter.redact, encode_forecast) for name in names)


def _redact_exclusion_reasons(store: Store, prefix: str, state: _RedactionState, previous: _RedactionState) -> int:
    return delete_stale_exclusion_reasons(store) if state != previous else 0


def _redact_sections(store: Store, prefix: str, state: _RedactionState, _: _RedactionState) -> int:
    """Sections have their own state keys, which an export copies, so a section newer than the last removal is kept."""
    if state.erasure_count > int(store.get(SECTION_ERASURE_COUNT_KEY) or 0):
        store.delete(QUOTING_SECTIONS)
        store.put(SECTION_ERASURE_COUNT_KEY, b"%d" % state.erasure_count)
    applied = _read_state(store, SECTION_REDACTION_STATE_KEY)
    if state.erasure_count <= applied.erasure_count and state.retraction_generation <= applied.retraction_generation:
        return 0
    decode = msgspec.json.Decoder(Section).decode
    changed_count = sum(_redact_blob(store, name, decode, remove_quote_columns) for name in store.list_keys(prefix))
    store.put(SECTION_REDACTION_STATE_KEY, msgspec.json.encode(state))
    return changed_count


def _redact_corrections(store: Store, name: str, *_: _RedactionState) -> int:
    """Runs on every call, since the feedback topic can deliver a correction after its post was erased."""
    if not (catalog := read_catalog(store)).erased:
        return 0
    decode = msgspec.json.Decoder(list[Correction]).decode
    return _redact_blob(store, name, decode, partial(exclude_erased_corrections, store, catalog))


def _redact_blob(
    store: Store,
    name: str,
    decode: Callable[[bytes], Value],
    redact: Callable[[Value], Value],
    encode: Callable[[Any], bytes] = msgspec.json.encode,
) -> bool:
    """Apply `redact` to a blob, if it exists. Return whether that changed it."""
    is_changed = False

    def redact_if_present(value: Value | None) -> Value | None:
        nonlocal is_changed
        redacted = None if value is None else redact(value)
        is_changed = redacted != value
        return redacted

    update_blob(store, name, lambda stored: decode(stored) if stored else None, redact_if_present, encode)
    return is_changed


# Each takes the store, a blob name or prefix, and the current and previous state, and returns a count of changed blobs.
_REDACTORS: dict[Content, Callable[[Store, str, _RedactionState, _RedactionState], int]] = {
    Content.FORECAST: _redact_forecasts,
    Content.EXCLUSION_REASONS: _redact_exclusion_reasons,
    Content.SECTION: _redact_sections,
    Content.CORRECTIONS: _redact_corrections,
}
