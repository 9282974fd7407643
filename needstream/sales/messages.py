"""The topics and messages of the sales agent."""

import datetime
from typing import Annotated, Literal

import msgspec

from needstream.streaming.messages import Message
from needstream.streaming.topics import Topic

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=500)]


class SalesMessage(Message, frozen=True):
    """A product's total for one day, week or month. A later message for the same period replaces it."""

    product: Name
    date: datetime.date
    sales: Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)]

    @property
    def key(self) -> str:
        return f"{self.product}/{self.date}"


class SalesForecastMessage(Message, frozen=True):
    """A product's next period. `low` and `high` aim to hold 80% of outcomes; they are null at the very start."""

    product: Name
    date: datetime.date
    period: Literal["day", "week", "month"]
    forecast: float
    low: float | None
    high: float | None

    @property
    def key(self) -> str:
        return f"{self.product}/{self.date}"


# The agent learns again from the sales topic at each start, and one partition gives the figures one order.
SALES_TOPICS = (
    Topic("sales", 1, {"retention.ms": "-1", "retention.bytes": "-1"}, ordered=True),
    Topic("sales-forecasts", 1, {"cleanup.policy": "compact"}),
)
