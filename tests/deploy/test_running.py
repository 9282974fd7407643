"""The compose file's services as plain processes: monitored by Prometheus, backed up, emptied and restored."""

import json
import re
import subprocess
from contextlib import ExitStack

import pytest
import redis

from deploy.services import wait_until
from needstream.aggregates.catalog import read_catalog
from needstream.core.errors import NeedstreamError
from needstream.store.connection import open_store
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.sending import send_posts
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.status import read_status
from needstream.streaming.tailing import tail_topic
from tests.chaos.system import is_settled
from tests.deploy.compose import ROOT, Compose
from tests.upkeep.stores import dump_store, generate_posts, get_marker, read_examples, read_table_digests

POSTS = generate_posts(400, 12)


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    compose = Compose(tmp_path_factory.mktemp("compose"))
    with ExitStack() as stack:
        monkeypatch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in compose.variables.items():
            monkeypatch.setenv(name, value)
        for stage in ((compose.kafka, compose.redis, compose.prometheus), (compose.worker, compose.scorer)):
            for server in stage:
                stack.callback(server.launch().kill)
            for server in stage:
                server.start()
        send_posts(POSTS, compose.kafka_settings)
        wait_until_settled(compose)
        yield compose


def wait_until_settled(system):
    def get_settled_status():
        for agent in (system.worker, system.scorer):
            assert agent.is_running, agent.log
        status = read_status(system.redis.url, system.kafka_settings)
        return is_settled(status) and status

    return wait_until(get_settled_status, "the agents to catch up", seconds=600)  # the first run compiles kernels


def connect_redis(system):
    return redis.from_url(system.redis.url, password=system.variables["NEEDSTREAM_REDIS_PASSWORD"])


def test_servers_refuse_clients_without_password(system):
    with pytest.raises(redis.AuthenticationError):
        redis.from_url(system.redis.url).ping()
    for address in (system.kafka.address, system.internal_kafka_address):
        with pytest.raises(NeedstreamError), KafkaClient(KafkaSettings(address)) as broker:
            broker.get_topic_state("posts")


def test_prometheus_has_data_for_every_panel_and_rule_and_no_alert_fires(system):
    prometheus = system.prometheus
    wait_until(lambda: prometheus.query_values('sum(needstream_posts_total{outcome="accepted"})') == [POSTS.height])
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    for query in (target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]):
        wait_until(lambda query=query: prometheus.query_values(query), query, seconds=60)
    (group,) = prometheus.query_api("rules")["groups"]
    for rule in group["rules"]:
        assert rule["health"] == "ok" and rule.get("state") != "firing", rule
        for selector in re.findall(r"\b(?:needstream_\w+|topic:[\w:]+|process_\w+|up\b)(?:\{.*?\})?", rule["query"]):
            wait_until(lambda selector=selector: prometheus.query_values(selector), selector, seconds=60)
    assert [subprocess.run(agent.check).returncode for agent in (system.worker, system.scorer)] == [0, 0]
    assert all(json.loads(line)["level"] for line in system.worker.log.splitlines())


def test_restored_backup_catches_up_with_later_posts_and_erasures(system, tmp_path, run_cli):
    kafka, store = system.kafka_settings, open_store(system.redis.url)
    flags, quoted = ["--workspace", system.redis.url], read_examples(store)[0].post
    run_cli("export", tmp_path / "backup", *flags)
    send_posts(POSTS[:5].with_columns(id="later-" + POSTS["id"][:5], text=POSTS["text"][-5:] + " Again."), kafka)
    author = POSTS.filter(id=quoted)["author"][0]
    run_cli("erase", "--author", author, "--kafka", kafka.servers, *flags)
    assert not any(author.encode() in record.key + record.value for record in tail_topic(kafka, "erasures"))
    accounts, tables = wait_until_settled(system).accounts, read_table_digests(store)

    assert (system.worker.stop(), system.scorer.stop()) == (0, 0)
    wait_until(lambda: system.prometheus.query_values('ALERTS{alertname="NeedstreamWorkerDown"}'))
    assert subprocess.run(system.worker.check, stderr=subprocess.DEVNULL).returncode
    system.redis.restart()
    assert wait_until(lambda: is_redis_ready(system)) and read_table_digests(open_store(system.redis.url)) == tables
    connect_redis(system).flushall()
    run_cli("import", tmp_path / "backup", *flags)
    store = open_store(system.redis.url)
    assert quoted in {example.post for example in read_examples(store)}
    system.worker.start()
    wait_until(lambda: read_catalog(store).accounts == accounts)
    assert read_table_digests(store) == tables
    wait_until(lambda: quoted not in {example.post for example in read_examples(store)})
    assert get_marker(quoted) not in dump_store(store)


def is_redis_ready(system):
    try:
        return connect_redis(system).ping()
    except redis.BusyLoadingError:
        return False
