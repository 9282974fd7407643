"""Agents on a Redis Cluster of three local nodes."""

import pytest
import redis

from needstream.aggregates.erasures import Erasure
from needstream.store.connection import open_store
from needstream.streaming.sending import send_posts
from needstream.upkeep.copying import copy_workspace
from needstream.upkeep.erasing import erase
from needstream.workspace import Workspace
from tests.chaos.verifier import store_differences
from tests.upkeep.stores import generate_posts


@pytest.fixture(scope="module")
def nodes(redis_cluster):
    return redis_cluster.nodes


@pytest.fixture
def redis_url(nodes, prefix):
    return f"{nodes[0].url}?prefix={prefix}"


def test_agents_on_cluster_match_file_run(stream, nodes, tmp_path, prefix):
    posts = generate_posts(500, 12)
    stream.start_worker(), stream.start_scorer()
    send_posts(posts, stream.kafka)
    with Workspace(tmp_path / "clean", create=True) as clean:
        erase(clean.store, [Erasure("p7")])
        clean.run(posts, processes=1)
        stream.wait_until_read(posts.height)
        assert erase(stream.store, [Erasure("p7")]).posts == 1
        stream.wait_until_settled()
        assert list(store_differences(clean.store, stream.store)) == []
        copy_workspace(stream.workspace, copy_url := f"{nodes[2].url}?prefix={prefix}-copy")
        assert list(store_differences(clean.store, open_store(copy_url))) == []
    assert sum(bool(redis.from_url(node.url).keys(f"{{{prefix}:*")) for node in nodes) > 1
