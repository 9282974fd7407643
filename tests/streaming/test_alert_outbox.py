"""An alert is published once, also after its message has expired."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import TopicPartition

from needstream.forecast.records import Burst
from needstream.streaming.outbox import Outbox
from needstream.streaming.publisher import Publisher


@pytest.fixture
def restart_outbox(stream, monkeypatch):
    """Return a function that reconciles a new Outbox with the bursts of `phrases`, and returns the topic's phrases."""
    with closing(Publisher(stream.kafka)) as publisher:

        def restart(*phrases):
            bursts = [Burst("kettles", "2020-03", phrase, phrase, 40, 1.0, []) for phrase in phrases]
            monkeypatch.setattr("needstream.streaming.outbox.find_bursts", lambda *_: bursts)
            Outbox(SimpleNamespace(broker=stream.broker, publisher=publisher), stream.store, None).reconcile()
            return [alert["phrase"] for alert in stream.read_messages("alerts")]

        yield restart


def test_expired_alert_is_not_republished(stream, restart_outbox):
    assert restart_outbox("timer") == ["timer"]
    stream.admin.delete_records({TopicPartition(stream.kafka.get_topic_name("alerts"), 0): 1})
    assert restart_outbox("timer", "lid") == ["lid"]


def test_recreated_topic_receives_alert_again(stream, restart_outbox):
    restart_outbox("timer")
    stream.recreate_topic("alerts")
    assert restart_outbox("timer") == ["timer"]


def test_refill_publishes_no_alert_for_month_with_forecast(stream, restart_outbox):
    stream.send_messages([(b"kettles/2020-03", b'{"revision": 1}')], "forecasts")
    assert restart_outbox("timer") == []
