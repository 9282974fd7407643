"""The user-configurable settings of a sales model."""

from enum import StrEnum

import msgspec

from needstream.core.errors import NeedstreamError


class SalesMethod(StrEnum):
    auto = "auto"
    naive = "naive"
    trend = "trend"
    seasonal = "seasonal"
    ar = "ar"
    linear = "linear"
    boosted = "boosted"
    arsa = "arsa"
    arsqa = "arsqa"
    linear_reviews = "linear+reviews"
    boosted_reviews = "boosted+reviews"


METHODS_REQUIRING_REVIEWS = ("arsa", "arsqa", "linear+reviews", "boosted+reviews")


class SalesSettings(msgspec.Struct, frozen=True):
    """The training settings of `forecast_sales`.

    Attributes:
        method: auto (selected by validation error), naive, trend, seasonal, ar, linear or boosted; with reviews, also
            arsa, arsqa, linear+reviews or boosted+reviews.
        factors: The number of sentiment factors (K in the paper), from 1 to 20.
        sales_lags: The number of past periods of sales that ar, arsa and arsqa use (p), from 1 to 10.
        review_lags: The number of past periods of reviews that a forecast uses (q), from 1 to 14.

    Raises:
        NeedstreamError: If `method` is unknown or a number is out of range.

    Examples:
        >>> settings = needstream.SalesSettings(method="ar", sales_lags=3)
        >>> needstream.forecast_sales("sales.csv", settings=settings).scores["method"].to_list()
        ['ar']
    """

    method: str = "auto"
    factors: int = 4
    sales_lags: int = 7
    review_lags: int = 2

    def __post_init__(self) -> None:
        if self.method not in list(SalesMethod):
            raise NeedstreamError(
                f"method (--sales-method) is {self.method!r}. Set it to one of: {', '.join(SalesMethod)}."
            )
        for name, maximum in (("factors", 20), ("sales_lags", 10), ("review_lags", 14)):
            if not 1 <= (value := getattr(self, name)) <= maximum:
                raise NeedstreamError(
                    f"{name} (--{name.replace('_', '-')}) is {value}. Set it to a number from 1 to {maximum}."
                )


DEFAULT_SETTINGS = SalesSettings()
