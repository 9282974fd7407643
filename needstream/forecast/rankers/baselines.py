"""Baseline rankers: fixed rules without parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from needstream.core.arrays import Floats
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.candidates import Candidates
from needstream.forecast.rankers.protocol import Arrays, Features, TrainingExamples
from needstream.forecast.statistics import YEAR, MentionStatistics
from needstream.forecast.trends import compare_rates, sum_months


@dataclass(frozen=True)
class RuleRanker:
    rule: Callable[[MentionStatistics], Floats]

    def extract_features(self, candidates: Candidates) -> Features:
        return self.rule(candidates.statistics)[:, None]

    def fit(self, examples: TrainingExamples, seed: int) -> None:
        """A rule has nothing to fit."""

    def score(self, features: Features) -> Floats:
        return features[:, 0]

    def to_arrays(self) -> Arrays:
        return {}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """A rule has nothing to restore."""


def score_most_mentioned(statistics: MentionStatistics) -> Floats:
    return np.log1p(sum_months(statistics.posts, YEAR))


def score_momentum(statistics: MentionStatistics) -> Floats:
    """Score how far the rates of the last 6, 12 and 18 months exceed those of the rest of the window."""
    comparisons = (
        compare_rates(statistics.posts, statistics.words, (months, 0), (WINDOW_MONTHS - months, months))
        for months in (6, 12, 18)
    )
    mean_z_score: Floats = np.mean([comparison.z_score for comparison in comparisons], axis=0)
    return np.arcsinh(mean_z_score)


def score_trend_test(statistics: MentionStatistics) -> Floats:
    """Compute the seasonal Mann-Kendall statistic, which compares each month with the same month of other years."""
    words = statistics.words[-WINDOW_MONTHS:]
    rates = (statistics.posts[:, -WINDOW_MONTHS:] / np.where(words, words, np.nan)).reshape(
        len(statistics.posts), 3, YEAR
    )
    signs = np.nan_to_num(np.sign([rates[:, later] - rates[:, earlier] for earlier, later in ((0, 1), (0, 2), (1, 2))]))
    untied_pair_counts = np.abs(signs).sum(axis=0)
    # The variance of a season's sum: three distinct values, two values with one repeated, or two values alone.
    variance = np.array([0, 1, 8 / 3, 11 / 3])[untied_pair_counts.astype(int)].sum(axis=1)
    statistic: Floats = signs.sum(axis=(0, 2)) / np.sqrt(np.maximum(variance, 1))
    return statistic
