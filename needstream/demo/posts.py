"""Generate synthetic reviews of fictional products, with planted trends in how often each need is mentioned."""

import math
import random
import re
import tomllib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl

from needstream.core.months import get_month_start, parse_month

SNACKS, HEADPHONES = "snack bars", "headphones"
CATEGORIES = (SNACKS, HEADPHONES)
VARIANTS = {
    "noise cancellation": "active noise cancellation",
    "spatial audio": "spatial audio support",
    "wireless charging": "wireless charging feature",
    "pistachio": "pistachio flavor",
    "matcha": "matcha flavor",
    "salted caramel": "salted caramel flavor",
}
_PEAK_MONTHS = {SNACKS: (10, 12), HEADPHONES: (7, 3)}

LAST_MONTH = "2025-12"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_COLUMNS = ("id", "category", "date", "author", "product", "rating", "text")


def _split_by_category(snacks: str, headphones: str) -> dict[str, tuple[str, ...]]:
    return {SNACKS: tuple(snacks.split(", ")), HEADPHONES: tuple(headphones.split(", "))}


RISING_NEEDS = _split_by_category(
    "pistachio, plant protein, matcha, monk fruit, tahini, prebiotic fiber",
    "spatial audio, wireless charging, transparency mode, multipoint pairing, wear detection, lossless audio",
)
PREVIOUSLY_RISING_NEEDS = _split_by_category(  # rose in the middle years, so that the track record has hits
    "salted caramel, almond butter, chia seeds, collagen",
    "noise cancellation, fast charging, touch controls, voice assistant",
)
STEADY_NEEDS = _split_by_category(
    "dark chocolate, peanut butter, honey, coconut, sea salt, vanilla, blueberries, cashews, cinnamon, banana, "
    "hazelnuts, ginger, cherries, maple syrup",
    "battery life, deep bass, carrying case, memory foam, bluetooth, equalizer, microphone, folding design, "
    "leather headband, mute button, surround sound, detachable cable, companion app, sleep timer",
)
DECLINING_NEEDS = _split_by_category("raisins, yogurt coating, agave syrup", "audio jack, inline remote, coiled cord")
SEASONAL_NEEDS = _split_by_category("pumpkin spice, peppermint", "sweat resistance, wind reduction")


@dataclass(frozen=True)
class Mention:
    phrase: str
    share: float  # of the month's posts
    wish_share: float  # the share of its mentions that are wishes


def get_planted_mentions(category: str, months_left: int, calendar_month: int) -> list[Mention]:
    """Return each need's rate in one month. Trends are relative to the last month, so any history ends alike."""

    def compute_logistic(midpoint: float, scale_months: float) -> float:
        return 1 / (1 + math.exp((months_left - midpoint) / scale_months))

    def compute_seasonal_factor(peak: int) -> float:
        return math.exp(3 * (math.cos((calendar_month - peak) * math.pi / 6) - 1))

    return [
        *(
            Mention(phrase, (0.16 - 0.018 * index) * compute_logistic(2 + 2 * index, 6), 0.45)
            for index, phrase in enumerate(RISING_NEEDS[category])
        ),
        *(
            Mention(phrase, 0.002 + 0.07 * compute_logistic(24 + 4 * index, 6), 0.25)
            for index, phrase in enumerate(PREVIOUSLY_RISING_NEEDS[category])
        ),
        *(Mention(phrase, 0.11 / (1 + index / 2.5), 0.06) for index, phrase in enumerate(STEADY_NEEDS[category])),
        *(
            Mention(phrase, 0.07 * (1 - compute_logistic(16 + 3 * index, 7)), 0.02)
            for index, phrase in enumerate(DECLINING_NEEDS[category])
        ),
        *(
            Mention(phrase, 0.09 * compute_seasonal_factor(peak), 0.1)
            for phrase, peak in zip(SEASONAL_NEEDS[category], _PEAK_MONTHS[category], strict=True)
        ),
    ]


def generate_demo_posts(
    seed: int = 0, posts_per_month: int = 100, months: int = 60, last_month: str = LAST_MONTH
) -> pl.DataFrame:
    """Generate `posts_per_month` posts per category and month, oldest first. The result is deterministic."""
    rng = random.Random(seed)
    templates = tomllib.loads(Path(__file__).with_name("sentences.toml").read_text(encoding="utf-8"))
    generators = {category: _ReviewGenerator(rng, templates["all"], templates[category]) for category in CATEGORIES}
    last, rows = parse_month(last_month), []
    for month in range(last - months + 1, last + 1):
        for category, generator in generators.items():
            mentions = get_planted_mentions(category, last - month, month % 12 + 1)
            for index in range(posts_per_month):
                author = f"demo_user_{rng.randrange(20 * posts_per_month)}"
                metadata = (f"{seed}-{month}-{category[0]}{index}", category, _sample_datetime(rng, month), author)
                rows.append((*metadata, *generator.generate_review(mentions)))
    frame = pl.DataFrame(rows, _COLUMNS, orient="row")
    return frame.with_columns(pl.col("date").dt.truncate("1s"), source=pl.lit("demo")).sort("date", "id")


def _sample_datetime(rng: random.Random, month: int) -> datetime:
    return get_month_start(month) + rng.random() * (get_month_start(month + 1) - get_month_start(month))


class _ReviewGenerator:
    def __init__(
        self, rng: random.Random, common_templates: dict[str, list[str]], category_templates: dict[str, list[str]]
    ) -> None:
        self._rng = rng
        self._templates = {
            name: common_templates.get(name, []) + category_templates.get(name, [])
            for name in common_templates | category_templates
        }

    def generate_review(self, mentions: list[Mention]) -> tuple[str, int, str]:
        """Return a product, a rating and a text. Products later in the list have fewer satisfied reviewers."""
        rng, products = self._rng, self._templates["products"]
        product, rival = rng.sample(products, 2)
        is_satisfied = rng.random() < 0.9 - 0.06 * products.index(product)
        body = [
            (
                "wishes" if rng.random() < mention.wish_share else "likes",
                VARIANTS.get(mention.phrase, mention.phrase) if rng.random() < 0.2 else mention.phrase,
            )
            for mention in mentions
            if rng.random() < mention.share
        ]
        body += [("chatter", "")] * (not body or rng.random() < 0.35)
        body += [("complaints", "")] * (not is_satisfied or rng.random() < 0.1)
        rng.shuffle(body)
        opening = [("openings", "")] * (rng.random() < 0.7)
        ending = [("buying" if is_satisfied else "leaving", "")] * (rng.random() < 0.4)
        text = " ".join(
            self._render_template(kind, {"need": need, "product": product, "rival": rival})
            for kind, need in opening + body + ending
        )
        return product, rng.choice((4, 5, 5) if is_satisfied else (1, 2, 3)), text

    def _render_template(self, kind: str, values: dict[str, str]) -> str:
        sentence = self._rng.choice(self._templates[kind])
        return _PLACEHOLDER.sub(lambda match: values.get(match[1]) or self._render_template(match[1], values), sentence)
