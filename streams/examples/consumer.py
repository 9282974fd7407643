"""Prints the top needs of each forecast as it arrives, until it is interrupted. Needs only kafka-python.

python consumer.py HOST:PORT [TOPIC]
"""

import json
import sys
from contextlib import suppress

from kafka import KafkaConsumer


def main(servers: str, topic: str = "needstream.forecasts") -> None:
    # The topic is compacted: with no group, each start reads every month's current forecast.
    consumer = KafkaConsumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest")
    revisions: dict[bytes, int] = {}
    for record in consumer:
        if record.value is None:  # a tombstone: the month no longer has a forecast
            revisions.pop(record.key, None)
            print(f"{record.key.decode()} is withdrawn", flush=True)
            continue
        forecast = json.loads(record.value)
        if forecast["schema_version"] != 1:
            sys.exit(f"This reads schema version 1, and the topic now has {forecast['schema_version']}.")
        if forecast["revision"] > revisions.get(record.key, 0):  # a message may come twice, or after a later one
            revisions[record.key] = forecast["revision"]
            phrases = ", ".join(need["phrase"] for need in forecast["needs"][:5])
            print(f"{forecast['category']} {forecast['month']} revision {forecast['revision']}: {phrases}", flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
