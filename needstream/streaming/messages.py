"""The messages of every topic except posts. All are JSON and delivered at least once; a duplicate has the same key."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from needstream.forecast.records import Burst, Forecast
from needstream.store.corrections import Correction

Month = Annotated[str, msgspec.Meta(pattern=r"^\d{4}-(0[1-9]|1[0-2])$", description="A calendar month in UTC.")]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$", description="The SHA-256 of the name in UTF-8.")]
Token = Annotated[
    str,
    msgspec.Meta(
        pattern="^[0-9a-f]{96}$",
        description="Written by needstream only: an author, encrypted with the deployment's secret.",
    ),
]
Text = Annotated[str, msgspec.Meta(min_length=1)]


class Message(msgspec.Struct, frozen=True, kw_only=True):
    """Fields may be added within a schema version, so readers ignore those that they do not know."""

    schema_version: Literal[1] = 1

    @property
    def key(self) -> str:
        raise NotImplementedError

    def encode(self) -> tuple[bytes, bytes]:
        """Return the Kafka key and value."""
        return self.key.encode(), msgspec.json.encode(self)


class IntentMessage(Message, frozen=True):
    """One post's purchase intent. Positive and negative can both hold; unknown means that neither does."""

    id: str
    source: str
    date: datetime
    category: str | None
    product: str | None
    positive: bool
    negative: bool
    unknown: bool
    wish: bool
    p_positive: Probability
    p_negative: Probability
    p_wish: Probability
    positive_words: list[str]
    negative_words: list[str]
    wish_words: list[str]
    model: str

    @property
    def key(self) -> str:
        return f"{self.source}/{self.id}"


class WindowMessage(Message, frozen=True):
    """A closed month whose forecast is missing or stale. `tables` names the stored table of each month it reads.

    A scorer takes the store's present tables if they are newer, so an old message does no harm.
    """

    category: str
    month: Month
    revision: int
    signature: str
    tables: dict[str, str]

    @property
    def key(self) -> str:
        """Adjacent months read mostly the same tables, so a year goes to one scorer."""
        return f"{self.category}/{self.month[:4]}"


class DeadLetterMessage(Message, frozen=True):
    """A message that could not be used. `origin` is its TOPIC/PARTITION/OFFSET.

    `value` is null for a tombstone. It is shorter than `size` only if this topic could not take it whole.
    """

    origin: str
    cause: str
    original_key: bytes | None
    value: bytes | None
    size: int

    @property
    def key(self) -> str:
        return self.origin


class ErasureMessage(Message, frozen=True):
    """Asks that one post or all of an author's posts be erased for good.

    `id` is an id, a Reddit fullname or a permalink. `source` narrows `id` and `author_token`, but not `author_sha256`.
    """

    id: Text | None = None
    source: str | None = None
    author_sha256: Digest | None = None
    author_token: Token | None = None

    def __post_init__(self) -> None:
        if (self.id, self.author_sha256, self.author_token).count(None) != 2:
            raise ValueError("an erasure names exactly one of id, author_sha256 and author_token")

    @property
    def key(self) -> str:
        if self.author_token:
            return f"author-token/{self.source or ''}/{self.author_token}"
        return f"post/{self.source or ''}/{self.id}" if self.id else f"author/{self.author_sha256}"


def format_forecast_key(category: str, month: str) -> str:
    return f"{category}/{month}"


def format_alert_key(burst: Burst) -> str:
    return f"{burst.category}/{burst.month}/{burst.id}"


# The type of each topic's messages.
MESSAGES: dict[str, type[msgspec.Struct]] = {
    "intents": IntentMessage,
    "windows": WindowMessage,
    "forecasts": Forecast,
    "alerts": Burst,
    "feedback": Correction,
    "dead-letters": DeadLetterMessage,
    "erasures": ErasureMessage,
}
