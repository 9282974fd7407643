"""Builds the paper's tables from each run's predictions for the test months."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import polars as pl
from sklearn import metrics

from needstream.backtest.metrics import MonthPredictions, collect_outcomes, compute_mann_whitney_p_value
from needstream.backtest.paper.fitting import Classifier
from needstream.backtest.results import (
    build_entries_table,
    build_needs_table,
    compute_lead_time_metrics,
    compute_list_metrics,
)

BASELINE = "baseline"
MODEL_COLUMNS = ("category", "training", "ranker")
_CURVE_GRID = np.arange(51) / 50
_COMPARED_METRICS = ("f1", "precision_20", "recall_20")


@dataclass(frozen=True)
class Trial:
    """One run of one model on one category."""

    category: str
    training: str
    ranker: str
    run: int
    classifier: Classifier
    months: list[MonthPredictions] = field(default_factory=list)

    @property
    def model(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in MODEL_COLUMNS}


def build_tables(trials: Sequence[Trial]) -> dict[str, pl.DataFrame]:
    binary, lists, leads = (
        pl.DataFrame([trial.model | {"run": trial.run} | compute_metrics(trial) for trial in trials]).fill_nan(None)
        for compute_metrics in (
            _compute_binary_metrics,
            lambda trial: compute_list_metrics(trial.months),
            lambda trial: compute_lead_time_metrics(trial.months),
        )
    )
    runs = binary.join(lists, [*MODEL_COLUMNS, "run"], maintain_order="left")
    first_run_trials = [trial for trial in trials if trial.run == 1 and trial.training != BASELINE]
    return {
        "lists": _average_runs(lists),
        "binary": _average_runs(binary, f1_spread=pl.col("f1").std()),
        "tests": _compare_models(runs),
        "leads": _average_runs(leads),
        "needs": pl.concat(
            _prepend_model_columns(trial, build_needs_table(build_entries_table(trial.months)).drop("category"))
            for trial in first_run_trials
        ),
        "curves": pl.concat(map(_compute_curves, trials)).group_by(*MODEL_COLUMNS, "x", maintain_order=True).mean(),
        "runs": runs,
    }


def _compute_binary_metrics(trial: Trial) -> dict[str, float]:
    predicted, hits = collect_outcomes(trial.months)
    is_positive, has_both_classes = predicted >= trial.classifier.threshold, 0 < hits.sum() < len(hits)
    true_positives = int((is_positive & hits).sum())
    return {
        "threshold": trial.classifier.threshold,
        "precision": true_positives / max(int(is_positive.sum()), 1),
        "recall": true_positives / max(int(hits.sum()), 1),
        "f1": 2 * true_positives / max(int(is_positive.sum() + hits.sum()), 1),
        "roc_auc": float(metrics.roc_auc_score(hits, predicted)) if has_both_classes else np.nan,
        "pr_auc": float(metrics.average_precision_score(hits, predicted)) if has_both_classes else np.nan,
        "base_rate": float(hits.mean()),
    }


def _compute_curves(trial: Trial) -> pl.DataFrame:
    """Return `roc`, the recall at a false positive rate of x, and `pr`, the precision where recall first reaches x."""
    predicted, hits = collect_outcomes(trial.months)
    roc = pr = np.full(len(_CURVE_GRID), np.nan)
    if 0 < hits.sum() < len(hits):
        false_positive_rates, true_positive_rates, _ = metrics.roc_curve(hits, predicted, drop_intermediate=False)
        roc = np.interp(_CURVE_GRID, false_positive_rates, true_positive_rates)
        point_indices = np.searchsorted(true_positive_rates, np.maximum(_CURVE_GRID, 1e-12))
        true_positives = true_positive_rates[point_indices] * hits.sum()
        pr = true_positives / (true_positives + false_positive_rates[point_indices] * (~hits).sum())
    return _prepend_model_columns(trial, pl.DataFrame({"x": _CURVE_GRID, "roc": roc, "pr": pr}))


def _compare_models(runs: pl.DataFrame) -> pl.DataFrame:
    """Run Mann-Whitney tests between each pair of a category's models, over their runs."""
    rows = []
    models = runs.partition_by(*MODEL_COLUMNS, as_dict=True, maintain_order=True)
    for (model, model_runs), ((category, *other_model), other_runs) in combinations(models.items(), 2):
        if model[0] == category and model[1] != BASELINE:
            row = dict(zip(MODEL_COLUMNS, model, strict=True)) | {"against": f"{other_model[1]} ({other_model[0]})"}
            for name in _COMPARED_METRICS:
                pair = model_runs[name].fill_null(0).to_numpy(), other_runs[name].fill_null(0).to_numpy()
                row |= {
                    f"{name}_gain": float(pair[0].mean() - pair[1].mean()),
                    f"{name}_p": compute_mann_whitney_p_value(*pair),
                }
            rows.append(row)
    return pl.DataFrame(rows)


def _average_runs(runs: pl.DataFrame, **extra_columns: pl.Expr) -> pl.DataFrame:
    return runs.group_by(*MODEL_COLUMNS, maintain_order=True).agg(pl.exclude("run").mean(), **extra_columns)


def _prepend_model_columns(trial: Trial, table: pl.DataFrame) -> pl.DataFrame:
    return table.select(*(pl.lit(value).alias(name) for name, value in trial.model.items()), pl.all())
