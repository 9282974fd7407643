"""A child process that listens on a loopback port, and can be stopped, killed and restarted."""

import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

LOOPBACK = "127.0.0.1"
Result = TypeVar("Result")


def find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(
    condition: Callable[[], Result | None], description: str = "a condition", seconds: float = 480
) -> Result:
    """Poll `condition` and return its first true value. Raise TimeoutError after `seconds`."""
    start_time = time.monotonic()
    while not (result := condition()):
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds > seconds:
            raise TimeoutError(f"Timed out after {seconds:.0f} s waiting for {description}.")
        time.sleep(min(0.05 + elapsed_seconds / 15, 3))
    return result


class Server(ABC):
    """Writes its data and log to `directory`. As a context manager, it runs for the duration of the block."""

    def __init__(self, directory: Path, port: int | None = None) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "log").touch()
        self.directory = directory
        self.port = port or find_free_port()
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def build_command(self) -> list[str]: ...

    def build_environment(self) -> dict[str, str] | None:
        return None

    def is_listening(self) -> bool:
        with socket.socket() as client:
            return client.connect_ex((LOOPBACK, self.port)) == 0

    def is_ready(self) -> bool:
        return self.is_listening()

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def launch(self) -> Self:
        """Start the process without waiting until it is ready."""
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.build_command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.build_environment()
            )
        return self

    def start(self) -> Self:
        if not self.is_running:
            self.launch()
        try:
            wait_until(lambda: not self.is_running or self.is_ready(), f"{type(self).__name__} to start")
        except BaseException:
            self.kill()
            raise
        if not self.is_running:
            raise RuntimeError(f"{type(self).__name__} exited during start-up:\n{self.log[-3000:]}")
        return self

    def send(self, signal_number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(signal_number)

    def stop(self) -> int:
        """Send SIGTERM and return the exit status. Kill the process if it still runs after 120 s."""
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        try:
            return self.process.wait(120) if self.process else 0
        finally:
            self.kill()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
