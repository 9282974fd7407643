"""A store in a local directory. SQLite transactions protect it from crashes, a full disk and concurrent processes."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from needstream.core.errors import NeedstreamError

DATABASE_FILE_NAME = "store.sqlite"
_BUSY_TIMEOUT_SECONDS = 600
_MAX_QUERY_PARAMETERS = 500
_DEFAULT_HINT = "Previously stored data is intact; fix the cause and run the command again."
_HINTS_BY_ERROR_CODE = {
    sqlite3.SQLITE_IOERR: f"The disk may be full, or the file at its size limit. {_DEFAULT_HINT}",
    **dict.fromkeys(
        (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB), "Restore it from a backup, or load the posts again."
    ),
}
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS streams (name TEXT PRIMARY KEY, position INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS segments (name INTEGER PRIMARY KEY AUTOINCREMENT, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS blobs (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS ledger (post BLOB PRIMARY KEY, version BLOB NOT NULL) WITHOUT ROWID;
"""


class SQLiteStore:
    """Implements Store. Thread-safe. The table `ledger` is the version index."""

    has_scorer_agents = False

    def __init__(self, directory: Path) -> None:
        self.location = str(directory)
        self._lock = threading.RLock()
        directory.mkdir(parents=True, exist_ok=True)
        self._path = directory / DATABASE_FILE_NAME
        with self._use_connection():
            self._database = sqlite3.connect(
                self._path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._database.execute("PRAGMA secure_delete = ON")  # erased posts must not remain in free pages
            if not self._query_column("SELECT 1 FROM sqlite_master WHERE name = 'ledger'"):
                self._database.executescript(_SCHEMA)

    def get_offset(self, stream: str) -> int | None:
        return next(iter(self._query_column("SELECT position FROM streams WHERE name = ?", stream)), None)

    def get_offsets(self) -> dict[str, int]:
        with self._use_connection():
            return dict(self._database.execute("SELECT name, position FROM streams"))

    def append_segment(self, stream: str, expected_offset: int | None, offset: int, segment: bytes) -> bool:
        with self._begin_transaction() as database:
            if self.get_offset(stream) != expected_offset:
                return False
            database.execute("INSERT OR REPLACE INTO streams VALUES (?, ?)", (stream, offset))
            database.execute("INSERT INTO segments (value) VALUES (?)", (segment,))
            return True

    def list_segments(self) -> list[str]:
        return [str(name) for name in self._query_column("SELECT name FROM segments ORDER BY name")]

    def read_segment(self, name: str) -> bytes | None:
        return next(iter(self._query_column("SELECT value FROM segments WHERE name = ?", name)), None)

    def drop_segments(self, names: Sequence[str]) -> None:
        with self._begin_transaction() as database:
            database.executemany("DELETE FROM segments WHERE name = ?", zip(names))

    def get(self, key: str) -> bytes | None:
        return next(iter(self._query_column("SELECT value FROM blobs WHERE name = ?", key)), None)

    def put(self, key: str, value: bytes) -> None:
        self._query_column("INSERT OR REPLACE INTO blobs VALUES (?, ?)", key, value)

    def compare_and_swap(self, key: str, expected: bytes | None, value: bytes) -> bool:
        with self._begin_transaction():
            if self.get(key) != expected:
                return False
            self.put(key, value)
            return True

    def delete(self, keys: Sequence[str]) -> None:
        with self._begin_transaction() as database:
            database.executemany("DELETE FROM blobs WHERE name = ?", zip(keys))

    def list_keys(self, prefix: str) -> list[str]:
        query = "SELECT name FROM blobs WHERE name >= ? AND name < ? ORDER BY name"
        return self._query_column(query, prefix, prefix + "\U0010ffff")

    def get_versions(self, post_keys: Sequence[bytes]) -> list[bytes | None]:
        versions: dict[bytes, bytes] = {}
        with self._use_connection():
            for start in range(0, len(post_keys), _MAX_QUERY_PARAMETERS):
                batch = post_keys[start : start + _MAX_QUERY_PARAMETERS]
                query = f"SELECT post, version FROM ledger WHERE post IN ({','.join('?' * len(batch))})"
                versions.update(self._database.execute(query, batch))
        return [versions.get(post_key) for post_key in post_keys]

    def upsert_max_versions(self, versions: Mapping[bytes, bytes]) -> None:
        query = (  # the conflict target is required before SQLite 3.35
            "INSERT INTO ledger VALUES (?, ?) ON CONFLICT (post) DO UPDATE SET version = max(version, excluded.version)"
        )
        with self._begin_transaction() as database:
            database.executemany(query, sorted(versions.items()))

    def scan_versions(self) -> Iterator[Mapping[bytes, bytes]]:
        query, last_post_key = "SELECT post, version FROM ledger WHERE post > ? ORDER BY post LIMIT 10000", b""
        while True:
            with self._use_connection():
                entries = dict(self._database.execute(query, (last_post_key,)))
            if not entries:
                return
            yield entries
            last_post_key = max(entries)

    def drop_versions(self, below: bytes, start: bytes = b"") -> None:
        self._query_column("DELETE FROM ledger WHERE version >= ? AND version < ?", start, below)

    def get_size(self) -> int:
        return self._path.stat().st_size

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _query_column(self, query: str, *values: object) -> list[Any]:
        """Execute `query` and return the first column of its result."""
        with self._use_connection():
            return [row[0] for row in self._database.execute(query, values)]

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._use_connection(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database

    @contextmanager
    def _use_connection(self) -> Iterator[None]:
        """Hold the connection's lock for the block, and convert SQLite errors to NeedstreamError."""
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                hint = _HINTS_BY_ERROR_CODE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, _DEFAULT_HINT)
                raise NeedstreamError(f"{self._path}: {error}. {hint}") from error
