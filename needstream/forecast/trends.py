"""Compares a need's mention rate in two periods, and classifies its life cycle stage.

Rates are mentions per word, so post volume and post length cancel.
"""

from dataclasses import dataclass

import numpy as np

from needstream.core.arrays import Floats
from needstream.forecast.records import Stage
from needstream.forecast.statistics import YEAR, MentionStatistics

_PRIOR_MENTIONS = 4.0  # split between the two periods by size; shrinks a ratio of small counts towards 1

_MIN_EMERGING_LOG_RATIO = np.log(2.5)
_MAX_FADING_LOG_RATIO = np.log(0.8)
_FADING_Z_SCORE = 1.5


def sum_months(monthly: Floats, months: int, offset: int = 0) -> Floats:
    """Sum the last axis over `months` months that end `offset` months before the last."""
    end = max(monthly.shape[-1] - offset, 0)
    total: Floats = monthly[..., max(end - months, 0) : end].sum(axis=-1)
    return total


@dataclass(frozen=True)
class RateComparison:
    later: Floats  # mentions
    earlier: Floats
    weight: Floats  # the later period's share of the words in both

    @property
    def log_ratio(self) -> Floats:
        later = self.later + _PRIOR_MENTIONS * self.weight
        earlier = self.earlier + _PRIOR_MENTIONS * (1 - self.weight)
        ratio: Floats = np.log(later / self.weight) - np.log(earlier / (1 - self.weight))
        return ratio

    @property
    def z_score(self) -> Floats:
        """The deviation from equal rates, in standard deviations."""
        total = self.later + self.earlier
        z_scores: Floats = (self.later - total * self.weight) / np.sqrt(total * self.weight * (1 - self.weight) + 1)
        return z_scores


def compare_rates(mentions: Floats, words: Floats, later: tuple[int, int], earlier: tuple[int, int]) -> RateComparison:
    """Compare two periods, each (months, offset). Whole years, or periods a year apart, cancel seasonality."""
    later_words, earlier_words = sum_months(words, *later), sum_months(words, *earlier)
    return RateComparison(
        sum_months(mentions, *later),
        sum_months(mentions, *earlier),
        (later_words + 1e-6) / (later_words + earlier_words + 2e-6),
    )


def compare_last_year(mentions: Floats, words: Floats) -> RateComparison:
    """Compare the last 12 months with the 24 before, or the two halves of a history under 24 months."""
    history_months = words.shape[-1] - int(np.argmax(np.atleast_2d(words).any(axis=0)))
    months = min(YEAR, history_months // 2)
    return compare_rates(mentions, words, (months, 0), (2 * YEAR, months))


def classify_stages(statistics: MentionStatistics) -> list[Stage]:
    """Classify needs as emerging (rising from near zero), growing, fading (significantly falling) or else peaked."""
    last_year = compare_last_year(statistics.effective_mentions, statistics.words)
    long_term = compare_rates(statistics.effective_mentions, statistics.words, (YEAR, 0), (3 * YEAR, 2 * YEAR))
    is_rising = last_year.log_ratio > 0
    is_emerging = is_rising & (np.maximum(last_year.log_ratio, long_term.log_ratio) >= _MIN_EMERGING_LOG_RATIO)
    is_fading = (last_year.log_ratio < _MAX_FADING_LOG_RATIO) & (last_year.z_score < -_FADING_Z_SCORE)
    stages: list[Stage] = np.select(
        [is_emerging, is_rising, is_fading], ["emerging", "growing", "fading"], "peaked"
    ).tolist()
    return stages
