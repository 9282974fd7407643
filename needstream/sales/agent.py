"""The agent that reads the sales topic and publishes each product's next forecast."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import msgspec

from needstream.sales.history import PERIODS
from needstream.sales.messages import SALES_TOPICS, SalesForecastMessage, SalesMessage
from needstream.sales.online import OnlineSalesForecaster
from needstream.streaming.agent import handle_sequentially
from needstream.streaming.dead_letters import publish_dead_letters
from needstream.streaming.records import Batch, Record
from needstream.streaming.service import Service
from needstream.streaming.settings import KafkaSettings, ServiceSettings
from needstream.streaming.topic_reader import Fingerprint, TruncationDetector, is_batch_truncated
from needstream.streaming.topics import TOPICS

log = logging.getLogger(__name__)
DEFAULT_METRICS_PORT = 9466


class SalesAgent:
    """Keeps its model in memory. When it is assigned a partition, it first retrains on the earlier messages.

    If Kafka truncates a partition, it retrains from the start and republishes that partition's forecasts.
    """

    def __init__(self, kafka: KafkaSettings, settings: ServiceSettings, period: str = "day") -> None:
        self.service = Service("sales-agent", "sales", kafka, settings, DEFAULT_METRICS_PORT)
        self.service.broker.create_topics([*SALES_TOPICS, TOPICS["dead-letters"]])
        self._detector = TruncationDetector(self.service.broker, "sales")
        self._period = period
        self._published_offsets: dict[int, int] = {}  # by partition; earlier messages already have their forecasts
        self._reset_model()

    def run(self) -> None:
        self.service.run(handle_sequentially(self._handle_batch))

    def _reset_model(self) -> None:
        self._model = OnlineSalesForecaster(PERIODS[self._period])
        self._trained_offsets: dict[int, int] = {}  # by partition, the next offset for the model
        self._fingerprints: dict[int, Fingerprint] = {}  # by partition, of the model's last message

    def _handle_batch(self, batch: Batch) -> int | None:
        partition = batch.partition
        if self.service.retry_with_backoff(
            is_batch_truncated, self._detector, batch, self._fingerprints.get(partition)
        ):
            log.warning("Kafka has lost the end of partition %d of the sales topic. Retraining the model.", partition)
            self._reset_model()  # all partitions train the one model, so all are read again
            self._published_offsets[partition] = 0
            return 0
        published_offset = max(self._published_offsets.get(partition, 0), batch.start)
        self._published_offsets[partition] = published_offset
        if batch.start != (trained_offset := self._trained_offsets.get(partition, 0)):
            return trained_offset
        if batch.lost:
            log.warning("Kafka no longer has the sales before offset %d. The model starts from there.", batch.end)
        self._process_records(batch.records, published_offset)
        self._trained_offsets[partition] = batch.end
        if batch.records:
            self._fingerprints[partition] = Fingerprint.from_record(batch.records[-1])
        return None

    def _process_records(self, records: Sequence[Record], published_offset: int) -> None:
        """Train on all `records`. Publish a forecast or a dead letter for those from `published_offset` on."""
        forecasts, dead_letters = [], []
        for record in records:
            try:
                sale = _decode_sale(record)
            except ValueError as error:
                if record.offset >= published_offset:
                    dead_letters.append((record, f"This is no sales message: {error}"))
                continue
            self._model.observe(sale.product, sale.date, sale.sales)
            if record.offset >= published_offset:
                fields = {"product": sale.product, "period": self._period, **asdict(self._model.forecast(sale.product))}
                forecasts.append(SalesForecastMessage(**fields).encode())
        self.service.publish("sales-forecasts", forecasts)
        self.service.retry_with_backoff(publish_dead_letters, self.service.publisher, dead_letters)


def _decode_sale(record: Record) -> SalesMessage:
    try:
        sale = msgspec.json.decode(record.value or b"null", type=SalesMessage, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from error
    # A figure dated far ahead would make every valid one after it late. A month may be dated by its last day.
    if sale.date > datetime.now(UTC).date() + timedelta(days=31):
        raise ValueError(f"its date, {sale.date}, is in the future")
    return sale
