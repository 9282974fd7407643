"""Generates asyncapi.yaml and schemas/ from the message types. Run `python -m streams.generate` after changing one."""

import json
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import yaml  # type: ignore[import-untyped]

from needstream.buyers.messages import BUYERS_TOPIC, BuyerMessage
from needstream.posts.limits import MAX_POST_CHARACTERS
from needstream.posts.schema import POST_SCHEMA
from needstream.sales.messages import SALES_TOPICS, SalesForecastMessage, SalesMessage
from needstream.streaming.deployment import DEPLOYMENT_TOPIC, Deployment
from needstream.streaming.messages import MESSAGES
from needstream.streaming.topics import TOPICS

STREAMS_DIRECTORY = Path(__file__).parent
JSON_SCHEMA_DRAFT = "http://json-schema.org/draft-07/schema#"  # the one that every AsyncAPI tool reads

# By topic: needstream's AsyncAPI action, the key format and the description.
CHANNELS = {
    "posts": ("receive", "Any. The post's id spreads them evenly.", "Posts and reviews."),
    "feedback": ("receive", "Any.", "Corrections to intent labels."),
    "erasures": (
        "receive",
        "post/SOURCE/ID, author/SHA256 or author-token/SOURCE/TOKEN",
        "Posts and authors to erase for good. Workers replace author/ keys.",
    ),
    "sales": ("receive", "PRODUCT/DATE", "Sales figures, for the sales agent."),
    "intents": ("send", "SOURCE/ID", "Each post's purchase intent."),
    "forecasts": (
        "send",
        "CATEGORY/YYYY-MM",
        "A month's lists of needs. The highest revision is current. A tombstone withdraws it.",
    ),
    "alerts": ("send", "CATEGORY/YYYY-MM/NEED", "Needs that jump within an open month."),
    "dead-letters": ("send", "TOPIC/PARTITION/OFFSET", "Messages that could not be used."),
    "windows": ("send", "CATEGORY/YYYY", "From workers to scorers. Not meant for other readers."),
    "deployment": ("send", "Random.", "Binds the topics to one store. Holds a secret: let only needstream read it."),
    "sales-forecasts": ("send", "PRODUCT/DATE", "Each product's next period, from the sales agent."),
    "buyers": ("send", "CATEGORY/AUTHOR", "Likely buyers, from the buyers agent. A tombstone withdraws one."),
}
_TOPICS = TOPICS | {topic.name: topic for topic in (*SALES_TOPICS, BUYERS_TOPIC, DEPLOYMENT_TOPIC)}
_MESSAGE_TYPES = MESSAGES | {
    "sales": SalesMessage,
    "sales-forecasts": SalesForecastMessage,
    "buyers": BuyerMessage,
    DEPLOYMENT_TOPIC.name: Deployment,
}


def generate_documents() -> dict[str, str]:
    """Return the text of each file, by its path relative to STREAMS_DIRECTORY."""
    schemas = {"posts": _build_post_schema()} | {
        name: _build_schema(value_type) for name, value_type in _MESSAGE_TYPES.items()
    }
    files = {f"schemas/{name}.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}
    header = "# Written by `python -m streams.generate`.\n"
    return files | {"asyncapi.yaml": header + yaml.safe_dump(_build_asyncapi(), sort_keys=False, width=110)}


def _build_schema(value_type: type) -> dict[str, Any]:
    (_,), definitions = msgspec.json.schema_components([value_type], ref_template="#/definitions/{name}")
    root_schema = definitions.pop(value_type.__name__)
    return {"$schema": JSON_SCHEMA_DRAFT, **root_schema} | ({"definitions": definitions} if definitions else {})


def _build_post_schema() -> dict[str, Any]:
    fields: dict[str, Any] = {
        name: {"type": ["number" if value_type == pl.Float64 else "string", "null"]}
        for name, value_type in POST_SCHEMA.items()
    }
    fields["text"] = {"type": "string", "maxLength": MAX_POST_CHARACTERS}
    fields["date"] = {"type": "string", "description": "ISO 8601: a day, or a time. UTC unless it has an offset."}
    fields["id"]["description"] = (
        "Unique within the source and category; without a source, within the date too. Without it, equal posts count "
        "once if they have an author, and each counts if not."
    )
    fields["edited_at"]["description"] = "ISO 8601. Of two versions of one post, the later edit wins."
    fields["version_of"]["description"] = "The id that all versions of the post share, if that is not `id`."
    fields["category"]["description"] = "Without it, the post is matched against the categories' phrases."
    return {
        "$schema": JSON_SCHEMA_DRAFT,
        "title": "Post",
        "description": "The plain form of a post. The other shapes in docs/input.md are read too.",
        "type": "object",
        "properties": fields,
        "required": ["text", "date"],
    }


def _build_asyncapi() -> dict[str, Any]:
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "needstream",
            "version": "1",
            "description": "Messages are written at least once, and a repeat has the same key. Fields may be added "
            "within a schema_version, so ignore those that you do not know.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:9092", "protocol": "kafka"}},
        "channels": {name: _build_channel(name) for name in _TOPICS},
        "operations": {
            name: {"action": CHANNELS[name][0], "channel": {"$ref": f"#/channels/{name}"}} for name in _TOPICS
        },
    }


def _build_channel(name: str) -> dict[str, Any]:
    (_, key, description), configs = CHANNELS[name], _TOPICS[name].configs
    topic_configuration: dict[str, Any] = {"cleanup.policy": configs.get("cleanup.policy", "delete").split(",")}
    topic_configuration |= {
        setting: int(configs[setting]) for setting in ("retention.ms", "max.message.bytes") if setting in configs
    }
    return {
        "address": f"{{prefix}}.{name}",
        "description": description,
        "parameters": {"prefix": {"default": "needstream", "description": "Set by --topic-prefix."}},
        "bindings": {"kafka": {"topicConfiguration": topic_configuration}},
        "messages": {
            name: {
                "payload": {"$ref": f"schemas/{name}.json"},
                "bindings": {"kafka": {"key": {"type": "string", "description": key}}},
            }
        },
    }


if __name__ == "__main__":
    for path, text in generate_documents().items():
        (STREAMS_DIRECTORY / path).write_text(text)
