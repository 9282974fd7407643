"""Finds package objects by content instead of by name, and renders JSON schemas as one line per field."""

import importlib
import json
from pathlib import Path

import needstream

PACKAGE_DIRECTORY = Path(needstream.__file__).parent
SCHEMA_KEYWORDS = (
    "type format enum const default minimum maximum minLength maxLength minItems maxItems pattern".split()  # noqa: SIM905
)


def find_module_values(source_text):
    """Yield the globals of each module whose source contains `source_text`."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        if source_text in path.read_text(encoding="utf-8"):
            module_name = ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
            yield from list(vars(importlib.import_module(module_name.removesuffix(".__init__"))).values())


def flatten_schema(schema, path, definitions=None):
    """Return "path: type" lines; "?" marks an optional field. With `definitions`, inline references and omit names."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if definitions is None:
            return [f"{path}: {name}"]
        schema = definitions[name] | {key: value for key, value in schema.items() if key != "$ref"}
    values = [f"{key}={json.dumps(schema[key])}" for key in SCHEMA_KEYWORDS if key in schema]
    children = [(path, option) for option in schema.get("anyOf", []) + schema.get("allOf", [])]
    children += [(f"{path}[{index}]", item) for index, item in enumerate(schema.get("prefixItems", []))]
    children += [(f"{path}[]", schema.get("items")), (f"{path}.*", schema.get("additionalProperties"))]
    for name, field in sorted(schema.get("properties", {}).items()):
        children.append((f"{path}.{name}{'' if name in schema.get('required', ()) else '?'}", field))
    lines = [f"{path}: {' '.join(values)}"] if values or not any(child for _, child in children) else []
    for child_path, child in children:
        if isinstance(child, dict):
            lines += flatten_schema(child, child_path, definitions)
    return lines
