"""Sends posts, one JSON object a line on standard input. Needs only kafka-python.

python producer.py HOST:PORT [TOPIC] < posts.jsonl
"""

import json
import sys

from kafka import KafkaProducer


def main(servers: str, topic: str = "needstream.posts") -> None:
    producer = KafkaProducer(bootstrap_servers=servers, acks="all")
    futures = []
    for line in filter(bytes.strip, sys.stdin.buffer):
        post = json.loads(line)
        # The post's date stays in the value. As the record's timestamp, retention would delete a backfill at once.
        futures.append(producer.send(topic, json.dumps(post).encode(), key=str(post["id"]).encode()))
    for future in futures:
        future.get()  # raises if Kafka rejected it; sending again is safe, since an id counts once
    producer.close()
    print(f"Sent {len(futures)} posts.")


if __name__ == "__main__":
    main(*sys.argv[1:])
