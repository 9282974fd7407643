"""The consumer loop, retries and health checks, with trivial handlers."""

import asyncio
import threading
import time
from contextlib import closing

import pytest
from kafka import KafkaProducer

from deploy.services import wait_until
from needstream.core.errors import ServiceUnavailableError
from needstream.streaming.agent import handle_sequentially
from needstream.streaming.health import Health
from needstream.streaming.publisher import Publisher
from needstream.streaming.service import Service, ShutdownRequested
from needstream.streaming.settings import ServiceSettings
from tests.chaos.processes import probe


def build_messages(count):
    return [(b"key", b"%d" % number) for number in range(count)]


def start_consumer(stream, handle, **options):
    def run(settings):
        service = Service("reader", "posts", stream.kafka, settings, 0)
        service.run(handle_sequentially(lambda batch: handle(service, batch)))

    return stream.start_agent(run, **options)


def test_handler_error_stops_process_without_losing_messages(stream):
    received = []

    def raise_on_records(service, batch):
        if batch.records:
            raise ValueError("handler error")

    stream.send_messages(build_messages(10))
    assert start_consumer(stream, raise_on_records).wait_for_failure() == "handler error"
    reader = start_consumer(
        stream, lambda service, batch: received.extend(int(record.value) for record in batch.records)
    )
    wait_until(lambda: len(received) >= 10)
    reader.stop()
    assert received == list(range(10))
    assert not any(stream.broker.get_lag("reader", "posts").values())


def test_outage_pauses_fetching_and_fails_readiness_but_not_liveness(stream):
    recovered, attempts, received = threading.Event(), [], []

    def write_to_store(batch):
        if batch.records and not recovered.is_set():
            attempts.append(batch)
            raise ServiceUnavailableError("redis", "Redis is unavailable.")
        received.extend(batch.records)

    stream.send_messages(build_messages(1))
    port = start_consumer(
        stream, lambda service, batch: service.retry_with_backoff(write_to_store, batch)
    ).settings.metrics_port
    wait_until(lambda: attempts)
    stream.send_messages(build_messages(500))
    wait_until(lambda: len(attempts) >= 3)
    assert probe(port, "/readyz") == (503, "waiting for redis\n")
    assert probe(port, "/healthz")[0] == 200
    assert all(batch is attempts[0] for batch in attempts)
    recovered.set()
    wait_until(lambda: len(received) == 501 and probe(port, "/readyz")[0] == 200)


def test_backoff_doubles_to_3_seconds_and_ends_on_shutdown(stream, monkeypatch):
    service, delays = Service("reader", "posts", stream.kafka, ServiceSettings(metrics_port=0), 0), []

    def record_delay(seconds):
        delays.append(seconds)
        return len(delays) == 6

    def raise_outage():
        raise ServiceUnavailableError("redis", "Redis is unavailable.")

    monkeypatch.setattr(service.stopping, "wait", record_delay)
    with closing(service.publisher), service.broker, pytest.raises(ShutdownRequested):
        service.retry_with_backoff(raise_outage)
    assert delays == pytest.approx([0.2, 0.4, 0.8, 1.6, 3, 3])


def test_blocked_handler_fails_liveness(stream):
    released = threading.Event()

    def block_on_records(service, batch):
        if batch.records:
            released.wait()

    port = start_consumer(stream, block_on_records, stall_seconds=3).settings.metrics_port
    try:
        wait_until(lambda: probe(port, "/readyz")[0] == 200)
        stream.send_messages(build_messages(1))
        wait_until(lambda: probe(port, "/healthz")[1].startswith("stalled") and probe(port, "/readyz")[0] == 503)
    finally:
        released.set()
    wait_until(lambda: probe(port, "/healthz")[0] == 200)


def test_waiting_time_does_not_reduce_batch_size(stream, monkeypatch):
    monkeypatch.setattr("needstream.streaming.consumer.TARGET_ROUND_SECONDS", 0.5)
    sizes = []

    def sleep_on_records(service, batch):
        if batch.records:
            time.sleep(0.6)
            sizes.append(len(batch.records))

    stream.send_messages(build_messages(1500))
    start_consumer(stream, sleep_on_records)
    wait_until(lambda: sum(sizes) == 1500)
    assert max(sizes) > sizes[0]


def test_publishing_again_starts_no_second_sender(stream):
    publisher = Publisher(stream.kafka)
    for _ in range(3):
        publisher.publish("intents", build_messages(5))
    senders = [task for task in asyncio.all_tasks(publisher._loop) if "_sender_routine" in repr(task.get_coro())]
    publisher.close()
    assert (len(senders), len(stream.read_messages("intents"))) == (1, 15)


def test_aborted_records_are_skipped_and_leave_no_lag(stream):
    producer = KafkaProducer(bootstrap_servers=stream.kafka.servers, transactional_id=stream.kafka.prefix)
    producer.init_transactions()
    for value, end in [(b"kept", "commit"), (b"aborted", "abort"), (b"kept too", "commit"), (b"aborted", "abort")]:
        producer.begin_transaction()
        producer.send(stream.kafka.get_topic_name("posts"), value, partition=0).get()
        getattr(producer, f"{end}_transaction")()
    producer.close()
    received = []
    start_consumer(stream, lambda service, batch: received.extend(record.value for record in batch.records))
    wait_until(lambda: stream.broker.get_committed_offsets("reader", "posts").get(0) == 8)
    assert received == [b"kept", b"kept too"]


def test_consumer_reads_compressed_topics(stream):
    received, name = [], stream.kafka.get_topic_name("posts")
    start_consumer(stream, lambda service, batch: received.extend(record.value for record in batch.records))
    for count, codec in enumerate(["snappy", "lz4", "zstd"], 1):
        stream.configure_topic("posts", {"compression.type": codec})
        stream.send_messages([(b"key", codec.encode())])
        wait_until(lambda count=count: len(received) == count, f"{codec} on {name}")
    assert received == [b"snappy", b"lz4", b"zstd"]


def test_success_of_one_caller_does_not_hide_outage_of_another():
    now = [0]
    health = Health(60, lambda: now[0])
    health.phase = None
    health.report("append", ServiceUnavailableError("redis", "Redis is out of memory."))
    health.report("ping", None)
    now[0] = 1000
    assert (health.get_liveness_failure(), health.get_readiness_failure()) == (None, "waiting for redis")
    health.report("append", None)
    assert (health.get_liveness_failure(), health.get_readiness_failure()) == (None, None)
    now[0] = 1061
    assert health.get_liveness_failure() == health.get_readiness_failure() == "stalled for 61 s"
