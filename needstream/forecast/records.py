"""Forecast records, which are also the messages on the forecasts and alerts topics, and their flat table."""

from collections.abc import Iterable
from datetime import date
from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl

Stage = Literal["emerging", "growing", "peaked", "fading"]
Listing = Literal["needs", "established", "fading"]
HORIZONS = (12, 24, 36)  # months
_FRAME_SCHEMA: dict[str, Any] = {
    **{"category": str, "month": str, "rank": int, "phrase": str, "probability": float, "stage": str},
    **{"previous_rank": int, "posts": int, "share": float},
    **{f"{name}_in_{months}": float for months in HORIZONS for name in ("share", "low", "high")},
    **{"positive": float, "negative": float, "wish": float},
    **{"id": str, "variants": pl.List(str), "reasons": pl.List(str), "examples": pl.List(str)},
    **{"provisional": bool, "partial": bool, "revision": int, "ranker": str, "truth": str},
}


class Example(msgspec.Struct, frozen=True):
    """A sentence from a post that mentions the need."""

    date: date
    text: str
    post: str  # the post's id
    source: str
    product: str | None
    url: str | None


class Outlook(msgspec.Struct, frozen=True):
    """The share of posts expected over the 12 months that end `months` ahead, with an 80% interval."""

    months: int
    share: float
    low: float
    high: float


class IntentMix(msgspec.Struct, frozen=True):
    """Shares of the need's posts in the window. A post can have several labels."""

    positive: float
    negative: float
    unknown: float
    wish: float


class Need(msgspec.Struct, frozen=True):
    """One entry of a list.

    Attributes:
        id: Stable from month to month.
        phrase: The displayed name.
        variants: The other phrases that are counted with it.
        rank: The position in the list, from 1.
        previous_rank: The rank in the same list one month earlier, or None if it was not listed.
        probability: The probability that it is a hit, as the forecast's `truth` defines one.
        stage: "emerging", "growing", "peaked" or "fading".
        posts: The number of posts in the window that mention it.
        shares: Its share of each month's posts for 36 months, oldest first. None for a month without posts.
        outlook: Its forecast share 12, 24 and 36 months ahead.
        reasons: Sentences that explain the listing.
        intent: The intent label shares of its posts.
        examples: Up to three quotes, newest first.
    """

    id: str
    phrase: str
    variants: list[str]
    rank: int
    previous_rank: int | None
    probability: float
    stage: Stage
    posts: int
    shares: list[float | None]
    outlook: list[Outlook]
    reasons: list[str]
    intent: IntentMix
    examples: list[Example]


class Forecast(msgspec.Struct, frozen=True):
    """The ranked needs of one category in one month.

    Attributes:
        category: The normalized category name.
        month: The last month of the window, as YYYY-MM.
        revision: Increases when the month's forecast changes, such as after late posts.
        provisional: Whether the window has fewer than 36 covered months.
        partial: Whether the posts stop well before the end of the month.
        months_of_history: The number of covered months in the window.
        posts: The number of posts in the window.
        ranker: The name of the ranker.
        truth: The definition of a hit that the ranker was trained on.
        needs: The needs that are likely to grow, best first.
        established: The most mentioned needs.
        fading: The needs in clearest decline.
        schema_version: The version of this message format.
    """

    category: str
    month: str
    revision: int
    provisional: bool
    partial: bool
    months_of_history: int
    posts: int
    ranker: str
    truth: str
    needs: list[Need]
    established: list[Need]
    fading: list[Need]
    schema_version: int = 1


class Burst(msgspec.Struct, frozen=True):
    """A spike in a need's mentions within the open month."""

    category: str
    month: str
    id: str
    phrase: str
    posts: int  # so far in the month
    expected: float  # the post count at its rate in the previous 12 months
    examples: list[Example]
    schema_version: int = 1


def build_forecast_frame(forecasts: Iterable[Forecast], top: int = 20, listing: Listing = "needs") -> pl.DataFrame:
    """Return one row for each of the first `top` needs in each forecast's `listing`."""
    rows = [_build_row(forecast, need) for forecast in forecasts for need in getattr(forecast, listing)[:top]]
    return pl.DataFrame(rows, _FRAME_SCHEMA, orient="row")


def _build_row(forecast: Forecast, need: Need) -> tuple[object, ...]:
    return (
        *(forecast.category, forecast.month, need.rank, need.phrase, need.probability, need.stage),
        *(need.previous_rank, need.posts, round(need.posts / forecast.posts, 6)),
        *(value for outlook in need.outlook for value in (outlook.share, outlook.low, outlook.high)),
        *(need.intent.positive, need.intent.negative, need.intent.wish),
        *(need.id, need.variants, need.reasons, [f"{example.date}: {example.text}" for example in need.examples]),
        *(forecast.provisional, forecast.partial, forecast.revision, forecast.ranker, forecast.truth),
    )


def compute_intent_mix(posts: pl.DataFrame) -> IntentMix:
    """Return the label shares of `posts`, which has boolean columns positive, negative and wish. No rows give zeros."""
    positive, negative, wish = (posts[label].to_numpy() for label in ("positive", "negative", "wish"))
    counts = np.array([labels.sum() for labels in (positive, negative, ~positive & ~negative, wish)])
    return IntentMix(*np.round(counts / max(posts.height, 1), 4).tolist())
