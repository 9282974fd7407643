"""docker-compose.yml's services as plain processes: the same commands and settings, on free loopback ports."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import yaml

from deploy.services import KafkaServer, RedisServer, find_free_port, require_program
from deploy.services.server import LOOPBACK, Server
from needstream.streaming.settings import KafkaSettings
from tests.chaos.processes import AgentProcess, probe

ROOT = Path(__file__).parents[2]
COMPOSE_TEXT = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(COMPOSE_TEXT)["services"]
DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", " ")
IMAGE_VARIABLES = dict(pair.split("=") for pair in shlex.split(re.search(r"^ENV (.*)", DOCKERFILE, re.M)[1]))


def create_env_file(directory):
    """Run `make .env` in `directory`, and return the variables that the file exports."""
    subprocess.run(["make", "--silent", "-f", ROOT / "Makefile", "-C", directory, ".env"], check=True)
    return dict(re.findall(r"^export (\w+)=(.*)$", (directory / ".env").read_text(), re.M))


def load_compose_file(variables):
    """Substitute ${NAME:-default} and ${NAME:?error} as Compose does."""

    def substitute(match):
        name, operator, default = match.groups()
        return variables.get(name, default) if operator == "-" else variables[name]

    return yaml.safe_load(re.sub(r"\$\{(\w+):([-?])(.*?)\}", substitute, COMPOSE_TEXT))


class Compose:
    def __init__(self, directory):
        self.directory = directory
        self._ports = {str(port): find_free_port() for port in (19092, 9092, 9093, 9094, 6379, 9464, 9465)}
        self.variables = create_env_file(directory)
        document = load_compose_file(self.variables)
        self.services = document["services"]
        variables = self.services["kafka"]["environment"].items()
        # The image turns KAFKA_LOG_DIRS into log.dirs.
        settings = {name[6:].lower().replace("_", "."): self._localize_addresses(value) for name, value in variables}
        self.kafka = KafkaServer(directory / "kafka", port=self._ports["9092"])
        overridden_names = (
            "log.dirs",
            "log.index.size.max.bytes",
            "log.cleaner.dedupe.buffer.size",
            "offsets.topic.num.partitions",
        )
        self.kafka.settings = settings | {name: self.kafka.settings[name] for name in overridden_names}
        self.kafka_settings = KafkaSettings(
            self.kafka.address,
            user=self.variables["NEEDSTREAM_KAFKA_USER"],
            password=self.variables["NEEDSTREAM_KAFKA_PASSWORD"],
            mechanism="PLAIN",
            tls=False,
        )
        self.internal_kafka_address = self._localize_addresses("kafka:19092")
        options = dict(map(shlex.split, document["configs"]["redis"]["content"].splitlines()))
        self.redis = RedisServer(directory / "redis", options, port=self._ports["6379"])
        self.worker, self.scorer = _Agent(self, "worker"), _Agent(self, "scorer")
        self.prometheus = _Prometheus(self)

    def _localize_addresses(self, text):
        def replace_address(match):
            return f"{LOOPBACK}:{self._ports[match[1]]}"

        return re.sub(r"(?:kafka|redis|127\.0\.0\.1|(?<=//)):(\d{4,5})", replace_address, text)


class _Agent(AgentProcess):
    def __init__(self, compose, name):
        role, flag, port = SERVICES[name]["command"]
        assert flag == "--metrics-port"
        super().__init__(compose.directory / name, role, ["--quiet-seconds", "1"] if role == "worker" else [])
        self.port = compose._ports[port]
        self.check = [sys.executable, *map(compose._localize_addresses, SERVICES[name]["healthcheck"]["test"][2:])]
        variables = compose.services[name]["environment"]
        self._variables = {key: compose._localize_addresses(value) for key, value in variables.items() if value}

    def build_environment(self):
        image = {name: value for name, value in IMAGE_VARIABLES.items() if not value.startswith("/")}
        return os.environ | image | self._variables | {"NEEDSTREAM_METRICS_HOST": LOOPBACK}


class _Prometheus(Server):
    def __init__(self, compose):
        super().__init__(compose.directory / "prometheus")
        config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
        config["global"] = dict.fromkeys(config["global"], "1s")
        config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
        for job in config["scrape_configs"]:
            (dns_config,) = job.pop("dns_sd_configs")
            assert str(dns_config["port"]) in SERVICES[dns_config["names"][0]]["command"]
            job["static_configs"] = [{"targets": [f"{LOOPBACK}:{compose._ports[str(dns_config['port'])]}"]}]
        (self.directory / "prometheus.yml").write_text(yaml.safe_dump(config))

    def build_command(self):
        files = [f"--config.file={self.directory}/prometheus.yml", f"--storage.tsdb.path={self.directory}/data"]
        return [require_program("prometheus"), *files, f"--web.listen-address={LOOPBACK}:{self.port}"]

    def is_ready(self):
        return probe(self.port, "/-/ready")[0] == 200

    def query_api(self, path, **parameters):
        status, body = probe(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def query_values(self, query):
        return [float(sample["value"][1]) for sample in self.query_api("query", query=query)["result"]]
