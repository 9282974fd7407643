"""Detects drift in the input, such as an export that has started to truncate texts."""

import polars as pl
from river.drift import ADWIN

from needstream.posts.schema import PostBatch
from needstream.streaming import metrics

POSTS_PER_STEP = 50  # ADWIN receives the mean of this many posts, which keeps it cheap


class DriftMonitor:
    def __init__(self) -> None:
        self._detectors: dict[str, ADWIN] = {}
        self._buffers: dict[str, list[float]] = {}

    def observe(self, batch: PostBatch, rows: pl.DataFrame) -> None:
        """Update the detectors with `batch` and the `rows` that were extracted from it."""
        post_count, matched_count = batch.posts.height, rows["post"].n_unique()
        self._update_detector("log_characters", batch.posts["text"].str.len_chars().log1p().to_list())
        self._update_detector("share_with_author", batch.posts["author"].is_not_null().to_list())
        self._update_detector("share_in_a_category", _repeat_ratio(matched_count, post_count))
        self._update_detector("share_unreadable", _repeat_ratio(len(batch.rejected), batch.read))

    def _update_detector(self, measure: str, values: list[float]) -> None:
        if measure not in self._detectors:
            self._detectors[measure], self._buffers[measure] = ADWIN(clock=4), []
            metrics.INPUT_DRIFTS.labels(measure)
        detector, values = self._detectors[measure], self._buffers[measure] + values
        consumed_count = len(values) - len(values) % POSTS_PER_STEP
        for start in range(0, consumed_count, POSTS_PER_STEP):
            detector.update(sum(values[start : start + POSTS_PER_STEP]) / POSTS_PER_STEP)
            if detector.drift_detected:
                metrics.INPUT_DRIFTS.labels(measure).inc()
        self._buffers[measure] = values[consumed_count:]
        if consumed_count:
            metrics.INPUT_MEAN.labels(measure).set(detector.estimation)


def _repeat_ratio(count: int, total: int) -> list[float]:
    return [count / total] * total if total else []
