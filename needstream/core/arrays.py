"""Array type aliases, and index arithmetic that several packages share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def concatenate_ranges(starts: Indices, lengths: Indices) -> Indices:
    """Return the indices of all ranges: `starts` [5, 1] and `lengths` [2, 3] give [5, 6, 1, 2, 3]."""
    return np.asarray(np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths))


def gather_ranges(offsets: Indices, range_indices: Indices) -> tuple[Indices, Indices]:
    """Return the selected ranges, concatenated, and their lengths. [0, 2, 3, 5], [0, 2] -> [0, 1, 3, 4], [2, 2]."""
    lengths = offsets[range_indices + 1] - offsets[range_indices]
    return concatenate_ranges(offsets[range_indices], lengths), lengths
