"""The buyers agent's state: mentions and checkpoints in Redis, and the current messages of the buyers topic.

Mentions are stored by hashed author, and expire when the post is 60 days old. The topic's messages can outlive them.
"""

import hmac
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import msgspec
import polars as pl

from needstream.buyers.histories import HISTORY_DURATION, MAX_POST_COUNT
from needstream.buyers.messages import BuyerMessage
from needstream.store.keys import KAFKA_PREFIX
from needstream.store.protocol import Store
from needstream.store.redis_client import RedisClient
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.topic_reader import Fingerprint, TopicReader

MENTION_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("category", "source", "author", "id"), pl.String()),
        "date": pl.Datetime("us", "UTC"),
        "text": pl.String(),
        **dict.fromkeys(("want", "bought", "gave_up"), pl.Boolean()),
        "relevance": pl.Float64(),
    }
)
_MAX_LOADED_POSTS = 5 * MAX_POST_COUNT  # enough to detect an advertiser in several categories

_PUBLISHED_SCHEMA = pl.Schema(dict.fromkeys(("category", "author", "source", "id"), pl.String()))


class MentionRepository:
    """A post's key is a hash of its mentions, and an author's key indexes post keys. All methods are idempotent."""

    def __init__(self, url: str) -> None:
        self._client = RedisClient(url)
        self._prefix = f"{self._client.prefix}:buyers"

    def get_author_key(self, secret: bytes) -> bytes:
        """Return the key for hashing authors: the random one that release 0.1.0 stored, or one from `secret`.

        The deployment's `secret` outlives Redis, so an author's messages can still be found after Redis loses its data.
        """
        stored_key: bytes | None = self._execute_commands([("get", f"{self._prefix}:key")])[0]
        return stored_key or hmac.digest(secret, b"buyers", "sha256")

    def save_mentions(self, mentions: pl.DataFrame) -> None:
        commands: list[tuple[Any, ...]] = []
        for row in mentions.select(*MENTION_SCHEMA).iter_rows(named=True):
            post, author = self._format_post_key(row["id"]), self._format_author_key(row["author"])
            expiry = int((row["date"] + HISTORY_DURATION).timestamp())
            field = msgspec.json.encode((row["source"], row["category"]))
            # The author's index is written first, so that an erasure finds every post even after a crash.
            commands += [("zadd", author, expiry, post), ("zremrangebyscore", author, 0, time.time())]
            commands.append(("hset", post, field, msgspec.msgpack.encode(row)))
            commands += [("expireat", key, expiry, condition) for key in (author, post) for condition in ("nx", "gt")]
        self._execute_commands(commands)

    def load_mentions(self, authors: Sequence[str], max_posts: int = _MAX_LOADED_POSTS) -> pl.DataFrame:
        """Return the mentions in each author's latest `max_posts` posts, or in all if `max_posts` is 0."""
        post_keys_by_author = self._execute_commands(
            ("zrange", self._format_author_key(author), -max_posts, -1) for author in authors
        )
        return self._read_mentions({post_key for post_keys in post_keys_by_author for post_key in post_keys}).filter(
            pl.col("author").is_in(authors)
        )

    def load_post_mentions(self, post_ids: Iterable[str]) -> pl.DataFrame:
        return self._read_mentions(map(self._format_post_key, post_ids))

    def delete_mentions(self, mentions: pl.DataFrame) -> None:
        rows = mentions.select("id", "source", "category").iter_rows()
        self._execute_commands(
            ("hdel", self._format_post_key(post_id), msgspec.json.encode(field)) for post_id, *field in rows
        )

    def _read_mentions(self, post_keys: Iterable[str | bytes]) -> pl.DataFrame:
        rows = [
            msgspec.msgpack.decode(row)
            for encoded_rows in self._execute_commands(("hvals", post_key) for post_key in post_keys)
            for row in encoded_rows
        ]
        return pl.DataFrame(rows, schema=MENTION_SCHEMA).sort("date", "source", "id")

    def _format_post_key(self, post_id: str) -> str:
        return f"{self._prefix}:post:{blake2b(post_id.encode(), digest_size=12).hexdigest()}"

    def _format_author_key(self, author: str) -> str:
        return f"{self._prefix}:author:{author}"

    def _execute_commands(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        with self._client.translate_errors():
            pipeline = self._client.redis.pipeline(transaction=False)
            for name, *values in commands:
                pipeline.execute_command(name.upper(), *values)
            return list(pipeline.execute())


class Checkpoint(msgspec.Struct, frozen=True):
    """The read position in one partition of the posts topic, and the fingerprint of the last record read."""

    next_offset: int
    fingerprint: Fingerprint | None = None


class CheckpointRepository:
    """Checkpoints are stored, so that a truncation is also detected after a restart or a rebalance."""

    def __init__(self, store: Store, group_id: str) -> None:
        self._store, self._prefix = store, f"{KAFKA_PREFIX}{group_id}/checkpoints"

    def read_checkpoint(self, partition: int) -> Checkpoint | None:
        encoded = self._store.get(f"{self._prefix}/{partition}")
        return msgspec.json.decode(encoded, type=Checkpoint) if encoded else None

    def write_checkpoint(self, partition: int, checkpoint: Checkpoint) -> None:
        self._store.put(f"{self._prefix}/{partition}", msgspec.json.encode(checkpoint))


class PublishedBuyers:
    def __init__(self, broker: KafkaClient) -> None:
        self._reader = TopicReader(broker, "buyers")
        self._rows_by_key: dict[bytes | None, tuple[str, str, str, str]] = {}

    def read_current(self) -> pl.DataFrame:
        """Read up to the topic's end. Return the category, author hash, source and post id of each current message."""
        for record in self._reader.read_new_records(self._rows_by_key.clear):
            self._rows_by_key.pop(record.key, None)
            with suppress(ValueError):  # a tombstone, or another producer's message
                message = msgspec.json.decode(record.value or b"", type=BuyerMessage)
                self._rows_by_key[record.key] = message.category, message.author, message.source, message.id
        return pl.DataFrame(list(self._rows_by_key.values()), _PUBLISHED_SCHEMA, orient="row")
