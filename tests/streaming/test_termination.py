"""SIGTERM ends an agent promptly and with status 0 in each phase of its start-up."""

import io
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr

import pytest
import typer

from deploy.services import find_free_port, wait_until
from needstream.cli import app
from needstream.core.termination import exit_as_terminated
from needstream.streaming.logs import start_logging
from tests.chaos.processes import probe

EXIT_TIMEOUT_SECONDS = 10


@contextmanager
def run_agent(*arguments):
    process = subprocess.Popen([sys.executable, "-m", "needstream", *map(str, arguments)])
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def terminate_process(process, timeout=EXIT_TIMEOUT_SECONDS):
    process.send_signal(signal.SIGTERM)
    return process.wait(timeout)


def test_sigterm_while_connecting_to_kafka():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_broker:
        unresponsive_broker.settimeout(120)
        address = f"127.0.0.1:{unresponsive_broker.getsockname()[1]}"
        arguments = ["sales-agent", "--kafka", address, "--metrics-port", 0]
        with run_agent(*arguments) as process, unresponsive_broker.accept()[0]:
            assert terminate_process(process) == 0


def test_sigterm_while_loading_models(stream):
    port = find_free_port()
    with run_agent("worker", *stream.flags, "--workspace", stream.workspace, "--metrics-port", port) as process:
        wait_until(lambda: probe(port, "/readyz") == (503, "starting\n"), "the start-up phase", 120)
        assert terminate_process(process) == 0


def test_sigterm_while_joining_group_and_after_joining(stream):
    ports = [find_free_port(), find_free_port()]
    arguments = ["sales-agent", *stream.flags, "--session-seconds", 60, "--metrics-port"]
    with run_agent(*arguments, ports[0]) as member:
        wait_until(lambda: probe(ports[0], "/readyz")[0] == 200, "the first member", 120)
        assert terminate_process(member, 60) == 0
    assert stream.broker.count_group_members("sales-agent") == 0  # it left, and did not just exit
    with run_agent(*arguments, ports[0]) as member:
        wait_until(lambda: probe(ports[0], "/readyz")[0] == 200, "the first member", 120)
    with run_agent(*arguments, ports[1]) as joining:  # the rebalance waits 60 s for the killed member
        wait_until(lambda: stream.broker.count_group_members("sales-agent") == 2, "a pending join", 120)
        assert terminate_process(joining) == 0


def test_service_commands_include_every_agent():
    commands = typer.main.get_group(app.build_app()).commands
    agents = {
        name for name, command in commands.items() if "stall_seconds" in {option.name for option in command.params}
    }
    assert agents | {"serve"} == app.SERVICE_COMMANDS


@pytest.mark.parametrize(("pid", "expected"), [(1, exit_as_terminated), (2, signal.SIG_DFL)])
def test_other_commands_handle_sigterm_only_as_pid_1(monkeypatch, pid, expected):
    handlers = []
    monkeypatch.setattr(os, "getpid", lambda: pid)
    monkeypatch.setattr(app, "_run_command", lambda _: handlers.append(signal.getsignal(signal.SIGTERM)))
    app.main(["run"])
    assert (handlers, signal.getsignal(signal.SIGTERM)) == ([expected], signal.SIG_DFL)


def test_json_log_has_fixed_fields_and_omits_exception_message(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    start_logging(as_json=True)
    post_text = "private text"
    try:
        raise ValueError(post_text)
    except ValueError:
        logging.getLogger("needstream").exception("Batch %d failed.", 7, extra={"text": post_text})
    output = capsys.readouterr().err
    fields = json.loads(output)
    assert list(fields) == ["time", "level", "message", "exception", "logger"]
    assert (fields["level"], fields["message"], fields["logger"]) == ("error", "Batch 7 failed.", "needstream")
    assert fields["exception"].endswith("ValueError") and post_text not in output


def test_log_follows_standard_error_after_redirection_ends(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    with io.StringIO() as redirected, redirect_stderr(redirected):
        start_logging()
    logging.getLogger("needstream").warning("after the redirection")
    assert capsys.readouterr().err.split(" ", 1)[1] == "warning after the redirection\n"
