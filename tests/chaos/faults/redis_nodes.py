"""Faults of a single RedisServer, of a ReplicatedRedis and of a RedisCluster."""

import signal
import time
from random import Random

from deploy.services import RedisServer, wait_until
from needstream.store.keys import CATALOG_KEY
from tests.chaos.faults import Posts, require
from tests.chaos.posts import create_late_post
from tests.chaos.system import System

REDIS_ERROR_METRIC = 'needstream_dependency_errors_total{dependency="redis"}'


def restart_redis(system: System, posts: Posts, rng: Random) -> None:
    system.send_with_jitter(posts, rng)
    system.redis.execute_command("CONFIG SET", "save", "3600 1")  # with a save point, SIGTERM writes a snapshot
    system.redis.restart()


def roll_back_redis(system: System, posts: Posts, rng: Random) -> None:
    system.redis.save_snapshot()
    _store_posts(system, posts, rng)
    _roll_back_node(system.redis)
    system.wait_until_compacted()


def pause_redis(system: System, posts: Posts, rng: Random) -> None:
    system.send_with_jitter(posts, rng)
    system.redis.send(signal.SIGSTOP)
    system.wait_until_unready()
    system.redis.send(signal.SIGCONT)


def exhaust_redis_memory(system: System, posts: Posts, rng: Random) -> None:
    def count_errors() -> float:
        return sum(worker.read_metric(REDIS_ERROR_METRIC) for worker in system.get_agents("worker"))

    initial_error_count = count_errors()
    system.redis.execute_command("CONFIG SET", "maxmemory", 1)
    system.send(posts)
    wait_until(lambda: count_errors() > initial_error_count + 3, "Redis to reject 4 writes")
    system.redis.execute_command("CONFIG SET", "maxmemory", 0)


def flush_redis(system: System, posts: Posts, rng: Random) -> None:
    _flush_node(system, posts, rng, system.redis)


def fail_over_to_replica(system: System, posts: Posts, rng: Random) -> None:
    """The agents' pooled connections stay on the old primary, which now rejects writes."""
    system.send_with_jitter(posts[::2], rng)
    _fail_over(system)
    system.send(posts[1::2])
    system.wait_until_stored()


def fail_over_to_lagging_replica(system: System, posts: Posts, rng: Random) -> None:
    system.redis.pause_replication()
    _store_posts(system, posts, rng)
    require(_fail_over(system) > 0, "the replica to lag behind the primary")
    system.wait_until_compacted()


def roll_back_next_cluster_node(system: System, posts: Posts, rng: Random) -> None:
    """Successive calls select each node in turn."""
    node = system.redis.nodes[system.node_rollback_count % len(system.redis.nodes)]
    system.node_rollback_count += 1
    node.save_snapshot()
    _store_posts(system, posts, rng)
    _roll_back_node(node)
    system.redis.wait_until_ready()
    system.wait_until_compacted()


def roll_back_catalog_node(system: System, posts: Posts, rng: Random) -> None:
    """The catalog reverts to a version whose tables the other nodes have already deleted."""
    system.wait_until_compacted()
    (key,) = (
        key.decode() for node in system.redis.nodes for key in node.execute_command("KEYS", f"*:blob:{CATALOG_KEY}")
    )
    node = system.redis.get_node(key)
    node.save_snapshot()
    saved_catalog = node.execute_command("GET", key)
    system.send([*posts, create_late_post(rng)])
    system.wait_until_compacted()
    require(node.execute_command("GET", key) != saved_catalog, "the catalog to change after the snapshot")
    _roll_back_node(node)
    system.redis.wait_until_ready()
    system.wait_until_compacted()


def flush_cluster_node(system: System, posts: Posts, rng: Random) -> None:
    _flush_node(system, posts, rng, rng.choice(system.redis.nodes))


def _store_posts(system: System, posts: Posts, rng: Random) -> None:
    """Return at a random time before, during or after the compaction of `posts`."""
    system.send(posts)
    system.wait_until_stored()
    time.sleep(rng.uniform(0, 4))


def _roll_back_node(node: RedisServer) -> None:
    wait_until(
        lambda: node.execute_command("INFO", "persistence")["rdb_changes_since_last_save"],
        f"a write to {node.url} after its snapshot",
    )
    node.roll_back()


def _flush_node(system: System, posts: Posts, rng: Random, node: RedisServer) -> None:
    system.wait_until_compacted()  # the refill would hide a loss from an earlier fault
    system.send_with_jitter(posts, rng)
    require(node.execute_command("DBSIZE"), f"keys on {node.url}")
    node.execute_command("FLUSHALL")
    system.wait_until_compacted()


def _fail_over(system: System) -> int:
    old_primary = system.redis.primary
    lost_byte_count = system.redis.fail_over()
    require(old_primary.execute_command("ROLE")[0] == b"slave", f"{old_primary.url} to be a replica")
    return lost_byte_count
