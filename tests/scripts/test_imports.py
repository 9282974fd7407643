"""The model recipes and benchmarks are too slow to run in tests, so this checks that each one imports."""

import importlib
import os
from pathlib import Path
from unittest.mock import patch

import pytest

ROOT = Path(__file__).parents[2]
OPTIONAL_PACKAGES = {"onnx", "torch", "transformers", "wordfreq"}
MODULE_NAMES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for directory in ("benchmarks", "models")
    for path in (ROOT / directory).rglob("*.py")
)


def test_modules_are_discovered():
    assert {"benchmarks.scoring", "models.intent.train"} <= set(MODULE_NAMES)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_module_imports(module_name):
    try:
        with patch.dict(os.environ):  # some benchmarks set thread limits on import
            importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_PACKAGES:
            raise
        pytest.skip(f"{error.name} is not installed")
