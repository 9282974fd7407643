"""A pytest plugin that gives the tests of explore, report and web a copy of the sample workspace."""

import shutil

import pytest

from needstream.explore.explorer import Explorer
from needstream.workspace import Workspace
from tests.explore.sample import generate_sample_posts, load_without_scoring


@pytest.fixture(scope="session")
def sample_template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample") / "workspace"
    with Workspace(directory, create=True) as workspace:
        load_without_scoring(workspace, generate_sample_posts())
        workspace.forecast()
    return directory


@pytest.fixture
def sample_directory(sample_template_directory, tmp_path, monkeypatch):
    """This test's copy of the sample workspace, which is also the default workspace of its commands."""
    directory = shutil.copytree(sample_template_directory, tmp_path / "workspace")
    monkeypatch.setenv("NEEDSTREAM_WORKSPACE", str(directory))
    return directory


@pytest.fixture
def explorer(sample_directory):
    with Workspace(sample_directory) as workspace:
        yield Explorer(workspace)
