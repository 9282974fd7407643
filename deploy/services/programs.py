"""Finds the programs that the servers and tests need, and installs those that are missing."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HOME = Path(os.environ.get("NEEDSTREAM_SERVICES_HOME") or Path(__file__).resolve().parents[2] / ".services")
POM = Path(__file__).with_name("pom.xml")

# Program: its Debian package and its conda-forge package, if it has one.
PACKAGES: dict[str, tuple[str, str | None]] = {
    "java": ("default-jre-headless", "openjdk>=17"),
    "mvn": ("maven", "maven"),
    "redis-server": ("redis-server", "redis-server"),
    "redis-cli": ("redis-tools", "redis-server"),
    "kcat": ("kcat", "kafkacat"),
    "prometheus": ("prometheus", "prometheus"),
    "promtool": ("prometheus", None),
    "openssl": ("openssl", "openssl"),
    "chromium": ("chromium", None),  # the browser tests fall back on Playwright's own
}


def require_program(name: str) -> str:
    """Return the path of `name`, a key of PACKAGES. If missing, install it with apt as root, or with micromamba."""
    if path := _find_program(name):
        return path
    debian, conda = PACKAGES[name]
    with _lock_installation(name):
        if not _find_program(name) and os.geteuid() == 0 and shutil.which("apt-get"):
            _run_command("apt-get", "update", "-qq")
            _run_command("apt-get", "install", "-qq", "-y", "--no-install-recommends", debian)
        if not _find_program(name) and conda and shutil.which("micromamba"):
            subcommand = "install" if (HOME / "conda").exists() else "create"
            _run_command("micromamba", subcommand, "-q", "-y", "-p", str(HOME / "conda"), "-c", "conda-forge", conda)
    if path := _find_program(name):
        return path
    alternatives = f"Debian's package {debian}" + (f", conda-forge's {conda}, or micromamba" if conda else "")
    raise RuntimeError(f"{name} is missing and could not be installed. Install {alternatives}, and try again.")


def get_kafka_class_path() -> str:
    """Return the class path of Apache Kafka's jars. Maven downloads them on first use."""
    jars = HOME / "kafka"
    installed_pom = jars / POM.name

    def is_stale() -> bool:
        return not installed_pom.exists() or installed_pom.read_bytes() != POM.read_bytes()

    require_program("java")
    if is_stale():
        maven = require_program("mvn")
        with _lock_installation("Apache Kafka"):
            if is_stale():  # unless another process fetched them while this one waited
                shutil.rmtree(jars, ignore_errors=True)
                if not _run_command(
                    maven, "-B", "-q", "-f", str(POM), "dependency:copy-dependencies", f"-DoutputDirectory={jars}"
                ):
                    raise RuntimeError("Maven could not fetch Apache Kafka. Its error output is above.")
                shutil.copy(POM, installed_pom)
    return str(jars / "*")


def _get_search_path() -> str:
    return os.pathsep.join([str(HOME / "conda" / "bin"), os.environ.get("PATH", "")])


def _find_program(name: str) -> str | None:
    return shutil.which(name, path=_get_search_path())


def _run_command(*command: str) -> bool:
    environment = os.environ | {"PATH": _get_search_path(), "DEBIAN_FRONTEND": "noninteractive"}
    return subprocess.run(command, env=environment, stdout=2, stdin=subprocess.DEVNULL).returncode == 0


@contextmanager
def _lock_installation(name: str) -> Iterator[None]:
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(f"Installing {name}...", file=sys.stderr)
        yield
