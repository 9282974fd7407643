"""Failure modes that are specific to Redis. The Store contract is in test_contract.py."""

import pytest
import redis

from deploy.services import RedisServer, find_free_port, wait_until
from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.store.redis_store import RedisStore


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as dedicated_server:
        yield dedicated_server


def test_write_sequence_aborts_after_flush(server):
    store = RedisStore(server.url)
    store.put("tables", b"rows")
    redis.from_url(server.url).flushall()
    with pytest.raises(ServiceUnavailableError, match="lost recent writes"):
        store.upsert_max_versions({bytes(16): b"0a"})
    assert store.get_versions([bytes(16)]) == [None]
    store.put("tables", b"again")
    assert store.get("tables") == b"again"


def test_write_sequence_aborts_after_snapshot_restore(server):
    store = RedisStore(server.url)
    store.put("catalog", b"old")
    store.put("old tables", b"rows")
    redis.from_url(server.url).save()
    assert store.compare_and_swap("catalog", b"old", b"new")
    server.kill()
    server.start()
    wait_until(lambda: "Ready to accept" in server.log.rpartition("Server initialized")[2])
    with pytest.raises(ServiceUnavailableError, match="lost recent writes"):
        store.delete(["old tables"])
    assert (store.get("catalog"), store.get("old tables")) == (b"old", b"rows")


def test_out_of_memory_rejects_append_atomically_and_allows_delete(server):
    store = RedisStore(server.url)
    store.append_segment("posts", None, 1, b"first")
    store.put("blob", b"value")
    redis.from_url(server.url).config_set("maxmemory", 1)
    with pytest.raises(ServiceUnavailableError, match="out of memory"):
        store.append_segment("posts", 1, 2, b"second")
    assert (store.get_offset("posts"), len(store.list_segments())) == (1, 1)
    store.drop_segments(store.list_segments())
    store.delete(["blob"])
    assert store.list_segments() == store.list_keys("") == []


def test_eviction_policy_is_rejected_on_connect_and_later(server):
    store = RedisStore(server.url)
    redis.from_url(server.url).config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    for operation in (store.get_memory_usage, lambda: RedisStore(server.url)):
        with pytest.raises(NeedstreamError, match=r"allkeys-lru.*noeviction"):
            operation()


def test_password_is_read_from_environment_and_omitted_from_errors(tmp_path, monkeypatch):
    with RedisServer(tmp_path, {"requirepass": "right-one"}) as server:
        with pytest.raises(ServiceUnavailableError, match="refused authentication") as error:
            RedisStore(server.url.replace("//", "//:wrong-one@"))
        assert "wrong-one" not in str(error.value)
        assert RedisStore(server.url.replace("//", "//:right-one@")).location == server.url
        monkeypatch.setenv("NEEDSTREAM_REDIS_PASSWORD", "right-one")
        assert RedisStore(server.url).list_keys("") == []


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:s3cret@127.0.0.1:{port}", "Connection refused"),
        ("redis://:s3cret/x@127.0.0.1:{port}", "Percent-encode"),
        ("http://:s3cret@127.0.0.1:{port}", "not a Redis URL"),
        ("redis://:s3cret@127.0.0.1:{port}?colour=red", "invalid option.*colour"),
    ],
)
def test_invalid_url_error_names_cause(url, cause):
    with pytest.raises(NeedstreamError, match=cause) as error:
        RedisStore(url.format(port=find_free_port()))
    assert "s3cret" not in str(error.value)


def test_prefixes_isolate_workspaces(redis_url):
    RedisStore(redis_url).put("catalog", b"1")
    assert RedisStore(redis_url + "-other").list_keys("") == []


def test_unreachable_node_raises_instead_of_returning_none(redis_cluster, prefix):
    nodes = redis_cluster.nodes
    store = RedisStore(f"{nodes[0].url}?prefix={prefix}")
    nodes[1].kill()
    with pytest.raises(NeedstreamError, match="Redis at"):
        for index in range(100):
            store.get(f"blob-{index}")
    nodes[1].start()
    redis_cluster.wait_until_ready()
    assert [store.get(f"blob-{index}") for index in range(100)] == [None] * 100
