"""Faults of workers and scorers."""

import signal
import time
from collections.abc import Callable
from random import Random

from deploy.services import wait_until
from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.tables import parse_generation
from needstream.forecast.jobs import list_due_windows
from needstream.store.connection import open_store
from needstream.store.keys import TABLES_PREFIX
from needstream.store.protocol import Store
from tests.chaos.faults import FaultNotInjectedError, Posts
from tests.chaos.posts import create_late_post
from tests.chaos.processes import AgentProcess
from tests.chaos.system import System

MAX_ATTEMPTS = 10
ATTEMPT_TIMEOUT_SECONDS = 30


def kill_worker(system: System, posts: Posts, rng: Random) -> None:
    worker = rng.choice(system.wait_for_active_agents("worker"))
    system.send_with_jitter(posts, rng)
    system.replace_agent(worker)


def kill_worker_during_compaction(system: System, posts: Posts, rng: Random) -> None:
    """Kill the worker after it has written new tables, and before it commits them to the catalog."""

    def find_compacting_workers() -> list[AgentProcess]:
        workers = system.get_agents("worker")
        return [worker for worker in workers if worker.read_metric("needstream_watermark_timestamp_seconds")]

    system.replace_agent(_suspend_when(system, posts, rng, find_compacting_workers, _has_uncommitted_tables))


def kill_scorer_with_due_windows(system: System, posts: Posts, rng: Random) -> None:
    system.replace_agent(_suspend_scorer_with_due_windows(system, posts, rng))


def pause_worker(system: System, posts: Posts, rng: Random) -> None:
    """The worker resumes, possibly in the middle of a batch, after another worker has stored that batch."""
    worker = rng.choice(system.wait_for_active_agents("worker"))
    system.send_with_jitter(posts, rng)
    worker.send(signal.SIGSTOP)
    system.wait_until_stored()
    worker_count = len(system.get_agents("worker"))
    system.wait_for_status(lambda status: status.workers < worker_count, "the group to evict the paused worker")
    worker.send(signal.SIGCONT)


def pause_scorer(system: System, posts: Posts, rng: Random) -> None:
    """The scorer resumes after another scorer has published newer revisions of its windows."""
    scorer = _suspend_scorer_with_due_windows(system, posts, rng)
    system.launch_agent("scorer").start()
    system.send([create_late_post(rng)])
    system.wait_until_settled()
    scorer.send(signal.SIGCONT)
    system.wait_until_ready()
    system.stop_agent(scorer)


def replace_worker_gracefully(system: System, posts: Posts, rng: Random) -> None:
    old_worker = rng.choice(system.get_agents("worker"))
    system.launch_agent("worker").start()
    system.send_with_jitter(posts, rng)
    system.stop_agent(old_worker)


def start_more_workers_than_partitions(system: System, posts: Posts, rng: Random) -> None:
    worker_count = system.partition_count + 1
    extra_workers = [system.launch_agent("worker") for _ in range(worker_count - len(system.get_agents("worker")))]
    system.wait_for_status(lambda status: status.workers == worker_count, f"{worker_count} workers in the group")
    system.wait_until_ready()
    system.send_with_jitter(posts, rng)
    for worker in extra_workers:
        system.stop_agent(worker)


def _suspend_scorer_with_due_windows(system: System, posts: Posts, rng: Random) -> AgentProcess:
    return _suspend_when(system, posts, rng, lambda: system.wait_for_active_agents("scorer"), list_due_windows)


def _suspend_when(
    system: System,
    posts: Posts,
    rng: Random,
    find_agents: Callable[[], list[AgentProcess]],
    condition: Callable[[Store], object],
) -> AgentProcess:
    """Send `posts`, and return an agent that was suspended with SIGSTOP while `condition` held.

    Each attempt adds a late post, which causes a compaction and makes every forecast stale.
    """
    store = open_store(system.redis.url)
    for attempt in range(MAX_ATTEMPTS):
        agent = rng.choice(wait_until(find_agents, "an agent to suspend"))
        system.send([*(() if attempt else posts), create_late_post(rng)])
        deadline = time.monotonic() + ATTEMPT_TIMEOUT_SECONDS
        while not condition(store) and time.monotonic() < deadline:
            time.sleep(0.02)
        agent.send(signal.SIGSTOP)
        if condition(store):
            return agent
        agent.send(signal.SIGCONT)
    raise FaultNotInjectedError(f"{condition.__name__} was false after SIGSTOP in all {MAX_ATTEMPTS} attempts.")


def _has_uncommitted_tables(store: Store) -> bool:
    generation = read_catalog(store).generation
    has_tables = any(parse_generation(name) == generation for name in store.list_keys(f"{TABLES_PREFIX}{generation}-"))
    return has_tables and read_catalog(store).generation == generation
