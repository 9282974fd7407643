"""Update the snapshots with `pytest tests/compatibility --snapshot-update`. A removed line is a breaking change."""

import os
import tarfile

import pytest

from tests.compatibility.support import ARCHIVE_PATH


@pytest.fixture(autouse=True)
def isolate_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("NEEDSTREAM_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def release_directory(tmp_path):
    """The working directory, with the workspace, models, inputs and expected outputs that release 0.1.0 wrote."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path
