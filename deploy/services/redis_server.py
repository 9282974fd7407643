"""One Redis server."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import redis

from deploy.services.programs import require_program
from deploy.services.server import LOOPBACK, Server, wait_until


class RedisServer(Server):
    """`settings` are redis.conf options. With `tls=True` the port is TLS only, and `settings` name the certificates."""

    def __init__(
        self, directory: Path, settings: Mapping[str, str] | None = None, *, port: int | None = None, tls: bool = False
    ) -> None:
        super().__init__(directory, port)
        ports = {"port": "0", "tls-port": str(self.port)} if tls else {"port": str(self.port)}
        self.settings = {"bind": LOOPBACK, "dir": str(directory), "save": "", **ports, **(settings or {})}
        self.url = f"{'rediss' if tls else 'redis'}://{LOOPBACK}:{self.port}"

    def build_command(self) -> list[str]:
        options = [word for name, value in self.settings.items() for word in (f"--{name}", value)]
        return [require_program("redis-server"), *options]

    def execute_command(self, *arguments: str | int) -> Any:
        """Run one command on a new connection, without TLS or a password."""
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*arguments)

    def save_snapshot(self) -> None:
        self.execute_command("SAVE")

    def roll_back(self) -> None:
        """Kill and restart the server, which loses every write since `save_snapshot`."""
        self.kill()
        self.start()
        wait_until(lambda: not self.execute_command("INFO", "persistence")["loading"], "Redis to load its snapshot")
