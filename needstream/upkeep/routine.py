"""The maintenance that follows a compaction."""

from needstream.store.protocol import Store
from needstream.upkeep.redaction import redact_derived_data
from needstream.upkeep.retention import apply_retention


def keep_up(store: Store) -> bool:
    """Apply retention, and redact removed posts from forecasts and other derived data. Cheap if nothing is due.

    Args:
        store: The `store` attribute of a `Workspace`.

    Returns:
        Whether a month expired, which can make forecasts due.

    Examples:
        >>> with needstream.Workspace("example", create=True) as workspace:
        ...     _ = workspace.run("reviews.csv")
        ...     _ = needstream.set_retention(workspace.store, 2)
        ...     needstream.keep_up(workspace.store), needstream.keep_up(workspace.store)
        (True, False)
    """
    has_expired = apply_retention(store)
    redact_derived_data(store)
    return has_expired
