"""The topic and message of the buyers agent."""

import datetime
from typing import Annotated, Literal

import msgspec

from needstream.streaming.messages import Message, Probability, Text
from needstream.streaming.topics import DAY_MS, Topic


class BuyerMessage(Message, frozen=True):
    """The chance that an author buys within 60 days of the post `id`. `author` is a keyed hash.

    A tombstone under the same key withdraws it: the author has bought, advertises or was erased.
    """

    category: Text
    author: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    probability: Probability
    basis: Literal["outcomes", "later posts", "rule of thumb"]
    id: str
    source: str
    date: datetime.datetime
    posts: int
    wants: int

    @property
    def key(self) -> str:
        return format_buyer_key(self.category, self.author)


def format_buyer_key(category: str, author: str) -> str:
    return f"{category}/{author}"


# Kafka deletes and compacts whole segments, so they are closed daily.
_SHORT_LIVED = {"retention.ms": str(59 * DAY_MS), "segment.ms": str(DAY_MS), "max.compaction.lag.ms": str(DAY_MS)}
BUYERS_TOPIC = Topic("buyers", configs={"cleanup.policy": "compact,delete", **_SHORT_LIVED})
