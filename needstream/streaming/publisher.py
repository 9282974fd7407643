"""Publishes messages in batches, and waits for Kafka's acknowledgement."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError
from aiokafka.partitioner import murmur2
from aiokafka.protocol.metadata import MetadataRequest

from needstream.core.errors import ServiceUnavailableError
from needstream.streaming.kafka_client import MessageTooLargeError
from needstream.streaming.settings import KafkaSettings

TIMEOUT_SECONDS = 30


class Publisher:
    """Thread-safe. Keys map to partitions as in Kafka's Java client."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._producer: Any = None
        self._connect_lock = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="publisher", daemon=True).start()

    def publish(self, topic: str, messages: Sequence[tuple[bytes, bytes | None]]) -> None:
        """Block until all in-sync replicas have `messages`. After a ServiceUnavailableError, some may be written."""
        if messages:
            asyncio.run_coroutine_threadsafe(
                self._publish(self._settings.get_topic_name(topic), messages), self._loop
            ).result()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._disconnect(self._producer), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _publish(self, topic: str, messages: Sequence[tuple[bytes, bytes | None]]) -> None:
        producer = None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                async with self._connect_lock:
                    if (producer := self._producer) is None:
                        options = {"acks": "all", "max_batch_size": 262_144, "request_timeout_ms": 10_000}
                        producer = self._producer = AIOKafkaProducer(**self._settings.get_client_options(), **options)
                        disable_topic_creation(producer.client)
                        await producer.start()  # once: each call adds a sender, and two wake each other for ever
                partition_count = len(await producer.partitions_for(topic))
                by_partition = defaultdict(list)
                for message in messages:
                    by_partition[(murmur2(message[0]) & 0x7FFFFFFF) % partition_count].append(message)
                await asyncio.gather(*(_send_to_partition(producer, topic, *item) for item in by_partition.items()))
        except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
            raise MessageTooLargeError(
                f"A message is too large for the topic {topic}. Raise its max.message.bytes."
            ) from error
        except (KafkaError, TimeoutError) as error:
            await self._disconnect(producer)
            raise ServiceUnavailableError(
                "kafka", f"Kafka did not acknowledge the messages for {topic}: {error!r}"
            ) from error

    async def _disconnect(self, producer: Any) -> None:
        """A producer that failed may hold batches for ever, so it is replaced."""
        if producer is not None and producer is self._producer:
            self._producer = None
            await asyncio.wait([asyncio.create_task(producer.stop())], timeout=2)


def disable_topic_creation(client: Any) -> None:
    """Prevent an AIOKafkaClient's metadata requests from creating topics. aiokafka 0.14 has no option for it."""
    get_connection = client._get_conn

    def send_request(send: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(request, MetadataRequest):
            request._allow_auto_topic_creation = False
        return send(request, *args, **kwargs)

    async def get_patched_connection(*args: Any, **kwargs: Any) -> Any:
        connection = await get_connection(*args, **kwargs)
        if connection is not None and not isinstance(connection.send, partial):
            connection.send = partial(send_request, connection.send)
        return connection

    client._get_conn = get_patched_connection


async def _send_to_partition(
    producer: Any, topic: str, partition: int, messages: list[tuple[bytes, bytes | None]]
) -> None:
    batch = producer.create_batch()
    for key, value in messages:
        while batch.append(key=key, value=value, timestamp=None) is None:  # an empty batch takes any size
            await (await producer.send_batch(batch, topic, partition=partition))
            batch = producer.create_batch()
    await (await producer.send_batch(batch, topic, partition=partition))
