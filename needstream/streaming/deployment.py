"""Binds the topics under one prefix to one store, and refuses any other pairing.

The `deployment` topic names the store, and the store's `deployment` blob names the topics. Both hold the secret, so
it survives the loss of either. A store is accepted if it:

- has the recorded store id, under any host name;
- is at a recorded address, as after a lost, emptied or rolled-back Redis;
- is an imported copy of the deployment's store, and no worker is running. The previous store is then retired.

Every other change needs `needstream bind`.
"""

import logging
import secrets
import socket
import uuid
from urllib.parse import urlsplit

import msgspec
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from needstream.core.errors import DataLossError, NeedstreamError
from needstream.store.keys import DEPLOYMENT_KEY, KAFKA_PREFIX, STORE_ID_KEY
from needstream.store.protocol import Store
from needstream.store.settings import CategorySettings
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.service import PeriodicTask
from needstream.streaming.topic_reader import TopicReader
from needstream.streaming.topics import Topic

log = logging.getLogger(__name__)
DEPLOYMENT_TOPIC = Topic("deployment", 1, {"cleanup.policy": "compact"}, permanent=True)
RECOVERY_TIMEOUT_SECONDS = 120
_ERASURES_POSITION_SUFFIX = ".erasures/copied"  # kafka/PREFIX.erasures/copied, which every worker since 0.1.0 writes


class Deployment(msgspec.Struct, frozen=True):
    """One record of the topic. Of the records with the highest `version`, the first in the log is current."""

    prefix: str
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    secret: bytes = msgspec.field(default_factory=lambda: secrets.token_bytes(32))
    version: int = 0
    posts_topic: str | None = None  # None until a process that reads posts has started
    store_id: str | None = None
    store_addresses: tuple[str, ...] = ()
    retired_store_ids: tuple[str, ...] = ()
    category_settings: CategorySettings = CategorySettings()  # restored into a store that has lost them

    def __repr__(self) -> str:
        return f"Deployment(prefix={self.prefix!r}, id={self.id!r}, version={self.version})"


def read_deployment(store: Store) -> Deployment | None:
    """Return the store's copy of the record, or None if the store is unbound. Does not contact Kafka."""
    stored = store.get(DEPLOYMENT_KEY)
    return msgspec.json.decode(stored, type=Deployment) if stored else None


class Binding:
    """Methods block, and raise NeedstreamError on a mismatch or ServiceUnavailableError in an outage. Not thread-safe.

    `reads_posts` also binds the name of the posts topic, which scorers and `erase` need not know.
    """

    def __init__(self, broker: KafkaClient, store: Store, *, reads_posts: bool = False) -> None:
        self._broker, self._store, self._kafka = broker, store, broker.settings
        self._posts_topic = self._kafka.get_topic_name("posts") if reads_posts else None
        self._address = _normalize_address(store.location)
        self._reader = TopicReader(broker, DEPLOYMENT_TOPIC.name)
        self._current: Deployment | None = None
        self._previous_records: list[Deployment] = []
        self._topic_exists = False

    def verify_pairing(self, *, accept_copy: bool = True) -> Deployment | None:
        """Raise what `bind_store` would raise, but write nothing. Return None if the topics are not bound yet."""
        self._resolve_record(accept_copy=accept_copy)
        return self._current

    def require_deployment(self) -> Deployment:
        """For a command that publishes with the secret, such as `erase`. Never moves a deployment to another store."""
        if deployment := self.verify_pairing():
            return deployment
        if not self._read_source_prefixes() and self._broker.get_committed_offsets("worker", "posts"):
            raise self._build_store_error("another store, which its workers have filled")
        return self.bind_store()

    def bind_store(
        self,
        *,
        accept_copy: bool = True,
        accept_new_kafka: bool = False,
        force: bool = False,
        category_settings: CategorySettings | None = None,
    ) -> Deployment:
        """Record the pairing on both sides, if it is not recorded yet.

        Args:
            accept_copy: Let an imported copy replace the bound store. False for the checks of a running process.
            accept_new_kafka: Accept unbound topics of the store's prefix, although others have filled the store.
            force: Accept any pairing. The topics keep their secret, or else get the store's.
            category_settings: Replace those of the record.
        """
        while True:
            stored = self._store.get(DEPLOYMENT_KEY)
            resolved = self._resolve_record(accept_copy=accept_copy, accept_new_kafka=accept_new_kafka, force=force)
            # The id is written before the record that names it, for a racing process that uses another host name.
            if (store_id := self._read_store_id()) is None:
                self._store.compare_and_swap(STORE_ID_KEY, None, uuid.uuid4().hex.encode())
                continue
            resolved = msgspec.structs.replace(
                resolved, store_id=store_id, category_settings=category_settings or resolved.category_settings
            )
            if resolved != self._current:
                self._publish_record(msgspec.structs.replace(resolved, version=resolved.version + 1))
                continue  # a racing process may have published this version first
            encoded = msgspec.json.encode(resolved)
            if encoded == stored or self._store.compare_and_swap(DEPLOYMENT_KEY, stored, encoded):
                return resolved

    def has_replaced_store(self) -> bool:
        """Return whether the posts topic was bound to another store id before, as after a lost Redis. Does no I/O."""
        current = self._current
        return current is not None and any(
            record.posts_topic == self._posts_topic and record.store_id != current.store_id
            for record in self._previous_records
        )

    def _resolve_record(self, *, accept_copy: bool, accept_new_kafka: bool = False, force: bool = False) -> Deployment:
        """Return the record that the pairing needs, apart from its `store_id` and `version`."""
        # A binding is written to the topic, then to the store, and then its worker joins. Read in the reverse order.
        stored, source_prefixes = read_deployment(self._store), set[str]()
        if not stored:
            source_prefixes = self._read_source_prefixes()
        if not force and (prefixes := {stored.prefix} if stored else source_prefixes):
            self._require_prefix(prefixes)
        current, has_workers = self._read_current_record(), False
        if force or not self._is_current_store():
            has_workers = self._broker.count_group_members("worker") > 0
            current = self._read_current_record()
        record = current or stored or Deployment(self._kafka.prefix)
        if force:
            if has_workers:
                raise self._build_running_error()
            record = msgspec.structs.replace(record, prefix=self._kafka.prefix, posts_topic=self._posts_topic)
            return self._add_address(record if self._is_current_store() else self._retire_store(record))

        if not current:
            if (stored or source_prefixes) and not (accept_new_kafka or self._has_read_these_topics()):
                raise self._build_kafka_error()
            if has_workers and not (stored or source_prefixes):
                raise self._build_store_error("another store, which its running workers use")
        elif stored and stored.id != current.id:
            raise self._build_kafka_error()
        elif not self._is_current_store():
            is_copy = stored or (source_prefixes and self._has_read_these_topics())
            if not (accept_copy and is_copy) or self._read_store_id() in current.retired_store_ids:
                raise self._build_store_error(f"the store at {', '.join(current.store_addresses)}")
            if has_workers:
                raise self._build_running_error()
            record = self._retire_store(record)
        return self._add_address(self._add_posts_topic(record))

    def _is_current_store(self) -> bool:
        current = self._current
        return current is not None and (
            self._address in current.store_addresses or self._read_store_id() == current.store_id
        )

    def _has_read_these_topics(self) -> bool:
        """Return whether the store has read the topics with these ids, and not others of the same names."""
        position = self._store.get(f"{KAFKA_PREFIX}{self._kafka.prefix}{_ERASURES_POSITION_SUFFIX}")
        return bool(position and self._broker.has_topic("erasures")) and (
            self._broker.get_topic_state("erasures").id.encode() in (position or b"")
        )

    def _read_source_prefixes(self) -> set[str]:
        """Return the prefixes whose workers have written to the store, the only binding in release 0.1.0."""
        names = (name.removeprefix(KAFKA_PREFIX) for name in self._store.list_keys(KAFKA_PREFIX))
        return {
            name.removesuffix(_ERASURES_POSITION_SUFFIX) for name in names if name.endswith(_ERASURES_POSITION_SUFFIX)
        }

    def _read_store_id(self) -> str | None:
        stored = self._store.get(STORE_ID_KEY)
        return stored.decode() if stored else None

    def _read_current_record(self) -> Deployment | None:
        self._topic_exists = self._topic_exists or self._broker.has_topic(DEPLOYMENT_TOPIC.name)
        for message in self._reader.read_new_records(self._clear_record) if self._topic_exists else ():
            try:
                record = msgspec.json.decode(message.value or b"", type=Deployment)
            except (ValueError, RecursionError):
                log.warning("Skipping offset %d of the deployment topic: not a deployment record.", message.offset)
                continue
            if not self._current or record.version > self._current.version:
                self._previous_records += [self._current] if self._current else []
                self._current = record
        return self._current

    def _clear_record(self) -> None:
        self._current, self._previous_records = None, []

    def _publish_record(self, record: Deployment) -> None:
        self._broker.create_topics([DEPLOYMENT_TOPIC])
        self._topic_exists = True
        with self._broker.open_producer() as send:
            # With a unique key, compaction cannot replace the winner of a race by its loser.
            send(
                self._kafka.get_topic_name(DEPLOYMENT_TOPIC.name),
                [(uuid.uuid4().hex.encode(), msgspec.json.encode(record))],
            )

    def _retire_store(self, record: Deployment) -> Deployment:
        retired = {*record.retired_store_ids, record.store_id} - {self._read_store_id()}
        return msgspec.structs.replace(
            record, store_addresses=(), retired_store_ids=tuple(sorted(filter(None, retired)))
        )

    def _add_address(self, record: Deployment) -> Deployment:
        return msgspec.structs.replace(record, store_addresses=tuple(sorted({*record.store_addresses, self._address})))

    def _add_posts_topic(self, record: Deployment) -> Deployment:
        if self._posts_topic and record.posts_topic not in (None, self._posts_topic):
            raise NeedstreamError(
                f"The deployment {record.prefix} reads posts from {record.posts_topic}, not from {self._posts_topic}. "
                f"Pass --posts-topic {record.posts_topic}. {_describe_move('change the posts topic')}"
            )
        return msgspec.structs.replace(record, posts_topic=record.posts_topic or self._posts_topic)

    def _require_prefix(self, prefixes: set[str]) -> None:
        if self._kafka.prefix not in prefixes:
            raise NeedstreamError(
                f"The store at {self._store.location} is bound to --topic-prefix {' or '.join(sorted(prefixes))}, not "
                f"{self._kafka.prefix}. Correct --topic-prefix or --workspace. {_describe_move('change the prefix')}"
            )

    def _build_store_error(self, bound_store: str) -> NeedstreamError:
        return NeedstreamError(
            f"The topics {self._kafka.prefix}.* are bound to {bound_store}, not to {self._store.location}. "
            f"Correct --workspace or --topic-prefix. {_describe_move('move to this store')}"
        )

    def _build_kafka_error(self) -> NeedstreamError:
        return NeedstreamError(
            f"The store at {self._store.location} is bound to other topics than {self._kafka.prefix}.* at "
            f"{self._kafka.servers}: they are in another Kafka, or were deleted. Correct --kafka or --workspace. "
            f"{_describe_move('move to these topics')}"
        )

    def _build_running_error(self) -> NeedstreamError:
        return NeedstreamError(
            f"The topics {self._kafka.prefix}.* cannot be bound to {self._store.location} while their workers run. "
            "Correct --workspace, or stop them first. A killed worker counts as running for its --session-seconds."
        )


def bind_and_monitor(broker: KafkaClient, store: Store, *, reads_posts: bool = False) -> PeriodicTask:
    """Bind an agent at start-up. Return the task that stops it if the deployment moves to another store."""
    binding = Binding(broker, store, reads_posts=reads_posts)
    Retrying(
        retry=retry_if_exception_type(DataLossError),  # a worker resets the store, normally within seconds
        stop=stop_after_delay(RECOVERY_TIMEOUT_SECONDS),
        wait=wait_fixed(0.5),
        reraise=True,
    )(binding.bind_store)
    return create_binding_monitor(binding)


def create_binding_monitor(binding: Binding) -> PeriodicTask:
    """Return the task that stops an agent if the deployment moves to another store. Only it may use `binding`."""
    return PeriodicTask(lambda: binding.verify_pairing(accept_copy=False), interval_seconds=2)


def _describe_move(purpose: str) -> str:
    return f"To {purpose}, stop the agents and run `needstream bind` with these flags."


def _normalize_address(location: str) -> str:
    """'redis://localhost:6379/0' -> 'HOSTNAME:6379', since a loopback address is another server on each host."""
    url = urlsplit(location)
    host, _, port = url.netloc.rpartition(":")
    if host in ("localhost", "::1", "[::1]") or host.startswith("127."):
        host = socket.gethostname()
    database = "" if url.path in ("/", "/0") else url.path
    return f"{host}:{port}{database}{'?' if url.query else ''}{url.query}"
