"""Detects spikes in a need's mentions within the open month."""

import numpy as np
from scipy.special import pdtrc

from needstream.aggregates.catalog import read_catalog, retry_on_conflict
from needstream.core.months import format_month
from needstream.forecast.candidates import Candidates
from needstream.forecast.curation import read_curation
from needstream.forecast.entries import find_examples
from needstream.forecast.jobs import count_history_months, create_window_job
from needstream.forecast.lists import select_top_distinct
from needstream.forecast.records import Burst
from needstream.forecast.scorer import Scorer
from needstream.forecast.statistics import YEAR
from needstream.forecast.trends import sum_months
from needstream.store.protocol import Store

MIN_HISTORY_MONTHS = 4  # including the open month
_MIN_EFFECTIVE_MENTIONS = 5
_MIN_RATE_RATIO = 3
_MAX_P_VALUE = 1e-6  # thousands of needs are tested, repeatedly as posts arrive
_MAX_ALERT_COUNT = 10


def find_bursts(store: Store, scorer: Scorer | None = None) -> list[Burst]:
    """Return the bursts of each category whose latest month is open. Pass `scorer` to reuse its cached window."""

    def detect_in_open_months() -> list[Burst]:
        catalog, curation = read_catalog(store), read_curation(store)
        jobs = [
            create_window_job(catalog, curation, category, max(tables), 0)
            for category, tables in catalog.tables.items()
            if max(tables) > (catalog.closed or 0) and count_history_months(tables, max(tables)) >= MIN_HISTORY_MONTHS
        ]
        if not jobs:
            return []
        active_scorer = scorer or Scorer(store)
        return [burst for job in jobs for burst in detect_bursts(active_scorer.rank_needs(job).candidates)]

    return retry_on_conflict(store, detect_in_open_months)


def detect_bursts(candidates: Candidates) -> list[Burst]:
    """Test the last month against the previous year's rate or, if higher, that of the same month a year earlier."""
    statistics, window = candidates.statistics, candidates.window
    mentions, words = statistics.mentions_excluding_top_product, statistics.words_excluding_top_product
    yearly_rate = (sum_months(mentions, YEAR, 1) + 1) / (sum_months(words, YEAR, 1) + 1)
    seasonal_rate = sum_months(mentions, 1, YEAR) / np.maximum(sum_months(words, 1, YEAR), 1)
    expected = np.maximum(yearly_rate, seasonal_rate) * words[:, -1]
    observed = np.floor(mentions[:, -1])
    p_values = pdtrc(np.maximum(observed - 1, 0), expected)
    is_spike = (
        (observed >= _MIN_EFFECTIVE_MENTIONS) & (observed >= _MIN_RATE_RATIO * expected) & (p_values < _MAX_P_VALUE)
    )
    need_indices = select_top_distinct(
        candidates.needs, observed - expected, is_spike & candidates.is_listable, _MAX_ALERT_COUNT
    )
    examples = find_examples(candidates, need_indices)
    expected_posts = (
        sum_months(statistics.posts, YEAR, 1)
        / np.maximum(sum_months(statistics.words, YEAR, 1), 1)
        * statistics.words[-1]
    )
    return [
        Burst(
            category=window.category,
            month=format_month(window.month),
            id=candidates.needs["id"][need],
            phrase=candidates.needs["phrase"][need],
            posts=int(statistics.posts[need, -1]),
            expected=round(float(expected_posts[need]), 1),
            examples=examples[need],
        )
        for need in need_indices
    ]
