"""The list of commands in --help."""

import re

from needstream.cli.app import COMMAND_ORDER


def test_help_lists_every_command_in_usage_order(run_cli):
    command_list = run_cli("--help").out.partition("Commands:")[2]
    names = re.findall(r"^  (\S+)", command_list, re.MULTILINE)
    assert names[:6] == ["demo", "run", "forecasts", "check", "serve", "report"]
    assert tuple(names) == COMMAND_ORDER
