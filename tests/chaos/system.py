"""The system under test, and the producer that sends it messages."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Literal

from kafka import KafkaProducer

from deploy.services import KafkaCluster, KafkaServer, RedisCluster, RedisServer, ReplicatedRedis, wait_until
from needstream.core.errors import ServiceUnavailableError
from needstream.core.months import parse_month
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.kafka_requests import connect_client
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.status import Status, read_status
from tests.chaos.posts import Message
from tests.chaos.processes import AgentProcess

Kafka = KafkaServer | KafkaCluster
Redis = RedisServer | ReplicatedRedis | RedisCluster
RECOVERY_TIMEOUT_SECONDS = 480


class System:
    """Agents on running servers. With `short_timers`, failure detection and compaction take a few seconds."""

    def __init__(
        self,
        directory: Path,
        kafka: Kafka,
        redis: Redis,
        prefix: str,
        *,
        partition_count: int = 3,
        short_timers: bool = True,
        timeout_seconds: float = RECOVERY_TIMEOUT_SECONDS,
    ) -> None:
        self.directory, self.kafka, self.redis = directory, kafka, redis
        self.settings = KafkaSettings(kafka.address, prefix, partitions=partition_count)
        self.partition_count = partition_count
        self.target_partitions = list(range(partition_count))
        self.agents: list[AgentProcess] = []
        self.sent_messages: list[Message] = []
        self.standby_since: dict[AgentProcess, float] = {}  # time.monotonic() when first seen with no partition
        self.node_rollback_count = 0
        self._short_timers, self._timeout_seconds = short_timers, timeout_seconds
        self._launch_count = 0
        with KafkaClient(self.settings) as broker:
            broker.create_topics()

    def launch_agent(self, role: str) -> AgentProcess:
        self._launch_count += 1
        arguments = ["--kafka", self.kafka.address, "--topic-prefix", self.settings.prefix]
        arguments += ["--workspace", self.redis.url, "--log-json"]
        if self._short_timers:
            arguments += ["--session-seconds", "4"]
            arguments += ["--quiet-seconds", "2", "--revise-seconds", "3"] if role == "worker" else []
        self.agents.append(AgentProcess(self.directory / f"{role}-{self._launch_count}", role, arguments).launch())
        return self.agents[-1]

    def kill_agent(self, agent: AgentProcess) -> None:
        self.check_agents_running()
        agent.kill()
        self.agents.remove(agent)

    def replace_agent(self, agent: AgentProcess) -> None:
        self.kill_agent(agent)
        self.launch_agent(agent.role)

    def stop_agent(self, agent: AgentProcess) -> None:
        self.agents.remove(agent)
        if exit_status := agent.stop():
            raise RuntimeError(
                f"{agent.directory.name} exited with status {exit_status} on SIGTERM:\n{agent.log[-3000:]}"
            )

    def get_agents(self, role: str) -> list[AgentProcess]:
        return [agent for agent in self.agents if agent.role == role]

    def check_agents_running(self) -> None:
        for agent in self.agents:
            if not agent.is_running:
                raise RuntimeError(f"{agent.directory.name} exited unexpectedly:\n{agent.log[-3000:]}")

    def send(self, messages: Sequence[Message], transaction: Literal["commit", "abort"] | None = None) -> None:
        """Distribute `messages` round-robin over `target_partitions`, and wait for every acknowledgement."""
        producer = connect_client(
            self.settings, KafkaProducer, linger_ms=20, transactional_id=transaction and self.settings.prefix
        )
        if transaction:
            producer.init_transactions()
            producer.begin_transaction()
        topic, partitions = self.settings.get_topic_name("posts"), self.target_partitions
        futures = [
            producer.send(topic, value, key, partition=partitions[index % len(partitions)])
            for index, (key, value) in enumerate(messages)
        ]
        for future in futures:
            future.get()
        if transaction:
            getattr(producer, f"{transaction}_transaction")()
        producer.close()
        self.sent_messages += [] if transaction == "abort" else messages

    def send_with_jitter(self, messages: Sequence[Message], rng: Random) -> None:
        """Return at a random time while the workers process `messages`."""
        self.send(messages)
        time.sleep(rng.uniform(0, 0.3))

    def wait_for_status(self, condition: Callable[[Status], object], description: str) -> None:
        """Poll through outages. Raises if an agent exits, and reports the last status after a timeout."""
        last_result: Status | ServiceUnavailableError | None = None

        def check_status() -> object:
            nonlocal last_result
            self.check_agents_running()
            try:
                last_result = read_status(self.redis.url, self.settings)
            except ServiceUnavailableError as outage:
                last_result = outage
                return False
            return condition(last_result)

        try:
            wait_until(check_status, description, self._timeout_seconds)
        except TimeoutError as error:
            raise TimeoutError(f"{error} Last status: {last_result}") from None

    def wait_for_active_agents(self, role: str) -> list[AgentProcess]:
        return wait_until(
            lambda: [agent for agent in self.get_agents(role) if agent.count_partitions()], f"a {role} with partitions"
        )

    def wait_until_ready(self) -> None:
        self.wait_for_status(lambda _: all(agent.is_ready() for agent in self.agents), "every agent to be ready")

    def wait_until_unready(self) -> None:
        wait_until(lambda: not any(worker.is_ready() for worker in self.get_agents("worker")), "/readyz to fail")

    def wait_until_stored(self) -> None:
        self.wait_for_status(lambda status: not status.lag, "every message to be stored")

    def wait_until_compacted(self) -> None:
        """Also verifies the accounts at this point, since a later refill could repair and thus hide a loss."""
        message_count = len(self.sent_messages)
        self.wait_for_status(
            lambda status: not (status.lag or status.pending_segments) and status.accounts.read == message_count,
            f"the accounts to show {message_count} messages read",
        )

    def wait_until_settled(self) -> None:
        self.wait_for_status(is_settled, "every window to be scored")

    def close(self) -> None:
        for agent in self.agents:
            agent.kill()


def is_settled(status: Status) -> bool:
    """Return whether every message is stored and compacted, and every month is closed and scored."""
    last_month = max(map(parse_month, status.categories["last_month"]), default=None)
    is_closed = last_month is not None and status.closed_through and parse_month(status.closed_through) >= last_month
    return bool(is_closed) and not (status.lag or status.pending_segments or status.due_windows)
