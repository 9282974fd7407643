"""The sales and buyers agents after a lost log tail, and the buyers agent's default category."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest

from deploy.services import KafkaServer, wait_until
from needstream.buyers.agent import BuyersAgent
from needstream.buyers.messages import BUYERS_TOPIC
from needstream.buyers.model import BuyersModel
from needstream.posts.categories import parse_category
from needstream.sales.agent import SalesAgent
from needstream.sales.history import PERIODS
from needstream.sales.messages import SALES_TOPICS, SalesMessage
from needstream.sales.online import OnlineSalesForecaster
from needstream.store.settings import CategorySettings, restore_categories
from needstream.streaming.tailing import tail_topic
from tests.streaming.harness import replace_logs, retry_on_outage

PARTITION_0_KEY = "a"


@pytest.fixture(scope="module")
def kafka_server(tmp_path_factory):
    """A broker that only this module uses, since `replace_logs` restarts it."""
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        yield server


def create_posts(*authors, text="I want to buy a camera."):
    post = {"date": datetime.now(UTC).date().isoformat(), "text": text}
    return [(PARTITION_0_KEY.encode(), json.dumps({"id": name, "author": name, **post}).encode()) for name in authors]


def create_sales(values):
    return [SalesMessage(PARTITION_0_KEY, date(2024, 1, 1) + timedelta(day), value) for day, value in enumerate(values)]


def read_messages(stream, topic):
    records = retry_on_outage(lambda: list(tail_topic(stream.kafka, topic)))
    return [json.loads(record.value) for record in records if record.value]


def read_buyers(stream):
    return {(message["category"], message["id"]) for message in read_messages(stream, "buyers")}


def start_buyers_agent(stream, categories=()):
    stream.broker.create_topics([BUYERS_TOPIC])
    return stream.start_agent(
        lambda service: BuyersAgent(stream.kafka, service, stream.workspace, categories, BuyersModel()).run()
    )


@pytest.mark.parametrize("is_restarted", [False, True])
def test_buyers_agent_rereads_after_offsets_are_reused(stream, kafka_server, is_restarted):
    stream.send_messages(create_posts("ann", "lost"))
    agent = start_buyers_agent(stream)
    wait_until(lambda: len(read_buyers(stream)) == 2)
    wait_until(lambda: not any(stream.broker.get_lag("buyers-agent", "posts").values()))
    if is_restarted:
        agent.stop()
    replace_logs(stream, kafka_server, {"posts": create_posts("ann", "bob", "carl")})
    if is_restarted:
        retry_on_outage(lambda: start_buyers_agent(stream))
    wait_until(lambda: {("posts", "bob"), ("posts", "carl")} <= read_buyers(stream))


@pytest.mark.parametrize("new_values", [[10, 11, 12, 13, 14], [10, 11]], ids=["past old offset", "before old offset"])
def test_sales_agent_retrains_after_truncation(stream, kafka_server, new_values):
    stream.broker.create_topics(SALES_TOPICS)
    stream.send_messages([sale.encode() for sale in create_sales([10, 500, 900])], "sales")
    stream.start_agent(lambda service: SalesAgent(stream.kafka, service).run())
    wait_until(lambda: len(read_messages(stream, "sales-forecasts")) == 3)

    new_sales = create_sales(new_values)
    replace_logs(stream, kafka_server, {"sales": [sale.encode() for sale in new_sales]})
    model, expected = OnlineSalesForecaster(PERIODS["day"]), []
    for sale in new_sales:
        model.observe(sale.product, sale.date, sale.sales)
        expected.append(model.forecast(sale.product).forecast)
    wait_until(
        lambda: (
            [message["forecast"] for message in read_messages(stream, "sales-forecasts")][-len(expected) :]
            == pytest.approx(expected)
        )
    )


@pytest.mark.parametrize(
    ("is_pinned", "own_categories", "expected"),
    [
        (True, [], {("camera", "ann"), ("gadgets", "ann"), ("gadgets", "bob")}),
        (False, [], {("camera", "ann")}),
        (True, [parse_category("camera")], {("camera", "ann")}),
    ],
    ids=["pinned", "not pinned", "own categories"],
)
def test_buyers_agent_applies_pinned_default_category(stream, is_pinned, own_categories, expected):
    restore_categories(stream.store, CategorySettings((parse_category("camera"),), "gadgets", is_pinned))
    stream.send_messages([*create_posts("bob", text="I want to buy a kettle."), *create_posts("ann")])
    agent = start_buyers_agent(stream, own_categories)
    wait_until(lambda: ("camera", "ann") in read_buyers(stream))
    agent.stop()
    assert read_buyers(stream) == expected
