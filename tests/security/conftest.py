import subprocess

import pytest

from deploy.services import require_program


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A directory in which ca.pem signs server.pem, valid only for 127.0.0.1. untrusted.pem signs nothing."""
    directory = tmp_path_factory.mktemp("certificates")

    def create_certificate(name, *options):
        key_options = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        arguments = f"req -x509 -days 2 -subj /CN={name} -out {name}.pem {key_options}".split()
        subprocess.run(
            [require_program("openssl"), *arguments, *options], cwd=directory, check=True, capture_output=True
        )

    for name in ("ca", "untrusted"):
        create_certificate(name, "-addext", "keyUsage=critical,keyCertSign")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    create_certificate("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    (directory / "keystore.pem").write_text(
        (directory / "server.key").read_text() + (directory / "server.pem").read_text()
    )
    return directory
