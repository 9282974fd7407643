"""Topic definitions, and the comparison of an existing topic's configuration with its definition.

A value that is inherited from the broker is corrected. A value that is set on the topic is the operator's choice,
and stays.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from needstream.posts.limits import MAX_ROW_BYTES
from needstream.streaming.settings import KafkaSettings

# Kafka limits a whole record batch, so a value of MAX_ROW_BYTES needs a margin for its key and the batch header.
MAX_MESSAGE_BYTES = MAX_ROW_BYTES + 2**20
# A dead letter holds the original key and value in base64.
MAX_DEAD_LETTER_BYTES = MAX_MESSAGE_BYTES * 4 // 3 + 2**20
DAY_MS = 86_400_000

_UNLIMITED_RETENTION = {"retention.ms": "-1", "retention.bytes": "-1"}
_COMPACTED = {"cleanup.policy": "compact", "max.compaction.lag.ms": str(7 * DAY_MS)}
_LARGE_MESSAGES = {"max.message.bytes": str(MAX_ROW_BYTES)}

RETENTION_KEYS = ("retention.ms", "retention.bytes")
_SIZE_KEY = "max.message.bytes"
_POLICY_KEY = "cleanup.policy"
# Release 0.1.0 set these limits itself.
_PREVIOUS_SIZE_LIMITS = {"posts": str(8 << 20), "dead-letters": str(16 << 20)}


@dataclass(frozen=True)
class Topic:
    """`name` follows the prefix. Without `partitions`, it gets as many as --partitions.

    An existing topic is refused if it is `ordered` and has several partitions, or is `permanent` and expires messages.
    """

    name: str
    partitions: int | None = None
    configs: Mapping[str, str] = field(default_factory=dict)
    ordered: bool = False
    permanent: bool = False

    @property
    def effective_configs(self) -> dict[str, str]:
        """A retention implies the delete policy, whatever the broker's default policy is."""
        return ({"cleanup.policy": "delete"} if "retention.ms" in self.configs else {}) | dict(self.configs)


TOPICS = {
    topic.name: topic
    for topic in (
        # A lost store is refilled from this one.
        Topic("posts", configs=_UNLIMITED_RETENTION | {"max.message.bytes": str(MAX_MESSAGE_BYTES)}),
        Topic("intents"),
        Topic("dead-letters", 1, _UNLIMITED_RETENTION | {"max.message.bytes": str(MAX_DEAD_LETTER_BYTES)}),
        Topic("windows", configs={"retention.ms": str(DAY_MS)}),
        # These two quote posts, so replaced and old messages must be deleted, or an erased post would stay in them.
        Topic("forecasts", 1, _COMPACTED | _LARGE_MESSAGES),
        Topic("alerts", 1, {"retention.ms": str(35 * DAY_MS)}),
        Topic("erasures", 1, _COMPACTED, permanent=True),
        # The latest correction wins, and a reset cancels the earlier ones.
        Topic("feedback", 1, _UNLIMITED_RETENTION, ordered=True),
    )
}


@dataclass(frozen=True)
class ConfigValue:
    value: str
    explicit: bool  # set on the topic, not inherited from the broker


@dataclass
class ConfigPlan:
    """Both hold expected values by key: `corrections` to apply, and `overridden` for the operator's own choices."""

    corrections: dict[str, str] = field(default_factory=dict)
    overridden: dict[str, str] = field(default_factory=dict)

    @property
    def prevents_data_loss(self) -> bool:
        """Whether Kafka may delete needed messages without the corrections."""
        return _POLICY_KEY in self.corrections or any(self.corrections.get(key) == "-1" for key in RETENTION_KEYS)


def plan_configs(topic: Topic, actual: Mapping[str, ConfigValue], *, can_compact: bool = True) -> ConfigPlan:
    """Without `can_compact`, a topic that is defined as compacted gets unlimited retention instead."""
    expected = topic.effective_configs
    policy = actual.get(_POLICY_KEY)
    stays_uncompacted = policy and "delete" in policy.value and (policy.explicit or not can_compact)
    if expected.get(_POLICY_KEY) == "compact" and stays_uncompacted:
        expected |= dict.fromkeys(RETENTION_KEYS, "-1")
    if not can_compact:
        del expected[_POLICY_KEY]
    plan = ConfigPlan()
    for key, value in expected.items():
        if key in actual and not _is_sufficient(key, actual[key].value, value):
            is_outdated = key == _SIZE_KEY and actual[key].value == _PREVIOUS_SIZE_LIMITS.get(topic.name)
            (plan.overridden if actual[key].explicit and not is_outdated else plan.corrections)[key] = value
    return plan


def format_alter_command(settings: KafkaSettings, topic_name: str, configs: Mapping[str, str]) -> str:
    pairs = ",".join(f"{key}=[{value}]" if "," in value else f"{key}={value}" for key, value in configs.items())
    return (
        f"kafka-configs.sh --bootstrap-server {settings.bootstrap_servers} --alter --entity-type topics "
        f"--entity-name {topic_name} --add-config '{pairs}'"
    )


def _is_sufficient(key: str, actual: str, expected: str) -> bool:
    if key == _SIZE_KEY:
        return int(actual) >= int(expected)
    return set(actual.replace(" ", "").split(",")) == set(expected.split(","))
