"""Growth features of each need.

Each is a rate relative to the category's own drift, over periods that cancel seasonality. Yearly slopes come from a
Poisson regression whose prior is estimated from similar needs.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from needstream.aggregates.window import hash_keys
from needstream.core.arrays import Floats
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.candidates import Candidates
from needstream.forecast.statistics import YEAR
from needstream.forecast.trends import compare_last_year, compare_rates, sum_months
from needstream.themes.vocabulary import USAGE_FEATURES

_HALF_LIFE_YEARS = 4
_OVERDISPERSION_MENTIONS = 150  # above this count, sampling error is no longer the main source of noise
_NEWTON_STEPS = 6
_SLOPE_PRIOR_STD = 0.3  # of true yearly slopes around their prior
_MIN_NEIGHBOR_SIMILARITY = 0.45  # cosine
_BLOCK_ROWS = 512  # of the similarity matrix that are in memory at once
_PRIOR_RIDGE_PENALTY = 60.0
_USAGE_FEATURE_WEIGHT = 0.07  # scales a standardized usage feature to one embedding dimension

# A hit must later reach this share of posts, and this post count.
MIN_HIT_SHARE, MIN_HIT_POSTS = 0.002, 10
MIN_HIT_GROWTH_RATIO = 1.5


# The sign and prior weight of each feature's coefficient; 0 leaves the sign free. With few training corpora, this
# keeps an artifact of one corpus, such as a change of product mix, from giving growth a negative coefficient.
# Two features that measure one quantity split a weight, and `too_rare` all but excludes a need.
FEATURE_PRIORS = {
    **{"slope": 1, "headroom": 1, "kindred_slope": 0.5, "neighbour_slope": 0.5, "word_slope": 1, "two_years": 1},
    **{"two_years_surprise": 1, "last_year": 0, "acceleration": 1, "novelty": 1, "product_growth": 1},
    **{"too_rare": 4, "commonness": -1, "uncertainty": 0, "feature": 1, "wish": 0, "complaint": 0, "capitalised": 0},
}
_matrix_cache: WeakKeyDictionary[Candidates, Floats] = WeakKeyDictionary()


@dataclass(frozen=True)
class Slopes:
    slope: Floats  # of the log rate, per year
    information: Floats  # the inverse variance of `slope`, from the need's own mentions
    level: Floats  # the log rate in the last month


def fit_slopes(mentions: Floats, words: Floats, prior: Floats | float = 0.0, prior_std: float = 1.0) -> Slopes:
    """Fit each row's log-linear trend to yearly sums, which cancel seasonality. Recent years have more weight."""

    def sum_by_year(monthly: Floats) -> Floats:
        sums: Floats = monthly.reshape(*monthly.shape[:-1], monthly.shape[-1] // YEAR, YEAR).sum(axis=-1)
        return sums

    years_ago = np.arange(1 - words.shape[-1], 1) / YEAR
    exposure = sum_by_year(words) + 1e-9
    time = sum_by_year(words * years_ago) / exposure
    decay = 0.5 ** (np.arange(exposure.shape[-1])[::-1] / _HALF_LIFE_YEARS)
    counts, exposure = sum_by_year(mentions) * decay, exposure * decay
    total = counts.sum(axis=1)
    dispersion = 1 + total / _OVERDISPERSION_MENTIONS
    slope = np.zeros(len(mentions)) + prior
    for _ in range(_NEWTON_STEPS):
        expected = exposure * np.exp(slope[:, None] * time)
        expected /= expected.sum(axis=1, keepdims=True)
        mean_time = (expected * time).sum(axis=1)
        information = total * ((expected * time**2).sum(axis=1) - mean_time**2) / dispersion
        gradient = ((counts * time).sum(axis=1) - total * mean_time) / dispersion - (slope - prior) / prior_std**2
        slope += np.clip(gradient / (information + 1 / prior_std**2), -0.7, 0.7)
    level = np.log((total + 0.3) / (exposure * np.exp(slope[:, None] * time)).sum(axis=1))
    return Slopes(slope, np.maximum(information, 0), level)


def estimate_prior_slopes(slopes: Slopes, candidates: Candidates) -> tuple[float, Floats]:
    """Return the category's mean slope, and each need's offset from it as predicted by embedding and usage.

    The offsets are leave-one-out predictions of a ridge regression on this window alone.
    """
    weights = (candidates.is_listable + 1e-6) / (1 / (slopes.information + 1e-3) + 0.04)
    baseline_slope = float(np.average(slopes.slope, weights=weights))
    usage = np.sqrt(np.abs(candidates.vocabulary.usage_features[candidates.needs["row"].to_numpy()]))
    usage = np.delete(usage, [USAGE_FEATURES.index("log_posts"), USAGE_FEATURES.index("log_share")], axis=1)
    predictors = np.column_stack([candidates.embeddings, usage * _USAGE_FEATURE_WEIGHT / (usage.std(axis=0) + 1e-3)])
    predictors -= predictors.mean(axis=0)
    weighted = predictors * weights[:, None]
    gram_matrix = weighted.T @ predictors + _PRIOR_RIDGE_PENALTY * np.eye(predictors.shape[1])
    solved = np.linalg.solve(gram_matrix, predictors.T).T
    leverage = (solved * weighted).sum(axis=1)
    excess = slopes.slope - baseline_slope
    return baseline_slope, (solved @ (weighted.T @ excess) - leverage * excess) / (1 - leverage)


def compute_growth_matrix(candidates: Candidates) -> Floats:
    """Return needs by `FEATURE_PRIORS`. The result is cached per `candidates`, so that rankers share it."""
    if candidates not in _matrix_cache:
        features = compute_growth_features(candidates)
        _matrix_cache[candidates] = np.column_stack([features[name] for name in FEATURE_PRIORS])
    return _matrix_cache[candidates]


def compute_current_rate(posts: Floats, words: Floats) -> Floats:
    """Return the base rate for growth: mentions per word in the last 12 or 36 months, whichever is higher."""
    return np.maximum(
        *((sum_months(posts, months) + 1) / sum_months(words, months) for months in (YEAR, WINDOW_MONTHS))
    )


def compute_growth_features(candidates: Candidates) -> dict[str, Floats]:
    statistics, window = candidates.statistics, candidates.window
    mentions, words = statistics.mentions_excluding_top_product, statistics.words_excluding_top_product
    usage_rows = candidates.vocabulary.usage_features[candidates.needs["row"].to_numpy()]
    usage = dict(zip(USAGE_FEATURES, usage_rows.T, strict=True))

    rate = compute_current_rate(statistics.posts, statistics.words)
    posts_per_year = window.volume[-YEAR:].sum()
    log_share = np.log(rate * sum_months(statistics.words, YEAR) / posts_per_year)
    min_log_share = np.log(max(MIN_HIT_SHARE, MIN_HIT_POSTS / (2 * posts_per_year)) / MIN_HIT_GROWTH_RATIO)

    baseline_slope, prior_offsets = estimate_prior_slopes(fit_slopes(mentions, words), candidates)
    trend = fit_slopes(mentions, words, baseline_slope + prior_offsets, _SLOPE_PRIOR_STD)
    top_product_factor = (
        (statistics.effective_mentions.sum(1) + 1) / statistics.words.sum() / ((mentions.sum(1) + 1) / words.sum(1))
    )
    half_year_ratios = [compare_rates(mentions, words, (6, 0), (6, offset)).log_ratio for offset in (6, YEAR)]
    two_year_comparison = compare_rates(mentions, words, (2 * YEAR, 0), (3 * YEAR, 2 * YEAR))
    first_months = np.argmax(statistics.effective_mentions > 0, axis=1)
    words_before = np.cumsum(statistics.words) - statistics.words
    word_share_before_first_mention = words_before[first_months] / statistics.words.sum()
    uncentered = {
        "headroom": trend.level + np.log(top_product_factor / rate),  # the fitted current rate over the observed one
        "last_year": compare_last_year(mentions, words).log_ratio,
        "two_years": two_year_comparison.log_ratio,
        "two_years_surprise": np.arcsinh(two_year_comparison.z_score),
        # A seasonal peak raises the last half-year over the previous one, but not over the same half a year earlier.
        "acceleration": np.median([*half_year_ratios, np.zeros(len(candidates))], axis=0),
        "word_slope": _compute_word_slopes(candidates),
        "product_growth": np.log((statistics.products[:, -1] + 1) / (statistics.products[:, -2] + 1)),
        **{name: np.sqrt(usage[name]) for name in ("feature", "wish", "complaint", "capitalised")},
    }
    features = {name: values - np.median(values) for name, values in uncentered.items()} | {
        "slope": trend.slope - baseline_slope,
        "kindred_slope": prior_offsets,
        "neighbour_slope": _average_over_neighbors(candidates, trend.slope - baseline_slope),
        # The mentions that would be expected before the first one.
        "novelty": np.log1p(word_share_before_first_mention * statistics.effective_mentions.sum(axis=1)),
        "too_rare": np.minimum(log_share - min_log_share, 0),
        "commonness": np.maximum(log_share - np.log(MIN_HIT_GROWTH_RATIO * MIN_HIT_SHARE), 0),
        "uncertainty": 1 / np.sqrt(sum_months(statistics.effective_mentions, WINDOW_MONTHS) + 1),
    }
    # Rounded, since the last bits of a matrix product may differ between machines.
    return {name: values.round(6) for name, values in features.items()}


def _average_over_neighbors(candidates: Candidates, values: Floats) -> Floats:
    """Return the weighted mean of `values` over each need's embedding neighbors, shrunk to 0 if there are few."""
    embeddings = candidates.embeddings
    weights = (
        np.log1p(sum_months(candidates.statistics.effective_mentions, WINDOW_MONTHS))
        * candidates.needs["need"].to_numpy()
    )
    sums = np.zeros((len(values), 2))
    for start in range(0, len(values), _BLOCK_ROWS):
        similarity = embeddings[start : start + _BLOCK_ROWS].astype(np.float64) @ embeddings.T
        affinity = np.maximum(similarity - _MIN_NEIGHBOR_SIMILARITY, 0) ** 2
        np.fill_diagonal(affinity[:, start:], 0)
        sums[start : start + _BLOCK_ROWS] = affinity @ np.column_stack([weights * values, weights])
    return sums[:, 0] / (sums[:, 1] + 0.3)


def _compute_word_slopes(candidates: Candidates) -> Floats:
    """Return the mean slope of each need's single words, which have more mentions than the phrase."""
    words = candidates.needs.select("lemmas").with_row_index("need").explode("lemmas")
    word_hashes, word_indices = np.unique(hash_keys(words["lemmas"]).to_numpy(), return_inverse=True)
    post_counts = candidates.window.count_posts(word_hashes)
    slopes = fit_slopes(post_counts, candidates.statistics.words, 0.0, _SLOPE_PRIOR_STD).slope
    need_indices = words["need"].to_numpy()
    return np.bincount(need_indices, slopes[word_indices]) / np.bincount(need_indices)
