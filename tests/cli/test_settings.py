"""Which flags needstream.toml and NEEDSTREAM_* variables may set, and for which commands."""

from pathlib import Path
from typing import Annotated

import pytest
import typer

from needstream.cli.app import build_app
from needstream.cli.settings import SCOPED_SETTINGS, SHARED_SETTINGS, apply_settings
from needstream.core.errors import NeedstreamError

DESTRUCTIVE_FLAGS = ["yes", "reset", "author", "post", "drop-expired", "accept-gaps", "store-only", "hide", "replay"]


@pytest.fixture(params=["file", "variable"])
def set_setting(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def set_value(name, value):
        if request.param == "file":
            Path("needstream.toml").write_text(f'{name} = "{value}"\n')
        else:
            monkeypatch.setenv("NEEDSTREAM_" + name.upper().replace("-", "_"), value)

    return set_value


def parse_flag(command_name, flag, app=None):
    """Return the value that the command would get for `flag`, with no arguments."""
    root = typer.main.get_group(app or build_app())
    apply_settings(root)
    command = root.commands[command_name]
    (option,) = (parameter for parameter in command.params if f"--{flag}" in parameter.opts)
    context = command.make_context(command_name, [], resilient_parsing=True)
    return option.consume_value(context, {})[0]


@pytest.mark.parametrize("flag", DESTRUCTIVE_FLAGS)
def test_destructive_flag_is_rejected(set_setting, flag):
    set_setting(flag, "true")
    with pytest.raises(NeedstreamError, match=f"command line only. .* Pass --{flag} to"):
        parse_flag("run", "workspace")


def test_ranker_is_rejected_with_remedy(set_setting):
    set_setting("ranker", "trees")
    with pytest.raises(NeedstreamError, match="needstream ranker NAME"):
        parse_flag("run", "workspace")


def test_workspace_does_not_reach_side_analyses(set_setting):
    set_setting("workspace", "shaving")
    assert [parse_flag(name, "workspace") for name in ("run", "worker", "buyers-agent")] == ["shaving"] * 3
    assert [parse_flag(name, "workspace") for name in ("sales", "transfer", "buyers")] == [None] * 3


def test_category_defines_but_does_not_filter(set_setting):
    set_setting("category", "soap=soap")
    assert list(parse_flag("worker", "category")) == ["soap=soap"]
    assert not parse_flag("train", "category")


def test_new_flag_is_command_line_only(set_setting):
    app = build_app()

    @app.command("purge")
    def purge_workspace(everything: Annotated[bool, typer.Option("--everything")] = False): ...

    set_setting("everything", "true")
    with pytest.raises(NeedstreamError, match="command line only"):
        parse_flag("purge", "everything", app)


def test_every_listed_setting_is_a_flag():
    commands = typer.main.get_group(build_app()).commands
    flags = {
        (name, flag[2:]) for name, command in commands.items() for option in command.params for flag in option.opts
    }
    assert {flag for _, flag in flags} >= SHARED_SETTINGS
    assert {(name, flag) for flag, names in SCOPED_SETTINGS.items() for name in names} <= flags
