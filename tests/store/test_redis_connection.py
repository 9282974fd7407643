"""Failover, eviction policies, idle writers and slow links."""

import signal
import socket
import time
from contextlib import suppress

import pytest

from deploy.services import RedisServer
from deploy.services.replicated_redis import ReplicatedRedis
from deploy.services.tcp_proxy import TcpProxy
from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.store import redis_client
from needstream.store.redis_store import RedisStore


class ThrottledProxy(TcpProxy):
    """Forwards about 8 MB/s in each direction."""

    def _copy_stream(self, source, destination):
        source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        with suppress(OSError):
            while data := source.recv(1 << 16):
                time.sleep(len(data) / 8e6)
                destination.sendall(data)
            destination.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as dedicated_server:
        yield dedicated_server


def test_reads_and_writes_follow_failover(tmp_path):
    with ReplicatedRedis(tmp_path) as replicated:
        writer, reader = RedisStore(replicated.url), RedisStore(replicated.url)
        writer.put("blob", b"old")
        replicated.fail_over()
        replicated.pause_replication()
        with pytest.raises(ServiceUnavailableError, match="is a replica"):
            writer.put("blob", b"new")
        writer.put("blob", b"new")
        assert reader.get("blob") == b"new"


def test_idle_writer_state_has_no_ttl(server):
    store = RedisStore(server.url)
    store.put("blob", b"old")
    for key in server.execute_command("KEYS", "*"):
        if server.execute_command("TTL", key) >= 0:
            server.execute_command("DEL", key)
    store.put("blob", b"new")
    assert store.get("blob") == b"new"


@pytest.mark.parametrize("policy", ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"])
def test_volatile_eviction_policy_is_rejected(server, policy):
    server.execute_command("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", policy)
    with pytest.raises(NeedstreamError, match=f"{policy}.*noeviction"):
        RedisStore(server.url)


def test_timeout_applies_to_stalled_server_but_not_slow_transfer(server, monkeypatch):
    monkeypatch.setattr(redis_client, "SOCKET_TIMEOUT_SECONDS", 1.0)
    value = bytes(20 << 20)
    with ThrottledProxy(server.port) as proxy:
        store = RedisStore(f"redis://127.0.0.1:{proxy.port}")
        store.put("blob", value)
        assert store.get("blob") == value
    store = RedisStore(server.url)
    server.send(signal.SIGSTOP)
    start_time = time.monotonic()
    with pytest.raises(ServiceUnavailableError, match="Timeout"):
        store.put("blob", value)
    assert time.monotonic() - start_time < 5
