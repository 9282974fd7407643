"""Runs the store's scripts, and detects writes that Redis acknowledged and then lost.

Each shard has a clock: its write count for each epoch. A restart, a failover or a flush starts a new epoch, so later
writes never compensate for a lost count. A single server loses writes as a whole, so it has one clock for all shards.

- A thread sends the last count that it observed, and the script refuses to write if the clock is behind it. So the
  second half of a compaction is never applied without the first.
- In a cluster, a write stores all counts that its thread observed as witnesses in its own shard, and its new count is
  then stored on every other node. A witness above its clock proves a loss to any process. A witness is written only
  after the write that it counts, so concurrency and crashes cause no false positive.
- Recovery locks all shards under a new fencing token, which invalidates the clocks and all operations in progress.
"""

import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import redis

from needstream.core.errors import DataLossError, ServiceUnavailableError
from needstream.store import redis_scripts as scripts
from needstream.store.redis_client import RedisClient

SHARD_COUNT = 16
CHECK_INTERVAL_SECONDS = 1.0
LEASE_MILLISECONDS = 15_000
_STATE_KEYS = ("clock", "witnesses")
Command = tuple[object, ...]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.fence: str | None = None
        self.clocks: dict[int, tuple[str, int]] = {}  # the last observed epoch and count of each shard
        self.has_stale_reads = False


class RedisSession:
    """Thread-safe. `lock_token` is set only in the session that recovers the store."""

    def __init__(self, client: RedisClient, lock_token: str = "") -> None:
        self._client, self._lock_token = client, lock_token
        self._thread = _ThreadState()
        self._next_check_time = 0.0
        self._incarnations: dict[int, tuple[bytes, bytes]] = {}

    def read(self, shards: Sequence[int], command: str, key: str, *arguments: object) -> list[Any]:
        """Return the raw response of `command` on `key` in each of `shards`."""
        try:
            return self._run_script(scripts.READ, shards, [key], [command, *arguments])
        except ServiceUnavailableError as error:
            if not isinstance(error, _StaleSessionError) and not isinstance(error.__cause__, redis.ReadOnlyError):
                raise
            self._thread.has_stale_reads |= isinstance(error, _StaleSessionError)
        return self._run_script(scripts.READ, shards, [key], [command, *arguments])

    def write(self, script: str, shard: int, keys: Sequence[str], values: Sequence[object]) -> bool:
        """Return whether `script` wrote. Raise _StaleSessionError once if a write this thread observed is lost."""
        if self._thread.has_stale_reads:
            self._thread.has_stale_reads = False
            raise _StaleSessionError(self._client.location)
        (has_written,) = self._run_script(script, [shard], keys, values)
        if has_written and self._client.is_cluster:
            witness = self._format_witness(shard)
            self._execute([("EVAL", scripts.ADD_WITNESS, 1, key, *witness) for key in self._select_witness_keys(shard)])
        return bool(has_written)

    def detect_data_loss(self) -> bool:
        """Compare all witnesses of a cluster with its clocks. An unfinished recovery also counts as a loss."""
        # Witnesses are read first: a clock that is read later can only be further ahead.
        witnesses = self._read_state(scripts.READ_WITNESSES, "witnesses")
        clocks = self._read_state(scripts.READ_CLOCK, "clock")
        fences = {clock.get(b"fence", b"") for clock in clocks}
        if len(fences) > 1 or any(b"lock" in clock for clock in clocks):
            return True
        for shard_witnesses in witnesses:
            for member, count in shard_witnesses.items():
                fence, shard, epoch = member.split(b":")
                if fence in fences and int(clocks[int(shard)].get(epoch, 0)) < int(count):
                    return True
        return False

    @contextmanager
    def lock_shards(self) -> Iterator["RedisSession | None"]:
        """Yield the session that holds the lock, or None if there is no loss. Unlock only if the block succeeds."""
        owner = RedisSession(self._client, uuid.uuid4().hex[:12])
        owner._set_lease(LEASE_MILLISECONDS)
        try:
            if not self.detect_data_loss():
                yield None
                return
            state_keys = ([self._build_key(shard, name) for name in _STATE_KEYS] for shard in range(SHARD_COUNT))
            self._execute([("EVAL", scripts.LOCK, 2, *keys, owner._lock_token) for keys in state_keys])
            yield owner
            for shard in range(SHARD_COUNT):
                owner.write(scripts.UNLOCK, shard, [], [])
        finally:
            with suppress(ServiceUnavailableError):
                owner._set_lease(0)

    def reset_thread_state(self) -> None:
        """Discard the clocks that this thread observed. Only for a thread with no operation in progress."""
        self._thread.fence, self._thread.clocks, self._thread.has_stale_reads = None, {}, False

    def _read_state(self, script: str, key: str) -> list[dict[bytes, bytes]]:
        commands = [("EVAL", script, 1, self._build_key(shard, key)) for shard in range(SHARD_COUNT)]
        return [parse_hash(response) for response in self._execute(commands)]

    def _set_lease(self, milliseconds: int) -> None:
        """The lease only keeps workers from interrupting each other's recovery. Safety comes from the token."""
        key = self._build_key(0, "recovery-lease")
        if not self._execute([("EVAL", scripts.SET_LEASE, 1, key, self._lock_token, milliseconds)])[0]:
            raise DataLossError(self._client.location)

    def _check_periodically(self) -> None:
        if self._client.is_cluster and time.monotonic() >= self._next_check_time:
            if self._lock_token:
                self._set_lease(LEASE_MILLISECONDS)
            elif self.detect_data_loss():
                raise DataLossError(self._client.location)
            self._next_check_time = time.monotonic() + CHECK_INTERVAL_SECONDS

    def _run_script(
        self, script: str, shards: Sequence[int], keys: Sequence[str], values: Sequence[object]
    ) -> list[Any]:
        self._check_periodically()
        thread, is_cluster, is_write = self._thread, self._client.is_cluster, script != scripts.READ
        is_tracked = is_cluster or is_write
        clock_shards = [shard if is_cluster else 0 for shard in shards]
        commands: list[Command] = []
        for shard, clock_shard in zip(shards, clock_shards, strict=True):
            all_keys = [self._build_key(shard, key) for key in keys]
            all_keys += [self._build_key(clock_shard, key) for key in _STATE_KEYS]
            session = self._encode_session(clock_shard if is_tracked else None, is_write)
            commands.append(("EVAL", script, len(all_keys), *all_keys, *values, session))
        results = []
        for clock_shard, (status, *response) in zip(clock_shards, self._execute(commands), strict=True):
            if status != scripts.OK:
                self._next_check_time = 0.0
                if status == scripts.LOCKED or self._lock_token:
                    raise DataLossError(self._client.location)
                thread.fence, thread.clocks = None, {}
                raise _StaleSessionError(self._client.location)
            replid, fence, epoch, count, result = response
            if self._incarnations.get(clock_shard) != (replid, epoch):  # a restart, a failover or a flush
                self._next_check_time, self._incarnations[clock_shard] = 0.0, (replid, epoch)
            if is_tracked:
                thread.fence = fence.decode()
                if count:
                    thread.clocks[clock_shard] = epoch.decode(), count
            results.append(result)
        if not self._next_check_time and not is_write:
            self._check_periodically()
        return results

    def _encode_session(self, clock_shard: int | None, is_write: bool) -> bytes:
        thread = self._thread
        session: dict[str, object] = {"lock": self._lock_token, "count": 0}
        if clock_shard is not None and thread.fence is not None:
            session["fence"] = thread.fence
            if clock_shard in thread.clocks:
                session["epoch"], session["count"] = thread.clocks[clock_shard]
        if is_write:
            observed_shards = thread.clocks if self._client.is_cluster else ()
            session["witnesses"] = [value for shard in observed_shards for value in self._format_witness(shard)]
            session["new_epoch"] = uuid.uuid4().hex[:12]
        return msgspec.json.encode(session)

    def _format_witness(self, shard: int) -> tuple[str, str]:
        epoch, count = self._thread.clocks[shard]
        return str(count), f"{self._thread.fence}:{shard}:{epoch}"

    def _select_witness_keys(self, written_shard: int) -> list[str]:
        """Return one key on each node that holds a shard, except for the node of `written_shard`."""
        keys = [self._build_key(shard, "witnesses") for shard in range(SHARD_COUNT)]
        with self._client.translate_errors():
            nodes = [self._client.redis.get_node_from_key(key).name for key in keys]
        return [key for node, key in dict(zip(nodes, keys, strict=True)).items() if node != nodes[written_shard]]

    def _execute(self, commands: Sequence[Command]) -> list[Any]:
        try:
            with self._client.translate_errors():
                if len(commands) == 1:
                    return [self._client.redis.execute_command(*commands[0])]
                with self._client.redis.pipeline(transaction=False) as pipeline:
                    for command in commands:
                        pipeline.execute_command(*command)
                    return list(pipeline.execute())
        except ServiceUnavailableError:
            self._next_check_time = 0.0  # the node may come back with less data
            raise

    def _build_key(self, shard: int, name: str) -> str:
        return f"{{{self._client.prefix}:{shard}}}:{name}"


class _StaleSessionError(ServiceUnavailableError):
    def __init__(self, location: str) -> None:
        super().__init__("redis", f"Redis at {location} lost recent writes, so the operation in progress was aborted.")


def parse_hash(fields_and_values: Sequence[bytes]) -> dict[bytes, bytes]:
    """Convert a script's flat response: [b"a", b"1"] gives {b"a": b"1"}."""
    return dict(zip(fields_and_values[::2], fields_and_values[1::2], strict=True))
