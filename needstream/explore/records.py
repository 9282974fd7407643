"""The results of `Explorer`. They are also the JSON API's schemas, so their field names are fixed."""

from typing import Literal

import msgspec

from needstream.forecast.exclusion_reasons import ExclusionReason
from needstream.forecast.records import Burst, Example, Forecast, IntentMix, Need

Status = Literal["listed", "no forecast", "absent", "no keyphrase", "too rare"] | ExclusionReason
Label = Literal["positive", "negative", "wish"]


class CategorySummary(msgspec.Struct, frozen=True):
    """One category of a workspace.

    Attributes:
        name: The category name.
        posts: The number of stored posts.
        months: The months that have a forecast, oldest first.
        why_no_forecast: The reason that `months` is empty, otherwise None.
    """

    name: str
    posts: int
    months: list[str]
    why_no_forecast: str | None


class Edits(msgspec.Struct, frozen=True):
    """Merged and hidden phrases.

    Attributes:
        merged: Maps each merged phrase to the phrase that it is counted as.
        hidden: The phrases that are excluded from the lists.
    """

    merged: dict[str, str]
    hidden: list[str]


class Overview(msgspec.Struct, frozen=True):
    """The contents of a workspace.

    Attributes:
        categories: The categories, most posts first.
        edits: All merged and hidden phrases.
        analyses: The titles of the saved side analyses.
        caveat: A warning to display with every result, such as that the data is generated.
    """

    categories: list[CategorySummary]
    edits: Edits
    analyses: list[str]
    caveat: str | None = None


class Changes(msgspec.Struct, frozen=True):
    """Rank changes since the previous month. Each list holds phrases, most significant first.

    Attributes:
        new: Needs that entered the top 20.
        rising: Needs of the previous top 20 whose rank improved.
        falling: Needs of the previous top 20 whose rank worsened.
        fading: Needs that entered the fading list.
    """

    new: list[str]
    rising: list[str]
    falling: list[str]
    fading: list[str]


class ForecastResponse(msgspec.Struct, frozen=True):
    """A forecast and its rank changes.

    Attributes:
        forecast: The month's lists.
        changes: The changes since the previous month, or None if that month has no forecast.
    """

    forecast: Forecast
    changes: Changes | None


class ListingStatus(msgspec.Struct, frozen=True):
    """Whether a phrase is among the needs likely to grow and, if not, why.

    Attributes:
        status: "listed", or the reason that it is not.
        explanation: The status as a sentence.
        ranks: Its rank in each list that contains it.
        see: The phrase that `explanation` refers to, if any.
    """

    status: Status
    explanation: str
    ranks: dict[str, int] = {}
    see: str | None = None


class Count(msgspec.Struct, frozen=True):
    """The post count of a phrase or product.

    Attributes:
        name: The phrase or product.
        posts: The number of posts.
    """

    name: str
    posts: int


class Contrast(msgspec.Struct, frozen=True):
    """An emotion's share of a phrase's posts, and its baseline.

    Attributes:
        name: The emotion.
        share: The share among the phrase's posts.
        usual: The share among all posts of the same lengths.
    """

    name: str
    share: float
    usual: float


class Phrase(msgspec.Struct, frozen=True):
    """The profile of a phrase and its variants over the 36 months up to `month`.

    Attributes:
        category: The category name.
        month: The last month of the window, as YYYY-MM.
        phrase: The name of its need, or the normalized input if it belongs to none.
        standing: Its listing status.
        need: Its list entry, if a list contains it.
        posts: The number of posts that mention it.
        all_posts: The number of posts in the window.
        shares: Its share of each month's posts, oldest first; None for a month without posts.
        variants: The keyphrases that are counted with it.
        similar: Other needs that share a word with it.
        edits: The edits that apply to it.
        intent: The intent mix of its posts.
        usual_intent: The intent mix of all posts.
        emotions: The most common emotions in its posts.
        products: The products with the most mentions of it.
    """

    category: str
    month: str
    phrase: str
    standing: ListingStatus
    need: Need | None
    posts: int
    all_posts: int
    shares: list[float | None]
    variants: list[Count]
    similar: list[Count]
    edits: Edits
    intent: IntentMix
    usual_intent: IntentMix
    emotions: list[Contrast]
    products: list[Count]


class History(msgspec.Struct, frozen=True):
    """A phrase's monthly counts, from up to five years before `month` to up to three years after.

    Attributes:
        phrase: The resolved phrase.
        month: The queried month, as YYYY-MM.
        months: The months of the series, oldest first.
        posts: The number of posts that mention the phrase, per month.
        all_posts: The number of all posts, per month.
    """

    phrase: str
    month: str
    months: list[str]
    posts: list[int]
    all_posts: list[int]


class Quote(msgspec.Struct, frozen=True):
    """An excerpt of a post that mentions a phrase.

    Attributes:
        example: The excerpt and the post's metadata.
        mark: The substring of the excerpt that mentions the phrase.
        labels: The post's intent labels.
        rating: The post's rating, if any.
    """

    example: Example
    mark: str | None
    labels: list[Label]
    rating: float | None


class Quotes(msgspec.Struct, frozen=True):
    """One page of quotes.

    Attributes:
        total: The number of matching posts in all pages.
        quotes: The page, newest first.
    """

    total: int
    quotes: list[Quote]


class Match(msgspec.Struct, frozen=True):
    """A search result.

    Attributes:
        phrase: The keyphrase's most common spelling.
        posts: The number of posts that mention it.
        need: The need that it is counted as, if any.
        standing: Its listing status.
    """

    phrase: str
    posts: int
    need: str | None
    standing: ListingStatus


class IntentSeries(msgspec.Struct, frozen=True):
    """Monthly post counts by intent.

    Attributes:
        product: The product, or None for the whole category.
        posts: All posts.
        positive: Posts with positive purchase intent.
        negative: Posts with negative purchase intent.
        wish: Posts that state a wish.
    """

    product: str | None
    posts: list[int]
    positive: list[int]
    negative: list[int]
    wish: list[int]


class IntentOverTime(msgspec.Struct, frozen=True):
    """Monthly intent counts of a category and its products.

    Attributes:
        months: The months of each series, oldest first.
        category: The series of the whole category.
        products: The series of the products with the most posts in the last 12 months.
        all_products: The number of products that match the name filter.
    """

    months: list[str]
    category: IntentSeries
    products: list[IntentSeries]
    all_products: int


class MonthToDateCount(msgspec.Struct, frozen=True):
    """A need's actual and expected post count in the newest month.

    Attributes:
        phrase: The need.
        rank: Its rank in the preceding forecast.
        posts: The number of posts that mention it so far.
        expected: The count expected from its share of the 12 preceding months with posts.
    """

    phrase: str
    rank: int
    posts: int
    expected: float


class CurrentMonthSummary(msgspec.Struct, frozen=True):
    """A category's newest month to date.

    Attributes:
        category: The category name.
        month: The month, as YYYY-MM.
        open: Whether the month is still open.
        days: The number of days in the month.
        by_day: Posts per day; in an open month, up to the day of the latest post.
        by_day_before: Posts per day in the previous month.
        needs: The counts of the top 20 needs of the preceding forecast.
        bursts: The needs far above their baseline rate.
    """

    category: str
    month: str
    open: bool
    days: int
    by_day: list[int]
    by_day_before: list[int]
    needs: list[MonthToDateCount]
    bursts: list[Burst]
