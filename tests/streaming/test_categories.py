"""One process must not end or rename the category in which the others count posts."""

import json

import polars as pl

from deploy.services import wait_until
from needstream.aggregates.catalog import read_catalog
from needstream.posts.categories import parse_category
from needstream.store.keys import SETTINGS_KEY
from needstream.store.settings import read_settings
from needstream.workspace import Workspace

SOAP = parse_category("soap=soap")
TEXTS = ["This soap smells great.", "I like the wide handle."]


def create_posts(batch_index):
    return [{"id": f"{batch_index}-{index}", "date": "2020-03-04", "text": text} for index, text in enumerate(TEXTS)]


def send_posts(stream, batch_index):
    stream.send_messages([(b"key", json.dumps(post).encode()) for post in create_posts(batch_index)])


def count_posts(store):
    return {name: sum(table.posts for table in tables.values()) for name, tables in read_catalog(store).tables.items()}


def test_default_category_outlives_new_category_and_lost_redis(stream, run_cli):
    send_posts(stream, 1)
    worker = stream.start_worker(default_category="reviews")
    stream.wait_until_read(2)
    worker.stop()
    assert "in 'reviews', not in 'other'" in stream.start_worker(default_category="other").wait_for_failure()
    send_posts(stream, 2)
    worker = stream.start_worker(categories=[SOAP])
    stream.wait_until_read(4)
    assert count_posts(stream.store) == {"reviews": 4, "soap": 1}
    worker.stop()

    stream.flush_redis()
    worker = stream.start_worker()
    stream.wait_until_read(4)
    assert count_posts(stream.store) == {"reviews": 4, "soap": 2}

    run_cli("default-category", "off", "--workspace", stream.workspace)
    send_posts(stream, 3)
    stream.wait_until_read(6)
    assert count_posts(stream.store) == {"reviews": 4, "soap": 3}
    worker.stop()

    stream.flush_redis()
    run_cli("bind", "--reset-categories", *stream.flags, "--workspace", stream.workspace)
    stream.start_worker(categories=[parse_category("soap=handle")])
    assert stream.wait_until_read(6).accounts.skipped == {"about no category": 3}
    assert count_posts(stream.store) == {"soap": 3}


def test_file_load_keeps_default_category_of_idle_worker(stream, tmp_path):
    stream.start_worker()
    wait_until(lambda: (settings := read_settings(stream.store)) and settings.versions)
    pl.DataFrame(create_posts(1)).write_csv(tmp_path / "export.csv")
    with Workspace(stream.workspace) as workspace:
        workspace.run(tmp_path / "export.csv")
    send_posts(stream, 2)
    stream.wait_until_read(4)
    assert count_posts(stream.store) == {"posts": 4}


def test_directory_keeps_default_category_after_load_with_categories(tmp_path):
    with Workspace(tmp_path / "workspace", create=True) as workspace:
        for batch_index, categories in enumerate([[], ["soap=soap"], []]):
            workspace.run(pl.DataFrame(create_posts(batch_index)), categories=categories)
        assert count_posts(workspace.store) == {"posts": 4, "soap": 2}


def test_default_category_ended_by_release_0_1_0_stays_ended(tmp_path):
    with Workspace(tmp_path / "workspace", create=True) as workspace:
        workspace.run(pl.DataFrame(create_posts(0)))
        stored = json.loads(workspace.store.get(SETTINGS_KEY))
        del stored["default_is_pinned"], stored["default_changed_ns"]
        stored["categories"] = [{"name": "soap", "phrases": ["soap"], "excluded": []}]
        workspace.store.put(SETTINGS_KEY, json.dumps(stored).encode())
        workspace.run(pl.DataFrame(create_posts(1)))
        assert count_posts(workspace.store) == {"posts": 2, "soap": 1}
