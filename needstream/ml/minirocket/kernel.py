"""Fuses scaling, the MiniRocket transform and the linear score, one keyphrase at a time, within the CPU cache.

Scaled values and weights are int16. So the arithmetic is exact on every processor, a value that equals a bias
compares as it does in sktime, and a SIMD instruction processes twice as many values as with float32.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from needstream.core.arrays import Floats32, Indices
from needstream.core.months import WINDOW_MONTHS
from needstream.ml.minirocket.simd import (
    count_below,
    load_vector,
    prefetch_element,
    quantize_vector,
    store_vector,
    sum_pairs,
)

MAX_LEVEL = 255  # maximum magnitude of a scaled value, so that 9 series * total tap weight 12 fit in int16
_MAX_PADDING = 16  # months by which the widest kernel extends past either end of a window
_BLOCK_SIZE = 16  # int16 values in a 256-bit vector
_HEAD_SIZE = 2 * _BLOCK_SIZE
_TAIL_SIZE = WINDOW_MONTHS - _HEAD_SIZE
_ROW_SIZE = _HEAD_SIZE + _BLOCK_SIZE  # the window length, rounded up to whole blocks
_ROW_STRIDE = _ROW_SIZE + _MAX_PADDING  # adjacent rows share their zero padding
_KERNEL_COUNT = 84
# Each kernel's nine taps: first the three with weight 2, then the six with weight -1.
_TAPS = np.array(
    [[*positive_taps, *sorted(set(range(9)) - set(positive_taps))] for positive_taps in combinations(range(9), 3)]
)

Levels = NDArray[np.int16]  # quantized values


class Transform(NamedTuple):
    """Convolution i sums the series `channels[channel_starts[i] : channel_starts[i + 1]]`; biases are indexed alike."""

    centres: Floats32  # one per series; the field names are the keys in a model file
    gains: Floats32
    channel_starts: Indices
    channels: Indices
    dilations: Indices  # one per group of 84 convolutions
    bias_starts: Indices
    biases: NDArray[np.int16]

    def is_within_bounds(self, series_count: int, feature_count: int) -> bool:
        """Return whether all arrays have the expected dtype and length, and all indices are in range."""
        offset_arrays = ((self.channel_starts, len(self.channels)), (self.bias_starts, feature_count))
        dtypes = (np.float32, np.float32, np.int64, np.int64, np.int64, np.int64, np.int16)
        return (
            all(
                array.ndim == 1 and array.dtype == dtype
                for array, dtype in zip(self._asdict().values(), dtypes, strict=True)
            )
            and len(self.centres) == len(self.gains) == series_count
            and len(self.biases) == feature_count
            and len(self.channel_starts) == len(self.bias_starts) == len(self.dilations) * _KERNEL_COUNT + 1
            and all(starts.min() >= 0 and starts.max() <= end for starts, end in offset_arrays)
            and all(0 <= channel < series_count for channel in self.channels)
            and all(0 < 4 * dilation <= _MAX_PADDING for dilation in self.dilations)
        )


@njit(cache=True, nogil=True)
def scale_series(series: Floats32, centers: Floats32, gains: Floats32) -> NDArray[np.int16]:
    """Center, scale and quantize `series` to MiniRocket's input. NaN becomes 0, the center."""
    scaled = np.empty(series.shape, np.int16)
    for row in range(len(series) * len(centers)):
        _scale_row(
            series,
            row * WINDOW_MONTHS,
            centers[row % len(centers)],
            gains[row % len(centers)],
            scaled,
            row * WINDOW_MONTHS,
        )
    return scaled


@njit(cache=True, nogil=True)
def apply_transform(
    series: Floats32,
    series_indices: Indices,
    transform: Transform,
    weights: NDArray[np.int16],
    features: NDArray[np.uint8],
) -> NDArray[np.int32]:
    """Return each keyphrase's weighted sum of features. A feature counts the months in which a convolution > a bias.

    Channel i of `transform` is `series[:, series_indices[i]]`. Unless `features` is empty, it receives the features.
    """
    centers, gains, channel_starts, channels, dilations, bias_starts, biases = transform
    convolution_count = len(bias_starts) - 1
    bias_pairs = np.zeros((len(biases) + _BLOCK_SIZE, 2), np.int16)
    for feature, bias in enumerate(biases):
        bias_pairs[feature, 0] = bias_pairs[feature, 1] = bias
    levels = np.zeros((len(series_indices), _ROW_SIZE), np.int16)
    sums = np.zeros((convolution_count + 1, _ROW_STRIDE), np.int16)
    convolved, month_counts = np.empty((convolution_count, _ROW_SIZE), np.int16), np.empty(len(bias_pairs), np.int16)
    scores = np.empty(len(series), np.int32)
    for keyphrase in range(len(series)):
        for channel in range(len(series_indices)):
            row = keyphrase * series.shape[1] + series_indices[channel]
            _scale_row(series, row * WINDOW_MONTHS, centers[channel], gains[channel], levels, channel * _ROW_SIZE)
        _sum_channels(levels, channel_starts, channels, sums)
        _convolve(sums, dilations, convolved, series[keyphrase + 1 :])
        _count_above(convolved, dilations, bias_starts, bias_pairs, month_counts, series[keyphrase + 1 :])
        score = np.int32(0)
        for feature in range(len(weights)):
            score = np.int32(score + weights[feature] * month_counts[feature])
        scores[keyphrase] = score
        for feature in range(features.shape[1]):
            features[keyphrase, feature] = month_counts[feature]
    return scores


@njit(cache=True, forceinline=True)
def _scale_row(series: Floats32, source: int, center: float, gain: float, levels: Levels, target: int) -> None:
    store_vector(levels, target, quantize_vector(load_vector(series, source, _HEAD_SIZE), center, gain, MAX_LEVEL))
    store_vector(
        levels,
        target + _HEAD_SIZE,
        quantize_vector(load_vector(series, source + _HEAD_SIZE, _TAIL_SIZE), center, gain, MAX_LEVEL),
    )


@njit(cache=True)
def _sum_channels(levels: Levels, starts: Indices, channels: Indices, sums: Levels) -> None:
    """Sum each convolution's channels before convolving, which linearity permits. Row 0 of `sums` stays zero."""
    for convolution in range(len(starts) - 1):
        # In two parts, since LLVM keeps a vector in registers through a loop only if its width is a power of two.
        head, tail = load_vector(sums, 0, _HEAD_SIZE), load_vector(sums, 0, _BLOCK_SIZE)
        for entry in range(starts[convolution], starts[convolution + 1]):
            row = channels[np.uint64(entry)] * _ROW_SIZE
            head += load_vector(levels, row, _HEAD_SIZE)
            tail += load_vector(levels, row + _HEAD_SIZE, _BLOCK_SIZE)
        store_vector(sums, (convolution + 1) * _ROW_STRIDE, head)
        store_vector(sums, (convolution + 1) * _ROW_STRIDE + _HEAD_SIZE, tail)


@njit(cache=True)
def _convolve(sums: Levels, dilations: Indices, convolved: Levels, next_series: Floats32) -> None:
    for group, dilation in enumerate(dilations):
        for kernel in range(_KERNEL_COUNT):
            convolution = group * _KERNEL_COUNT + kernel
            _prefetch_next(next_series, convolution)
            start, taps = (convolution + 1) * _ROW_STRIDE - 4 * dilation, _TAPS[kernel]
            total = load_vector(sums, start + taps[0] * dilation, _ROW_SIZE)
            for tap in range(1, 3):
                total += load_vector(sums, start + taps[tap] * dilation, _ROW_SIZE)
            total += total
            for tap in range(3, 9):
                total -= load_vector(sums, start + taps[tap] * dilation, _ROW_SIZE)
            store_vector(convolved, convolution * _ROW_SIZE, total)


@njit(cache=True)
def _count_above(
    convolved: Levels,
    dilations: Indices,
    starts: Indices,
    bias_pairs: Levels,
    month_counts: Levels,
    next_series: Floats32,
) -> None:
    """Count the months above each bias, comparing a block of duplicated biases with two months at a time.

    A block may extend into the next convolution's biases, whose counts are overwritten afterwards.
    """
    zeros = np.zeros(_HEAD_SIZE, np.int16)
    for group, dilation in enumerate(dilations):
        for convolution in range(group * _KERNEL_COUNT, (group + 1) * _KERNEL_COUNT):
            _prefetch_next(next_series, len(convolved) + 2 * convolution)
            _prefetch_next(next_series, len(convolved) + 2 * convolution + 1)
            margin = 4 * dilation * ((group + convolution) & 1)  # every other convolution excludes the padded months
            for feature in range(starts[convolution], starts[convolution + 1], _BLOCK_SIZE):
                block, counts = load_vector(bias_pairs, 2 * feature, _HEAD_SIZE), load_vector(zeros, 0, _HEAD_SIZE)
                for month in range(
                    convolution * _ROW_SIZE + margin, convolution * _ROW_SIZE + WINDOW_MONTHS - margin, 4
                ):
                    counts = count_below(counts, block, load_vector(convolved, month, 2))
                    counts = count_below(counts, block, load_vector(convolved, month + 2, 2))
                store_vector(month_counts, feature, sum_pairs(counts))


@njit(cache=True, forceinline=True)
def _prefetch_next(next_series: Floats32, iteration: int) -> None:
    """Prefetch three cache lines of the next keyphrase per call, to overlap memory access with the arithmetic."""
    if 48 * iteration < next_series.shape[1] * WINDOW_MONTHS:
        for line in (0, 16, 32):
            prefetch_element(next_series, 48 * iteration + line)
