"""Option groups for the commands that connect to Kafka and for the long-running services."""

import logging
from functools import wraps
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from needstream.cli.options import Command, create_option_group
from needstream.core.errors import NeedstreamError
from needstream.streaming.settings import SASL_MECHANISMS, KafkaSettings, ServiceSettings

DEFAULT_REDIS = "redis://127.0.0.1:6379"
RedisOption = Annotated[str, Option("--workspace", metavar="URL", help="The redis:// URL of the workspace.")]


def _build_kafka_settings(
    servers: Annotated[
        str, Option("--kafka", metavar="HOST:PORT,...", help="Kafka's bootstrap servers.")
    ] = KafkaSettings.servers,
    prefix: Annotated[
        str, Option("--topic-prefix", help="The prefix of every topic and consumer group.")
    ] = KafkaSettings.prefix,
    posts_topic: Annotated[str | None, Option("--posts-topic", help="A topic to use instead of PREFIX.posts.")] = None,
    partitions: Annotated[
        int, Option("--partitions", min=1, help="Partitions per new topic.")
    ] = KafkaSettings.partitions,
    replicas: Annotated[
        int | None, Option("--replicas", min=1, help="Replicas per new topic.  [default: 3, at most the broker count]")
    ] = None,
    user: Annotated[str | None, Option("--kafka-user", help="The SASL user name. Implies TLS.")] = None,
    password: Annotated[
        str | None, Option("--kafka-password", help="Prefer NEEDSTREAM_KAFKA_PASSWORD.", show_default=False)
    ] = None,
    mechanism: Annotated[str, Option("--kafka-mechanism", help=", ".join(SASL_MECHANISMS))] = KafkaSettings.mechanism,
    tls: Annotated[
        bool | None, Option("--kafka-tls/--no-kafka-tls", help="[default: on with a user or a certificate]")
    ] = None,
    ca_file: Annotated[
        Path | None, Option("--kafka-ca-file", help="CA certificates to trust instead of the system's.")
    ] = None,
    cert_file: Annotated[Path | None, Option("--kafka-cert-file", help="A client certificate, in PEM.")] = None,
    key_file: Annotated[Path | None, Option("--kafka-key-file", help="The client certificate's private key.")] = None,
) -> KafkaSettings:
    return KafkaSettings(**locals())


def _build_service_settings(
    metrics_host: Annotated[
        str, Option("--metrics-host", help="The bind address of /metrics, /healthz and /readyz.")
    ] = ServiceSettings.metrics_host,
    metrics_port: Annotated[
        int | None,
        Option("--metrics-port", min=0, max=65535, help="[default: worker 9464, scorer 9465; any free port if in use]"),
    ] = None,
    session_seconds: Annotated[
        float, Option("--session-seconds", min=3, help="The session timeout, after which partitions are reassigned.")
    ] = ServiceSettings.session_seconds,
    stall_seconds: Annotated[
        float, Option("--stall-seconds", min=3, help="/healthz fails after this long without progress on pending work.")
    ] = ServiceSettings.stall_seconds,
    log_json: Annotated[bool, Option("--log-json", help="Log one JSON object per line.")] = False,
    log_clients: Annotated[bool, Option("--log-clients", help="Add Faust's and the Kafka clients' own logs.")] = False,
) -> ServiceSettings:
    from needstream.streaming.logs import start_logging

    start_logging(log_json, log_clients)
    return ServiceSettings(metrics_host, metrics_port, session_seconds, stall_seconds)


# For a command with the parameter `kafka: KafkaSettings`.
with_kafka_options = create_option_group("kafka", _build_kafka_settings)


def with_service_options(command: Command) -> Command:
    """Decorate a command that has the parameter `service: ServiceSettings`, and log the error that ends it."""

    @wraps(command)
    def run_with_error_logging(**values: object) -> None:
        try:
            command(**values)
        except Exception as error:
            is_user_error = isinstance(error, NeedstreamError)
            message = error if is_user_error else "Stopped by an unexpected error."
            logging.getLogger("needstream").error(message, exc_info=not is_user_error)
            raise Exit(1) from None

    return create_option_group("service", _build_service_settings)(run_with_error_logging)
