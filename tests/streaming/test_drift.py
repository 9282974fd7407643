"""Drift detection on the input measures."""

import json
from datetime import UTC, datetime

import polars as pl
from prometheus_client import REGISTRY

from needstream.posts.messages import decode_messages
from needstream.streaming.drift import DriftMonitor

MEASURES = ("log_characters", "share_with_author", "share_in_a_category", "share_unreadable")
LONG_TEXT = "I like the wide handle, and the lid closes well. " * 10


def observe_posts(monitor, text, batch_count, batch_size=130):
    """Return the measures that drifted. `batch_size` is no multiple of POSTS_PER_STEP, so a remainder is buffered."""
    value = json.dumps({"text": text, "date": "2020-01-01", "author": "ann"}).encode()
    origins = [f"posts/0/{offset}" for offset in range(batch_size)]
    batch = decode_messages([value] * batch_size, origins, datetime.now(UTC))
    counts_before = get_drift_counts()
    for _ in range(batch_count):
        monitor.observe(batch, pl.DataFrame({"post": range(batch_size)}))
    return [measure for measure, count in get_drift_counts().items() if count > counts_before[measure]]


def get_drift_counts():
    return {
        measure: REGISTRY.get_sample_value("needstream_input_drifts_total", {"measure": measure}) or 0
        for measure in MEASURES
    }


def test_stationary_input_has_no_drift():
    assert observe_posts(DriftMonitor(), LONG_TEXT, 80) == []
    assert REGISTRY.get_sample_value("needstream_input_mean", {"measure": "share_with_author"}) == 1


def test_truncated_texts_drift_only_in_length():
    monitor = DriftMonitor()
    observe_posts(monitor, LONG_TEXT, 40)
    assert observe_posts(monitor, LONG_TEXT[:22], 40) == ["log_characters"]
