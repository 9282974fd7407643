"""`needstream run` in a child process, with an optional SIGKILL at an SQL statement or a file size limit."""

import itertools
import os
import resource
import signal
import sqlite3

import needstream.ingest.file_loader  # noqa: F401 (imported once, by the process that forks the children)
from needstream.cli.app import main
from needstream.posts import reading


def run_command(arguments, log_path, killed_at=None, max_file_bytes=None, barrier=None):
    """`killed_at` is a fragment of an SQL statement, and the number of matching statements to allow."""
    for stream in (1, 2):
        os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    reading.BATCH_ROWS = 1  # a batch for each file
    if killed_at:
        sqlite3.connect = _wrap_with_kill(sqlite3.connect, *killed_at)
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    if barrier:
        barrier.wait()
    main(["run", "--processes", "1", *map(str, arguments)])


def _wrap_with_kill(connect, sql_fragment, allowed_count):
    match_counter, previous_statement = itertools.count(), [""]

    def kill_if_due(statement):
        # One statement late, so that a transaction is interrupted between its writes and its commit.
        if sql_fragment in previous_statement[0] and next(match_counter) == allowed_count:
            os.kill(os.getpid(), signal.SIGKILL)
        previous_statement[0] = statement[:200]

    def connect_with_trace(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA cache_size = 1")  # uncommitted pages reach the file, as they do in a large run
        database.set_trace_callback(kill_if_due)
        return database

    return connect_with_trace
