"""The binding between a deployment's topics and its store, on real servers."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from deploy.services import wait_until
from needstream.core.errors import NeedstreamError
from needstream.store.connection import open_store
from needstream.store.keys import DEPLOYMENT_KEY, STORE_ID_KEY
from needstream.store.settings import Models
from needstream.streaming.deployment import Binding, read_deployment
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.runtime_state import WorkerRuntimeState
from needstream.streaming.scorer import run_scorer
from needstream.streaming.settings import ClosingSettings
from needstream.streaming.status import read_status
from needstream.streaming.worker import run_worker
from needstream.upkeep.copying import copy_workspace

POST = b"key", json.dumps({"id": "1", "date": "2020-03-04", "text": "I like the wide handle."}).encode()


@pytest.fixture
def create_binding(stream):
    """Return a factory of bindings that differ from the stream's own by `workspace` or by KafkaSettings fields."""
    with ExitStack() as stack:

        def create(workspace=stream.workspace, **kafka_fields):
            broker = stack.enter_context(KafkaClient(replace(stream.kafka, **kafka_fields)))
            return Binding(broker, stack.enter_context(closing(open_store(workspace))), reads_posts=True)

        yield create


def delete_topics(stream, *topics):
    names = [stream.kafka.get_topic_name(topic) for topic in topics]
    stream.admin.delete_topics(names)
    wait_until(lambda: set(names).isdisjoint(stream.admin.list_topics()))


def fill_store(stream):
    stream.send_messages([POST])
    worker = stream.start_worker()
    stream.wait_until_read(1)
    return worker


def test_second_store_is_refused_and_left_empty(stream, create_binding):
    create_binding().bind_store()
    other = create_binding(f"{stream.workspace}-other")
    for operation in (other.bind_store, other.verify_pairing, other.require_deployment):
        with pytest.raises(NeedstreamError, match=f"bound to the store at .*prefix={stream.kafka.prefix}, not to"):
            operation()
    assert open_store(f"{stream.workspace}-other").list_keys("") == []


def test_second_prefix_or_posts_topic_is_refused(stream, create_binding):
    create_binding().bind_store()
    prefix = stream.kafka.prefix
    with pytest.raises(NeedstreamError, match=f"--topic-prefix {prefix}, not {prefix}-other"):
        create_binding(prefix=f"{prefix}-other").bind_store()
    with pytest.raises(NeedstreamError, match=f"Pass --posts-topic {prefix}.posts"):
        create_binding(posts_topic="reviews").bind_store()
    assert not [name for name in stream.admin.list_topics() if name.startswith(f"{prefix}-other")]


@pytest.mark.parametrize(("suffixes", "expected_bound_count"), [(["", "", ""], 3), (["-a", "-b", "-c"], 1)])
def test_racing_first_starts_agree(stream, create_binding, suffixes, expected_bound_count):
    bindings = [create_binding(stream.workspace + suffix) for suffix in suffixes]
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(binding.bind_store) for binding in bindings]
    secrets = [future.result().secret for future in futures if not future.exception()]
    assert (len(secrets), len(set(secrets))) == (expected_bound_count, 1)
    assert all("are bound to the store" in str(future.exception()) for future in futures if future.exception())


def test_secret_survives_emptied_redis(stream, create_binding):
    secret = create_binding().bind_store().secret
    stream.flush_redis()
    assert create_binding().verify_pairing().secret == secret
    assert stream.store.list_keys("") == []
    assert create_binding().bind_store().secret == read_deployment(stream.store).secret == secret


def test_same_store_is_accepted_under_another_host_name(stream, create_binding):
    secret = create_binding().bind_store().secret
    for _ in range(2):  # the second time, only the recorded address identifies the emptied store
        alias = open_store(stream.workspace)
        alias.location = "redis://alias.invalid:6379"  # a label only: the connection is still the test server's
        assert Binding(stream.broker, alias).bind_store().secret == secret
        stream.flush_redis()
    assert create_binding().bind_store().secret == secret


def test_loopback_address_on_another_host_is_refused(create_binding, stream, monkeypatch):
    create_binding().bind_store()
    stream.flush_redis()
    monkeypatch.setattr("socket.gethostname", lambda: "second-host")
    with pytest.raises(NeedstreamError, match="are bound to the store"):
        create_binding().bind_store()


def test_bind_command_moves_to_empty_store(stream, create_binding, run_cli):
    running = create_binding()
    secret = running.bind_store().secret
    run_cli("bind", *stream.flags, "--workspace", f"{stream.workspace}-new")
    assert create_binding(f"{stream.workspace}-new").bind_store().secret == secret
    for binding in (running, create_binding()):
        with pytest.raises(NeedstreamError, match="-new, not to"):
            binding.bind_store()


@pytest.mark.parametrize("option", ["force", "accept_new_kafka"])
def test_new_kafka_is_refused_until_accepted(stream, create_binding, option):
    secret = create_binding().bind_store().secret
    delete_topics(stream, "deployment", "erasures")
    with pytest.raises(NeedstreamError, match="in another Kafka"):
        create_binding().bind_store()
    assert create_binding().bind_store(**{option: True}).secret == secret


def test_store_of_release_0_1_0_is_bound_on_upgrade(stream, create_binding):
    fill_store(stream).stop()
    delete_topics(stream, "deployment")
    stream.store.delete([DEPLOYMENT_KEY, STORE_ID_KEY])
    with pytest.raises(NeedstreamError, match=f"bound to --topic-prefix {stream.kafka.prefix},"):
        create_binding(prefix=f"{stream.kafka.prefix}-other").require_deployment()
    with pytest.raises(NeedstreamError, match="which its workers have filled"):
        create_binding(f"{stream.workspace}-other").require_deployment()
    assert create_binding().bind_store() == read_deployment(stream.store)


def test_agents_and_status_refuse_second_store(stream, create_binding):
    create_binding().bind_store()
    other = f"{stream.workspace}-other"
    worker = stream.start_agent(lambda settings: run_worker(other, stream.kafka, settings, ClosingSettings(), Models()))
    scorer = stream.start_agent(lambda settings: run_scorer(other, stream.kafka, settings))
    assert "are bound to the store" in str(worker.future.exception(60))
    assert "are bound to the store" in str(scorer.future.exception(60))
    with pytest.raises(NeedstreamError, match="are bound to the store"):
        read_status(other, stream.kafka)


def test_active_and_standby_workers_stop_when_deployment_moves(stream, monkeypatch):
    workers = [stream.start_worker() for _ in range(stream.kafka.partitions + 1)]
    stream.wait_for_status(lambda status: status.workers == len(workers))
    # As if the workers were paused for longer than their session timeout.
    monkeypatch.setattr(stream.broker, "count_group_members", lambda role: 0)
    # Otherwise the standby would inherit a partition from a worker that stops, and notice on its first batch.
    monkeypatch.setattr(WorkerRuntimeState, "refresh", lambda self: None)
    with closing(open_store(f"{stream.workspace}-new")) as new_store:
        Binding(stream.broker, new_store, reads_posts=True).bind_store(force=True)
    for worker in workers:
        assert "-new, not to" in str(worker.future.exception(120))


def test_imported_copy_replaces_store_once_workers_have_stopped(stream, create_binding, tmp_path):
    worker, scorer, restored = fill_store(stream), stream.start_scorer(), f"{stream.workspace}-restored"
    secret = read_deployment(stream.store).secret
    copy_workspace(stream.workspace, tmp_path / "backup")
    copy_workspace(tmp_path / "backup", restored)
    with pytest.raises(NeedstreamError, match="while their workers run"):
        create_binding(restored).bind_store()
    worker.stop()
    wait_until(lambda: not stream.broker.count_group_members("worker"))
    assert create_binding(restored).bind_store().secret == secret
    assert "-restored, not to" in str(scorer.future.exception(60))
    with pytest.raises(NeedstreamError, match="-restored, not to"):
        create_binding().bind_store()
