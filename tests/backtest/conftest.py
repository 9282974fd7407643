"""Eight years of generated posts: enough for a training month, the gap, a test month and its outcome."""

import shutil

import polars as pl
import pytest

from needstream.core.progress import discard_progress
from needstream.demo.posts import STEADY_NEEDS, generate_demo_posts
from needstream.ingest.file_loader import load_posts
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.settings import Models
from needstream.workspace import Workspace


@pytest.fixture(scope="package")
def create_trending_table():
    """Return a factory of trending tables. It takes (year, slice) pairs, which select from the steady needs."""

    def create_table(*years):
        rows = [
            (name, f"{year}-12", need)
            for name in STEADY_NEEDS
            for year, need_slice in years
            for need in STEADY_NEEDS[name][need_slice]
        ]
        return pl.DataFrame(rows, ["category", "month", "phrase"], orient="row")

    return create_table


@pytest.fixture(scope="package")
def template_directory(tmp_path_factory):
    """A workspace that is loaded but not scored."""
    directory = tmp_path_factory.mktemp("matured")
    with Workspace(directory, create=True) as workspace:
        load_posts(workspace.store, generate_demo_posts(0, 40, 96), DEFAULT_OPTIONS, (), Models(), 1, discard_progress)
    return directory


@pytest.fixture
def workspace(template_directory, tmp_path):
    """A copy that the test may change."""
    with Workspace(shutil.copytree(template_directory, tmp_path / "workspace")) as workspace:
        yield workspace
