import json
import signal
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import pytest
import yaml
from jsonschema import Draft7Validator, ValidationError

from deploy.services import require_program, wait_until
from needstream.aggregates.erasures import Erasure
from needstream.buyers.agent import BuyersAgent
from needstream.buyers.messages import BUYERS_TOPIC
from needstream.buyers.model import BuyersModel
from needstream.sales.agent import SalesAgent
from needstream.sales.messages import SALES_TOPICS
from needstream.streaming.deployment import Binding
from needstream.streaming.erasures import publish_erasures
from needstream.streaming.tailing import tail_topic
from streams.generate import STREAMS_DIRECTORY, generate_documents
from tests.upkeep.stores import generate_posts

CHANNELS = yaml.safe_load((STREAMS_DIRECTORY / "asyncapi.yaml").read_text())["channels"]


def load_validator(topic):
    return Draft7Validator(
        json.loads((STREAMS_DIRECTORY / CHANNELS[topic]["messages"][topic]["payload"]["$ref"]).read_text())
    )


def build_example_command(name, *arguments):
    return [sys.executable, STREAMS_DIRECTORY / "examples" / name, *arguments]


def generate_recent_posts():
    """Return 13 closed months of posts, and a burst in the open month."""
    now = datetime.now(UTC)
    posts = generate_posts(500, 13).to_dicts()
    for number, post in enumerate(posts):
        post["date"] = (now.replace(day=1) - timedelta(days=1 + number * 0.78)).isoformat()
    wishes = [f"I wish my {word} one had a keep warm button. I want to buy another." for word in range(40)]
    return posts + [
        {"id": f"new{n}", "author": f"new{n}", "date": now.isoformat(), "category": "kettles", "text": text}
        for n, text in enumerate(wishes + [post["text"] for post in posts[:60]])
    ]


def test_generated_files_are_up_to_date():
    files = [STREAMS_DIRECTORY / "asyncapi.yaml", *STREAMS_DIRECTORY.glob("schemas/*")]
    actual = {file.relative_to(STREAMS_DIRECTORY).as_posix(): file.read_text() for file in files}
    assert actual == generate_documents(), "Run `python -m streams.generate`."


@pytest.mark.parametrize("topic", CHANNELS)
def test_schema_is_valid_and_rejects_invalid_message(topic):
    Draft7Validator.check_schema(load_validator(topic).schema)
    with pytest.raises(ValidationError):
        load_validator(topic).validate({"schema_version": 2, "text": 5})


def test_published_messages_match_schemas_and_other_clients_read_them(stream):
    kafka, posts = stream.kafka, generate_recent_posts()
    stream.broker.create_topics([*SALES_TOPICS, BUYERS_TOPIC])
    lines = "\n".join(map(json.dumps, posts))
    command = build_example_command("producer.py", kafka.servers, kafka.get_topic_name("posts"))
    assert subprocess.run(command, input=lines, text=True, capture_output=True).stdout == "Sent 600 posts.\n"
    sales = ({"product": "kettle", "date": str(date(2024, 1, day)), "sales": 100 + day} for day in range(1, 25))
    stream.send_messages([(None, json.dumps(sale).encode()) for sale in sales], "sales")
    stream.send_messages([(None, b'{"text": "I would never get this.", "negative": true}')], "feedback")
    stream.send_messages([(b"old", b'{"text": "From long ago.", "date": "1492-10-12"}')])
    secret = Binding(stream.broker, stream.store).bind_store().secret
    publish_erasures(stream.broker, [Erasure("p1"), Erasure.from_author("nobody")], secret)
    stream.start_worker(), stream.start_scorer()
    stream.start_agent(lambda service: SalesAgent(kafka, service).run())
    stream.start_agent(lambda service: BuyersAgent(kafka, service, stream.workspace, [], BuyersModel()).run())
    stream.wait_for_status(lambda status: status.closed_through and not (status.lag or status.due_windows))

    for topic, channel in CHANNELS.items():
        assert channel["address"].format(prefix=kafka.prefix) == kafka.get_topic_name(topic)
        records = wait_until(lambda topic=topic: list(tail_topic(kafka, topic)), f"a message on {topic}")
        for record in records[:: 1 + len(records) // 30]:
            load_validator(topic).validate(json.loads(record.value))

    kcat = [
        require_program("kcat"),
        "-C",
        "-q",
        "-e",
        "-b",
        kafka.servers,
        "-t",
        kafka.get_topic_name("forecasts"),
        "-f",
        "%k\t%s\n",
    ]
    key, value = subprocess.check_output(kcat, text=True).splitlines()[0].split("\t")
    first = json.loads(value)
    assert key == f"kettles/{first['month']}" and first["established"][0]["examples"]
    command = build_example_command("consumer.py", kafka.servers, kafka.get_topic_name("forecasts"))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as consumer:
        line = consumer.stdout.readline()
        consumer.send_signal(signal.SIGTERM)
    assert line.startswith(f"kettles {first['month']} revision 1: ")
