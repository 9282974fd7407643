"""Connects to Redis or Redis Cluster from a URL, and translates its errors.

The socket timeout limits the time without progress, not the duration of a transfer.
"""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from needstream.core.errors import NeedstreamError, ServiceUnavailableError

CHUNK_BYTES = 64 << 10

PASSWORD_VARIABLE = "NEEDSTREAM_REDIS_PASSWORD"
SOCKET_TIMEOUT_SECONDS = 10.0
_URL_FORMAT_HINT = "Write it as redis://[USER:PASSWORD@]HOST:PORT[/DB][?prefix=NAME], or rediss:// for TLS."


class ChunkedConnection(redis.Connection):
    """`socket.sendall` applies the timeout to the whole call, so each call gets at most `CHUNK_BYTES`."""

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        buffers = [command] if isinstance(command, bytes) else command
        chunks = [
            memoryview(buffer)[start : start + CHUNK_BYTES]
            for buffer in buffers
            for start in range(0, len(buffer), CHUNK_BYTES)
        ]
        super().send_packed_command(chunks, check_health)  # type: ignore[no-untyped-call]

    def _connect(self) -> Any:
        connected_socket = super()._connect()  # type: ignore[no-untyped-call]
        # Otherwise megabytes are still in the kernel's send buffer when the timeout for the response starts.
        with suppress(AttributeError, OSError):  # not on every platform
            connected_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * CHUNK_BYTES)
        return connected_socket


class ChunkedTlsConnection(ChunkedConnection, redis.SSLConnection):
    """A ChunkedConnection over TLS."""


@dataclass(frozen=True)
class MemoryUsage:
    """`used_bytes` is the total over all nodes. `utilization` is the highest used_memory / maxmemory, or 0."""

    used_bytes: int
    utilization: float


class RedisClient:
    """The URL option `prefix` selects the workspace. Other options, such as ssl_ca_certs, are passed to redis-py."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            query = dict(parse_qsl(parts.query))
            self.prefix = query.pop("prefix", "needstream")
            if parts.scheme not in ("redis", "rediss") or not parts.hostname or "@" in parts.path + parts.fragment:
                raise ValueError
            self.location = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
        except ValueError:  # its message may contain the password
            raise NeedstreamError(
                f"The workspace is not a Redis URL. {_URL_FORMAT_HINT} Percent-encode a password."
            ) from None
        if not re.fullmatch(r"[\w.-]+", self.prefix):
            raise NeedstreamError(f"{self.prefix!r} is not a valid prefix. Use letters, digits, '.', '_' and '-'.")
        if self.prefix != "needstream":
            self.location += f"?prefix={self.prefix}"
        for option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
            if option in query and not Path(query[option]).is_file():
                raise NeedstreamError(f"The Redis URL's {option} is {query[option]}, which is not a file.")
        try:
            # With rediss://, redis-py would replace the connection class.
            plain_url = parts._replace(scheme="redis", query=urlencode(query)).geturl()
            self.redis = self._connect(plain_url, use_tls=parts.scheme == "rediss")
        except ServiceUnavailableError as error:
            if isinstance(error.__cause__, redis.AuthenticationError):
                raise
            raise ServiceUnavailableError(
                "redis", f"{error} Check the URL (--workspace); rediss:// uses TLS, and redis:// does not."
            ) from error
        self.is_cluster = isinstance(self.redis, redis.RedisCluster)
        self.get_memory_usage()

    def get_memory_usage(self) -> MemoryUsage:
        """Return the memory usage. Raise NeedstreamError if a node's maxmemory-policy can evict keys."""
        with self.translate_errors():
            if isinstance(self.redis, redis.RedisCluster):
                nodes = [self.redis.info("memory", target_nodes=node) for node in self.redis.get_primaries()]
            else:
                nodes = [self.redis.info("memory")]
        for node in nodes:
            # The volatile-* policies evict keys with a TTL, which the buyers agent's mentions have.
            if node.get("maxmemory") and (policy := node.get("maxmemory_policy", "noeviction")) != "noeviction":
                raise NeedstreamError(
                    f"Redis at {self.location} has maxmemory-policy {policy}, so it would silently evict stored data. "
                    "Set it to noeviction. If an allkeys-* policy has evicted keys already (evicted_keys in INFO), "
                    "empty it too: the workers refill it from Kafka."
                )
        fullness = max(node["used_memory"] / node["maxmemory"] if node.get("maxmemory") else 0.0 for node in nodes)
        return MemoryUsage(sum(node["used_memory"] for node in nodes), fullness)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert Redis and socket errors in the block to ServiceUnavailableError."""
        try:
            yield
        except redis.AuthenticationError as error:
            hint = f"Put the password in the URL or in {PASSWORD_VARIABLE}."
            raise ServiceUnavailableError(
                "redis", f"Redis at {self.location} refused authentication: {_format_cause(error)}. {hint}"
            ) from error
        except redis.OutOfMemoryError as error:
            raise ServiceUnavailableError(
                "redis", f"Redis at {self.location} is out of memory. Raise its maxmemory."
            ) from error
        except redis.ReadOnlyError as error:
            if isinstance(pool := getattr(getattr(self, "redis", None), "connection_pool", None), redis.ConnectionPool):
                pool.disconnect(inuse_connections=False)  # a new connection resolves the address again
            message = f"Redis at {self.location} is a replica. The URL must point to the primary."
            raise ServiceUnavailableError("redis", message) from error
        except (redis.RedisError, RedisClusterException, OSError) as error:
            raise ServiceUnavailableError(
                "redis", f"Redis at {self.location} failed: {_format_cause(error)}."
            ) from error

    def _connect(self, url: str, use_tls: bool) -> Any:
        options: dict[str, Any] = {
            "connection_class": ChunkedTlsConnection if use_tls else ChunkedConnection,
            "password": os.environ.get(PASSWORD_VARIABLE) or None,
            "socket_connect_timeout": 4,
            # A compare-and-swap that is retried transparently would report its own success as a conflict.
            "retry": Retry(NoBackoff(), 0),
        }
        try:
            with self.translate_errors():
                with redis.Redis.from_url(url, socket_timeout=4, **options) as probe:
                    is_cluster = probe.info("cluster").get("cluster_enabled")
                client_class = redis.RedisCluster if is_cluster else redis.Redis
                return client_class.from_url(url, socket_timeout=SOCKET_TIMEOUT_SECONDS, **options)
        except (TypeError, ValueError) as error:
            raise NeedstreamError(f"The Redis URL has an invalid option: {error}. {_URL_FORMAT_HINT}") from error


def _format_cause(error: Exception) -> str:
    """Return the message without the command and data that a failed pipeline includes."""
    return str(error).rpartition("caused error: ")[2].rstrip(".")
