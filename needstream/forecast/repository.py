"""Forecast storage: every revision, an index of the latest ones, the key layout, and redaction of examples.

Keys are `forecasts/CATEGORY/MONTH/REVISION`, `latest/CATEGORY` and `verdicts/CATEGORY/MONTH`, with the category
URL-encoded. No other module builds or parses them.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import quote as url_encode
from urllib.parse import unquote as url_decode

import msgspec
import polars as pl

from needstream.aggregates.catalog import Catalog, read_catalog, retry_on_conflict
from needstream.aggregates.removals import compute_quote_digest, read_removal_records, read_retractions
from needstream.aggregates.tables import read_table_posts
from needstream.core.months import format_month, parse_month, to_month_number
from needstream.forecast.records import Example, Forecast, Need
from needstream.store.keys import EXCLUSION_REASONS_PREFIX, FORECASTS_PREFIX, LATEST_REVISIONS_PREFIX
from needstream.store.protocol import Store, update_blob

Quote = tuple[str, Example]  # (category, example)
_LIST_NAMES = ("needs", "established", "fading")


class LatestRevision(msgspec.Struct, frozen=True):
    """A month's latest stored revision, and the `WindowJob.signature` of its inputs."""

    revision: int
    signature: str


RevisionIndex = dict[int, LatestRevision]  # by month


def read_latest_revisions(store: Store, category: str) -> RevisionIndex:
    return _decode_index(store.get(_get_index_key(category)))


def read_forecast(store: Store, category: str, month: int, revision: int | None = None) -> Forecast | None:
    """Return the stored `revision`, by default the latest, or None if it does not exist."""
    if revision is None:
        if (latest := read_latest_revisions(store, category).get(month)) is None:
            return None
        revision = latest.revision
    blob = store.get(_get_forecast_key(category, month, revision))
    return decode_forecast(blob) if blob else None


def has_changed(store: Store, forecast: Forecast) -> bool:
    """Return whether `forecast` differs from the latest stored revision in any field but `revision`."""
    stored = read_forecast(store, forecast.category, parse_month(forecast.month))
    return stored is None or msgspec.structs.replace(stored, revision=forecast.revision) != forecast


def save_forecast(store: Store, forecast: Forecast, signature: str, *, renumber: bool = False) -> Forecast:
    """Store `forecast`, mark its month as scored from the inputs with `signature`, and return it as stored.

    An unchanged forecast keeps the stored revision number unless `renumber` is set. Nothing is written if a later
    revision exists.
    """
    month = parse_month(forecast.month)
    forecast = redact_examples(store, forecast)

    def add_revision(index: RevisionIndex) -> RevisionIndex:
        nonlocal forecast
        latest = index.get(month)
        if latest and latest.revision > forecast.revision:
            return index
        if latest and not renumber and not has_changed(store, forecast):
            forecast = msgspec.structs.replace(forecast, revision=latest.revision)
        else:
            forecast = _write_revision(store, forecast)
        return index | {month: LatestRevision(forecast.revision, signature)}

    _update_index(store, forecast.category, add_revision)
    return forecast


def _write_revision(store: Store, forecast: Forecast) -> Forecast:
    """Write `forecast`, then redact it again: a concurrent erasure may have listed the keys before this write."""
    key = _get_forecast_key(forecast.category, parse_month(forecast.month), forecast.revision)
    store.put(key, encode_forecast(forecast))
    if (redacted := redact_examples(store, forecast)) != forecast:
        store.put(key, encode_forecast(redacted))
    return redacted


def prune_forecasts(store: Store, category: str, *, delete_before: int, latest_only_before: int) -> None:
    """Delete the forecasts and exclusion reasons of months before `delete_before`.

    Months before `latest_only_before` keep only their latest revision.
    """
    index = _update_index(
        store, category, lambda index: {month: latest for month, latest in index.items() if month >= delete_before}
    )

    def is_obsolete(key: str) -> bool:
        month, revision = _parse_forecast_key(key)
        return month < latest_only_before and (month not in index or revision < index[month].revision)

    store.delete(list(filter(is_obsolete, store.list_keys(_get_category_prefix(FORECASTS_PREFIX, category)))))
    reason_keys = store.list_keys(_get_category_prefix(EXCLUSION_REASONS_PREFIX, category))
    store.delete([key for key in reason_keys if parse_exclusion_reasons_key(key)[1] < delete_before])


def delete_forecasts(store: Store, *, from_month: int) -> None:
    """Delete every category's forecasts of `from_month` and later, and each index entry whose forecast is missing."""
    store.delete([key for key in store.list_keys(FORECASTS_PREFIX) if _parse_forecast_key(key)[0] >= from_month])
    remaining_keys = set(store.list_keys(FORECASTS_PREFIX))

    def drop_dangling_entries(category: str, index: RevisionIndex) -> RevisionIndex:
        return {
            month: latest
            for month, latest in index.items()
            if _get_forecast_key(category, month, latest.revision) in remaining_keys
        }

    for index_key in store.list_keys(LATEST_REVISIONS_PREFIX):
        category = url_decode(index_key.removeprefix(LATEST_REVISIONS_PREFIX))
        _update_index(store, category, partial(drop_dangling_entries, category))


def encode_forecast(forecast: Forecast) -> bytes:
    return zlib.compress(msgspec.json.encode(forecast), 1)


def decode_forecast(blob: bytes) -> Forecast:
    return msgspec.json.decode(zlib.decompress(blob), type=Forecast)


def get_exclusion_reasons_key(category: str, month: int) -> str:
    return _get_category_prefix(EXCLUSION_REASONS_PREFIX, category) + format_month(month)


def parse_exclusion_reasons_key(key: str) -> tuple[str, int]:
    """Return the category and month of an exclusion reasons key."""
    encoded_category, month_label = key.removeprefix(EXCLUSION_REASONS_PREFIX).split("/")
    return url_decode(encoded_category), parse_month(month_label)


def _get_forecast_key(category: str, month: int, revision: int) -> str:
    return f"{_get_category_prefix(FORECASTS_PREFIX, category)}{format_month(month)}/{revision}"


def _parse_forecast_key(key: str) -> tuple[int, int]:
    """Return the month and revision of a forecast key."""
    *_, month_label, revision = key.split("/")
    return parse_month(month_label), int(revision)


def _get_category_prefix(prefix: str, category: str) -> str:
    return f"{prefix}{url_encode(category, safe='')}/"


def _get_index_key(category: str) -> str:
    return LATEST_REVISIONS_PREFIX + url_encode(category, safe="")


def _decode_index(blob: bytes | None) -> RevisionIndex:
    return msgspec.json.decode(blob, type=RevisionIndex) if blob else {}


def _update_index(store: Store, category: str, update: Callable[[RevisionIndex], RevisionIndex]) -> RevisionIndex:
    return update_blob(store, _get_index_key(category), _decode_index, update)


def iterate_quotes(forecast: Forecast) -> Iterator[Quote]:
    needs = (need for name in _LIST_NAMES for need in getattr(forecast, name))
    return ((forecast.category, example) for need in needs for example in need.examples)


def compute_example_digest(quote: Quote) -> int:
    category, example = quote
    return compute_quote_digest(category, example.source, example.post)


@dataclass(frozen=True)
class ExampleFilter:
    """Rejects the examples of erased, deleted, replaced and expired posts."""

    erased: frozenset[int]  # quote digests of whole posts
    retention_start_month: int
    stale_quotes: frozenset[Quote] = frozenset()  # their post no longer contains their text

    @staticmethod
    def from_store(
        store: Store, catalog: Catalog, quotes: Iterable[Quote] = (), *, verify_all: bool = False
    ) -> "ExampleFilter":
        """Look up `quotes` in the tables: those of retracted posts, or every one with `verify_all`.

        `catalog` must be read after the forecasts that contain `quotes`, or a newer post counts as removed.
        """
        erased, retracted = (
            frozenset(read(store, catalog)["quote"]) for read in (read_removal_records, read_retractions)
        )
        base_filter = ExampleFilter(erased, catalog.retention_start_month)
        if not (verify_all or retracted):
            return base_filter
        unverified_quotes = [
            quote
            for quote in quotes
            if (verify_all or compute_example_digest(quote) in retracted) and base_filter.allows(quote)
        ]
        return replace(base_filter, stale_quotes=frozenset(_find_stale_quotes(store, catalog, unverified_quotes)))

    def allows(self, quote: Quote) -> bool:
        is_removed = compute_example_digest(quote) in self.erased or quote in self.stale_quotes
        return not is_removed and to_month_number(quote[1].date) >= self.retention_start_month

    def redact(self, forecast: Forecast) -> Forecast:
        """Return `forecast` without the rejected examples."""
        if not (self.erased or self.retention_start_month or self.stale_quotes):
            return forecast

        def redact_need(need: Need) -> Need:
            examples = [example for example in need.examples if self.allows((forecast.category, example))]
            return msgspec.structs.replace(need, examples=examples)

        lists = {name: list(map(redact_need, getattr(forecast, name))) for name in _LIST_NAMES}
        return msgspec.structs.replace(forecast, **lists)


def redact_examples(store: Store, forecast: Forecast) -> Forecast:
    """Return `forecast` without the examples whose text was removed from `store`."""
    example_filter = retry_on_conflict(
        store, lambda: ExampleFilter.from_store(store, read_catalog(store), iterate_quotes(forecast))
    )
    return example_filter.redact(forecast)


def _find_stale_quotes(store: Store, catalog: Catalog, quotes: Iterable[Quote]) -> Iterator[Quote]:
    """Yield the quotes whose text is not in their post's current row. Read each quoted month once."""
    examples_by_month = defaultdict(list)
    for category, example in quotes:
        examples_by_month[category, to_month_number(example.date)].append(example)
    for (category, month), examples in examples_by_month.items():
        texts = defaultdict(list)
        if table := catalog.tables.get(category, {}).get(month):
            rows = read_table_posts(store, table, ("source", "id", "text"))
            quoted_ids = [example.post for example in examples]
            for source, post_id, text in rows.filter(pl.col("id").is_in(quoted_ids)).iter_rows():
                texts[source, post_id].append(text)
        for example in examples:
            if not any(example.text.strip("…") in text for text in texts[example.source, example.post]):
                yield category, example
