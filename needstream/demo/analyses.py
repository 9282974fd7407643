"""Generate the synthetic inputs of the buyers, sales and transfer analyses, and run each analysis on them."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl

from needstream.buyers.analysis import BuyersResult, find_buyers
from needstream.posts.categories import parse_category
from needstream.sales.analysis import SalesResult, forecast_sales
from needstream.sales.settings import SalesSettings
from needstream.transfer.analysis import TransferResult, transfer_needs

WANT_TEXTS = (
    "I really want to buy a new camera.",
    "Thinking of getting a camera for the summer.",
    "Saving up for a better camera.",
    "Should I buy the small camera or the big one?",
    "Looking for a camera that works in low light.",
)
GAVE_UP_TEXTS = (
    "I can't afford a camera after all.",
    "Changed my mind about the camera.",
    "That camera is too expensive, never mind.",
    "Sticking with my old camera for now.",
)
IRRELEVANT_TEXTS = (
    "Forgot to turn my camera on in the meeting.",
    "The cat sat on the camera bag again.",
    "A speed camera went up on our street.",
    "She is a natural in front of the camera.",
)
BOUGHT_TEXTS = ("Just bought the camera!", "My new camera arrived today.", "Finally ordered a camera.")

_WEEKDAY_LOG_FACTORS = np.log([0.85, 0.8, 0.85, 0.9, 1.15, 1.5, 1.2])
_APPRAISAL_WORDS = {
    True: ["excellent", "sturdy", "reliable", "elegant", "wonderful", "comfortable", "quiet", "perfect"],
    False: ["flimsy", "noisy", "disappointing", "faulty", "useless", "overpriced", "awkward", "terrible"],
}

# The probability that a mention of each need is positive.
_PHONE_NEEDS = {
    "picture quality": 0.9, "optical zoom": 0.1, "video recording": 0.85, "flash": 0.2, "battery life": 0.4,
    "call quality": 0.6, "signal strength": 0.5, "keyboard": 0.6, "speaker": 0.5, "text messaging": 0.7,
}  # fmt: skip
_CAMERA_NEEDS = dict.fromkeys(
    ("picture quality", "optical zoom", "video recording", "flash", "battery life", "viewfinder"), 0.6
)
_REVIEW_TEMPLATES = {
    True: ("The {} is excellent.", "I love the {}.", "I am very happy with the {}.", "The {} works perfectly."),
    False: ("The {} is terrible.", "I hate the {}.", "I am disappointed with the {}.", "The {} is useless."),
}


def generate_buyer_posts(author_count: int = 320, seed: int = 0) -> pl.DataFrame:
    """Generate posts about cameras. An author buys with probability 0.8 if their last cue is a want, else 0.1."""
    rng = np.random.default_rng(seed)
    start, end = datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 7, 1, tzinfo=UTC)
    rows = []
    for index in range(author_count):
        has_intent = index % 2 == 0
        first_templates = (
            IRRELEVANT_TEXTS,
            IRRELEVANT_TEXTS,
            WANT_TEXTS,
            GAVE_UP_TEXTS,
            WANT_TEXTS,
            IRRELEVANT_TEXTS,
            GAVE_UP_TEXTS,
            WANT_TEXTS,
        )[index % 8]
        last_templates = WANT_TEXTS if has_intent else GAVE_UP_TEXTS
        template_groups: list[tuple[str, ...]]
        template_groups = [
            first_templates,
            *[IRRELEVANT_TEXTS] * rng.integers(3),
            last_templates,
            *[IRRELEVANT_TEXTS] * rng.integers(3),
        ]
        day_offsets = rng.uniform(0, 175) + rng.uniform(0.5, 5, len(template_groups)).cumsum()
        if rng.uniform() < (0.8 if has_intent else 0.1):
            template_groups, day_offsets = (
                [*template_groups, BOUGHT_TEXTS],
                np.r_[day_offsets, day_offsets[-1] + rng.uniform(5, 35)],
            )
        for templates, day in zip(template_groups, day_offsets, strict=True):
            rows.append((f"demo_author_{index}", start + timedelta(days=day), str(rng.choice(templates))))
    return pl.DataFrame(rows, schema=["author", "date", "text"], orient="row").filter(pl.col("date") < end)


def run_buyers_demo() -> BuyersResult:
    return find_buyers(generate_buyer_posts(), [parse_category("camera=camera")])


def generate_sales_tables(products: int = 8, days: int = 70, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Generate daily sales and reviews, whose sentiment predicts the next day's sales.

    Long reviews follow the true sentiment and get the helpful votes. Short reviews are noise.
    """
    rng = np.random.default_rng(seed)
    sales, reviews = list[tuple[object, ...]](), list[tuple[object, ...]]()
    for index in range(products):
        product, launch = f"Demo gadget {index + 1}", date(2024, 1, 1) + timedelta(days=9 * index)
        level = np.log(rng.uniform(300, 3000))
        for day in (launch + timedelta(days=age) for age in range(days)):
            sales.append(
                (product, day, round(np.exp(level + _WEEKDAY_LOG_FACTORS[day.weekday()] + rng.normal(0, 0.02))))
            )
            sentiment = rng.uniform()
            level += 0.3 * (sentiment - 0.5) - 0.005
            for is_long in (True, True, True, True, False, False):
                is_positive = bool(rng.uniform() < (sentiment if is_long else 0.5))
                first, second, third = rng.choice(_APPRAISAL_WORDS[is_positive], 3, replace=False)
                long_text = f"After some days of use, I find it {first}, {second} and {third}."
                text = long_text if is_long else f"{first}!"
                reviews.append((str(len(reviews)), product, day, text, int(rng.poisson(9 if is_long else 0.5))))
    return (
        pl.DataFrame(sales, schema=["product", "date", "sales"], orient="row"),
        pl.DataFrame(reviews, schema=["id", "product", "date", "text", "score"], orient="row"),
    )


def run_sales_demo() -> SalesResult:
    return forecast_sales(*generate_sales_tables(), ahead=14, settings=SalesSettings(factors=2))


def generate_transfer_reviews(reviews_per_category: int = 300, seed: int = 0) -> pl.DataFrame:
    """Generate phone and camera reviews. Each mentions one or two needs, whose polarities determine its rating."""
    rng, rows = np.random.default_rng(seed), []
    for category, needs in (("phone", _PHONE_NEEDS), ("camera", _CAMERA_NEEDS)):
        for index in range(reviews_per_category):
            mentioned_needs = [str(need) for need in rng.choice(list(needs), rng.integers(1, 3), replace=False)]
            polarities = [bool(rng.uniform() < needs[need]) for need in mentioned_needs]
            text = " ".join(
                rng.choice(_REVIEW_TEMPLATES[polarity]).format(need)
                for need, polarity in zip(mentioned_needs, polarities, strict=True)
            )
            rating = round(1 + 4 * np.mean(polarities))
            rows.append((f"demo-{category}-{index}", f"demo_author_{index}", category, text, rating))
    return pl.DataFrame(rows, schema=["id", "author", "category", "text", "rating"], orient="row")


def run_transfer_demo() -> TransferResult:
    return transfer_needs("phone", "camera", generate_transfer_reviews(), topics=16, trees=50, top=4)
