import pytest

from tests.streaming.harness import Stream


@pytest.fixture
def stream(kafka_server, prefix, redis_url):
    with Stream(kafka_server.address, prefix, redis_url) as stream:
        yield stream
