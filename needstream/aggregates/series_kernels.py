"""Kernels that summarize the posts of each group in each month. They sum in float64, in the posts' stored order.

Group g has `posts[starts[g] : starts[g + 1]]`. A row of `outputs` is a column index, a statistic index, and the index
to write in `series` (groups, series, months). Months in which a group has no post are left unchanged.
"""

import numpy as np
from numba import njit

from needstream.core.arrays import Floats32, Indices


@njit(cache=True, inline="always")
def _find_month_end(posts: Indices, month_indices: Indices, first: int, last: int) -> int:
    end = first + 1
    while end < last and month_indices[posts[end]] == month_indices[posts[first]]:
        end += 1
    return end


@njit(cache=True, nogil=True, error_model="numpy")
def summarize_numbers(
    starts: Indices,
    posts: Indices,
    month_indices: Indices,
    values: Floats32,
    volume: Indices,
    outputs: Indices,
    series: Floats32,
) -> None:
    """Write the mean, minimum, maximum and sum per 1,000 posts of the month, of the `values` that are not NaN."""
    columns = values.shape[1]
    value_count, total = np.empty(columns, np.int32), np.empty(columns)
    minimum, maximum = np.empty(columns, np.float32), np.empty(columns, np.float32)
    statistics = np.empty((4, columns), np.float32)
    for group in range(len(starts) - 1):
        first = starts[group]
        while first < starts[group + 1]:
            end, month_index = (
                _find_month_end(posts, month_indices, first, starts[group + 1]),
                month_indices[posts[first]],
            )
            value_count[:], total[:], minimum[:], maximum[:] = 0, 0, np.inf, -np.inf
            for post in posts[first:end]:
                for column in range(columns):
                    value = values[post, column]
                    value_count[column] += value == value
                    total[column] += value if value == value else np.float32(0)
                    minimum[column] = value if value < minimum[column] else minimum[column]
                    maximum[column] = value if value > maximum[column] else maximum[column]
            rate = 1000 / volume[month_index]
            for column in range(columns):
                missing = np.float32(0) if value_count[column] else np.float32(np.nan)
                statistics[0, column] = total[column] / value_count[column]
                statistics[1, column] = minimum[column] + missing
                statistics[2, column] = maximum[column] + missing
                statistics[3, column] = total[column] * rate + missing
            for row in range(len(outputs)):
                # Unsigned, since numba checks a signed index for wraparound.
                value = statistics[np.uint64(outputs[row, 1]), np.uint64(outputs[row, 0])]
                series[group, np.uint64(outputs[row, 2]), month_index] = value
            first = end


@njit(cache=True, nogil=True, error_model="numpy")
def summarize_distinct(
    starts: Indices,
    posts: Indices,
    month_indices: Indices,
    codes: Indices,
    month_distinct_counts: Indices,
    outputs: Indices,
    series: Floats32,
) -> None:
    """Write the distinct `codes` per coded post, their share of `month_distinct_counts`, and the top code's share.

    A month's codes start at 1, and 0 is missing.
    """
    code_counts = np.zeros(month_distinct_counts.max() + 1, np.int64)
    statistics = np.empty((3, codes.shape[1]))
    for group in range(len(starts) - 1):
        first = starts[group]
        while first < starts[group + 1]:
            end, month_index = (
                _find_month_end(posts, month_indices, first, starts[group + 1]),
                month_indices[posts[first]],
            )
            for column in range(codes.shape[1]):
                value_count = distinct_count = max_count = 0
                for entry in range(first, end):
                    code = codes[posts[entry], column]
                    if code:
                        code_counts[code] += 1
                        value_count += 1
                        distinct_count += code_counts[code] == 1
                        max_count = max(max_count, code_counts[code])
                for entry in range(first, end):
                    code_counts[codes[posts[entry], column]] = 0
                statistics[0, column] = distinct_count / value_count
                statistics[1, column] = (
                    distinct_count / month_distinct_counts[month_index, column] if value_count else np.nan
                )
                statistics[2, column] = max_count / value_count
            for row in range(len(outputs)):
                series[group, outputs[row, 2], month_index] = statistics[outputs[row, 1], outputs[row, 0]]
            first = end
