"""The callback through which a long operation reports its progress."""

from collections.abc import Callable

# Arguments: the step's name, the completed count, and the total count or None if it is unknown.
Progress = Callable[[str, int, int | None], None]


def discard_progress(step: str, completed_count: int, total_count: int | None) -> None:
    """Ignore a progress report. This is the default callback."""
