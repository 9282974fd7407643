"""The erasures topic, which outlives the store, so that a replay does not bring an erased post back.

An author appears there as a token: the SHA-256 of the name, encrypted with the deployment's secret. AES-SIV is
deterministic, so a token also serves as the message key. It is reversible, unlike an HMAC, because stored rows hash
that SHA-256 under a key of their own store.
"""

import hmac
import logging
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure, has_pending_erasures, record_erasures
from needstream.aggregates.removals import check_matches
from needstream.core.errors import NeedstreamError
from needstream.store.protocol import Store
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.messages import ErasureMessage
from needstream.streaming.replicator import TopicReplicator
from needstream.streaming.service import Service
from needstream.streaming.topic_reader import TopicReader
from needstream.streaming.topics import TOPICS

log = logging.getLogger(__name__)


def publish_erasures(broker: KafkaClient, erasures: Sequence[Erasure], secret: bytes) -> None:
    """Block until Kafka has acknowledged `erasures`. The workers apply them within seconds."""
    broker.create_topics([TOPICS["erasures"]])
    with broker.open_producer() as send:
        send(broker.settings.get_topic_name("erasures"), [encode_erasure(erasure, secret) for erasure in erasures])


def encode_erasure(erasure: Erasure, secret: bytes) -> tuple[bytes, bytes]:
    """Return the Kafka key and value."""
    digest = erasure.author_sha256
    token = digest and _build_cipher(secret).encrypt(bytes.fromhex(digest), None).hex()
    return ErasureMessage(id=erasure.id, source=erasure.source, author_token=token).encode()


def decode_erasure(value: bytes | None, secret: bytes) -> Erasure | None:
    """Return None for a tombstone, which never revokes an erasure. Raises NeedstreamError for an invalid message."""
    if value is None:
        return None
    message = _decode_message(value)
    if message.id is not None:
        return Erasure(message.id.strip() or message.id, message.source)
    if message.author_token is None:
        return Erasure(author_sha256=message.author_sha256)  # as in release 0.1.0, `source` does not narrow this form
    try:
        digest = _build_cipher(secret).decrypt(bytes.fromhex(message.author_token), None)
    except InvalidTag:
        raise NeedstreamError(
            "This erasure's author_token was made with another deployment's secret, so its author is not erased. "
            "Run `needstream erase --author NAME` in this deployment."
        ) from None
    return Erasure(source=message.source, author_sha256=digest.hex())


class ErasureReplicator:
    """Copies the topic into the store, reports the erasures that match nothing, and replaces unkeyed messages."""

    def __init__(self, service: Service, store: Store) -> None:
        self._service, self._store = service, store
        self._replicator = TopicReplicator(
            service, store, "erasures", lambda value: decode_erasure(value, self._secret), self._store_erasures
        )
        self._reader = TopicReader(service.broker, "erasures")
        self._unkeyed: dict[bytes, Erasure] = {}  # by message key
        self._unreported: list[Erasure] = []
        self._secret = b""

    def copy_erasures(self, secret: bytes) -> None:
        """Block until the store has every erasure on the topic. Idempotent."""
        self._secret = secret
        self._replicator.sync_to_store()
        self._report_unmatched()
        if 0 in self._service.partitions:
            self._replace_unkeyed()

    def _store_erasures(self, decoded: list[Erasure | None]) -> None:
        erasures = [erasure for erasure in decoded if erasure]
        record_erasures(self._store, erasures)
        if read_catalog(self._store).tables:  # in an emptied store, no erasure has anything to match yet
            self._unreported += erasures

    def _report_unmatched(self) -> None:
        """Wait for compaction, whose removal records show what matched, so that ingest never scans the tables."""
        if not self._unreported or has_pending_erasures(self._store, read_catalog(self._store)):
            return
        erasures = list(dict.fromkeys(self._unreported))
        matches = check_matches(self._store, [[erasure] for erasure in erasures])
        unmatched = [erasure for erasure, is_match in zip(erasures, matches, strict=True) if not is_match]
        if unmatched:
            log.warning(
                "%d of %d messages on the erasures topic match no stored post, and apply to later posts only: %s.",
                len(unmatched),
                len(erasures),
                ", ".join(erasure.describe_target() for erasure in unmatched[:10]),
            )
        self._unreported.clear()

    def _replace_unkeyed(self) -> None:
        """Replace plain hashes with tokens, only under the documented key: another may hold a different erasure."""
        for record in self._reader.read_new_records(self._unkeyed.clear):
            self._unkeyed.pop(record.key or b"", None)
            with suppress(NeedstreamError):  # the replicator dead-letters it
                message = _decode_message(record.value or b"")
                if message.author_sha256 and record.key == message.key.encode():
                    self._unkeyed[message.key.encode()] = Erasure(author_sha256=message.author_sha256)
        publish = self._service.publisher.publish
        # The keyed message is acknowledged before the tombstone is sent, so a crash in between loses no erasure.
        publish("erasures", [encode_erasure(erasure, self._secret) for erasure in self._unkeyed.values()])
        publish("erasures", [(key, None) for key in self._unkeyed])
        self._unkeyed.clear()


def _decode_message(value: bytes) -> ErasureMessage:
    try:
        return msgspec.json.decode(value, type=ErasureMessage)
    except (ValueError, RecursionError) as error:
        raise NeedstreamError(f"Not an erasure: {error}") from error


def _build_cipher(secret: bytes) -> AESSIV:
    return AESSIV(hmac.digest(secret, b"erasure author tokens", "sha512"))
