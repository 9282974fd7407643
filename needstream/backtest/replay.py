"""The default backtest: evaluates the lists that each ranker would have published, without training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from needstream.backtest import metrics
from needstream.backtest.dataset import BacktestDataset, format_months_by_category, format_truth_note, sample_months
from needstream.backtest.evaluation import describe_leakage, evaluate_forecasters, is_baseline, load_forecasters
from needstream.backtest.label_files import describe_label_coverage
from needstream.backtest.metrics import MonthPredictions
from needstream.backtest.results import (
    BacktestResult,
    build_entries_table,
    build_needs_table,
    build_result,
    compute_lead_time_metrics,
    compute_list_metrics,
)
from needstream.backtest.scope import DEFAULT_SCOPE, Scope
from needstream.backtest.setup import run_with_dataset
from needstream.core.arrays import Floats
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month
from needstream.core.progress import Progress, discard_progress
from needstream.forecast.records import HORIZONS
from needstream.forecast.statistics import YEAR
from needstream.workspace import Workspace

ALL_CATEGORIES = "(all)"
Row = dict[str, object]


def backtest(
    workspace: Workspace,
    rankers: Sequence[str | Path] = (),
    scope: Scope = DEFAULT_SCOPE,
    progress: Progress = discard_progress,
) -> BacktestResult:
    """Evaluate the workspace's ranker and the baselines on past months whose outcome is known.

    Nothing is trained, and nothing is written to the workspace.

    Args:
        workspace: The workspace to read.
        rankers: More rankers to evaluate, each a bundled kind, a directory or a name in the workspace.
        scope: The months, posts and labels to use.
        progress: Called with a step name, the completed count and the total.

    Returns:
        A `BacktestResult` with the tables lists, tests, probabilities, shares, leads, needs, months and entries.

    Raises:
        NeedstreamError: A ranker or category does not exist, no month in `scope` has a known outcome, or no need has
            enough posts.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     result = needstream.run_backtest(workspace, scope=needstream.Scope(["headphones"], first="2022-12"))
        >>> result.tables["lists"]["ranker"].to_list()
        ['linear', 'most-mentioned', 'momentum', 'trend-test']
    """
    return run_with_dataset(
        workspace.store, scope, lambda dataset: _replay_months(dataset, rankers, scope, progress), progress
    )


run_backtest = backtest  # the top-level export, since `needstream.backtest` is this package


def _replay_months(
    dataset: BacktestDataset, rankers: Sequence[str | Path], scope: Scope, progress: Progress
) -> BacktestResult:
    forecasters = load_forecasters(dataset, rankers)
    months_by_category = sample_months(
        dataset.select_months(scope.categories, scope.first, scope.last), scope.every or 1
    )
    if not (monthly_predictions := list(evaluate_forecasters(dataset, months_by_category, forecasters, progress))):
        raise NeedstreamError(
            f"No need has enough posts to be listed in {format_months_by_category(months_by_category)}."
        )
    predictions = {
        forecaster.name: [month[forecaster.name] for month in monthly_predictions] for forecaster in forecasters
    }
    workspace_forecaster, model_names = forecasters[0], [name for name in predictions if not is_baseline(dataset, name)]
    entries = {name: build_entries_table(months, unlisted=name in model_names) for name, months in predictions.items()}
    groups = list(_group_by_category(predictions))
    model_groups = [(key, months) for key, months in groups if key["ranker"] in model_names]

    tests = [
        key | _compare_with_baseline(months, baseline_key["ranker"], baseline_months)
        for key, months in model_groups
        for baseline_key, baseline_months in groups
        if baseline_key["category"] == key["category"] and baseline_key["ranker"] not in model_names
    ]
    tables: dict[str, list[Any] | pl.DataFrame] = {
        "lists": [key | {"months": len(months)} | compute_list_metrics(months) for key, months in groups],
        "tests": tests,
        "probabilities": [key | _compute_probability_metrics(months) for key, months in model_groups],
        "shares": [
            key | {"months_ahead": horizon} | asdict(metrics.compute_share_errors(months, horizon_index))
            for key, months in model_groups
            for horizon_index, horizon in enumerate(HORIZONS)
        ],
        "leads": [key | compute_lead_time_metrics(months) for key, months in groups],
        "needs": _concatenate_ranker_tables({name: build_needs_table(entries[name]) for name in model_names}),
        "months": [_build_month_row(name, month) for name, months in predictions.items() for month in months],
        "entries": _concatenate_ranker_tables(entries),
    }
    notes = [
        format_truth_note(dataset.label_source.description),
        *dataset.notes,
        f"Replayed {format_months_by_category(months_by_category)}.",
    ]
    notes += dataset.describe_excluded_categories(months_by_category, scope.categories) + describe_leakage(
        forecasters, months_by_category
    )
    notes += describe_label_coverage(dataset.label_source, predictions[workspace_forecaster.name])
    if not any(month.labeled_month.hits.any() for month in predictions[workspace_forecaster.name]):
        notes.append("No need that could be listed came true, so these figures cannot tell the rankers apart.")
    notes += [
        f"{forecaster.name} gives the chance that a need {forecaster.metadata.truth}, "
        "so its probabilities need not fit this truth."
        for forecaster in forecasters
        if forecaster.name in model_names and forecaster.metadata.truth != dataset.label_source.description
    ]
    return build_result(
        dataset.label_source.description, notes, {name: pl.DataFrame(rows) for name, rows in tables.items()}
    )


def _group_by_category(
    predictions: Mapping[str, list[MonthPredictions]],
) -> Iterator[tuple[dict[str, str], list[MonthPredictions]]]:
    """Yield each category's months per ranker. With several categories, their union comes first."""
    categories = list(dict.fromkeys(month.labeled_month.category for month in next(iter(predictions.values()))))
    for category in [ALL_CATEGORIES] * (len(categories) > 1) + categories:
        for ranker, months in predictions.items():
            yield (
                {"category": category, "ranker": ranker},
                [month for month in months if category in (ALL_CATEGORIES, month.labeled_month.category)],
            )


def _compare_with_baseline(
    model_months: Sequence[MonthPredictions], baseline: str, baseline_months: Sequence[MonthPredictions]
) -> Row:
    """Test by month and by year. Adjacent months list nearly the same needs, so yearly means are more independent."""
    monthly = [metrics.compute_precisions(months) for months in (model_months, baseline_months)]
    _, year_indices = np.unique(
        [f"{month.labeled_month.category} {month.labeled_month.month // YEAR}" for month in model_months],
        return_inverse=True,
    )
    yearly: list[Floats] = [np.bincount(year_indices, precisions) / np.bincount(year_indices) for precisions in monthly]
    return {
        "baseline": baseline,
        "precision_20_gain": float(monthly[0].mean() - monthly[1].mean()),
        "p_by_month": metrics.compute_mann_whitney_p_value(*monthly),
        "p_by_year": metrics.compute_mann_whitney_p_value(*yearly),
    }


def _compute_probability_metrics(months: Sequence[MonthPredictions]) -> Row:
    overall, listed = metrics.compute_brier_score(months), metrics.compute_brier_score(months, listed=True)
    predicted, hits = metrics.collect_outcomes(months, listed=True)
    return {
        **{"brier": overall.score, "constant_brier": overall.constant},
        **{"listed_brier": listed.score, "listed_constant_brier": listed.constant},
        **{"listed_probability": float(predicted.mean()), "listed_hit_rate": float(hits.mean())},
        "calibration_error": metrics.compute_calibration_error(months),
    }


def _build_month_row(ranker: str, month: MonthPredictions) -> Row:
    return {
        "category": month.labeled_month.category,
        "month": format_month(month.labeled_month.month),
        "ranker": ranker,
        "precision_20": float(metrics.compute_precisions([month])[0]),
        "chance": metrics.compute_random_precision([month]),
    }


def _concatenate_ranker_tables(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(table.insert_column(1, pl.lit(name).alias("ranker")) for name, table in tables.items())
