"""Opens the store back end that a workspace location selects."""

import logging
from pathlib import Path

from needstream.core.errors import NeedstreamError
from needstream.store.keys import REFILL_KEY
from needstream.store.protocol import Store, check_format
from needstream.store.sqlite_store import DATABASE_FILE_NAME, SQLiteStore

log = logging.getLogger(__name__)


def is_redis_url(location: str | Path) -> bool:
    """Return whether `location` selects Redis. Any scheme does, so a mistyped one never becomes a directory name."""
    return "://" in str(location)


def open_store(location: str | Path, *, create: bool = False) -> Store:
    """Open a directory or a URL such as redis://host:6379. Only commands that add posts should pass `create`."""
    store = connect_store(location, create=create)
    check_format(store)
    warn_if_refilling(store)
    return store


def warn_if_refilling(store: Store) -> None:
    if store.get(REFILL_KEY) is not None:
        log.warning("%s lost writes and is being refilled from Kafka, so its results are incomplete.", store.location)


def connect_store(location: str | Path, *, create: bool = False) -> Store:
    """Open the store like `open_store`, without validating its contents."""
    if is_redis_url(location):
        from needstream.store.redis_store import RedisStore

        return RedisStore(str(location))
    directory = Path(location).expanduser()
    if not create and not (directory / DATABASE_FILE_NAME).is_file():
        raise NeedstreamError(
            f"There is no workspace at {directory}. Create one with `needstream run FILE` or create=True, "
            "or set another location (--workspace)."
        )
    return SQLiteStore(directory)
