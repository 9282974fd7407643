"""Run a command in its own process, and measure its time and peak memory."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import astuple, dataclass

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"), "1"
)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    gigabytes: float  # peak memory of the largest process
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} CPU-s, {self.gigabytes:.2f} GB"


def run_python(*arguments: object, one_thread: bool = False, with_peers: bool = False) -> Measurement:
    """Run Python with `arguments` via a small intermediate process: a child inherits its parent's peak memory.

    `with_peers` selects the interpreter in $PEERS_PYTHON, which has the baseline tools installed.
    """
    environment = os.environ | (SINGLE_THREAD_ENVIRONMENT if one_thread else {})
    interpreter = os.environ.get("PEERS_PYTHON", sys.executable) if with_peers else sys.executable
    command = [interpreter, __file__, *map(str, arguments)]
    return Measurement(*json.loads(subprocess.check_output(command, env=environment)))


def _measure_process(arguments: list[str]) -> Measurement:
    start = time.perf_counter()
    stdout = subprocess.check_output([sys.executable, *arguments], text=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e9, stdout)


def run_needstream(*arguments: object, one_thread: bool = False) -> Measurement:
    return run_python("-m", "needstream", *arguments, one_thread=one_thread)


def print_comparison(name: str, ratio: float, target: str, detail: object) -> None:
    print(f"{name}: {ratio:.3g}x (target {target})\n    {detail}", flush=True)


if __name__ == "__main__":
    print(json.dumps(astuple(_measure_process(sys.argv[1:]))))
