"""Low-level kafka-python calls: connecting a client, retrying a request, and raw metadata and fetch requests."""

import logging
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import BufferingHandler
from typing import Any

from kafka import errors
from kafka.protocol.consumer import FetchRequest
from kafka.record import MemoryRecords
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from needstream.core.errors import ServiceUnavailableError
from needstream.streaming.settings import KafkaSettings

CONNECT_TIMEOUT_MS = 5_000
# A broker returns these briefly after it starts, and after a topic is created.
_TRANSIENT_ERRORS = (
    errors.CoordinatorLoadInProgressError,
    errors.CoordinatorNotAvailableError,
    errors.NotCoordinatorError,
    errors.LeaderNotAvailableError,
    errors.UnknownTopicOrPartitionError,
)


def connect_client(settings: KafkaSettings, client_class: Any, **options: Any) -> Any:
    """Return a connected `client_class`. Raise ServiceUnavailableError with the cause of a failure."""
    options = settings.get_client_options() | options
    try:
        return _bootstrap_client(settings, client_class, options)
    except ServiceUnavailableError:
        # kafka-python spends its whole timeout on one server that accepts the connection and never responds.
        servers = options["bootstrap_servers"]
        for server in servers if len(servers) > 1 else ():
            with suppress(ServiceUnavailableError):
                return _bootstrap_client(settings, client_class, options | {"bootstrap_servers": [server]})
        raise


def _bootstrap_client(settings: KafkaSettings, client_class: Any, options: dict[str, Any]) -> Any:
    # kafka-python logs why each attempt failed, and raises only a timeout.
    attempts, log = BufferingHandler(1000), logging.getLogger("kafka.net.manager")
    log.addHandler(attempts)
    try:
        return client_class(bootstrap_timeout_ms=CONNECT_TIMEOUT_MS, reconnect_backoff_max_ms=1000, **options)
    except errors.KafkaError as error:
        causes = [
            argument for record in attempts.buffer for argument in record.args or () if isinstance(argument, Exception)
        ]
        # It also drops a broker error that arrives with the disconnect, so prefer any other cause.
        cause = min(map(str, causes or [error]), key=lambda text: "socket disconnected" in text)
        credential_flags = "--kafka-user, --kafka-password or --kafka-mechanism" if settings.user else "or --kafka-user"
        raise ServiceUnavailableError(
            "kafka",
            f"Cannot connect to Kafka at {settings.servers}: {cause}. "
            f"Check --kafka, --kafka-tls, --kafka-ca-file, {credential_flags}.",
        ) from error
    finally:
        log.removeHandler(attempts)


def retry_transient_errors(request: Callable[..., Any], *arguments: object) -> Any:
    """Return `request(*arguments)`, retrying for about 15 s while a leader or coordinator is not available."""
    retrying = Retrying(
        retry=retry_if_exception_type(_TRANSIENT_ERRORS),
        stop=stop_after_attempt(61),
        wait=wait_fixed(0.25),
        reraise=True,
    )
    return retrying(request, *arguments)


def describe_topic(admin: Any, name: str) -> Any:
    (description,) = admin.describe_topics([name])
    if description["error_code"] == errors.UnknownTopicOrPartitionError.errno:
        raise ServiceUnavailableError("kafka", f"Kafka has no topic {name}. A worker creates it when it starts.")
    if description["error_code"]:
        raise errors.for_code(description["error_code"])(name)
    return description


def fetch_batch(admin: Any, name: str, partition: int, offset: int) -> tuple[Any, int]:
    """Return the first record batch from `offset` on, or None, and the high watermark, or -1 if out of range.

    This is one request, because a KafkaConsumer may answer from data that it prefetched before a truncation.
    """
    leaders = {entry["partition_index"]: entry["leader_id"] for entry in describe_topic(admin, name)["partitions"]}
    if leaders.get(partition, -1) < 0:
        raise errors.LeaderNotAvailableError(f"{name}/{partition}")
    fetch_topic = FetchRequest.FetchTopic
    fetch_partition = fetch_topic.FetchPartition(partition=partition, fetch_offset=offset, partition_max_bytes=1)
    request = FetchRequest(
        max_wait_ms=0,
        min_bytes=0,
        max_bytes=1,  # Kafka returns the first batch whole, whatever the limit
        topics=[fetch_topic(topic=name, partitions=[fetch_partition])],
        forgotten_topics_data=[],
        max_version=12,  # later versions identify topics by id
    )
    manager = admin._manager

    async def send_request() -> Any:
        return await manager.send(request, node_id=leaders[partition])

    (response,) = manager.run(send_request).responses[0].partitions
    if response.error_code == errors.OffsetOutOfRangeError.errno:
        return None, -1
    if response.error_code:
        raise errors.for_code(response.error_code)(f"{name}/{partition}")
    return MemoryRecords(response.records or b"").next_batch(), response.high_watermark
