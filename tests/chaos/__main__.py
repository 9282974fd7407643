"""Runs the chaos scenarios and prints one summary. Logs and data are kept if a scenario fails."""

import argparse
import multiprocessing
import shutil
import signal
import sys
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tests.chaos.run import RunSettings, ScenarioResult, run_scenario
from tests.chaos.scenarios import SCENARIOS


def parse_positive_int(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, got {value}")
    return value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS, help="repeatable; default: all")
    parser.add_argument("--posts", type=parse_positive_int, help="posts per scenario; default: the scenario's own")
    parser.add_argument("--faults", type=parse_positive_int, help="faults per scenario; default: the scenario's own")
    parser.add_argument("--months", type=parse_positive_int, default=RunSettings.month_count)
    parser.add_argument("--seed", type=int, default=RunSettings.seed)
    parser.add_argument("--jobs", type=parse_positive_int, default=3, help="scenarios that run concurrently")
    return parser.parse_args()


def print_summary(results: Sequence[ScenarioResult], wall_seconds: float) -> None:
    fault_counts = sum((result.fault_counts for result in results), Counter[str]())
    print("Faults by kind:")
    for name, count in fault_counts.most_common():
        print(f"{count:5}  {name}")
    for result in results:
        print(
            f"\n{result.name}: {'passed' if result.passed else 'FAILED'}, {result.fault_counts.total()} faults, "
            f"{result.wall_seconds:.0f} s, {result.cpu_seconds:.0f} CPU-seconds"
        )
        print(textwrap.indent(result.report, "  "))
    print(
        f"\n{sum(result.passed for result in results)} of {len(results)} scenarios passed, with "
        f"{fault_counts.total()} faults, in {wall_seconds / 60:.1f} minutes and "
        f"{sum(result.cpu_seconds for result in results) / 60:.1f} CPU-minutes."
    )


def main() -> int:
    arguments, start_time = parse_arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = RunSettings(Path(tempfile.mkdtemp(prefix="needstream-chaos-")), arguments.months, arguments.seed)
    print(f"Logs and data are in {settings.directory}.", file=sys.stderr)
    overrides = {"post_count": arguments.posts, "fault_count": arguments.faults}
    overrides = {name: value for name, value in overrides.items() if value}
    names = dict.fromkeys(arguments.scenario or SCENARIOS)
    tasks = [(replace(SCENARIOS[name], **overrides), settings) for name in names]
    with multiprocessing.get_context("spawn").Pool(min(arguments.jobs, len(tasks)), maxtasksperchild=1) as pool:
        results = pool.starmap(run_scenario, tasks, chunksize=1)
        pool.close()
        pool.join()  # leaving the block sends SIGTERM to any process that is still exiting
    print_summary(results, time.monotonic() - start_time)
    if not all(result.passed for result in results):
        return 1
    shutil.rmtree(settings.directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
