"""The user-configurable settings of a buyers model."""

from enum import StrEnum

import msgspec

from needstream.core.errors import NeedstreamError


class BuyersMethod(StrEnum):
    ordered = "ordered"
    rnn = "rnn"
    lstm = "lstm"
    logistic = "logistic"
    feed_forward = "feed-forward"


class RelevanceMethod(StrEnum):
    logistic = "logistic"
    feed_forward = "feed-forward"
    rnn = "rnn"
    lstm = "lstm"


class BuyersSettings(msgspec.Struct, frozen=True):
    """The training settings of `find_buyers`.

    Attributes:
        method: The purchase model: ordered, rnn, lstm, logistic or feed-forward. The last two ignore the order of
            posts. Training rnn or lstm requires the extra `deep`.
        with_relevance: Whether each post's relevance and cues are inputs of the purchase model.
        relevance_method: The model trained on `relevance_labels`: logistic, feed-forward, rnn or lstm.
        min_posts: Exclude authors with fewer mentions than this in 60 days. From 1 to 100.

    Raises:
        NeedstreamError: If a method is unknown or `min_posts` is out of range.

    Examples:
        >>> settings = needstream.BuyersSettings(method="logistic", min_posts=3)
        >>> needstream.find_buyers("camera-posts.csv", settings=settings).buyers["posts"].min()
        3
    """

    method: str = "ordered"
    with_relevance: bool = True
    relevance_method: str = "feed-forward"
    min_posts: int = 1

    def __post_init__(self) -> None:
        for parameter, method, choices in (
            ("method (--buyers-method)", self.method, BuyersMethod),
            ("relevance_method (--relevance-method)", self.relevance_method, RelevanceMethod),
        ):
            if method not in list(choices):
                raise NeedstreamError(f"{parameter} is {method!r}. Set it to one of: {', '.join(choices)}.")
        if not 1 <= self.min_posts <= 100:
            raise NeedstreamError(f"min_posts (--min-posts) is {self.min_posts}. Set it to a number from 1 to 100.")


DEFAULT_SETTINGS = BuyersSettings()
