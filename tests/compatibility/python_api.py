"""Describes a Python name by its parameters and result attributes, without class names or annotations."""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import sys
import typing

# A trained model is opaque to callers, so the attributes below these names are not part of the API.
OPAQUE_ATTRIBUTES = {"model"}


def describe_name(import_path):
    """Describe "module:name" or "module:Class.method"."""
    value = pkgutil.resolve_name(import_path)
    if inspect.isclass(value) and issubclass(value, Exception):
        return {}
    description = {"positional": [], "keyword_only": [], "required": []}
    for name, parameter in inspect.signature(value).parameters.items():
        if name == "self" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        label = f"{name}/" if parameter.kind is parameter.POSITIONAL_ONLY else name
        description["keyword_only" if parameter.kind is parameter.KEYWORD_ONLY else "positional"].append(label)
        if parameter.default is parameter.empty:
            description["required"].append(name)
    description["result"] = sorted(list_attributes(value if inspect.isclass(value) else get_hints(value)["return"]))
    return {key: " ".join(names) for key, names in description.items() if names}


def list_attributes(annotation, prefix=""):
    """Return the dotted paths of the public fields of the record types in `annotation`."""
    paths = set()
    for argument in typing.get_args(annotation):
        paths |= list_attributes(argument, prefix)
    is_record = dataclasses.is_dataclass(annotation) or any(
        hasattr(annotation, name) for name in ("__struct_fields__", "_fields")
    )
    if is_record and annotation.__module__.startswith("needstream"):
        for name, hint in get_hints(annotation).items():
            if not name.startswith("_"):
                paths.add(prefix + name)
                if name not in OPAQUE_ATTRIBUTES:
                    paths |= list_attributes(hint, f"{prefix}{name}.")
    return paths


def get_hints(value):
    """Like typing.get_type_hints, but also resolve the names that are imported under TYPE_CHECKING."""
    try:
        return typing.get_type_hints(value)
    except NameError:
        module = sys.modules[value.__module__]
        namespace = dict(vars(module))
        for statement in ast.parse(inspect.getsource(module)).body:
            if isinstance(statement, ast.If) and "TYPE_CHECKING" in ast.unparse(statement.test):
                for node in statement.body:
                    if isinstance(node, ast.ImportFrom):
                        source = importlib.import_module(node.module)
                        namespace |= {alias.asname or alias.name: getattr(source, alias.name) for alias in node.names}
        return typing.get_type_hints(value, namespace)
