import socket
import subprocess
import sys
import threading

import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from deploy.services.programs import require_program
from needstream.web.app import build_app

expect.set_options(timeout=60_000)


@pytest.fixture
def client(explorer):
    return TestClient(build_app(explorer), "http://127.0.0.1:8000")


@pytest.fixture
def start_server():
    """A function that serves an application on a free loopback port, and returns its URL."""
    servers = []

    def start(app):
        listener, server = socket.create_server(("127.0.0.1", 0)), uvicorn.Server(uvicorn.Config(app, log_config=None))
        servers.append((server, threading.Thread(target=server.run, args=([listener],))))
        servers[-1][1].start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}/"

    yield start
    for server, thread in servers:
        server.should_exit = True
        thread.join()


# Playwright runs an event loop in the main thread until it stops, which would break other packages' tests.
@pytest.fixture(scope="module")
def browser():
    try:
        chromium = require_program("chromium")
    except RuntimeError:
        chromium = None
        subprocess.run([sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"], check=True)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error, a dialog, a blocked resource or a non-local request."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        local_prefixes = ("http://127.0.0.1:", "file:", "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(local_prefixes) or errors.append(request.url))
        yield page
    assert errors == []
