from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from needstream.backtest import metrics
from needstream.backtest.metrics import MonthPredictions, build_listed_entries, find_unlisted_hits
from needstream.backtest.paper import fitting
from needstream.backtest.paper.protocol import ONE, SEEN, UNSEEN, Setup, build_setups, split_periods
from needstream.backtest.paper.tables import Trial, build_tables
from needstream.backtest.results import build_entries_table, build_needs_table
from needstream.backtest.scope import PaperSettings, Scope
from needstream.core.errors import NeedstreamError
from needstream.core.months import parse_month
from needstream.forecast.training.dataset import LabeledMonth


def create_predictions(leads, probabilities=None, month=0, size=25, phrases=None):
    """Need n00 ranks first. `leads` maps the index of each hit to its lead time."""
    phrases = phrases or [f"n{index:02}" for index in range(size)]
    size = len(phrases)
    needs = pl.DataFrame(
        {"id": phrases, "phrase": phrases, "lemmas": [phrase.split() for phrase in phrases], "need": 1.0}
    )
    lead_months = np.array([leads.get(index, 0) for index in range(size)])
    labeled_month = LabeledMonth(
        "tea", month, needs, {}, lead_months, np.full((size, 2), 0.1), np.full((size, 3), np.nan), np.ones(size)
    )
    return MonthPredictions(
        labeled_month, np.linspace(0.9, 0.1, size) if probabilities is None else np.array(probabilities)
    )


TWO_MONTHS = [create_predictions({0: 30, 7: 14, 22: 20}, month=24240), create_predictions({0: 29, 19: 5}, month=24241)]


def test_precision_counts_hits_within_cutoff():
    assert metrics.compute_precisions(TWO_MONTHS, 5).tolist() == [1 / 5, 1 / 5]
    assert metrics.compute_precisions(TWO_MONTHS, 10).tolist() == [2 / 10, 1 / 10]
    assert metrics.compute_precisions(TWO_MONTHS).tolist() == [2 / 20, 2 / 20]
    assert metrics.compute_random_precision(TWO_MONTHS) == pytest.approx(5 / 50)


def test_precision_of_short_list_divides_by_cutoff():
    short = [create_predictions({0: 13, 1: 13}, size=2)]
    assert metrics.compute_precisions(short).tolist() == [0.1] == [metrics.compute_random_precision(short)]


def test_recall_counts_distinct_needs_listed_while_hits():
    assert metrics.compute_list_recall(TWO_MONTHS, 5) == 1 / 4
    assert metrics.compute_list_recall(TWO_MONTHS, 10) == 2 / 4
    too_late = [create_predictions({22: 20}), create_predictions({}, np.linspace(0.1, 0.9, 25), month=1)]
    assert metrics.compute_list_recall(too_late) == 0


def test_lead_time_starts_at_first_listing():
    assert metrics.compute_lead_times(TWO_MONTHS[::-1]).tolist() == [30, 14, 5]


def test_nested_phrase_is_neither_listed_nor_unlisted_hit():
    month = create_predictions({0: 13, 1: 13}, phrases=["lane keep assist", "lane keep", "sunroof"])
    assert [entry.phrase for entry in build_listed_entries(month)] == ["lane keep assist", "sunroof"]
    assert find_unlisted_hits(month) == []


def test_needs_table_includes_hits_misses_and_unlisted_hits():
    needs = build_needs_table(build_entries_table(TWO_MONTHS))
    hits = needs.filter(outcome="hit").select("phrase", "months", "months_listed", "lead_months")
    assert hits.rows() == [("n00", 2, 2, 30), ("n07", 1, 2, 14), ("n19", 1, 2, 5)]
    assert needs.filter(outcome="not listed").select("phrase", "best_rank").rows() == [("n22", 23)]
    assert needs.filter(outcome="miss").height == 17


def test_brier_scores_and_calibration_error_match_worked_values():
    months = [create_predictions({0: 13}, [0.8, 0.4, 0.2, 0.0], size=4)]
    assert metrics.compute_brier_score(months).score == pytest.approx((0.04 + 0.16 + 0.04) / 4)
    assert metrics.compute_brier_score(months).constant == pytest.approx(0.25 * 0.75)
    assert metrics.compute_calibration_error(months, bins=2) == pytest.approx((0.1 + 0.1) / 2)
    assert metrics.compute_calibration_error(months, bins=4) == pytest.approx((0.2 + 0.4 + 0.2) / 4)


def test_share_errors_exclude_years_without_posts():
    month = create_predictions({}, size=2)
    labeled_month = replace(month.labeled_month, later_shares=np.array([[0.2, 0.5, np.nan], [0.1, np.nan, np.nan]]))
    months = [MonthPredictions(labeled_month, month.probabilities, np.tile([0.2, 0.1, 0.3], (2, 3, 1)))]
    errors = metrics.compute_share_errors(months)
    assert (errors.forecasts, errors.coverage) == (3, 2 / 3)
    assert (errors.error, errors.unchanged_error) == pytest.approx((0.4 / 3, 0.5 / 3))
    assert metrics.compute_share_errors(months, 1).error == pytest.approx(0.3)
    assert metrics.compute_share_errors(months, 2).forecasts == 0


def test_mann_whitney_is_exact_for_disjoint_samples():
    assert metrics.compute_mann_whitney_p_value(np.array([4.0, 5, 6]), np.array([1.0, 2, 3])) == pytest.approx(2 / 20)
    assert metrics.compute_mann_whitney_p_value(np.zeros(3), np.zeros(3)) == 1


def test_binary_measures_and_curves_match_worked_values():
    month = create_predictions({0: 13, 2: 13}, [0.9, 0.8, 0.4, 0.3], size=4)
    tables = build_tables([Trial("tea", ONE, "linear", 1, fitting.Classifier(None, (1, 0), 0.35), [month])])
    measured = tables["binary"].select("precision", "recall", "f1", "roc_auc", "pr_auc").row(0)
    assert measured == pytest.approx((2 / 3, 1, 0.8, 0.75, 5 / 6))
    curves = tables["curves"].filter(pl.col("x").is_in([0.2, 0.8]))
    assert curves["roc"].to_list() == [0.5, 1]
    assert curves["pr"].to_list() == pytest.approx([1, 2 / 3])


@pytest.mark.parametrize("hits", [3, 60, 98])
def test_undersampling_limits_rows_and_preserves_class_weights(hits):
    sample = create_predictions(dict.fromkeys(range(hits), 13), size=100).labeled_month.undersample_to(20, seed=0)
    assert len(sample) == 20
    assert np.bincount(sample.hits, sample.weights) == pytest.approx([100 - hits, hits])


def test_validation_split_is_stratified_and_grouped_by_need():
    needs = np.tile([f"n{number}" for number in range(200)], 3).astype(object)
    hits = np.arange(600) < 20
    is_validation = fitting.select_validation_rows(needs, hits, np.random.default_rng(0))
    assert not set(needs[is_validation]) & set(needs[~is_validation])
    assert (is_validation.sum(), hits[is_validation].sum()) == (60, 2)

    is_training = fitting.undersample_rows(hits, 1.0 * ~is_validation, np.random.default_rng(0))
    assert np.bincount(hits[is_training]).tolist() == [18, 18]
    assert not (is_training & is_validation).any()


def test_threshold_search_uses_natural_class_ratio():
    hits = np.array([True, True, False, False, *[False] * 16])
    is_validation = np.arange(20) < 4
    probabilities, natural_weights = (
        np.array([0.9, 0.5, 0.7, 0.1]),
        fitting.compute_natural_weights(hits, np.ones(20), is_validation),
    )
    assert natural_weights.tolist() == [1, 1, 9, 9]
    assert 0.1 < fitting.find_best_threshold(probabilities, hits[is_validation], np.ones(4)) <= 0.5
    assert 0.7 < fitting.find_best_threshold(probabilities, hits[is_validation], natural_weights) <= 0.9


def list_months(first, last):
    return list(range(parse_month(first), parse_month(last) + 1))


def test_default_periods_test_latest_shared_year_after_gap():
    matured = {"tea": list_months("2010-01", "2019-12"), "soap": list_months("2016-01", "2018-12")}
    periods = split_periods(matured, Scope(), PaperSettings())
    assert periods.test == dict.fromkeys(matured, list_months("2018-01", "2018-12"))
    assert periods.train == {"tea": list_months("2014-02", "2015-01")}


def test_short_history_is_split_between_training_and_test():
    periods = split_periods({"tea": list_months("2010-01", "2013-06")}, Scope(), PaperSettings())
    assert (periods.train["tea"], periods.test["tea"]) == (
        list_months("2010-01", "2010-04"),
        list_months("2013-04", "2013-06"),
    )


@pytest.mark.parametrize("scope", [Scope(first="2012-12"), Scope(last="2012-06"), Scope(first="2030-01")])
def test_period_without_gap_is_rejected(scope):
    with pytest.raises(NeedstreamError, match="no earlier than 2013-01"):
        split_periods({"tea": list_months("2010-01", "2015-12")}, scope, PaperSettings())


def test_gap_under_36_months_is_rejected():
    with pytest.raises(NeedstreamError, match="at least 36"):
        PaperSettings(gap=35)


def test_unseen_category_is_excluded_from_training():
    categories = ["tea", "soap"]
    assert build_setups(categories, categories, ["tea", "beer"]) == [
        Setup(("tea",), {"tea": ONE}),
        Setup(("tea", "soap"), {"tea": SEEN, "beer": UNSEEN}),
    ]
    assert build_setups(categories, categories, categories)[-2:] == [
        Setup(("soap",), {"tea": UNSEEN}),
        Setup(("tea",), {"soap": UNSEEN}),
    ]
    assert build_setups(["tea"], ["tea"], ["tea"]) == [Setup(("tea",), {"tea": ONE})]
