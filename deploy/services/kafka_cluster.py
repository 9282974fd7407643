"""A Kafka cluster whose nodes are each a broker and a KRaft controller."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from deploy.services.kafka_server import KafkaServer
from deploy.services.server import wait_until

BROKER_COUNT = 3
REPLICATION_SETTINGS = {
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "auto.leader.rebalance.enable": "false",  # a leader changes only when its broker stops
}


class KafkaCluster:
    """Runs three brokers for the duration of a `with` block, and tolerates the loss of one.

    `address` lists all of them. `settings` are server.properties options.
    """

    def __init__(self, directory: Path, settings: Mapping[str, str] | None = None) -> None:
        self.brokers = [
            KafkaServer(directory / f"broker-{node_id}", REPLICATION_SETTINGS | dict(settings or {}), node_id=node_id)
            for node_id in range(1, BROKER_COUNT + 1)
        ]
        voters = ",".join(broker.settings["controller.quorum.voters"] for broker in self.brokers)
        for broker in self.brokers:
            broker.settings["controller.quorum.voters"] = voters
        self.address = ",".join(broker.address for broker in self.brokers)

    def get_leader(self, topic: str, partition: int) -> KafkaServer | None:
        """Return the partition's leader, or None if it has none or Kafka does not respond."""
        for metadata in self._describe_partitions([topic]):
            if metadata["partition_index"] == partition and metadata["leader_id"] > 0:
                return self.brokers[metadata["leader_id"] - 1]
        return None

    def get_group_coordinator(self) -> KafkaServer | None:
        """Return the coordinator of every consumer group: the offsets topic has only one partition."""
        return self.get_leader("__consumer_offsets", 0)

    def wait_until_replicated(self) -> None:
        def is_replicated() -> bool:
            partitions = self._describe_partitions(None)
            return bool(partitions) and all(len(each["isr_nodes"]) == len(each["replica_nodes"]) for each in partitions)

        wait_until(is_replicated, "every Kafka replica to be in sync")

    def _describe_partitions(self, topics: list[str] | None) -> list[Any]:
        addresses = [broker.address for broker in self.brokers if broker.is_running]
        with suppress(KafkaError), KafkaAdminClient(bootstrap_servers=addresses, request_timeout_ms=5000) as admin:
            return [partition for topic in admin.describe_topics(topics) for partition in topic["partitions"]]
        return []

    def __enter__(self) -> Self:
        try:
            for broker in self.brokers:  # none is ready before a quorum is running
                broker.launch()
            for broker in self.brokers:
                broker.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers:
            broker.kill()
