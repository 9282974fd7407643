import itertools
import shutil

import pytest

from deploy.services import find_free_port
from needstream.workspace import Workspace
from tests.upkeep.stores import generate_posts


@pytest.fixture(scope="session")
def posts():
    return generate_posts()


@pytest.fixture(scope="session")
def filled_directory(tmp_path_factory, posts):
    """A workspace from two loads, so that forecasts have earlier revisions."""
    directory = tmp_path_factory.mktemp("filled")
    with Workspace(directory, create=True) as workspace:
        workspace.run(posts[::2], processes=1)
        workspace.run(posts[1::2], processes=1)
    return directory


@pytest.fixture
def copy_filled_workspace(filled_directory, tmp_path):
    """Return a function that opens a new copy of `filled_directory`."""
    counter = itertools.count()
    return lambda: Workspace(shutil.copytree(filled_directory, tmp_path / f"copy-{next(counter)}"))


@pytest.fixture
def workspace(copy_filled_workspace):
    with copy_filled_workspace() as opened:
        yield opened


@pytest.fixture(autouse=True)
def unreachable_kafka(monkeypatch):
    """Point commands at an unused loopback port instead of the default broker address."""
    monkeypatch.setenv("NEEDSTREAM_KAFKA", f"127.0.0.1:{find_free_port()}")
