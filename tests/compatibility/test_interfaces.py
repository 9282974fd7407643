"""Snapshots of the CLI, the HTTP API, the topic messages and the metrics, without their prose."""

import json
import typing
from enum import Enum
from pathlib import Path
from unittest import mock

import pytest
import typer.main
from fastapi import FastAPI
from prometheus_client.metrics import MetricWrapperBase

import needstream
from tests.compatibility.discovery import find_module_values, flatten_schema
from tests.compatibility.support import run_cli

REPOSITORY_DIRECTORY = Path(__file__).parents[2]


def load_commands():
    """Return the commands by name, as the entry point configures them from needstream.toml."""
    groups = []
    get_group = typer.main.get_group

    def record_group(app):
        groups.append(get_group(app))
        return groups[-1]

    with mock.patch("typer.main.get_group", record_group):
        run_cli("--help")
    return dict(sorted(groups[-1].commands.items()))


def describe_type(annotation):
    if arguments := typing.get_args(annotation):
        return f"[{','.join(describe_type(each) if isinstance(each, type) else str(each) for each in arguments)}]"
    return "|".join(member.value for member in annotation) if issubclass(annotation, Enum) else annotation.__name__


def describe_parameter(parameter):
    is_option = parameter.param_type_name == "option"
    default = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
    properties = {
        **{name: getattr(parameter.type_descriptor.parameter_info, name) for name in ("min", "max", "formats")},
        "nargs": parameter.nargs if parameter.nargs != 1 else None,
        "multiple": parameter.multiple or None,
        "required": parameter.required or None,
        "default": default,
        "variable": parameter.envvar,
    }
    name = " ".join([*parameter.opts, *parameter.secondary_opts]) if is_option else "argument"
    values = (f"{key}={value}" for key, value in properties.items() if value is not None)
    return " ".join([f"{name}:", describe_type(parameter.type_descriptor.annotation), *values])


def test_cli_parameters(snapshot):
    if not hasattr(load_commands()["run"].params[0], "type_descriptor"):
        pytest.skip("The snapshot is built from type descriptors, which early typer releases lack.")
    lines = []
    for name, command in load_commands().items():
        descriptions = [describe_parameter(parameter) for parameter in command.params]
        # The order of arguments is significant; that of options is not.
        descriptions.sort(key=lambda text: text if text.startswith("-") else "")
        lines += [name, *(f"  {text}" for text in descriptions)]
    assert "\n".join(lines) == snapshot


def test_settings_file_keys(snapshot):
    variables = {parameter.envvar for command in load_commands().values() for parameter in command.params} - {None}
    keys = sorted(variable.removeprefix("NEEDSTREAM_").lower().replace("_", "-") for variable in variables)
    Path("needstream.toml").write_text("".join(f'{key} = "toml:{key}"\n' for key in keys))
    command_names = {key: [] for key in keys}
    for name, command in load_commands().items():
        for parameter in command.params:
            value = parameter.default[0] if isinstance(parameter.default, list) else parameter.default
            if str(value).startswith("toml:"):
                command_names[value.removeprefix("toml:")].append(name)
    assert "\n".join(f"{key}: {' '.join(names)}" for key, names in command_names.items()) == snapshot


def test_http_api(snapshot):
    with needstream.Workspace("workspace", create=True) as workspace:
        (create_app,) = {
            value
            for value in find_module_values("= FastAPI(")
            if getattr(value, "__annotations__", {}).get("return") is FastAPI
        }
        document = create_app(needstream.Explorer(workspace), "token").openapi()
    lines = []
    for path, operations in sorted(document["paths"].items()):
        for method, operation in sorted(operations.items()):
            lines.append(f"{method.upper()} {path} {operation['operationId']}")
            for parameter in operation.get("parameters", []):
                name = f"{parameter['in']} {parameter['name']}{'' if parameter.get('required') else '?'}"
                lines += flatten_schema(parameter["schema"], f"  {name}")
            for name, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in body.get("content", {}).items():
                    lines += flatten_schema(content.get("schema", {}), f"  {name} {media_type}")
    for name, schema in sorted(document["components"]["schemas"].items()):
        lines += flatten_schema(schema, name)
    assert "\n".join(lines) == snapshot


def test_topic_messages(snapshot):
    """tests/streams checks these files against the code, but a regeneration would accept a renamed field."""
    lines = []
    for path in sorted((REPOSITORY_DIRECTORY / "streams" / "schemas").glob("*.json")):
        schema = json.loads(path.read_text())
        lines += flatten_schema(schema, path.stem, schema.get("definitions") or schema.get("$defs", {}))
    assert "\n".join(lines) == snapshot


def test_metrics(snapshot):
    metrics = {value for value in find_module_values("prometheus_client") if isinstance(value, MetricWrapperBase)}
    lines = (f"{metric._name} {metric._type} {list(metric._labelnames)}" for metric in metrics)
    assert "\n".join(sorted(lines)) == snapshot
