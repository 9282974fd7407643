import os

from polars.testing import assert_frame_equal

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.tables import read_table_posts
from needstream.core.progress import discard_progress
from needstream.ingest import file_loader
from needstream.ingest.extractor import open_extractor
from needstream.posts import reading
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.connection import open_store
from needstream.store.settings import Models
from tests.upkeep.stores import generate_posts

BATCH_COUNT = 4


def test_parallel_load_extracts_in_child_processes_and_equals_serial_load(tmp_path, monkeypatch):
    posts, paths = generate_posts(200, 3), [tmp_path / f"part-{index}.parquet" for index in range(BATCH_COUNT)]
    for index, path in enumerate(paths):
        posts[index::BATCH_COUNT].write_parquet(path)
    monkeypatch.setattr(reading, "BATCH_ROWS", 1)  # one batch per file
    extract_task = file_loader._extract_task

    def load_with_process_count(process_count):
        """Return the store, and the id of the process that extracted each batch."""
        (pid_directory := tmp_path / f"pids-{process_count}").mkdir()

        def record_pid_and_extract(extractor, task):
            (pid_directory / task[0]).write_text(str(os.getpid()))
            return extract_task(extractor, task)

        store = open_store(tmp_path / f"store-{process_count}", create=True)
        open_extractor(store, author_key=b"equal in both stores")
        with monkeypatch.context() as patch:
            patch.setattr(file_loader, "_extract_task", record_pid_and_extract)
            file_loader.load_posts(store, paths, DEFAULT_OPTIONS, (), Models(), process_count, discard_progress)
        return store, [int(path.read_text()) for path in pid_directory.iterdir()]

    serial_store, serial_pids = load_with_process_count(1)
    parallel_store, parallel_pids = load_with_process_count(2)

    assert serial_pids == [os.getpid()] * BATCH_COUNT
    assert len(parallel_pids) == BATCH_COUNT and os.getpid() not in parallel_pids
    serial, parallel = read_catalog(serial_store), read_catalog(parallel_store)
    assert parallel.accounts == serial.accounts and serial.accounts.counted == posts.height
    for (*_, expected), (*_, actual) in zip(serial.list_tables(), parallel.list_tables(), strict=True):
        assert actual.digest == expected.digest
        assert_frame_equal(
            read_table_posts(parallel_store, actual), read_table_posts(serial_store, expected), check_exact=True
        )
