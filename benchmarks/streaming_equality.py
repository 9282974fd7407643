"""Send a file through Kafka and Redis with two workers, and compare the store with that of a file run.

python -m benchmarks.streaming_equality FILE [WORKSPACE of an existing run on FILE]
"""

import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from deploy.services import KafkaServer, RedisServer
from needstream.aggregates.catalog import read_catalog
from needstream.store.connection import open_store
from needstream.streaming.sending import send_posts
from needstream.workspace import Workspace
from tests.chaos.system import System
from tests.chaos.verifier import store_differences


def main(directory: Path, file: str, workspace: str | None = None) -> bool:
    with (
        KafkaServer(directory / "kafka") as kafka,
        RedisServer(directory / "redis") as redis,
        closing(System(directory, kafka, redis, "needstream", short_timers=False, timeout_seconds=3600)) as system,
    ):
        send_posts([file], system.settings)
        for _ in range(2):
            system.launch_agent("worker")
        system.wait_for_status(lambda status: not status.lag + status.pending_segments, "every post to be compacted")
        system.launch_agent("scorer")
        system.wait_until_settled()
        accepted_counts = [
            worker.read_metric('needstream_posts_total{outcome="accepted"}') for worker in system.get_agents("worker")
        ]
        system.close()
        kafka.kill()
        if not workspace:
            with Workspace(workspace := str(directory / "clean"), create=True) as clean:
                clean.run([file])
        store = open_store(redis.url)
        differences = list(store_differences(open_store(workspace), store))
        catalog = read_catalog(store)
        print(*differences or ["Every stored post, aggregate and forecast is equal to the file run's."], sep="\n")
        print(
            f"{sum(map(len, catalog.tables.values()))} monthly tables, {len(store.list_keys('forecasts/'))} forecasts"
        )
        print(
            f"The workers took {accepted_counts} posts. {catalog.accounts}. "
            f"Redis holds {store.get_size() / 1e6:.0f} MB."
        )
    return bool(differences)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as temp_directory:
        sys.exit(main(Path(temp_directory), *sys.argv[1:]))
