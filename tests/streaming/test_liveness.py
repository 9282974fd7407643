"""The liveness probe passes during long computations and fails during a deadlock."""

import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from prometheus_client import REGISTRY

from deploy.services import find_free_port, wait_until
from needstream.core.errors import ServiceUnavailableError
from needstream.streaming import metrics
from needstream.streaming.agent import handle_sequentially
from needstream.streaming.health import CpuActivity, Health
from needstream.streaming.metrics_server import resolve_listen_address, serve_metrics
from needstream.streaming.service import PeriodicTask, Service
from needstream.streaming.settings import ServiceSettings
from tests.chaos.processes import probe

STALL_SECONDS = 2


def compute_until(condition):
    while not condition():
        sum(range(10_000))


def start_service(stream, phase, operation):
    """Run `operation` in the given phase of a service, and return the service's metrics port once it has begun."""
    started = threading.Event()

    def run_operation(current_phase):
        if current_phase == phase:
            started.set()
            operation()

    def run_service(settings):
        service = Service("reader", "posts", stream.kafka, settings, 0)
        run_operation("startup")
        task = PeriodicTask(lambda: service.partitions and run_operation("periodic task"))
        service.run(handle_sequentially(lambda batch: run_operation("round") if batch.records else None), [task])

    stream.send_messages([(b"key", b"value")])
    port = stream.start_agent(run_service, stall_seconds=STALL_SECONDS).settings.metrics_port
    assert started.wait(120)
    return port


@pytest.mark.parametrize("phase", ["startup", "round", "periodic task"])
def test_liveness_passes_during_computation_and_fails_during_deadlock(stream, phase):
    computed, released = threading.Event(), threading.Event()
    port = start_service(stream, phase, lambda: (compute_until(computed.is_set), released.wait()))
    try:
        time.sleep(STALL_SECONDS + 1)
        assert probe(port, "/healthz") == (200, "ok\n")
        computed.set()
        wait_until(lambda: probe(port, "/healthz")[1].startswith("stalled for"), "a failed liveness probe", 30)
    finally:
        computed.set()
        released.set()
    wait_until(lambda: probe(port, "/readyz")[0] == 200, "readiness", 60)


@pytest.mark.parametrize(
    ("thread_seconds", "process_seconds", "expected"),
    [(6, 10, None), (0, 100, None), (0.1, 10, "stalled for 200 s")],
    ids=["throttled thread", "native thread pool", "polling thread"],
)
def test_liveness_depends_on_cpu_utilization(monkeypatch, thread_seconds, process_seconds, expected):
    clocks = {"wall": 0, "thread": 0, "process": 0}
    monkeypatch.setattr(CpuActivity, "_get_thread_seconds", lambda _: clocks["thread"])
    monkeypatch.setattr(time, "process_time", lambda: clocks["process"])
    health = Health(120, lambda: clocks["wall"])
    with health.track_activity():
        clocks.update(wall=200, thread=thread_seconds, process=process_seconds)
        assert health.get_liveness_failure() == expected


def test_progress_metric_starts_at_process_start():
    metrics.LAST_PROGRESS.set(0)
    Health(60)
    assert REGISTRY.get_sample_value("needstream_last_progress_timestamp_seconds") == pytest.approx(time.time(), abs=60)


def test_outage_is_cleared_when_retry_raises_another_error(stream, caplog):
    errors = [LookupError(), ServiceUnavailableError("redis", "Redis timed out.")]

    def raise_next_error():
        raise errors.pop()

    service = Service("reader", "posts", stream.kafka, ServiceSettings(metrics_port=0), 0)
    with suppress(LookupError):
        service.retry_with_backoff(raise_next_error)
    service.publisher.close()
    service.broker.close()
    assert service.health.get_readiness_failure() == "starting"
    assert "Redis timed out. Retrying until it succeeds." in caplog.messages


@pytest.mark.parametrize("role", ["worker", "scorer"])
def test_startup_probe_does_not_require_readiness(role):
    manifest = yaml.safe_load((Path(__file__).parents[2] / "deploy" / "kubernetes" / f"{role}.yaml").read_text())
    assert manifest["spec"]["template"]["spec"]["containers"][0]["startupProbe"]["httpGet"]["path"] == "/healthz"


def has_ipv6_loopback():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.skipif(not has_ipv6_loopback(), reason="the host has no IPv6 loopback address")
@pytest.mark.parametrize(
    ("host", "url_host"), [("::1", "[::1]"), ("[::1]", "[::1]"), ("::ffff:127.0.0.1", "127.0.0.1")]
)
def test_metrics_server_listens_on_ipv6_address(host, url_host):
    port = serve_metrics(Health(60), host, find_free_port(), 0)
    with build_opener(ProxyHandler({})).open(f"http://{url_host}:{port}/healthz") as response:
        assert response.read() == b"ok\n"


@pytest.mark.parametrize(
    ("has_ipv6", "expected"), [(True, (socket.AF_INET6, "::")), (False, (socket.AF_INET, "0.0.0.0"))]
)
def test_wildcard_address_falls_back_to_ipv4(monkeypatch, has_ipv6, expected):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: has_ipv6)
    assert resolve_listen_address("::") == expected
