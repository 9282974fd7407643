import json
from datetime import UTC, date, datetime, timedelta

import pytest
import redis

from deploy.services import wait_until
from needstream.aggregates.identity import compute_author_digest
from needstream.buyers.agent import BuyersAgent
from needstream.buyers.messages import BUYERS_TOPIC
from needstream.buyers.model import BuyersModel
from needstream.posts.categories import parse_category
from needstream.sales.agent import SalesAgent
from needstream.sales.history import PERIODS
from needstream.sales.messages import SALES_TOPICS, SalesMessage
from needstream.sales.online import OnlineSalesForecaster
from needstream.streaming.messages import ErasureMessage
from needstream.streaming.tailing import tail_topic


def test_restarted_sales_agent_equals_uninterrupted_model(stream):
    sales = [SalesMessage("kettle", date(2024, 1, 1) + timedelta(n), 100 + 10 * (n % 7)) for n in range(30)]
    stream.broker.create_topics(SALES_TOPICS)
    future_sale = SalesMessage("kettle", date(2999, 1, 1), 1).encode()
    for count, messages in (
        (20, [(None, b"{"), future_sale, *(message.encode() for message in sales[:20])]),
        (30, [message.encode() for message in sales[20:]]),
    ):
        stream.send_messages(messages, "sales")
        agent = stream.start_agent(lambda service: SalesAgent(stream.kafka, service).run())
        wait_until(lambda count=count: len(stream.read_messages("sales-forecasts")) >= count)
        agent.stop()
    model, expected = OnlineSalesForecaster(PERIODS["day"]), {}
    for sale in sales:
        model.observe(sale.product, sale.date, sale.sales)
        expected[str(sale.date + timedelta(1))] = model.forecast("kettle").forecast
    assert {
        message["date"]: message["forecast"] for message in stream.read_messages("sales-forecasts")
    } == pytest.approx(expected)
    assert len({letter["origin"] for letter in stream.read_messages("dead-letters")}) == 2


def test_buyers_agent_retains_60_days_and_withdraws_purchasers_and_erased_authors(stream):
    def send_posts(*posts):
        now = datetime.now(UTC)
        rows = [
            {"id": name, "author": name[:-1], "date": (now - timedelta(age)).isoformat(), "text": text}
            for name, age, text in posts
        ]
        stream.send_messages([(row["id"].encode(), json.dumps(row).encode()) for row in rows])

    def read_post_counts():
        latest = {record.key: record.value for record in tail_topic(stream.kafka, "buyers")}
        return {message["id"]: message["posts"] for message in map(json.loads, filter(None, latest.values()))}

    intent_text, server = "I want to buy a camera.", redis.from_url(stream.workspace.partition("?")[0])
    stream.broker.create_topics([BUYERS_TOPIC])
    categories = [parse_category("camera")]
    stream.start_agent(
        lambda service: BuyersAgent(stream.kafka, service, stream.workspace, categories, BuyersModel()).run()
    )
    send_posts(
        ("annie1", 61, intent_text),
        ("annie2", 59, intent_text),
        ("annie3", 2, intent_text),
        ("annie3", 2, intent_text),
        ("boris1", 3, intent_text),
    )
    send_posts(("carla1", 3, intent_text), ("denis1", 3, "I want to buy a kettle."))
    wait_until(lambda: read_post_counts() == {"annie3": 2, "boris1": 1, "carla1": 1})

    send_posts(("boris2", 1, "Just bought a camera!"))
    stream.send_messages(
        [ErasureMessage(author_sha256=compute_author_digest("carla")).encode(), ErasureMessage(id="annie3").encode()],
        "erasures",
    )
    wait_until(lambda: read_post_counts() == {"annie2": 1})
    send_posts(
        ("carla2", 0, intent_text), ("annie3", 2, intent_text), ("edith1", 0, intent_text), ("edith2", 0, intent_text)
    )
    wait_until(lambda: read_post_counts() == {"annie2": 1, "edith2": 2})

    keys = server.keys(f"{stream.kafka.prefix}:buyers:post:*")
    ttl_days = sorted(round(server.ttl(key) / 86_400) for key in keys)
    assert ttl_days == [1, 57, 59, 60, 60]
    assert all(
        len(message["author"]) == 16
        for record in tail_topic(stream.kafka, "buyers")
        if record.value
        for message in [json.loads(record.value)]
    )
