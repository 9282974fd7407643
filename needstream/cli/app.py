"""The entry point: register the commands, and print user errors without a traceback."""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from typing import TYPE_CHECKING

from needstream.cli import commands
from needstream.core.errors import NeedstreamError
from needstream.core.termination import exit_as_terminated, exit_successfully, handle_signals

if TYPE_CHECKING:  # imported after the SIGTERM handler is installed
    import typer

# These run until they are terminated, so SIGTERM is a success at any time.
SERVICE_COMMANDS = frozenset({"worker", "scorer", "buyers-agent", "sales-agent", "serve"})
# The order in --help, which is the order in which a new user needs them. Every command must be listed.
COMMAND_ORDER = (
    *("demo", "run", "forecasts", "check", "serve", "report", "phrase"),
    *("intent", "feedback", "intent-train"),
    *("backtest", "train", "ranker"),
    *("sales", "buyers", "transfer"),
    *("worker", "scorer", "send", "status", "tail", "dead-letters", "default-category", "bind"),
    *("sales-agent", "buyers-agent"),
    *("erase", "retention", "rebuild", "export", "import"),
)


def build_app() -> "typer.Typer":
    import typer

    app = typer.Typer(
        help="See what customers will want next. Start with `needstream demo`.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.registered_commands += importlib.import_module(f"{commands.__name__}.{module.name}").app.registered_commands
    app.registered_commands.sort(key=lambda command: COMMAND_ORDER.index(str(command.name)))
    return app


def main(arguments: list[str] | None = None) -> None:
    is_service = next(iter(sys.argv[1:] if arguments is None else arguments), None) in SERVICE_COMMANDS
    signal_numbers = [signal.SIGTERM] if is_service or os.getpid() == 1 else []
    with handle_signals(signal_numbers, exit_successfully if is_service else exit_as_terminated):
        _run_command(arguments)


def _run_command(arguments: list[str] | None) -> None:
    import typer

    from needstream.cli.settings import apply_settings

    # Imports and shutdown create little garbage, yet collection took a quarter of a short command's run time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may not represent every post
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        command = typer.main.get_group(build_app())
        apply_settings(command)
        command(arguments, prog_name="needstream")
    except (NeedstreamError, OSError) as error:
        from needstream.cli.output import strip_control_characters

        print(f"needstream: {strip_control_characters(str(error))}", file=sys.stderr)
        sys.exit(1)
