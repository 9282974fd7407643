"""data/python_api.json records release 0.1.0. Never regenerate it: the current API must be a superset."""

import json

import pytest

import needstream
from tests.compatibility.python_api import describe_name
from tests.compatibility.support import DATA_DIRECTORY

RELEASED_API = json.loads((DATA_DIRECTORY / "python_api.json").read_text())


def test_all_includes_the_released_names():
    assert set(RELEASED_API["__all__"]) <= set(needstream.__all__)


@pytest.mark.parametrize("import_path", RELEASED_API["names"])
def test_released_name_accepts_the_same_calls_and_returns_the_same_attributes(import_path):
    expected, actual = (
        {key: description.get(key, "").split() for key in ("positional", "keyword_only", "required", "result")}
        for description in (RELEASED_API["names"][import_path], describe_name(import_path))
    )
    assert actual["positional"][: len(expected["positional"])] == expected["positional"]
    assert set(expected["keyword_only"]) <= {*actual["keyword_only"], *actual["positional"]}
    assert set(actual["required"]) <= set(expected["required"])
    assert set(expected["result"]) <= set(actual["result"])
