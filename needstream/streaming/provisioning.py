"""Creates the missing topics, and validates and corrects the existing ones."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from kafka import errors
from kafka.admin import ConfigResource, ConfigResourceType

from needstream.core.errors import NeedstreamError
from needstream.streaming.kafka_requests import describe_topic
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.topics import RETENTION_KEYS, ConfigValue, Topic, format_alter_command, plan_configs

log = logging.getLogger(__name__)


class TopicProvisioner:
    """`admin` is a KafkaAdminClient. `has_keyless_record` takes the short name of a topic."""

    def __init__(self, settings: KafkaSettings, admin: Any, has_keyless_record: Callable[[str], bool]) -> None:
        self._settings, self._admin, self._has_keyless_record = settings, admin, has_keyless_record

    def provision_topics(self, topics: list[Topic]) -> None:
        existing = set(self._admin.list_topics())
        replicas = self._settings.replicas or min(3, len(self._admin.describe_cluster()["brokers"]))
        missing = {
            self._settings.get_topic_name(topic.name): {
                "num_partitions": topic.partitions or self._settings.partitions,
                "replication_factor": replicas,
                "configs": {"min.insync.replicas": str(max(1, replicas - 1)), **topic.effective_configs},
            }
            for topic in topics
            if self._settings.get_topic_name(topic.name) not in existing
        }
        for result in self._admin.create_topics(missing, raise_errors=False)["topics"] if missing else ():
            if result["error_code"] == errors.TopicAlreadyExistsError.errno:
                existing.add(result["name"])
            elif result["error_code"]:
                cause = result["error_message"] or errors.for_code(result["error_code"]).__name__
                raise NeedstreamError(f"Kafka refused to create the topic {result['name']}: {cause}")
        if missing:
            self._admin.wait_for_topics(list(missing), timeout_ms=60_000)
        for topic in topics:
            if self._settings.get_topic_name(topic.name) in existing:
                self._check_partition_count(topic)
                self._correct_configs(topic)

    def _check_partition_count(self, topic: Topic) -> None:
        name = self._settings.get_topic_name(topic.name)
        if topic.ordered and (partition_count := len(describe_topic(self._admin, name)["partitions"])) > 1:
            raise NeedstreamError(
                f"Topic {name} has {partition_count} partitions, but its messages need the order of one. Save them "
                f"with `needstream tail {topic.name} --from-start --until-end`, stop its producers, and run: "
                f"kafka-topics.sh --bootstrap-server {self._settings.bootstrap_servers} --delete --topic {name}\n"
                "Then repeat this command, which creates the topic, and produce the saved messages again."
            )

    def _correct_configs(self, topic: Topic) -> None:
        name = self._settings.get_topic_name(topic.name)
        if not topic.configs:
            return
        if not (actual := self._read_configs(name)):
            log.warning("Cannot check the retention of topic %s. Grant this user DescribeConfigs on it.", name)
            return
        plan = plan_configs(topic, actual)
        # The log cleaner deletes messages that have no key.
        if "compact" in plan.corrections.get("cleanup.policy", "") and self._has_keyless_record(topic.name):
            plan = plan_configs(topic, actual, can_compact=False)

        def describe_difference(configs: Mapping[str, str]) -> str:
            values = ", ".join(f"{key}={actual[key].value}" for key in configs)
            return (
                f"Topic {name} has {values}. To correct it, run: {format_alter_command(self._settings, name, configs)}"
            )

        if name != f"{self._settings.prefix}.{topic.name}":
            if differences := plan.corrections | plan.overridden:
                log.warning(
                    "--posts-topic is never reconfigured, and refills a lost store only with what it still holds. %s",
                    describe_difference(differences),
                )
            return
        if topic.permanent and plan.overridden.keys() & RETENTION_KEYS:
            difference = describe_difference(plan.corrections | plan.overridden)
            raise NeedstreamError(f"Messages on the {topic.name} topic must never expire. {difference}")
        if plan.overridden:
            log.info("Keeping an explicit topic configuration. %s", describe_difference(plan.overridden))
        if not plan.corrections:
            return
        resource = ConfigResource(ConfigResourceType.TOPIC, name, dict(plan.corrections))
        result = self._admin.alter_configs([resource], raise_on_unknown=False)["topic"][name]
        if result == "OK":
            log.info("Set %s on topic %s.", plan.corrections, name)
            return
        message = f"Kafka refused to reconfigure a topic ({result}). {describe_difference(plan.corrections)}"
        if plan.prevents_data_loss:
            raise NeedstreamError(message)
        log.warning("%s", message)

    def _read_configs(self, name: str) -> dict[str, ConfigValue]:
        """Return the configuration of topic `name`, which is empty without the DescribeConfigs permission."""
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        return {
            key: ConfigValue(config["value"], config["config_source"] == "DYNAMIC_TOPIC_CONFIG")
            for key, config in self._admin.describe_configs([resource], config_filter="all")["topic"][name].items()
        }
