"""A Redis primary and its replica behind one address, as a managed Redis service provides them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from deploy.services.redis_server import RedisServer
from deploy.services.server import LOOPBACK, wait_until
from deploy.services.tcp_proxy import TcpProxy


class ReplicatedRedis:
    """Runs both nodes for the duration of a `with` block. New connections to `url` reach the current `primary`."""

    def __init__(self, directory: Path) -> None:
        self.nodes = [RedisServer(directory / f"node-{index}", {"repl-diskless-sync-delay": "0"}) for index in (0, 1)]
        self.primary, self.replica = self.nodes
        self._client_proxy = TcpProxy(self.primary.port)
        self._replication_proxy = TcpProxy(self.primary.port)
        self._replication_paused = False
        self.url = f"redis://{LOOPBACK}:{self._client_proxy.port}"

    def pause_replication(self) -> None:
        """Let the replica catch up, then withhold all further writes from it, so that `fail_over` loses them."""
        self.wait_until_replicated()
        self._replication_proxy.pause()
        self._replication_paused = True

    def fail_over(self) -> int:
        """Swap the roles of the nodes, and return how many bytes of the replication stream were lost.

        The old primary stays up as a read-only replica, and keeps its client connections.
        """
        self.primary.execute_command("CLIENT PAUSE", 60_000, "WRITE")
        if not self._replication_paused:
            self.wait_until_replicated()
        lost_byte_count = _get_offset(self.primary) - _get_offset(self.replica)
        self.primary, self.replica = self.replica, self.primary
        self.primary.execute_command("REPLICAOF", "NO", "ONE")
        self._client_proxy.target_port = self._replication_proxy.target_port = self.primary.port
        self._start_replication()
        return lost_byte_count

    def wait_until_replicated(self) -> None:
        offset = _get_offset(self.primary)
        wait_until(lambda: _get_offset(self.replica) >= offset, f"the replica to reach offset {offset}")

    def _start_replication(self) -> None:
        self._replication_proxy.resume()
        self._replication_paused = False
        self.replica.execute_command("REPLICAOF", LOOPBACK, self._replication_proxy.port)
        self.replica.execute_command("CLIENT UNPAUSE")
        wait_until(lambda: _get_replication_info(self.replica)["master_link_status"] == "up", "the replica to sync")

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for resource in (self._client_proxy, self._replication_proxy, *self.nodes):
                stack.enter_context(resource)
            self._start_replication()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _get_replication_info(node: RedisServer) -> Any:
    return node.execute_command("INFO", "replication")


def _get_offset(node: RedisServer) -> int:
    return int(_get_replication_info(node)["master_repl_offset"])
