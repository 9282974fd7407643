"""Runs the examples of the public docstrings and of the manual."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import needstream

ROOT = Path(__file__).parents[2]
CLASSES_WITH_PUBLIC_METHODS = ("Workspace", "Explorer")
PUBLIC_NAMES = [
    *needstream.__all__,
    *(
        f"{class_name}.{name}"
        for class_name in CLASSES_WITH_PUBLIC_METHODS
        for name, member in vars(getattr(needstream, class_name)).items()
        if inspect.isfunction(member) and not name.startswith("_")
    ),
]
MANUAL_EXAMPLES = [
    pytest.param(source, id=f"{path.name}-{index}")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for index, source in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", path.read_text(encoding="utf-8")))
]


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_docstring_example_prints_documented_output(name, create_namespace):
    top_level_name, _, method_name = name.partition(".")
    member = getattr(needstream, top_level_name)
    docstring = inspect.getdoc(getattr(member, method_name) if method_name else member)
    test = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    assert test.examples, f"The docstring of {name} has no example."
    test.globs.update(create_namespace("".join(example.source for example in test.examples)))

    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test).failed == 0


@pytest.mark.parametrize("source", MANUAL_EXAMPLES)
def test_manual_example_runs_with_top_level_names(source, create_namespace):
    assert not re.search(r"(from|import) needstream\.", source)
    exec(source, create_namespace(source))


def test_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"(?m)^::: needstream\.(\w+)$", reference)) == sorted(needstream.__all__)
