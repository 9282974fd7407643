"""A store in Redis or Redis Cluster.

Keys are distributed over shards, each with its own {hash tag}, and a script accesses only one shard. So a stream's
offset shares a slot with its segments, and a blob with its entry in the key index.
"""

import copy
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from needstream.store import redis_scripts as scripts
from needstream.store.keys import FILE_STREAM_PREFIX
from needstream.store.redis_client import MemoryUsage, RedisClient
from needstream.store.redis_session import SHARD_COUNT, RedisSession, parse_hash

FILE_SOURCE = "file"
_MAX_BATCH_SIZE = 2000  # a command blocks all other clients
# Stored key names, within a shard
_OFFSETS = "positions"
_SEGMENTS = "segments"
_KEY_INDEX = "names"
_VERSION_INDEX = "ledger"
_SOURCES = "sources"
Item = TypeVar("Item")


class RedisStore:
    """Implements Store.

    Methods raise ServiceUnavailableError while Redis is unreachable, out of memory or a replica, and DataLossError
    after a cluster node has lost writes.
    """

    has_scorer_agents = True

    def __init__(self, url: str) -> None:
        self._client = RedisClient(url)
        self._redis = self._client.redis
        self._session = RedisSession(self._client)
        self.is_cluster = self._client.is_cluster
        self.location = self._client.location

    def get_offset(self, stream: str) -> int | None:
        offset = self._read("HGET", _get_key_shard(stream), _OFFSETS, stream)
        return None if offset is None else int(offset)

    def get_offsets(self) -> dict[str, int]:
        shards = map(parse_hash, self._session.read(range(SHARD_COUNT), "HGETALL", _OFFSETS))
        return {stream.decode(): int(offset) for shard in shards for stream, offset in shard.items()}

    def append_segment(self, stream: str, expected_offset: int | None, offset: int, segment: bytes) -> bool:
        shard = _get_key_shard(stream)
        name = f"{time.time_ns():x}-{uuid.uuid4().hex[:12]}-{shard}"
        if (
            self.is_cluster
            and stream.startswith(FILE_STREAM_PREFIX)
            and not self._read("SISMEMBER", SHARD_COUNT - 1, _SOURCES, FILE_SOURCE)
        ):
            self.add_sources([FILE_SOURCE])
        values = stream, "" if expected_offset is None else expected_offset, offset, name, segment
        return self._write(scripts.APPEND, shard, [_OFFSETS, _SEGMENTS], values)

    def list_segments(self) -> list[str]:
        return self._read_all_shards("HKEYS", _SEGMENTS)

    def read_segment(self, name: str) -> bytes | None:
        segment: bytes | None = self._read("HGET", _get_segment_shard(name), _SEGMENTS, name)
        return segment

    def drop_segments(self, names: Sequence[str]) -> None:
        for shard, batch in _batch_by_shard(names, _get_segment_shard):
            self._write(scripts.DELETE_FIELDS, shard, [_SEGMENTS], batch)

    def get(self, key: str) -> bytes | None:
        blob: bytes | None = self._read("GET", _get_key_shard(key), f"blob:{key}")
        return blob

    def put(self, key: str, value: bytes) -> None:
        self._write(scripts.PUT, _get_key_shard(key), [_KEY_INDEX, f"blob:{key}"], [key, value])

    def compare_and_swap(self, key: str, expected: bytes | None, value: bytes) -> bool:
        values = [key, value] if expected is None else [key, value, expected]
        return self._write(scripts.COMPARE_AND_SWAP, _get_key_shard(key), [_KEY_INDEX, f"blob:{key}"], values)

    def delete(self, keys: Sequence[str]) -> None:
        for shard, batch in _batch_by_shard(keys, _get_key_shard):
            self._write(scripts.DELETE, shard, [_KEY_INDEX, *(f"blob:{key}" for key in batch)], batch)

    def list_keys(self, prefix: str) -> list[str]:
        return self._read_all_shards(
            "ZRANGEBYLEX", _KEY_INDEX, b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
        )

    def get_versions(self, post_keys: Sequence[bytes]) -> list[bytes | None]:
        versions: dict[bytes, bytes | None] = {}
        for shard, batch in _batch_by_shard(post_keys, _get_post_shard):
            versions.update(zip(batch, self._read("HMGET", shard, _VERSION_INDEX, *batch), strict=True))
        return [versions[post_key] for post_key in post_keys]

    def upsert_max_versions(self, versions: Mapping[bytes, bytes]) -> None:
        for shard, batch in _batch_by_shard(versions, _get_post_shard):
            self._write(
                scripts.UPSERT_MAX_VERSIONS,
                shard,
                [_VERSION_INDEX],
                [value for post_key in batch for value in (post_key, versions[post_key])],
            )

    def scan_versions(self) -> Iterator[Mapping[bytes, bytes]]:
        for shard in range(SHARD_COUNT):
            cursor = None
            while cursor != b"0":
                cursor, entries = self._read("HSCAN", shard, _VERSION_INDEX, cursor or 0, "COUNT", _MAX_BATCH_SIZE)
                yield parse_hash(entries)

    def drop_versions(self, below: bytes, start: bytes = b"") -> None:
        for entries in self.scan_versions():
            post_keys = (post_key for post_key, version in entries.items() if start <= version < below)
            for shard, batch in _batch_by_shard(post_keys, _get_post_shard):
                self._write(scripts.DROP_VERSION_RANGE, shard, [_VERSION_INDEX], [below, start, *batch])

    def get_size(self) -> int:
        """Return the memory that the whole server uses, which is what maxmemory limits."""
        return self.get_memory_usage().used_bytes

    def get_memory_usage(self) -> MemoryUsage:
        return self._client.get_memory_usage()

    def close(self) -> None:
        self._redis.close()

    def add_sources(self, sources: Iterable[str]) -> None:
        """Record where posts came from, in every shard, so that the record survives the loss of any node."""
        for shard in range(SHARD_COUNT):
            self._write(scripts.ADD_SOURCES, shard, [_SOURCES], list(sources))

    def read_sources(self) -> set[str]:
        return set(self._read_all_shards("SMEMBERS", _SOURCES))

    def has_data_loss(self) -> bool:
        return self.is_cluster and self._session.detect_data_loss()

    @contextmanager
    def lock_for_recovery(self) -> Iterator["RedisStore | None"]:
        """Yield the only handle that can use the store, or None if a concurrent recovery has already finished.

        Raise DataLossError while another process is recovering. If the block raises, the store stays locked.
        """
        with self._session.lock_shards() as session:
            exclusive_store = copy.copy(self)
            exclusive_store._session = session or self._session
            yield exclusive_store if session else None
        self._session.reset_thread_state()

    def clear_offsets(self) -> None:
        for shard in range(SHARD_COUNT):
            self._write(scripts.CLEAR, shard, [_OFFSETS], [])

    def delete_versions(self, post_keys: Iterable[bytes]) -> None:
        for shard, batch in _batch_by_shard(post_keys, _get_post_shard):
            self._write(scripts.DELETE_FIELDS, shard, [_VERSION_INDEX], batch)

    def _read(self, command: str, shard: int, key: str, *arguments: object) -> Any:
        return self._session.read([shard], command, key, *arguments)[0]

    def _read_all_shards(self, command: str, key: str, *arguments: object) -> list[str]:
        return sorted(
            name.decode()
            for names in self._session.read(range(SHARD_COUNT), command, key, *arguments)
            for name in names
        )

    def _write(self, script: str, shard: int, keys: Sequence[str], values: Sequence[object]) -> bool:
        return self._session.write(script, shard, keys, values)


def _get_key_shard(name: str) -> int:
    return zlib.crc32(name.encode()) % SHARD_COUNT


def _get_segment_shard(name: str) -> int:
    return int(name.rpartition("-")[2])


def _get_post_shard(post_key: bytes) -> int:
    return post_key[0] % SHARD_COUNT


def _batch_by_shard(items: Iterable[Item], get_shard: Callable[[Item], int]) -> Iterator[tuple[int, list[Item]]]:
    """Yield each shard with its items, in batches of at most _MAX_BATCH_SIZE."""
    items_by_shard = defaultdict(list)
    for item in items:
        items_by_shard[get_shard(item)].append(item)
    for shard, shard_items in items_by_shard.items():
        for start in range(0, len(shard_items), _MAX_BATCH_SIZE):
            yield shard, shard_items[start : start + _MAX_BATCH_SIZE]
