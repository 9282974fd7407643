"""One node of a Redis Cluster loses acknowledged writes: detection, and the refill from Kafka."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from kafka import TopicPartition

from deploy.services import RedisServer, find_free_port, wait_until
from deploy.services.redis_cluster import RedisCluster
from deploy.services.server import LOOPBACK
from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.erasures import Erasure
from needstream.aggregates.tables import read_table_posts
from needstream.core.errors import DataLossError, NeedstreamError, ServiceUnavailableError
from needstream.store import redis_session
from needstream.store.connection import open_store
from needstream.store.keys import CATALOG_KEY, CURATION_KEY, REFILL_KEY, TABLES_PREFIX
from needstream.store.redis_store import RedisStore, _get_key_shard
from needstream.streaming.recovery import StoreRecovery
from needstream.streaming.sending import send_posts
from needstream.upkeep.erasing import erase
from needstream.upkeep.retention import set_retention
from needstream.workspace import Workspace
from tests.chaos.verifier import store_differences
from tests.upkeep.stores import generate_posts


@pytest.fixture
def redis_url(redis_cluster, prefix):
    save_snapshots(redis_cluster)
    return f"{redis_cluster.url}?prefix={prefix}"


@pytest.fixture
def get_node(redis_cluster, prefix):
    """Return a function that gives the node of a blob."""
    return lambda name: redis_cluster.get_node(f"{{{prefix}:{_get_key_shard(name)}}}")


def save_snapshots(cluster):
    for node in cluster.nodes:
        node.save_snapshot()


def roll_back_node(cluster, node):
    node.roll_back()
    cluster.wait_until_ready()


def find_blob_name(get_node, *, apart_from):
    return next(name for name in map(str, range(100)) if get_node(name) is not get_node(apart_from))


def wait_until_refilled(stream):
    def is_refilled():
        with suppress(ServiceUnavailableError):
            return (
                not stream.store.has_data_loss()
                and stream.store.get(REFILL_KEY) is None
                and stream.wait_until_settled()
            )

    return wait_until(is_refilled, "the refill", seconds=180)


def list_post_ids(store):
    return {post for *_, table in read_catalog(store).list_tables() for post in read_table_posts(store, table)["id"]}


def test_new_process_detects_lost_last_write(redis_cluster, redis_url, get_node):
    writer = RedisStore(redis_url)
    writer.put("curation", b"old")
    save_snapshots(redis_cluster)
    writer.put("curation", b"new")
    writer.close()
    roll_back_node(redis_cluster, get_node("curation"))
    with pytest.raises(DataLossError, match="lost acknowledged writes"):
        open_store(redis_url)


def test_reader_detects_loss_before_next_periodic_check(redis_url, get_node, monkeypatch):
    monkeypatch.setattr(redis_session, "CHECK_INTERVAL_SECONDS", 3600)
    RedisStore(redis_url).put("blob", b"value")
    reader = open_store(redis_url)
    assert reader.get("blob") == b"value"
    get_node("blob").execute_command("FLUSHALL")
    with pytest.raises(DataLossError):
        reader.get("blob")


def test_later_writes_do_not_mask_loss(redis_cluster, redis_url, get_node, monkeypatch):
    RedisStore(redis_url).put("blob", b"lost")
    get_node("blob").execute_command("FLUSHALL")
    monkeypatch.setattr(redis_session.RedisSession, "_check_periodically", lambda self: None)
    store = RedisStore(redis_url)
    for _ in range(3):
        store.put("blob", b"later")
    assert store.has_data_loss()


def test_loss_is_detected_after_writer_dies_before_witnessing(redis_url, get_node):
    writer, reader = RedisStore(redis_url), RedisStore(redis_url)
    writer._session._select_witness_keys = reader._session._select_witness_keys = lambda shard: []
    writer.put("blob", b"value")
    reader.put(find_blob_name(get_node, apart_from="blob"), reader.get("blob"))
    assert not RedisStore(redis_url).has_data_loss()
    get_node("blob").execute_command("FLUSHALL")
    assert RedisStore(redis_url).has_data_loss()


def test_concurrent_writers_and_lossless_restart_cause_no_false_positive(redis_cluster, redis_url):
    store = RedisStore(redis_url)
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(store.put, f"blob-{index}", b"value") for index in range(300)]
        while not writes[-1].done():
            assert not store.has_data_loss()
    assert [write.exception() for write in writes] == [None] * 300
    save_snapshots(redis_cluster)
    roll_back_node(redis_cluster, redis_cluster.nodes[1])
    assert len(open_store(redis_url).list_keys("blob-")) == 300


def test_failover_without_loss_is_followed(tmp_path):
    settings = {"cluster-enabled": "yes", "cluster-port": str(find_free_port()), "repl-diskless-sync-delay": "0"}
    with RedisCluster(tmp_path) as cluster, RedisServer(tmp_path / "replica", settings) as replica:
        store = RedisStore(cluster.url)
        store.put("blob", b"old")
        primary = cluster.get_node(f"{{needstream:{_get_key_shard('blob')}}}")
        primary_id = primary.execute_command("CLUSTER MYID").decode()
        replica.execute_command("CLUSTER MEET", LOOPBACK, primary.port, primary.settings["cluster-port"])
        wait_until(
            lambda: (
                len(replica.execute_command("CLUSTER NODES")) == 4
                and primary_id in str(replica.execute_command("CLUSTER NODES"))
            )
        )
        replica.execute_command("CLUSTER REPLICATE", primary_id)
        wait_until(lambda: replica.execute_command("DBSIZE") == primary.execute_command("DBSIZE"))
        replica.execute_command("CLUSTER FAILOVER", "TAKEOVER")
        wait_until(lambda: primary.execute_command("INFO", "replication")["role"] == "slave")
        store.put("blob", b"new")
        assert (store.get("blob"), store.has_data_loss()) == (b"new", False)


def test_recovery_fences_writers_and_is_repeated_after_crash(redis_url, get_node):
    paused_writer, store = RedisStore(redis_url), RedisStore(redis_url)
    paused_writer.put("blob", b"value")
    get_node("blob").execute_command("FLUSHALL")
    with pytest.raises(KeyboardInterrupt), store.lock_for_recovery():
        with pytest.raises(DataLossError), RedisStore(redis_url).lock_for_recovery():
            pass
        raise KeyboardInterrupt
    assert store.has_data_loss()
    with store.lock_for_recovery() as exclusive_store:
        exclusive_store.put("blob", b"recovered")
    assert paused_writer.get("blob") == b"recovered"
    with pytest.raises(ServiceUnavailableError, match="lost recent writes"):
        paused_writer.put("blob", b"stale")
    assert open_store(redis_url).get("blob") == b"recovered"


def test_refill_equals_clean_run_after_node_loses_writes(stream, redis_cluster, get_node, tmp_path):
    posts = generate_posts(500, 12)
    erase(stream.store, [Erasure("p7")])
    set_retention(stream.store, 48)
    stream.store.put("rankers/custom/weights", b"weights")
    stream.start_worker(), stream.start_scorer()
    send_posts(posts.head(300), stream.kafka)
    stream.wait_until_read(300)
    save_snapshots(redis_cluster)
    send_posts(posts.tail(-250), stream.kafka)
    with Workspace(tmp_path / "clean", create=True) as clean:
        erase(clean.store, [Erasure("p7")])
        clean.run(posts, processes=1)
        stream.wait_until_read(posts.height + 50)
        expected_accounts = stream.wait_until_settled().accounts
        roll_back_node(redis_cluster, get_node(CATALOG_KEY))  # the chaos run covers every node
        assert wait_until_refilled(stream).accounts == expected_accounts
        assert list(store_differences(clean.store, stream.store)) == []
    assert (read_catalog(stream.store).retention, stream.store.get("rankers/custom/weights")) == (48, b"weights")


def test_recovery_keeps_posts_from_files(stream, redis_cluster, get_node, caplog):
    posts = generate_posts(300, 6)
    with Workspace(stream.workspace) as workspace:
        workspace.run(posts, processes=1)
    expected_ids, table_blobs = list_post_ids(stream.store), stream.store.list_keys(TABLES_PREFIX)
    stream.store.upsert_max_versions({bytes(16): (tombstone := b"05f00ffffff")})
    save_snapshots(redis_cluster)
    stream.store.put(CURATION_KEY, b"{}")
    roll_back_node(redis_cluster, get_node(CURATION_KEY))
    with pytest.raises(NeedstreamError, match=r"posts from files.*--accept-gaps"):
        StoreRecovery(RedisStore(stream.workspace), stream.broker).wait_until_consistent()
    with pytest.raises(KeyboardInterrupt), (store := RedisStore(stream.workspace)).lock_for_recovery() as locked:
        assert locked.list_keys(TABLES_PREFIX) == table_blobs
        locked.delete(["catalog"])  # the posts must be found without it
        raise KeyboardInterrupt
    StoreRecovery(store, stream.broker, accept_gaps=True).wait_until_consistent()
    open_store(stream.workspace)
    assert "results are incomplete" in caplog.text
    assert store.get_versions([bytes(16)]) == [tombstone]
    stream.start_worker()
    accounts = stream.wait_until_read(len(expected_ids) + 1).accounts
    assert (list_post_ids(store), accounts.counted, accounts.balanced) == (expected_ids, len(expected_ids), True)


def test_recovery_stops_if_topic_no_longer_retains_posts(stream, get_node):
    send_posts(generate_posts(50, 2), stream.kafka)
    stream.admin.delete_records({TopicPartition(stream.kafka.get_topic_name("posts"), 0): 5})
    stream.store.put("blob", b"value")
    get_node("blob").execute_command("FLUSHALL")
    with pytest.raises(NeedstreamError, match="no longer retains its first 5 offsets"):
        StoreRecovery(stream.store, stream.broker).wait_until_consistent()
