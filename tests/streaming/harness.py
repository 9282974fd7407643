"""Runs workers and scorers in threads of the test process, on real servers, so that the models are loaded once."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import redis
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType

from deploy.services import find_free_port, wait_until
from needstream.core.errors import ServiceUnavailableError
from needstream.store.connection import open_store
from needstream.store.settings import Models
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.scorer import run_scorer
from needstream.streaming.settings import ClosingSettings, KafkaSettings, ServiceSettings
from needstream.streaming.status import read_status
from needstream.streaming.tailing import tail_topic
from needstream.streaming.topics import Topic
from needstream.streaming.worker import run_worker
from tests.chaos.system import is_settled


class AgentThread:
    def __init__(self, pool, run, **settings):
        self.settings = ServiceSettings(metrics_port=find_free_port(), **settings)
        self.future = pool.submit(run, self.settings)

    def stop(self):
        self.settings.stopping.set()
        self.future.result(480)

    def wait_for_failure(self):
        return str(self.future.exception(480))


class Stream:
    """One deployment's topics, store and agents. Exiting the context stops the agents."""

    def __init__(self, address, prefix, workspace):
        self.kafka, self.workspace = KafkaSettings(address, prefix, partitions=2), workspace
        self.flags = ["--kafka", address, "--topic-prefix", prefix]
        self.store, self.broker = open_store(workspace), KafkaClient(self.kafka)
        self.admin = KafkaAdminClient(bootstrap_servers=address)
        self.broker.create_topics()
        self._pool, self._agents = ThreadPoolExecutor(8), []

    def start_agent(self, run, **settings):
        self._agents.append(AgentThread(self._pool, run, **settings))
        return self._agents[-1]

    def start_worker(self, closing=None, **options):
        closing = closing or ClosingSettings(quiet_seconds=0.5)
        return self.start_agent(
            lambda service: run_worker(self.workspace, self.kafka, service, closing, Models(), **options)
        )

    def start_scorer(self):
        return self.start_agent(lambda service: run_scorer(self.workspace, self.kafka, service))

    def send_messages(self, messages, topic="posts"):
        with self.broker.open_producer() as send:
            send(self.kafka.get_topic_name(topic), messages)

    def read_messages(self, topic):
        return [json.loads(record.value) for record in tail_topic(self.kafka, topic)]

    def wait_for_status(self, condition):
        """Return the first status that satisfies `condition`. Raise immediately if every agent has exited."""

        def get_matching_status():
            if all(agent.future.done() for agent in self._agents):
                raise RuntimeError(f"Every agent has ended: {self._agents[-1].future.exception()!r}")
            status = read_status(self.workspace, self.kafka)
            return condition(status) and status

        return wait_until(get_matching_status)

    def wait_until_read(self, count):
        return self.wait_for_status(
            lambda status: status.accounts.read >= count and not status.lag and not status.pending_segments
        )

    def wait_until_settled(self):
        return self.wait_for_status(is_settled)

    def recreate_topic(self, topic):
        name = self.kafka.get_topic_name(topic)
        self.admin.delete_topics([name])
        wait_until(lambda: name not in self.admin.list_topics())
        self.broker.create_topics()

    def configure_topic(self, topic, configs):
        resource = ConfigResource(ConfigResourceType.TOPIC, self.kafka.get_topic_name(topic), configs)
        self.admin.alter_configs([resource])
        wait_until(
            lambda: all(f"'{value}'" in str(self.admin.describe_configs([resource])) for value in configs.values())
        )

    def flush_redis(self):
        redis.from_url(self.workspace.partition("?")[0]).flushall()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for agent in self._agents:
            agent.settings.stopping.set()
        self._pool.shutdown()
        self.broker.close()
        self.admin.close()


def replace_logs(stream, server, messages_by_topic):
    """Restart the broker with other messages in partition 0, as after a truncation followed by new writes."""
    for topic, messages in messages_by_topic.items():
        stream.broker.create_topics([Topic(f"{topic}-replacement", 1)])
        stream.send_messages(messages, f"{topic}-replacement")
    server.kill()
    for topic in messages_by_topic:
        target, source = (
            server.directory / "data" / f"{stream.kafka.get_topic_name(topic)}{end}-0" for end in ("", "-replacement")
        )
        for path in target.glob("0*"):
            path.unlink()
        for path in source.glob("*.log"):
            shutil.copy(path, target)
    server.start()


def retry_on_outage(operation):
    def try_operation():
        with suppress(ServiceUnavailableError):
            return [operation()]

    return wait_until(try_operation)[0]
