"""One Apache Kafka node, which is both broker and KRaft controller."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from deploy.services.programs import get_kafka_class_path, require_program
from deploy.services.server import LOOPBACK, Server, find_free_port

# A small heap and only the C1 compiler: these brokers are short-lived.
JVM_OPTIONS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:-UsePerfData"]
CLUSTER_ID = "bmVlZHN0cmVhbS10ZXN0cw"


class KafkaServer(Server):
    """`address` is a PLAINTEXT listener. `secure`, such as "SASL_SSL", adds the listener SECURE at `secure_address`.

    `settings` are server.properties options. `format_arguments` go to `kafka-storage format`, such as --add-scram.
    """

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, str] | None = None,
        *,
        port: int | None = None,
        node_id: int = 1,
        secure: str | None = None,
        format_arguments: Sequence[str] = (),
    ) -> None:
        super().__init__(directory, port)
        self.address = f"{LOOPBACK}:{self.port}"
        self.secure_address = f"{LOOPBACK}:{find_free_port()}"
        self.format_arguments = format_arguments
        controller = f"{LOOPBACK}:{find_free_port()}"
        listeners = f"PLAINTEXT://{self.address}" + (f",SECURE://{self.secure_address}" if secure else "")
        self.settings = {
            "process.roles": "broker,controller",
            "node.id": str(node_id),
            "controller.quorum.voters": f"{node_id}@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": f"PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:{secure or 'SSL'}",
            "log.dirs": str(directory / "data"),
            "log.index.size.max.bytes": "262144",
            "log.cleaner.dedupe.buffer.size": "16777216",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": "1",
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.num.partitions": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            "broker.heartbeat.interval.ms": "500",
            "broker.session.timeout.ms": "4000",
            "num.network.threads": "1",
            "num.io.threads": "2",
            **(settings or {}),
        }

    def build_command(self) -> list[str]:
        java = [require_program("java"), *JVM_OPTIONS, "-cp", get_kafka_class_path()]
        properties = self.directory / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        if not (self.directory / "data" / "meta.properties").exists():
            arguments = ["format", "-t", CLUSTER_ID, "-c", str(properties), *self.format_arguments]
            result = subprocess.run([*java, "kafka.tools.StorageTool", *arguments], capture_output=True, text=True)
            if result.returncode:
                output = result.stdout + result.stderr
                raise RuntimeError(f"kafka-storage format failed. Kafka 4 needs Java 17 or later.\n{output}")
        self._log_start = len(self.log)
        return [*java, "kafka.Kafka", str(properties)]

    def is_ready(self) -> bool:
        return "Kafka Server started" in self.log[self._log_start :]
