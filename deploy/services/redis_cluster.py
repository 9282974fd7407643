"""A Redis Cluster of primaries without replicas."""

import subprocess
from pathlib import Path
from typing import Self

from deploy.services.programs import require_program
from deploy.services.redis_server import RedisServer
from deploy.services.server import LOOPBACK, find_free_port, wait_until


class RedisCluster:
    """Runs `node_count` nodes for the duration of a `with` block. `url` is that of the first node.

    To make a node lose its last writes: `node.save_snapshot()`, write, `node.roll_back()`, `wait_until_ready()`.
    """

    def __init__(self, directory: Path, node_count: int = 3) -> None:
        self.nodes = [
            RedisServer(directory / f"node-{index}", {"cluster-enabled": "yes", "cluster-port": str(find_free_port())})
            for index in range(node_count)
        ]
        self.url = self.nodes[0].url

    def get_node(self, key: str) -> RedisServer:
        """Return the node that owns the hash slot of `key`."""
        slot = self.nodes[0].execute_command("CLUSTER KEYSLOT", key)
        slot_ranges = self.nodes[0].execute_command("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in slot_ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def wait_until_ready(self) -> None:
        wait_until(
            lambda: all(node.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes),
            "cluster_state ok on every Redis node",
        )

    def __enter__(self) -> Self:
        try:
            addresses = [f"{LOOPBACK}:{node.start().port}" for node in self.nodes]
            command = [require_program("redis-cli"), "--cluster", "create", *addresses, "--cluster-yes"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
