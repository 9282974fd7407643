"""Shared fixtures. Servers are real: installed if missing, started once, and never skipped."""

import uuid

import pytest

from deploy.services import KafkaServer, RedisCluster, RedisServer
from needstream.cli.app import main


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def redis_cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("redis-cluster")) as cluster:
        yield cluster


@pytest.fixture
def prefix():
    """A name of this test's own, for its topics, consumer groups and Redis keys."""
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def redis_url(redis_server, prefix):
    """An empty workspace in the shared Redis."""
    return f"{redis_server.url}?prefix={prefix}"


@pytest.fixture
def run_cli(capsys):
    """Run a command in this process, assert its `exit_code`, and return the captured `.out` and `.err`."""

    def run(*arguments, exit_code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        captured = capsys.readouterr()
        assert (exit_info.value.code or 0) == exit_code, captured.err
        return captured

    return run
