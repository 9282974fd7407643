"""Fault injection, one module per target.

A fault receives the next posts to send, so that it occurs while they are in flight. It verifies its own effect, and
raises FaultNotInjectedError or TimeoutError if there was none.
"""

from collections.abc import Callable, Sequence
from random import Random

from tests.chaos.posts import Message
from tests.chaos.system import System

Posts = Sequence[Message]
Fault = Callable[[System, Posts, Random], None]


class FaultNotInjectedError(Exception):
    """The fault had no effect, so surviving it would prove nothing."""


def require(condition: object, expectation: str) -> None:
    if not condition:
        raise FaultNotInjectedError(f"Expected {expectation}.")
