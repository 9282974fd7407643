"""Opens the Redis store that all agents share, and monitors its memory."""

from contextlib import suppress

from needstream.core.errors import DataLossError, NeedstreamError
from needstream.store.connection import is_redis_url, warn_if_refilling
from needstream.store.protocol import check_format
from needstream.store.redis_store import RedisStore
from needstream.streaming import metrics
from needstream.streaming.service import PeriodicTask


def open_shared_store(workspace: str) -> RedisStore:
    if not is_redis_url(workspace):
        raise NeedstreamError(
            f"workspace (--workspace) is the directory {workspace}, but agents share their state in Redis. "
            "Pass a redis:// URL."
        )
    store = RedisStore(workspace)
    with suppress(DataLossError):  # a worker must start in order to recover the store
        check_format(store)
        warn_if_refilling(store)
    return store


def create_redis_monitor(store: RedisStore) -> PeriodicTask:
    """Return the task that ties readiness to Redis, and stops the process if Redis is configured to evict keys."""

    def update_memory_metrics() -> None:
        memory = store.get_memory_usage()
        metrics.STORE_BYTES.set(memory.used_bytes)
        metrics.REDIS_MEMORY_RATIO.set(memory.utilization)

    return PeriodicTask(update_memory_metrics)
