"""Kafka with SASL/SCRAM over TLS, and Redis with TLS and a password."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

import pytest

from deploy.services import KafkaServer, RedisServer, find_free_port, wait_until
from needstream.core.errors import NeedstreamError
from needstream.store.connection import open_store
from needstream.streaming.kafka_client import KafkaClient
from needstream.streaming.sending import send_posts
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.status import read_status
from needstream.streaming.tailing import tail_topic
from tests.chaos.processes import AgentProcess
from tests.chaos.system import is_settled
from tests.upkeep.stores import generate_posts

KAFKA_PASSWORD, REDIS_PASSWORD, WRONG_PASSWORD = "kafka-s3cret", "redis/s3cret@#?", "not-the-s3cret"
SCRAM_CONFIG_KEY = "listener.name.secure.scram-sha-512.sasl.jaas.config"


@pytest.fixture(scope="module")
def secure_kafka(tmp_path_factory, certificates):
    settings = {
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        SCRAM_CONFIG_KEY: "org.apache.kafka.common.security.scram.ScramLoginModule required;",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(certificates / "keystore.pem"),
    }
    user = ["--add-scram", f"SCRAM-SHA-512=[name=needs,password={KAFKA_PASSWORD}]"]
    with KafkaServer(tmp_path_factory.mktemp("kafka"), settings, secure="SASL_SSL", format_arguments=user) as server:
        kafka_settings = KafkaSettings(
            server.secure_address, user="needs", password=KAFKA_PASSWORD, ca_file=certificates / "ca.pem"
        )
        wait_until(lambda: can_authenticate(kafka_settings))  # a new broker's first handshakes are slow
        yield server


def can_authenticate(kafka):
    with suppress(NeedstreamError), KafkaClient(kafka):
        return True


@pytest.fixture(scope="module")
def secure_redis(tmp_path_factory, certificates):
    files = {"tls-cert-file": str(certificates / "server.pem"), "tls-key-file": str(certificates / "server.key")}
    settings = files | {"tls-auth-clients": "no", "requirepass": REDIS_PASSWORD}
    with RedisServer(tmp_path_factory.mktemp("redis"), settings, tls=True) as server:
        yield server


def test_agents_publish_forecast_without_logging_passwords(
    secure_kafka, secure_redis, certificates, tmp_path, monkeypatch
):
    ca = certificates / "ca.pem"
    url = f"{secure_redis.url}?ssl_ca_certs={ca}"
    kafka = KafkaSettings(secure_kafka.secure_address, user="needs", password=KAFKA_PASSWORD, ca_file=ca)
    monkeypatch.setenv("NEEDSTREAM_KAFKA_PASSWORD", KAFKA_PASSWORD)
    monkeypatch.setenv("NEEDSTREAM_REDIS_PASSWORD", REDIS_PASSWORD)
    flags = ["--kafka", kafka.servers, "--kafka-user", "needs", "--kafka-ca-file", str(ca), "--workspace", url]
    worker = AgentProcess(tmp_path / "worker", "worker", [*flags, "--log-clients", "--quiet-seconds", "1"])
    with worker, AgentProcess(tmp_path / "scorer", "scorer", [*flags, "--log-clients"]) as scorer:
        send_posts(generate_posts(200, 12), kafka)
        wait_until(lambda: is_settled(read_status(url, kafka)))
        assert wait_until(lambda: [record.key for record in tail_topic(kafka, "forecasts")]) == [b"kettles/2018-12"]
        assert len({record.key for record in tail_topic(kafka, "intents")}) == 200
    assert "Closed the months" in worker.log and "s3cret" not in worker.log + scorer.log


def test_invalid_kafka_connection_exits_with_cause(secure_kafka, certificates):
    address, ca = ["--kafka", secure_kafka.secure_address], ["--kafka-ca-file", certificates / "ca.pem"]
    user = ["--kafka-user", "needs", "--kafka-password"]
    cases = {
        "--kafka-password": [*address, *ca, *user, WRONG_PASSWORD],
        "certificate verify failed": [
            *address,
            "--kafka-ca-file",
            certificates / "untrusted.pem",
            *user,
            KAFKA_PASSWORD,
        ],
        "--kafka-mechanism": [*address, *ca, *user, KAFKA_PASSWORD, "--kafka-mechanism", "SCRAM-SHA-256"],
        "--kafka-tls": address,
        "--kafka-user": [*address, *ca],
        "ECONNREFUSED": ["--kafka", f"127.0.0.1:{find_free_port()}"],
    }

    def run_tail_command(flags):
        command = [sys.executable, "-m", "needstream", "tail", "--until-end", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    with ThreadPoolExecutor(len(cases)) as pool:  # each command waits several seconds for its timeout
        for cause, result in zip(cases, pool.map(run_tail_command, cases.values()), strict=True):
            assert result.returncode == 1 and cause in result.stderr, result.stderr
            assert result.stderr.count("\n") == 1 and "s3cret" not in result.stderr


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("rediss://:{wrong_password}@127.0.0.1:{port}?ssl_ca_certs={directory}/ca.pem", "refused authentication"),
        ("rediss://127.0.0.1:{port}?ssl_ca_certs={directory}/ca.pem", "NEEDSTREAM_REDIS_PASSWORD"),
        ("rediss://:{password}@127.0.0.1:{port}?ssl_ca_certs={directory}/untrusted.pem", "certificate verify failed"),
        ("rediss://:{password}@127.0.0.1:{port}", "certificate verify failed"),
        ("rediss://:{password}@localhost:{port}?ssl_ca_certs={directory}/ca.pem", "not valid for 'localhost'"),
        ("rediss://:{password}@127.0.0.1:{port}?ssl_ca_certs={directory}/missing.pem", "missing.pem"),
        ("redis://:{password}@127.0.0.1:{port}", "rediss://"),
        ("rediss://:{password}@127.0.0.1:{closed_port}", "Connection refused"),
    ],
)
def test_invalid_redis_connection_error_names_cause(secure_redis, certificates, url, cause):
    password = quote(REDIS_PASSWORD, safe="")
    with pytest.raises(NeedstreamError) as error:
        open_store(
            url.format(
                password=password,
                wrong_password=WRONG_PASSWORD,
                port=secure_redis.port,
                directory=certificates,
                closed_port=find_free_port(),
            )
        )
    assert cause in str(error.value) and "s3cret" not in str(error.value)
