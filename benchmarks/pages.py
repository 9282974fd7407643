"""Time the web pages and the `forecasts` and `phrase` commands: python -m benchmarks.pages WORKSPACE

A page's time covers all its HTTP requests to a newly started server. Each page is requested once for each of three
distant months, so no response is cached. A command is timed as a whole process.
"""

import resource
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from needstream.forecast.records import Forecast
from needstream.workspace import Workspace

TARGET_SECONDS = 1
_COMMAND = (sys.executable, "-m", "needstream")
Sample = tuple[str, float, float]  # name, seconds, CPU seconds


@dataclass(frozen=True)
class Timing:
    """The maximum times over the sampled months."""

    name: str
    seconds: float
    cpu_seconds: float


def measure_timings(workspace: Path) -> list[Timing]:
    with Workspace(workspace) as opened:
        category = opened.forecast().category
        months = opened.months(category)
        forecasts = [opened.forecast(category, months[-1 - len(months) * third // 3]) for third in range(3)]
        for forecast in forecasts:  # the pages also read these forecasts; score them if `run` has not
            opened.forecast(category, months[min(months.index(forecast.month), max(len(months) - 37, 0))])
        opened.forecast(category, months[-2:][0])
    times = defaultdict(list)
    for name, *measured in (*_time_pages(workspace, forecasts), *_time_commands(workspace, forecasts)):
        times[name].append(measured)
    return [Timing(name, *map(max, zip(*measured, strict=True))) for name, measured in times.items()]


def _list_page_requests(forecast: Forecast) -> dict[str, list[tuple[str, str]]]:
    """Return each page's API paths, with the value of their `text` parameter."""
    first, *others = (need.phrase for need in forecast.needs[:5])
    return {
        "needs": [("forecast", "")],
        "a need": [("phrase", first), ("history", first), ("posts", first)],
        "compare": [("forecast", ""), *(("history", phrase) for phrase in others)],
        "search": [("search", first.split()[-1])],
        "search for words that are no keyphrase": [("search", "one of the best")],
        "intent": [("products", "")],
        "this month": [("newest-month", "")],
        "track record": [("track-record", "")],
    }


@contextmanager
def start_server(workspace: Path) -> Iterator[tuple[httpx.Client, int]]:
    """Start a server on a free port, and yield its client and process id."""
    arguments = [*_COMMAND, "serve", "--workspace", str(workspace), "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield httpx.Client(base_url=server.stdout.readline().split()[1], timeout=120, trust_env=False), server.pid
        finally:
            server.terminate()


def _time_pages(workspace: Path, forecasts: list[Forecast]) -> Iterator[Sample]:
    with start_server(workspace) as (client, server_pid):
        for forecast in forecasts:
            for page, requests in _list_page_requests(forecast).items():
                start, cpu = time.perf_counter(), _read_cpu_seconds(server_pid)
                for path, text in (("overview", ""), *requests):
                    client.get(f"api/{path}", params={"month": forecast.month, "text": text}).raise_for_status()
                yield f"page: {page}", time.perf_counter() - start, _read_cpu_seconds(server_pid) - cpu


def _time_commands(workspace: Path, forecasts: list[Forecast]) -> Iterator[Sample]:
    for forecast in forecasts:
        for command in (["forecasts"], ["phrase", forecast.needs[0].phrase]):
            start, cpu = time.perf_counter(), _read_child_cpu_seconds()
            arguments = [*_COMMAND, *command, "--workspace", str(workspace), "--month", forecast.month]
            subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
            yield f"needstream {command[0]}", time.perf_counter() - start, _read_child_cpu_seconds() - cpu


def _read_cpu_seconds(process_id: int) -> float:
    """Return the CPU seconds of `process_id`, at a resolution of 0.01 s. Linux only."""
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def _read_child_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    for timing in measure_timings(Path(sys.argv[1])):
        warning = "" if timing.seconds < TARGET_SECONDS else "  over the target"
        print(f"{timing.name:46} {timing.seconds:5.2f} s {timing.cpu_seconds:5.2f} CPU-s{warning}")
