import random
from datetime import UTC, datetime

import msgspec
import numpy as np
import polars as pl
import pytest

from needstream.aggregates.catalog import read_catalog
from needstream.backtest.dataset import load_dataset
from needstream.backtest.track_record import list_evaluable_months
from needstream.core.coverage import find_covered_months, has_forecast, has_outcome, is_provisional
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month, get_month_start
from needstream.forecast import jobs
from needstream.forecast.curation import Curation
from needstream.forecast.repository import save_forecast
from needstream.forecast.training.dataset import TrainingSetBuilder
from needstream.forecast.training.labels import TrendingTableLabels
from needstream.posts.check import check_posts
from tests.forecast.reviews import LAST_MONTH, MONTHS, create_review, load_workspace


def create_stray_posts(months):
    rng = random.Random(1)
    return pl.DataFrame([create_review(rng, month, []) for month in months])


@pytest.mark.parametrize(
    ("post_counts", "expected_count"),
    [
        pytest.param([1] * 18 + [500] * 18, 18, id="stray dates"),
        pytest.param([1] * 35 + [500], 1, id="stray dates before the first month"),
        pytest.param([600] * 9 + [100_000] * 27, 27, id="stray dates in a large corpus"),
        pytest.param([round(100 ** (index / 35)) for index in range(36)], 36, id="hundredfold growth from one post"),
        pytest.param([10] * 3 + [1000] * 33, 36, id="hundredfold step"),
        pytest.param([100] * 35 + [30_000], 36, id="one viral month"),
        pytest.param([1, 9, 4] * 12, 36, id="small corpus"),
    ],
)
def test_covered_month_count(post_counts, expected_count):
    assert len(find_covered_months(dict(enumerate(post_counts)), 35)) == expected_count


def test_stray_dates_do_not_bring_first_forecast_forward():
    post_counts = dict(enumerate([1] * 9 + [500] * 27))
    assert [month for month in post_counts if has_forecast(post_counts, month)] == list(range(20, 36))


def test_coverage_ignores_later_months():
    post_counts = dict(enumerate([2] * 36 + [100_000] * 12))
    assert has_forecast(post_counts, 35)
    assert not is_provisional(post_counts, 35)


@pytest.mark.parametrize(
    ("months", "expected"),
    [
        pytest.param(range(48), True, id="complete"),
        pytest.param(range(47), False, id="last month missing"),
        pytest.param([*range(42), 50], True, id="18 of 24 months"),
        pytest.param([*range(30), *range(46, 60)], False, id="long gap"),
        pytest.param(range(0, 49, 3), True, id="quarterly dates"),
    ],
)
def test_outcome_requires_covered_months(months, expected):
    assert has_outcome(dict.fromkeys(months, 50), 11, 13, 36) == expected


@pytest.mark.parametrize("stray_months", [MONTHS[24:33], MONTHS[:1]], ids=["in the window", "before the window"])
def test_forecast_and_check_agree_on_provisional(reviews, tmp_path, stray_months):
    posts = pl.concat(
        [reviews.filter(pl.col("date") >= get_month_start(LAST_MONTH - 26)), create_stray_posts(stray_months)]
    )
    workspace = load_workspace(tmp_path, posts)
    forecast = workspace.forecast()
    (summary,) = check_posts(posts, now=datetime(2022, 1, 1, tzinfo=UTC)).categories.to_dicts()
    assert (forecast.provisional, forecast.months_of_history) == (True, 27)
    assert (summary["forecast"].split(":")[0], summary["history"]) == ("provisional", 27)


def test_post_after_gap_adds_no_forecast_outcome_or_label(workspace_directory):
    workspace = load_workspace(workspace_directory, create_stray_posts([LAST_MONTH + 23]))
    assert list_evaluable_months(workspace) == list(map(format_month, MONTHS[11:24]))
    assert workspace.months("blender")[-1] == format_month(LAST_MONTH)
    with pytest.raises(NeedstreamError, match="only 1 of the 3 posts"):
        workspace.forecast(month=format_month(LAST_MONTH + 23))

    dataset = load_dataset(workspace.store)
    tables = dataset.catalog.tables["blender"]
    builder = TrainingSetBuilder(
        workspace.store, "blender", tables, dataset.label_source, workspace.scorer.need_model, Curation()
    )
    assert builder.list_matured_months() == list(MONTHS[11:24])
    later_shares = builder.build_labeled_month(LAST_MONTH - 12, {}).later_shares
    assert np.isfinite(later_shares).all(axis=0).tolist() == [True, False, False]


def test_trending_table_has_no_outcome_in_gap():
    table = TrendingTableLabels(pl.DataFrame({"category": "blender", "month": [*range(40), 100], "phrase": "lid"}))
    assert [table.has_outcome("blender", month) for month in (3, 40)] == [True, False]


def test_forecast_stored_under_previous_rules_is_revised(reviews, tmp_path, monkeypatch):
    posts = pl.concat(
        [reviews.filter(pl.col("date") >= get_month_start(LAST_MONTH - 26)), create_stray_posts([LAST_MONTH + 1])]
    )
    workspace = load_workspace(tmp_path, posts)
    with monkeypatch.context() as patch:
        previous_version = ("1", *jobs._compute_scorer_version()[1:])
        patch.setattr(jobs, "_compute_scorer_version", lambda: previous_version)
        for month in (LAST_MONTH, LAST_MONTH + 1):
            job = jobs.create_window_job(read_catalog(workspace.store), Curation(), "blender", month, 1)
            forecast = msgspec.structs.replace(workspace.scorer.score(job), provisional=False)
            save_forecast(workspace.store, forecast, job.signature)

    assert LAST_MONTH in [job.month for job in jobs.list_due_windows(workspace.store)]
    revised = workspace.forecast()
    assert (revised.month, revised.revision, revised.provisional) == (format_month(LAST_MONTH), 2, True)
    assert workspace.forecast(month=format_month(LAST_MONTH + 1), revision=1).month == format_month(LAST_MONTH + 1)
