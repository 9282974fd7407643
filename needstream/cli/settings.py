"""Read each setting from a flag, a NEEDSTREAM_* variable or needstream.toml, in that order.

Only the flags listed here are settings. Any other flag, a new one included, comes from the command line only.
"""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from needstream.core.errors import NeedstreamError

SETTINGS_FILE = Path("needstream.toml")

# These mean the same to every command that has the flag. Never list one that deletes data or edits a workspace.
SHARED_SETTINGS = frozenset(
    """
    kafka kafka-ca-file kafka-cert-file kafka-key-file kafka-mechanism kafka-password kafka-tls kafka-user
    partitions posts-topic replicas topic-prefix
    log-clients log-json metrics-host metrics-port session-seconds stall-seconds
    default-category grace-hours period quiet-seconds revise-seconds
    intent-model pipeline processes profile signal-model
    date-order decimal-mark encoding
    all details format list month revision
    from-start last replayed-too until-end
    demo-folder host port token
    cap every export from gap launches out protocol runs seed series to train-months trending unseen
    folds intent-method
    as-of buyers-method buyers-model min-posts outcomes relevance relevance-labels relevance-method
    ahead factors plot review-lags reviews sales sales-lags sales-method sales-model test-from
    rival target topics transfer-model trees
    """.split()  # noqa: SIM905 (a line per group of commands)
)
# These reach only the listed commands. To the others, the flag of the same name means something else.
_POST_READERS = ("buyers", "check", "intent", "run", "sales", "send", "transfer")
SCOPED_SETTINGS = {
    "category": ("buyers", "buyers-agent", "check", "run", "transfer", "worker"),  # elsewhere a filter
    "column": _POST_READERS,  # elsewhere a column of labels or phrases
    "source": _POST_READERS,
    "top": ("forecasts", "report"),
}
_REMEDIES = {"ranker": "To choose a workspace's ranker, run `needstream ranker NAME`."}


def apply_settings(root: Any) -> None:
    """Give each setting its variable and its value from the file: `--intent-model` is NEEDSTREAM_INTENT_MODEL.

    Raises NeedstreamError for a key, or a flag's variable, that would reach no command.
    """
    file_values = _read_settings()
    flag_names, setting_names = set(), set()
    for command_name, option in _iter_options(root):
        name = max(option.opts, key=len).lstrip("-")
        flag_names.add(name)
        if not _is_setting(name, command_name, option):
            continue
        setting_names.add(name)
        option.envvar = _get_variable_name(name)
        if option.multiple:
            option.envvar_list_splitter = ";"  # values hold spaces and commas
        if name in file_values:
            value = file_values[name]
            option.default = [value] if option.multiple and not isinstance(value, list) else value
            option.show_default = option.required = False  # it may be a password
    if unknown := sorted(file_values.keys() - flag_names):
        raise NeedstreamError(f"{SETTINGS_FILE}: no command has a setting {unknown[0]!r}. Settings are named as flags.")
    for name in sorted(flag_names - setting_names):
        remedy = _REMEDIES.get(name, f"Pass --{name} to the command that needs it.")
        if name in file_values:
            raise NeedstreamError(f"{SETTINGS_FILE}: --{name} is read from the command line only. Remove it. {remedy}")
        if os.environ.get(variable := _get_variable_name(name)):
            raise NeedstreamError(f"{variable}: --{name} is read from the command line only. Unset it. {remedy}")


def _is_setting(name: str, command_name: str, option: Any) -> bool:
    if name == "workspace":
        # Without a default, the flag opts in to storing a result, quotes included, in a workspace.
        return option.default is not None
    return name in SHARED_SETTINGS or command_name in SCOPED_SETTINGS.get(name, ())


def _get_variable_name(name: str) -> str:
    return "NEEDSTREAM_" + name.upper().replace("-", "_")


def _read_settings() -> dict[str, Any]:
    if not SETTINGS_FILE.is_file():
        return {}
    try:
        values = tomllib.loads(SETTINGS_FILE.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise NeedstreamError(f"{SETTINGS_FILE}: {error}") from error
    return {name.replace("_", "-"): value for name, value in values.items()}


def _iter_options(command: Any) -> Iterator[tuple[str, Any]]:
    """Yield the options of `command` and its subcommands, each with its command's name."""
    yield from ((command.name, parameter) for parameter in command.params if parameter.param_type_name == "option")
    for child in getattr(command, "commands", {}).values():
        yield from _iter_options(child)
