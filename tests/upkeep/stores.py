"""Generated posts, store inspection, and fault injection for store writes."""

import json
import zlib
from contextlib import suppress

import msgspec
import polars as pl

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.tables import Segment, decode_frame
from needstream.forecast.repository import decode_forecast, read_forecast, read_latest_revisions
from needstream.store.keys import FORECASTS_PREFIX, TABLES_PREFIX
from tests.chaos.posts import generate_post_messages

WRITE_METHODS = (
    "append_segment",
    "drop_segments",
    "put",
    "compare_and_swap",
    "delete",
    "upsert_max_versions",
    "drop_versions",
)


def generate_posts(count=700, months=14, seed=0):
    """Return posts of one category. Each contains a unique marker, for searching stored data."""
    posts = pl.DataFrame([json.loads(value) for _, value in generate_post_messages(count, months, seed)])
    row_index = pl.int_range(pl.len())
    return posts.with_columns(
        id=pl.format("p{}", row_index),
        category=pl.lit("kettles"),
        text=pl.col("text")
        .str.replace_all(".", " (ref", literal=True)
        .str.replace_all("ref", pl.format("q{}z).", row_index)),
    )


def get_marker(post_id):
    return f"q{post_id[1:]}z".encode()


class SimulatedCrash(BaseException):
    """Bypasses every `except Exception`, as SIGKILL does."""


class InterceptedStore:
    """A store proxy that calls `callback(method_name, *arguments)` before each of `methods`."""

    def __init__(self, store, callback, methods=WRITE_METHODS):
        assert all(hasattr(store, name) for name in methods), methods  # a stale name would intercept nothing
        self._store, self._callback, self._methods = store, callback, methods

    def __getattr__(self, name):
        attribute = getattr(self._store, name)

        def intercepted(*arguments):
            self._callback(name, *arguments)
            return attribute(*arguments)

        return intercepted if name in self._methods else attribute


def crash_at_write(store, write_index, operation):
    """Run `operation(store)`, and crash it before write `write_index`. Return False if it made fewer writes."""
    remaining_writes = iter(range(write_index, -1, -1))

    def callback(*_):
        if not next(remaining_writes):
            raise SimulatedCrash

    with suppress(SimulatedCrash):
        operation(InterceptedStore(store, callback))
        return False
    return True


def read_table_digests(store):
    return {(category, month): table.digest for category, month, table in read_catalog(store).list_tables()}


def read_latest_forecasts(store):
    return {
        (category, month): msgspec.structs.replace(read_forecast(store, category, month), revision=0)
        for category in read_catalog(store).tables
        for month in read_latest_revisions(store, category)
    }


def read_examples(store):
    """Return the examples of every stored forecast revision."""
    forecasts = [decode_forecast(store.get(name)) for name in store.list_keys(FORECASTS_PREFIX)]
    needs = [need for forecast in forecasts for need in (*forecast.needs, *forecast.established, *forecast.fading)]
    return [example for need in needs for example in need.examples]


def dump_store(store):
    """Return all keys, blobs and segments of the store, decompressed."""
    parts = [_serialize_strings(Segment.from_bytes(store.read_segment(name)).rows) for name in store.list_segments()]
    for name in store.list_keys(""):
        blob = store.get(name)
        parts += [name.encode(), zlib.decompress(blob) if name.startswith(FORECASTS_PREFIX) else blob]
        if name.startswith(TABLES_PREFIX):
            parts.append(_serialize_strings(decode_frame(blob)))
    return b"\n".join(parts)


def _serialize_strings(frame):
    return frame.select(pl.col(pl.String), pl.col(pl.List(pl.String))).write_ndjson().encode()
