"""File mode under SIGKILL, a file size limit and concurrent processes."""

import multiprocessing
import signal

import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.store.connection import open_store
from tests.upkeep import children
from tests.upkeep.stores import read_latest_forecasts, read_table_digests

PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload([children.__name__])


@pytest.fixture
def start_run(posts, tmp_path):
    files = [tmp_path / f"part-{index}.parquet" for index in range(3)]
    for index, file in enumerate(files):
        posts[index::3].write_parquet(file)

    def start_process(parts=(0, 1, 2), **faults):
        arguments = [*(files[part] for part in parts), "--workspace", tmp_path / "workspace"]
        process = PROCESS_CONTEXT.Process(
            target=children.run_command, args=(arguments, tmp_path / "log"), kwargs=faults, daemon=True
        )
        process.start()
        return process

    return start_process


def wait_for_exit_code(process):
    process.join()
    return process.exitcode


def assert_matches_reference(directory, filled_directory):
    store, reference = open_store(directory / "workspace"), open_store(filled_directory)
    accounts = read_catalog(store).accounts
    assert accounts.balanced and accounts.counted == 700
    assert read_table_digests(store) == read_table_digests(reference)
    assert read_latest_forecasts(store) == read_latest_forecasts(reference)
    assert store._query_column("PRAGMA integrity_check") == ["ok"]


def test_killed_run_resumes_from_each_stage(start_run, tmp_path, filled_directory):
    stages = [("CREATE TABLE IF", 1), ("INTO segments", 1), ("'tables/", 9), ("INTO ledger", 200), ("'forecasts/", 0)]
    for stage in stages:
        assert wait_for_exit_code(start_run(killed_at=stage)) == -signal.SIGKILL, (
            stage,
            (tmp_path / "log").read_text(),
        )
    assert wait_for_exit_code(start_run()) == 0
    assert_matches_reference(tmp_path, filled_directory)


def test_run_reports_full_disk_and_resumes(start_run, tmp_path, filled_directory):
    for max_file_bytes in (250_000, 800_000):  # while it queues segments, and while it writes tables
        assert wait_for_exit_code(start_run(max_file_bytes=max_file_bytes)) == 1
    log = (tmp_path / "log").read_text()
    assert log.count("store.sqlite: disk I/O error. The disk may be full") == 2 and "Traceback" not in log
    assert wait_for_exit_code(start_run()) == 0
    assert_matches_reference(tmp_path, filled_directory)


def test_concurrent_runs_equal_single_run(start_run, tmp_path, filled_directory):
    barrier = PROCESS_CONTEXT.Barrier(2)
    processes = [start_run(parts, barrier=barrier) for parts in ((0, 1), (2, 1))]
    assert list(map(wait_for_exit_code, processes)) == [0, 0], (tmp_path / "log").read_text()
    assert_matches_reference(tmp_path, filled_directory)
