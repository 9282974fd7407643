"""Defines when a month has enough posts to be covered, and from that, which months get forecasts and outcomes."""

from collections.abc import Mapping

from needstream.core.months import MIN_PROVISIONAL_MONTHS, WINDOW_MONTHS

PostCounts = Mapping[int, int]  # by month; a month without posts may be absent

_MAX_GROWTH_FACTOR = 100  # a month that is smaller than its window by more than this factor holds outlier dates
_MIN_POST_COUNT = 5
_SMALL_CORPUS_SHARE_OF_MEAN = 1 / 25
_MIN_OUTCOME_DENSITY = 3 / 4
_MONTHS_PER_YEAR = 12


def get_min_post_count(post_counts: PostCounts, month: int) -> float:
    """Return the post count that covers a month of the window that ends at `month`. No later month is read.

    A month needs 1% of the mean of the window's months that have posts, and 5 posts. In a small corpus the 5 fall to
    4% of the mean or 1% of the largest month, whichever is more. So a steady 25 posts a month need 1, 125 to 500 need
    5, and 2,000 need 20. A median would be set by outlier dates once they fill half of the months.
    """
    counts = [count for earlier in _get_window(month) if (count := post_counts.get(earlier))] or [0]
    mean = sum(counts) / len(counts)
    small_corpus_count = max(mean * _SMALL_CORPUS_SHARE_OF_MEAN, max(counts) / _MAX_GROWTH_FACTOR)
    return max(1, mean / _MAX_GROWTH_FACTOR, min(_MIN_POST_COUNT, small_corpus_count))


def find_covered_months(post_counts: PostCounts, month: int) -> list[int]:
    """Return the covered months of the window that ends at `month`, oldest first."""
    min_post_count = get_min_post_count(post_counts, month)
    return [earlier for earlier in _get_window(month) if post_counts.get(earlier, 0) >= min_post_count]


def is_covered(post_counts: PostCounts, month: int) -> bool:
    return month in find_covered_months(post_counts, month)


def has_forecast(post_counts: PostCounts, month: int) -> bool:
    """Return whether `month` gets a forecast once it is closed."""
    covered_months = find_covered_months(post_counts, month)
    return month in covered_months and len(covered_months) >= MIN_PROVISIONAL_MONTHS


def is_provisional(post_counts: PostCounts, month: int) -> bool:
    return len(find_covered_months(post_counts, month)) < WINDOW_MONTHS


def has_outcome(post_counts: PostCounts, month: int, first_lead: int, last_lead: int) -> bool:
    """Return whether the months from `first_lead` to `last_lead` after `month` can evaluate its forecast.

    Covered months must reach `last_lead`, and be at least three quarters as dense there as in the year up to `month`.
    So 18 of 24 are required for posts, and 6 of 24 for launches that are dated by the quarter.
    """
    first_month, last_month = month + first_lead, month + last_lead
    baseline_count = sum(earlier > month - _MONTHS_PER_YEAR for earlier in find_covered_months(post_counts, month))
    baseline_density = baseline_count / _MONTHS_PER_YEAR
    covered_count = sum(later >= first_month for later in find_covered_months(post_counts, last_month))
    min_covered_count = _MIN_OUTCOME_DENSITY * baseline_density * (last_lead - first_lead + 1)
    reaches_last_month = any(
        is_covered(post_counts, later) for later in range(last_month, last_month + _MONTHS_PER_YEAR)
    )
    return reaches_last_month and 0 < min_covered_count <= covered_count


def _get_window(month: int) -> range:
    return range(month - WINDOW_MONTHS + 1, month + 1)
