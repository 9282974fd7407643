import shutil

import pytest

from tests.forecast.reviews import generate_reviews, load_workspace


@pytest.fixture(scope="package")
def reviews():
    return generate_reviews()


@pytest.fixture(scope="package")
def template_directory(reviews, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reviews")
    load_workspace(directory, reviews).store.close()
    return directory


@pytest.fixture
def workspace_directory(template_directory, tmp_path):
    """A private copy of the workspace that contains `reviews`."""
    return shutil.copytree(template_directory, tmp_path / "workspace")
