"""Faults of Kafka. Those that involve a leader or a coordinator need a KafkaCluster."""

import signal
from collections.abc import Callable
from functools import partial
from random import Random

from kafka import KafkaAdminClient

from deploy.services import KafkaServer, wait_until
from tests.chaos.faults import Posts
from tests.chaos.system import System

FindBroker = Callable[[], KafkaServer | None]


def add_partition(system: System, posts: Posts, rng: Random) -> None:
    new_partition = system.partition_count
    system.partition_count += 1
    with KafkaAdminClient(bootstrap_servers=system.settings.servers) as admin:
        admin.create_partitions({system.settings.get_topic_name("posts"): system.partition_count})
    system.wait_for_status(lambda status: status.partitions.height > new_partition, f"partition {new_partition}")
    system.target_partitions.append(new_partition)
    system.send(posts)


def restart_broker(system: System, posts: Posts, rng: Random) -> None:
    system.send_with_jitter(posts, rng)
    rng.choice([system.kafka.stop, system.kafka.kill])()
    system.kafka.start()


def kill_partition_leader(system: System, posts: Posts, rng: Random) -> None:
    _fail_broker(system, posts, rng, _select_posts_leader(system, rng), KafkaServer.kill)


def stop_partition_leader(system: System, posts: Posts, rng: Random) -> None:
    """A controlled shutdown, as in a rolling restart."""
    _fail_broker(system, posts, rng, _select_posts_leader(system, rng), KafkaServer.stop)


def pause_partition_leader(system: System, posts: Posts, rng: Random) -> None:
    """The broker's connections stay open and unresponsive, as in a network partition."""
    _fail_broker(system, posts, rng, _select_posts_leader(system, rng), lambda broker: broker.send(signal.SIGSTOP))


def kill_group_coordinator(system: System, posts: Posts, rng: Random) -> None:
    _fail_broker(system, posts, rng, system.kafka.get_group_coordinator, KafkaServer.kill)


def _select_posts_leader(system: System, rng: Random) -> FindBroker:
    return partial(
        system.kafka.get_leader, system.settings.get_topic_name("posts"), rng.choice(system.target_partitions)
    )


def _fail_broker(
    system: System, posts: Posts, rng: Random, find_broker: FindBroker, disable: Callable[[KafkaServer], object]
) -> None:
    """Disable the broker, and bring it back only after the workers have stored new posts without it."""
    broker = wait_until(find_broker, "a partition leader")
    system.send_with_jitter(posts[::2], rng)
    disable(broker)
    wait_until(lambda: find_broker() not in (None, broker), f"a leader other than {broker.address}")
    system.send(posts[1::2])
    system.wait_until_stored()
    broker.send(signal.SIGCONT)
    broker.start()
    system.kafka.wait_until_replicated()
