"""Workers and scorers as child processes."""

import os
import re
import sys
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from deploy.services.server import LOOPBACK, Server

_OPENER_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def probe(port: int, path: str) -> tuple[int, str]:
    """GET `path` on loopback. Return the status code and body, or (0, "") if the request fails."""
    try:
        with _OPENER_WITHOUT_PROXY.open(f"http://{LOOPBACK}:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as response:
        return response.code, response.read().decode()
    except OSError:
        return 0, ""


class AgentProcess(Server):
    """`needstream ROLE ARGUMENTS`, with its metrics on `port`. It counts as started once it is ready."""

    def __init__(self, directory: Path, role: str, arguments: Sequence[str]) -> None:
        super().__init__(directory)
        self.role, self.arguments = role, arguments

    def build_command(self) -> list[str]:
        return [sys.executable, "-m", "needstream", self.role, "--metrics-port", str(self.port), *self.arguments]

    def build_environment(self) -> dict[str, str]:
        return os.environ | dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"), "1")

    def is_ready(self) -> bool:
        return probe(self.port, "/readyz")[0] == 200

    def read_metric(self, series: str) -> float:
        """Return the value of the Prometheus `series`, or 0 if it is absent."""
        match = re.search(rf"^{re.escape(series)} (\S+)$", probe(self.port, "/metrics")[1], re.MULTILINE)
        return float(match[1]) if match else 0

    def count_partitions(self) -> int:
        return int(self.read_metric("needstream_partitions"))
