"""Signal handlers that exit immediately, for phases in which a process has no work to finish."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

SignalHandler = Callable[[int, FrameType | None], object]


def exit_successfully(signal_number: int, frame: FrameType | None) -> None:
    """Exit with status 0. SystemExit would wait for a connecting client's threads, or be caught by a library."""
    os._exit(0)


def exit_as_terminated(signal_number: int, frame: FrameType | None) -> None:
    """Emulate the signal's default action, which the kernel does not apply to PID 1."""
    os._exit(128 + signal_number)


@contextmanager
def handle_signals(signal_numbers: Iterable[int], handler: SignalHandler) -> Iterator[None]:
    """Install `handler` for the duration of the block. A no-op outside the main thread, where Python forbids it."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {number: signal.signal(number, handler) for number in signal_numbers if is_main_thread}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
