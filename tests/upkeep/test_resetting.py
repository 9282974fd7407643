"""Resetting a store that lost writes, around the data that Kafka cannot restore."""

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure, read_erasures
from needstream.forecast.repository import read_forecast, read_latest_revisions
from needstream.ingest.compaction import compact
from needstream.store.connection import open_store
from needstream.store.keys import CATALOG_KEY, SETTINGS_KEY
from needstream.store.settings import read_settings
from needstream.upkeep.erasing import erase
from needstream.upkeep.reset import reset_derived_data
from needstream.upkeep.retention import set_retention
from needstream.workspace import Workspace
from tests.upkeep.stores import generate_posts


def list_tables(catalog):
    return [(category, month, table.digest, table.has_text) for category, month, table in catalog.list_tables()]


def test_reset_keeps_posts_and_final_forecasts_without_catalog(tmp_path):
    with Workspace(tmp_path, create=True) as workspace:
        store = workspace.store
        set_retention(store, 1)
        workspace.run(generate_posts(), processes=1)
        expected = read_catalog(store)
        final_month = min(read_latest_revisions(store, "kettles"))
        final_forecast = read_forecast(store, "kettles", final_month)
        assert final_month < expected.retention_start_month
        store.delete([CATALOG_KEY])
        store.drop_versions(b"g")
        reset_derived_data(store, keep_posts=True)
        catalog = compact(store)
        assert (list_tables(catalog), catalog.retention_start_month) == (
            list_tables(expected),
            expected.retention_start_month,
        )
        assert (catalog.accounts.counted, catalog.accounts.balanced) == (expected.accounts.counted, True)
        assert read_forecast(store, "kettles", final_month) == final_forecast


def test_reset_restores_author_key_from_erasures(tmp_path):
    store = open_store(tmp_path, create=True)
    erase(store, [Erasure.from_author("jane")])
    store.delete([SETTINGS_KEY])
    reset_derived_data(store, keep_posts=False)
    assert read_settings(store).author_key == read_erasures(store).author_key
