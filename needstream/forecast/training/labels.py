"""Label sources. Each defines which needs are hits 13 to 36 months after a forecast."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from needstream.aggregates.catalog import TableMetadata
from needstream.aggregates.window import WindowReader, hash_keys
from needstream.core.arrays import Indices
from needstream.core.coverage import has_outcome
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.candidates import Candidates
from needstream.forecast.features import MIN_HIT_GROWTH_RATIO, MIN_HIT_POSTS, MIN_HIT_SHARE, compute_current_rate
from needstream.forecast.jobs import get_post_counts
from needstream.forecast.statistics import YEAR, is_dominated_by_product
from needstream.forecast.trends import sum_months
from needstream.store.protocol import Store
from needstream.text.lemmas import compute_keyphrase_keys

FIRST_OUTCOME_MONTH, LAST_OUTCOME_MONTH = 13, 36
LATER_POSTS = "rises by half in the posts of 13 to 36 months later"
LAUNCHES = "rises by half in the descriptions of products launched 13 to 36 months later"
TRENDING = "stands in the table of trending needs 13 to 36 months later"
LeadMonths = Indices


class LabelSource(Protocol):
    @property
    def description(self) -> str:
        """The definition of a hit, as a predicate that completes "a need comes true if it ..."."""

    def has_outcome(self, category: str, month: int) -> bool:
        """Return whether the data covers the outcome period of `month`."""

    def compute_lead_months(self, candidates: Candidates) -> LeadMonths:
        """Return, for each need, the months until it first became a hit; 0 for a miss."""


class MentionGrowthLabels:
    """Labels from the growth of mentions in a store: of the forecast's own posts, or of product descriptions."""

    def __init__(
        self, store: Store, tables: dict[str, dict[int, TableMetadata]], description: str = LATER_POSTS
    ) -> None:
        self.description, self._tables, self._reader = description, tables, WindowReader(store)
        self._post_counts = {category: get_post_counts(months) for category, months in tables.items()}

    def has_outcome(self, category: str, month: int) -> bool:
        return has_outcome(self._post_counts.get(category, {}), month, FIRST_OUTCOME_MONTH, LAST_OUTCOME_MONTH)

    def compute_lead_months(self, candidates: Candidates) -> LeadMonths:
        category, month = candidates.window.category, candidates.window.month
        window = self._reader.read(
            category, self._tables[category], month + LAST_OUTCOME_MONTH, WINDOW_MONTHS + LAST_OUTCOME_MONTH
        )
        mentions = window.find_mentions(candidates.members, len(candidates))
        posts, words = window.sum_by_month(mentions), window.words.astype(np.float64)
        target_rate = MIN_HIT_GROWTH_RATIO * compute_current_rate(posts[:, :WINDOW_MONTHS], words[:WINDOW_MONTHS])
        outcome_months = LAST_OUTCOME_MONTH - FIRST_OUTCOME_MONTH + 1
        outcome_posts = sum_months(posts, outcome_months)
        hits = ((outcome_posts + 1) / sum_months(words, outcome_months) >= target_rate) & (
            outcome_posts >= MIN_HIT_POSTS
        )
        hits &= outcome_posts >= MIN_HIT_SHARE * window.volume[-outcome_months:].sum()
        hits &= ~is_dominated_by_product(window, mentions, outcome_months)
        leads = range(1, LAST_OUTCOME_MONTH + 1)
        has_risen = [
            sum_months(posts, YEAR, LAST_OUTCOME_MONTH - lead) + 1
            >= target_rate * sum_months(words, YEAR, LAST_OUTCOME_MONTH - lead)
            for lead in leads
        ]
        return np.where(hits, np.argmax([*has_risen[:-1], hits], axis=0) + 1, 0)


@dataclass(frozen=True)
class TrendingTableLabels:
    """Labels from a table of trending needs, like the paper's TCN. A need is a hit if any variant is in it."""

    rows: pl.DataFrame  # category, month (a number), phrase
    description: str = TRENDING

    def has_outcome(self, category: str, month: int) -> bool:
        months = self.rows.filter(category=category)["month"].to_list()
        # The table lists events, so a month without rows is no gap. A whole outcome period without rows is.
        has_rows = any(FIRST_OUTCOME_MONTH <= row_month - month <= LAST_OUTCOME_MONTH for row_month in months)
        return has_rows and month + LAST_OUTCOME_MONTH <= max(months)

    def compute_lead_months(self, candidates: Candidates) -> LeadMonths:
        window = candidates.window
        rows = self.rows.filter(category=window.category).with_columns(lead=pl.col("month") - window.month)
        rows = rows.filter(pl.col("lead").is_between(FIRST_OUTCOME_MONTH, LAST_OUTCOME_MONTH))
        matches = rows.with_columns(hash_keys(compute_keyphrase_keys(rows["phrase"]))).join(candidates.members, "hash")
        first_matches = matches.group_by("group").agg(pl.col("lead").min())
        leads = np.zeros(len(candidates), np.int64)
        leads[first_matches["group"].to_numpy()] = first_matches["lead"].to_numpy()
        return leads
