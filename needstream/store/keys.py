"""The registry of every blob, Redis key and topic, with the form of post text that each holds.

`upkeep.redaction` iterates over REGISTRY, and its tests fail for a stored key that has no entry. The values are part
of the stored format, and must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import Literal

# Aggregates
CATALOG_KEY = "catalog"
SETTINGS_KEY = "settings"
CORRECTIONS_KEY = "intent/corrections"
TABLES_PREFIX = "tables/"

# Forecasts and reports
RANKERS_PREFIX = "rankers/"
FORECASTS_PREFIX = "forecasts/"
LATEST_REVISIONS_PREFIX = "latest/"
EXCLUSION_REASONS_PREFIX = "verdicts/"
CURATION_KEY = "curation"
SECTIONS_PREFIX = "sections/"
CAVEAT_KEY = "caveat"  # a notice for every page of the workspace, such as that its posts are generated

# Erasure and redaction
ERASURES_KEY = "erasures"
REDACTION_STATE_KEY = "scrubbed"  # the removals that the last complete redaction pass applied
SECTION_ERASURE_COUNT_KEY = "erasures-before-sections"
SECTION_REDACTION_STATE_KEY = "removals-before-sections"

# Streaming
STORE_ID_KEY = "store-id"  # distinguishes a store from its copies, so it is never copied
DEPLOYMENT_KEY = "deployment"
REFILL_KEY = "refill"  # exists while Kafka refills a store that lost writes
KAFKA_PREFIX = "kafka/"  # of the blobs that hold topic ids and cursors, and of the streams that partitions fill
FILE_STREAM_PREFIX = "file-"  # of the streams whose posts are not in Kafka; no blob has it

Medium = Literal["blob", "redis", "topic"]


class Content(Enum):
    """The form in which an entry holds post text, which determines what removes it."""

    NO_TEXT = auto()
    ROWS = auto()  # removed by compaction
    FORECAST = auto()  # this and the next three by `upkeep.redaction`
    EXCLUSION_REASONS = auto()
    SECTION = auto()
    CORRECTIONS = auto()
    TRAINED_CORRECTIONS = auto()  # by a rebuild, since the model's version depends on them; `erase` reports when
    PUBLISHED_FORECAST = auto()  # by the scorer's `Outbox`
    BUYERS = auto()  # by the buyers agent
    LOG = auto()  # only by the topic's retention: Kafka cannot delete one message from it


@dataclass(frozen=True)
class Entry:
    """`pattern` is a glob. For a Redis key or a topic, it follows the deployment's prefix and its separator."""

    medium: Medium
    pattern: str
    content: Content


_BLOB_PATTERNS = {
    Content.ROWS: [f"{TABLES_PREFIX}*/posts*", f"{TABLES_PREFIX}*/keyphrases*"],
    Content.FORECAST: [f"{FORECASTS_PREFIX}*"],
    Content.EXCLUSION_REASONS: [f"{EXCLUSION_REASONS_PREFIX}*"],
    Content.SECTION: [f"{SECTIONS_PREFIX}*"],
    Content.CORRECTIONS: [CORRECTIONS_KEY],
    Content.TRAINED_CORRECTIONS: [SETTINGS_KEY, CATALOG_KEY],
    Content.NO_TEXT: [
        f"{TABLES_PREFIX}*/traces",
        f"{TABLES_PREFIX}*/retractions",
        f"{LATEST_REVISIONS_PREFIX}*",
        f"{RANKERS_PREFIX}*",
        f"{KAFKA_PREFIX}*",
        CURATION_KEY,
        CAVEAT_KEY,
        ERASURES_KEY,
        REDACTION_STATE_KEY,
        SECTION_ERASURE_COUNT_KEY,
        SECTION_REDACTION_STATE_KEY,
        DEPLOYMENT_KEY,
        STORE_ID_KEY,
        REFILL_KEY,
    ],
}
_REDIS_PATTERNS = {
    Content.ROWS: ["*:segments"],
    Content.BUYERS: ["buyers:post:*"],
    Content.NO_TEXT: [
        "*:blob:*",  # the blob's own entry describes its content
        "*:names",
        "*:positions",
        "*:ledger",
        "*:clock",
        "*:witnesses",
        "*:sources",
        "*:recovery-lease",
        "*:writer*",
        "buyers:key",
        "buyers:author:*",
    ],
}
_TOPIC_PATTERNS = {
    Content.PUBLISHED_FORECAST: ["forecasts"],
    Content.BUYERS: ["buyers"],
    Content.LOG: ["posts", "intents", "dead-letters", "alerts", "feedback"],
    Content.NO_TEXT: ["windows", "erasures", "deployment", "sales", "sales-forecasts"],
}


def _build_entries(medium: Medium, patterns_by_content: Mapping[Content, Sequence[str]]) -> list[Entry]:
    return [
        Entry(medium, pattern, content) for content, patterns in patterns_by_content.items() for pattern in patterns
    ]


REGISTRY = (
    *_build_entries("blob", _BLOB_PATTERNS),
    *_build_entries("redis", _REDIS_PATTERNS),
    *_build_entries("topic", _TOPIC_PATTERNS),
)


def find_entry(medium: Medium, name: str) -> Entry | None:
    """Return the first entry whose pattern matches `name`, or None if `name` is not registered."""
    return next((entry for entry in REGISTRY if entry.medium == medium and fnmatchcase(name, entry.pattern)), None)
