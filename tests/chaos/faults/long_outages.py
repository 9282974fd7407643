"""Faults that outlast Kafka's five-minute `max.poll.interval.ms`, in real time."""

import signal
import time
from random import Random

from deploy.services import wait_until
from tests.chaos.faults import Posts, require
from tests.chaos.posts import create_late_post
from tests.chaos.processes import AgentProcess, probe
from tests.chaos.system import System

OUTAGE_SECONDS = 340
SAMPLE_INTERVAL_SECONDS = 5


def pause_redis_over_five_minutes(system: System, posts: Posts, rng: Random) -> None:
    system.send_with_jitter(posts[::2], rng)
    system.redis.send(signal.SIGSTOP)
    system.send(posts[1::2])
    _monitor_outage(system)
    system.redis.send(signal.SIGCONT)
    system.wait_until_settled()


def kill_broker_over_five_minutes(system: System, posts: Posts, rng: Random) -> None:
    system.send_with_jitter(posts[::2], rng)
    system.kafka.kill()
    _monitor_outage(system)
    system.kafka.start()
    system.wait_until_ready()
    system.send(posts[1::2])
    system.wait_until_settled()


def fail_over_to_standbys(system: System, posts: Posts, rng: Random) -> None:
    """Kill all agents but one worker and one scorer that have had no partition for OUTAGE_SECONDS."""

    def find_standbys() -> list[AgentProcess] | None:
        _sample_agents(system)
        threshold = time.monotonic() - OUTAGE_SECONDS
        standbys = {agent.role: agent for agent, since in system.standby_since.items() if since <= threshold}
        return list(standbys.values()) if len(standbys) == 2 else None

    standbys = wait_until(find_standbys, f"a worker and a scorer with no partition for {OUTAGE_SECONDS} s")
    system.send_with_jitter(posts[::2], rng)
    for agent in [agent for agent in system.agents if agent not in standbys]:
        system.kill_agent(agent)
    system.send([*posts[1::2], create_late_post(rng)])
    system.wait_until_settled()
    require(all(agent.count_partitions() for agent in standbys), "both standbys to have partitions")


def _monitor_outage(system: System) -> None:
    deadline = time.monotonic() + OUTAGE_SECONDS
    while time.monotonic() < deadline:
        _sample_agents(system)
        time.sleep(SAMPLE_INTERVAL_SECONDS)
    require(not any(agent.is_ready() for agent in system.agents), "/readyz of every agent to fail during the outage")


def _sample_agents(system: System) -> None:
    """Update `system.standby_since`, and raise if a liveness probe would restart an agent."""
    system.check_agents_running()
    for agent in system.agents:
        status_code, body = probe(agent.port, "/healthz")
        if status_code != 200:
            raise RuntimeError(f"/healthz of {agent.directory.name} returned status {status_code}: {body}")
        if agent.count_partitions():
            system.standby_since.pop(agent, None)
        else:
            system.standby_since.setdefault(agent, time.monotonic())
