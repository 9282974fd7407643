"""Static checks of the deployment files."""

import re
import subprocess

import pytest
import typer
import yaml
from prometheus_client.metrics import MetricWrapperBase

from deploy.services import require_program
from needstream.cli.app import build_app
from needstream.cli.settings import SCOPED_SETTINGS, SHARED_SETTINGS
from needstream.streaming import metrics
from tests.deploy.compose import DOCKERFILE, IMAGE_VARIABLES, ROOT, SERVICES, create_env_file, load_compose_file

PROMETHEUS, KUBERNETES = ROOT / "deploy/prometheus", ROOT / "deploy/kubernetes"
COMMANDS = typer.main.get_group(build_app()).commands
SUFFIXES = {"counter": "_total", "info": "_info"}
METRICS = {
    family.name + SUFFIXES.get(family.type, ""): (family.type, list(metric._labelnames))
    for metric in vars(metrics).values()
    if isinstance(metric, MetricWrapperBase)
    for family in metric.describe()
}


def list_flags(*commands):
    return {flag for name in commands for option in COMMANDS[name].params for flag in option.opts}


def test_promtool_accepts_configuration_and_rule_tests():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", *PROMETHEUS.glob("*_test.yml")]):
        process = subprocess.run(
            [require_program("promtool"), *arguments], cwd=PROMETHEUS, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr


def test_every_alert_has_firing_case_silent_case_and_runbook_entry():
    (group,) = yaml.safe_load((PROMETHEUS / "rules.yml").read_text())["groups"]
    alerts = {rule["alert"]: rule["annotations"]["runbook"] for rule in group["rules"] if "alert" in rule}
    tests = [test for file in PROMETHEUS.glob("*_test.yml") for test in yaml.safe_load(file.read_text())["tests"]]
    tested = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert tested == {(name, fires) for name in alerts for fires in (False, True)}
    entries = re.findall(r"^### (Needstream\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert alerts == {name: f"docs/runbook.md#{name.lower()}" for name in entries}


@pytest.mark.parametrize("file", ["deploy/grafana/dashboard.json", "deploy/prometheus/rules.yml", "docs/runbook.md"])
def test_referenced_metrics_exist(file):
    names = re.findall(r"\bneedstream_\w+", (ROOT / file).read_text())
    assert names and {re.sub(r"_(bucket|count|sum)$", "", name) for name in names} <= METRICS.keys()


def test_docs_list_every_metric_with_type_and_labels():
    rows = re.findall(r"^\| `(needstream_\w+)` \| (\w+) \|(.*?)\|", (ROOT / "docs/operations.md").read_text(), re.M)
    assert {name: (metric_type, re.findall(r"`(\w+)`", labels)) for name, metric_type, labels in rows} == METRICS


@pytest.mark.parametrize("page", ["operations", "runbook", "sizing", "store"])
def test_documented_commands_and_flags_exist(page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for name, rest in re.findall(r"(?:`|^ {4,})needstream (\w[\w-]*)([^`\n]*)", text, re.M):
        assert set(re.findall(r"--[\w-]+", rest)) <= list_flags(name), (name, rest)


def test_environment_variables_are_known_settings():
    kustomization = (KUBERNETES / "kustomization.yaml").read_text()
    names = re.findall(r"NEEDSTREAM_(\w+)", f"{kustomization} {SERVICES} {IMAGE_VARIABLES}")
    flags = {"--" + name.lower().replace("_", "-") for name in names} - {"--redis-password"}
    assert flags <= list_flags("worker", "scorer")
    assert {flag[2:] for flag in flags} <= {"workspace", *SHARED_SETTINGS, *SCOPED_SETTINGS}


def test_compose_passwords_are_generated_private_and_required(tmp_path_factory):
    directories = [tmp_path_factory.mktemp("env") for _ in range(2)]
    variables = [create_env_file(directory) for directory in directories]
    names = ["NEEDSTREAM_KAFKA_PASSWORD", "NEEDSTREAM_REDIS_PASSWORD"]
    assert len({environment[name] for environment in variables for name in names}) == 4
    assert (directories[0] / ".env").stat().st_mode & 0o777 == 0o600
    for name in names:
        with pytest.raises(KeyError, match=name):
            load_compose_file({key: value for key, value in variables[0].items() if key != name})


def test_kafka_listeners_without_password_are_on_container_loopback():
    environment = SERVICES["kafka"]["environment"]
    protocols = dict(pair.split(":") for pair in environment["KAFKA_LISTENER_SECURITY_PROTOCOL_MAP"].split(","))
    for name, address in (listener.split("://") for listener in environment["KAFKA_LISTENERS"].split(",")):
        assert protocols[name].startswith("SASL_") or address.startswith("127.0.0.1:"), name


def test_compose_publishes_on_loopback_and_keeps_data_in_volumes():
    assert all(port.startswith("127.0.0.1:") for service in SERVICES.values() for port in service.get("ports", []))
    data_directories = {
        "kafka": SERVICES["kafka"]["environment"]["KAFKA_LOG_DIRS"],
        "redis": "/data",
        "prometheus": "/prometheus",
    }
    assert all(f"{name}:{directory}" in SERVICES[name]["volumes"] for name, directory in data_directories.items())
    assert SERVICES["kafka"]["image"].partition(":")[2] in (ROOT / "deploy/services/pom.xml").read_text()


def test_copied_files_are_in_build_context():
    copied = [word for line in re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.M) for word in line.split()]
    assert copied == re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.parametrize("role", ["worker", "scorer"])
def test_pod_runs_compose_command_as_image_user(role):
    pod = yaml.safe_load((KUBERNETES / f"{role}.yaml").read_text())["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["args"] == SERVICES[role]["command"]
    assert container["ports"] == [{"name": "metrics", "containerPort": int(container["args"][-1])}]
    assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"  # /readyz would restart it in every outage
    assert pod["securityContext"]["runAsUser"] == int(re.search(r"^USER (\d+)", DOCKERFILE, re.M)[1]) != 0
