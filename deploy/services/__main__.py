"""`python -m deploy.services` runs Kafka and Redis until it is interrupted. Their data is deleted on exit."""

import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from deploy.services import KafkaServer, RedisServer


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="needstream-services-") as directory,
        RedisServer(Path(directory, "redis")) as redis,
        KafkaServer(Path(directory, "kafka")) as kafka,
    ):
        print("Kafka and Redis are up. Ctrl-C stops them and deletes their data. In another shell:", file=sys.stderr)
        print(f"export NEEDSTREAM_KAFKA={kafka.address} NEEDSTREAM_WORKSPACE={redis.url}", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except RuntimeError as error:
        sys.exit(f"services: {error}")
