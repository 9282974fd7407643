"""Time the product against baseline tools: python -m benchmarks [DATA [PART...]]

Without a DATA directory only the `scoring` part runs, since the other parts need real posts.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import files
from benchmarks.timing import run_needstream, run_python


def run_module(name: str, *arguments: Path, with_peers: bool = False) -> None:
    print(run_python("-m", f"benchmarks.{name}", *arguments, with_peers=with_peers).stdout, end="", flush=True)


def benchmark_pages(data_directory: Path, temp_directory: Path) -> None:
    if not (temp_directory / "cars").exists():
        run_needstream("run", data_directory / "posts/cars.parquet", "--workspace", temp_directory / "cars")
    run_module("pages", temp_directory / "cars")


PARTS = {
    "scoring": lambda data_directory, temp_directory: run_module("scoring", with_peers=True),
    "ingest": files.benchmark_ingest,
    "processes": files.benchmark_processes,
    "pages": benchmark_pages,
    "streaming": lambda data_directory, temp_directory: run_module("streaming", data_directory),
    "agents": lambda data_directory, temp_directory: run_module("agents", data_directory),
    "features": lambda data_directory, temp_directory: run_module("features", data_directory),
    "http": lambda data_directory, temp_directory: run_module("http_api", data_directory),
    "topics": files.benchmark_topics,
    "scale": files.benchmark_scale,
}

if __name__ == "__main__":
    data_directory, *requested_parts = sys.argv[1:] or [".", "scoring"]
    if unknown := set(requested_parts) - PARTS.keys():
        sys.exit(f"There is no part {unknown.pop()!r}. The parts are: {', '.join(PARTS)}.")
    with TemporaryDirectory() as temp_directory:
        for part in requested_parts or PARTS:
            PARTS[part](Path(data_directory), Path(temp_directory))
