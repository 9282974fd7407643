"""Faults of the producer. The verifier finds their messages on the posts topic, and checks the accounts for them."""

from random import Random

from tests.chaos.faults import Posts
from tests.chaos.posts import build_bad_messages
from tests.chaos.system import System


def replay_all_messages(system: System, posts: Posts, rng: Random) -> None:
    system.send([*posts, *dict.fromkeys(system.sent_messages)])


def send_duplicates(system: System, posts: Posts, rng: Random) -> None:
    system.send([*posts, *rng.sample(posts, (len(posts) + 1) // 2)])


def send_in_reverse(system: System, posts: Posts, rng: Random) -> None:
    system.send(posts[::-1])


def send_bad_messages(system: System, posts: Posts, rng: Random) -> None:
    system.send([*posts[::2], *build_bad_messages(), *posts[1::2]])


def abort_transaction(system: System, posts: Posts, rng: Random) -> None:
    system.send(posts, "commit")
    system.send([(key, value and value.replace(b'"id": "', b'"id": "aborted-')) for key, value in posts], "abort")


def leave_partition_idle(system: System, posts: Posts, rng: Random) -> None:
    """The partition receives no messages until this fault selects another one."""
    system.target_partitions = rng.sample(range(system.partition_count), system.partition_count - 1)
    system.send(posts)
