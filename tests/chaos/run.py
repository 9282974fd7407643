"""Runs one scenario and verifies its result."""

import logging
import os
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests.chaos.posts import BAD_KEY_PREFIX, add_post_versions, generate_post_messages
from tests.chaos.scenarios import Scenario
from tests.chaos.system import Kafka, System


@dataclass(frozen=True)
class RunSettings:
    """`directory` receives one subdirectory of logs and data per scenario. A forecast needs 12 months."""

    directory: Path
    month_count: int = 18
    seed: int = 0
    topic_prefix: str = "chaos"


@dataclass(frozen=True)
class ScenarioResult:
    """`report` is the verifier's output, or the traceback of the error that ended the scenario."""

    name: str
    passed: bool
    report: str
    fault_counts: Counter[str]
    wall_seconds: float
    cpu_seconds: float


def run_scenario(scenario: Scenario, settings: RunSettings) -> ScenarioResult:
    """Must run in a process of its own, whose CPU time, with that of its children, is reported."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds the `with` blocks, which kill the servers
    logging.getLogger("needstream").setLevel(logging.ERROR)  # each status poll during a refill logs a warning
    start_time, fault_counts = time.monotonic(), Counter[str]()
    try:
        with (
            scenario.kafka_type(settings.directory / scenario.name / "kafka") as kafka,
            inject_faults(scenario, settings, kafka, fault_counts) as verifier_arguments,
        ):
            command = [sys.executable, "-m", "tests.chaos.verifier", *verifier_arguments]
            verifier = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        passed, report = verifier.returncode == 0, verifier.stdout
    except Exception:
        passed, report = False, traceback.format_exc()
    _print_progress(scenario, start_time, "passed" if passed else f"FAILED\n{report}")
    wall_seconds, cpu_seconds = time.monotonic() - start_time, sum(os.times()[:4])
    return ScenarioResult(scenario.name, passed, report.strip(), fault_counts, wall_seconds, cpu_seconds)


@contextmanager
def inject_faults(
    scenario: Scenario, settings: RunSettings, kafka: Kafka, fault_counts: Counter[str]
) -> Iterator[list[str]]:
    """Inject the scenario's faults, count them in `fault_counts`, and yield the verifier's arguments once settled.

    Two thirds of the posts are sent first, so that there are windows to score from the first fault on.
    """
    directory, rng, start_time = settings.directory / scenario.name, Random(settings.seed), time.monotonic()
    plan = scenario.plan_faults(settings.seed)
    messages = add_post_versions(
        generate_post_messages(scenario.post_count, settings.month_count, settings.seed), settings.seed
    )
    initial_count = 2 * len(messages) // 3
    offsets = [initial_count + (len(messages) - initial_count) * index // len(plan) for index in range(len(plan) + 1)]
    options = {"partition_count": scenario.partition_count, "short_timers": scenario.short_timers}
    with (
        scenario.redis_type(directory / "redis") as redis,
        closing(System(directory, kafka, redis, settings.topic_prefix, **options)) as system,
    ):
        for role in scenario.roles:
            system.launch_agent(role)
        system.send(messages[:initial_count])
        system.wait_until_stored()
        for index, fault in enumerate(plan):
            system.wait_until_ready()
            _print_progress(scenario, start_time, f"fault {index + 1} of {len(plan)}: {fault.__name__}")
            fault(system, messages[offsets[index] : offsets[index + 1]], rng)
            fault_counts[fault.__name__] += 1
        system.wait_until_ready()
        system.wait_until_compacted()
        system.wait_until_settled()
        valid_values = (value for key, value in system.sent_messages if value and not key.startswith(BAD_KEY_PREFIX))
        (directory / "posts.jsonl").write_bytes(b"\n".join(dict.fromkeys(valid_values)))
        yield [str(directory / "posts.jsonl"), kafka.address, settings.topic_prefix, redis.url]


def _print_progress(scenario: Scenario, start_time: float, message: str) -> None:
    print(f"{scenario.name:14}{time.monotonic() - start_time:5.0f} s  {message}", file=sys.stderr)
