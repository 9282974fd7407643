"""Settings of the Kafka connection, of a long-running process, and of month closing."""

import re
import ssl
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from needstream.core.errors import NeedstreamError

SASL_MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")


@dataclass(frozen=True)
class KafkaSettings:
    """The connection to Kafka, and the names of the topics.

    Attributes:
        servers: Comma-separated HOST:PORT addresses of brokers.
        prefix: The prefix of the topic and consumer group names.
        posts_topic: An existing topic to use instead of PREFIX.posts.
        partitions: The partition count of new topics that have no fixed count.
        replicas: The replication factor of new topics. None means the broker count, at most 3.
        user: The SASL user name.
        password: The SASL password.
        mechanism: SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN.
        tls: Whether to use TLS. None enables it if `user`, `ca_file` or `cert_file` is set.
        ca_file: The certificates of the trusted authorities, in PEM format.
        cert_file: The client certificate.
        key_file: The private key of `cert_file`.

    Raises:
        NeedstreamError: A value is invalid, or only one of `user` and `password` is set.

    Examples:
        >>> needstream.KafkaSettings("kafka:9092", prefix="shop").get_topic_name("forecasts")
        'shop.forecasts'
    """

    servers: str = "127.0.0.1:9092"
    prefix: str = "needstream"
    posts_topic: str | None = None
    partitions: int = 4
    replicas: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    mechanism: str = SASL_MECHANISMS[0]
    tls: bool | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        for name in (self.prefix, self.posts_topic or "posts"):
            if not re.fullmatch(r"[\w.-]{1,200}", name, re.ASCII):
                raise NeedstreamError(
                    f"{name!r} is not a valid prefix (--topic-prefix) or posts_topic (--posts-topic). "
                    "Use letters, digits, '.', '_' and '-'."
                )
        if not all(re.fullmatch(r"[^\s/@]+:\d{1,5}", server) for server in self._addresses):
            raise NeedstreamError("servers (--kafka) must be HOST:PORT, or a comma-separated list of them.")
        if bool(self.user) != bool(self.password):
            raise NeedstreamError(
                "Set both user (--kafka-user) and password (--kafka-password, NEEDSTREAM_KAFKA_PASSWORD)."
            )
        if self.mechanism not in SASL_MECHANISMS:
            raise NeedstreamError(
                f"mechanism (--kafka-mechanism) is {self.mechanism!r}. Use one of {', '.join(SASL_MECHANISMS)}."
            )

    def get_topic_name(self, name: str) -> str:
        """Return the full name for the short `name`: 'intents' -> 'needstream.intents'."""
        return self.posts_topic if name == "posts" and self.posts_topic else f"{self.prefix}.{name}"

    def get_group_id(self, role: str) -> str:
        return f"{self.prefix}.{role}"

    def get_client_options(self) -> dict[str, Any]:
        """Return the keyword arguments that the clients of both kafka-python and aiokafka accept."""
        # A password or a certificate enables TLS, unless `tls` is False.
        use_tls = bool(self.user or self.ca_file or self.cert_file) if self.tls is None else self.tls
        options: dict[str, Any] = {
            "bootstrap_servers": self._addresses,
            "client_id": "needstream",
            "security_protocol": ("SASL_" if self.user else "") + ("SSL" if use_tls else "PLAINTEXT"),
            "ssl_context": self._create_tls_context() if use_tls else None,
        }
        if self.user:
            options |= {
                "sasl_mechanism": self.mechanism,
                "sasl_plain_username": self.user,
                "sasl_plain_password": self.password,
            }
        return options

    @property
    def bootstrap_servers(self) -> str:
        """`servers` in the form that Kafka's command-line tools accept."""
        return ",".join(self._addresses)

    @property
    def _addresses(self) -> list[str]:
        return [server.strip().removeprefix("kafka://") for server in self.servers.split(",")]

    def _create_tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            files = ", ".join(str(file) for file in (self.ca_file, self.cert_file, self.key_file) if file)
            raise NeedstreamError(f"Cannot load Kafka's TLS files ({files}): {error}") from error
        return context


@dataclass(frozen=True)
class ServiceSettings:
    """The monitoring and shutdown of a worker or scorer.

    Attributes:
        metrics_host: The address on which /metrics, /healthz and /readyz are served.
        metrics_port: Their port. None means the role's default port, or a free one if that is in use.
        session_seconds: The consumer group's session timeout.
        stall_seconds: The time without progress after which /healthz fails.
        stopping: Set this event to stop an agent that runs in a thread, as SIGTERM would.

    Examples:
        >>> settings = needstream.ServiceSettings(metrics_port=9500)
        >>> settings.metrics_host, settings.stopping.is_set()
        ('127.0.0.1', False)
    """

    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    session_seconds: float = 15
    stall_seconds: float = 120
    stopping: threading.Event = field(default_factory=threading.Event, repr=False)


@dataclass(frozen=True)
class ClosingSettings:
    """When a worker closes months and compacts late posts.

    Attributes:
        grace_hours: How far event time must pass the end of a month before the month closes.
        quiet_seconds: The time after which a drained partition is idle. If all are idle, every past month closes.
        revise_seconds: The interval between compactions while posts keep arriving and no month closes.

    Examples:
        >>> needstream.ClosingSettings(grace_hours=6)
        ClosingSettings(grace_hours=6, quiet_seconds=10, revise_seconds=60)
    """

    grace_hours: float = 48
    quiet_seconds: float = 10
    revise_seconds: float = 60
