"""Trains a ranker on a workspace's matured months."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from needstream.backtest.dataset import (
    BacktestDataset,
    format_months_by_category,
    format_truth_note,
    get_fitting_step_name,
    load_undersampled_months,
    sample_months,
)
from needstream.backtest.results import BacktestResult, build_result
from needstream.backtest.scope import DEFAULT_SCOPE, Scope
from needstream.backtest.setup import run_with_dataset
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month
from needstream.core.progress import Progress, discard_progress
from needstream.forecast.forecaster import RankerMetadata, load_forecaster
from needstream.forecast.rankers.registry import DEFAULT_RANKER, create_ranker
from needstream.forecast.training.dataset import LabeledMonth
from needstream.forecast.training.fitting import train_forecaster
from needstream.ml.model_files import load_model
from needstream.workspace import Workspace

MONTHS_PER_CATEGORY = 48  # the limit if `Scope.every` is None; adjacent months give nearly the same examples
_MIN_SHARE_COUNT = 100  # known later shares required to fit one horizon's share forecast


def train_ranker(
    workspace: Workspace,
    folder: str | Path,
    kind: str = DEFAULT_RANKER,
    scope: Scope = DEFAULT_SCOPE,
    progress: Progress = discard_progress,
    series: Sequence[str] = (),
) -> BacktestResult:
    """Train a ranker on the workspace's months whose outcome is known, and save it. `use_ranker` selects it.

    Args:
        workspace: The workspace to read.
        folder: The output directory. It must be missing, empty, or contain only a ranker, which is replaced.
        kind: "linear", "trees", "online", "minirocket", or a baseline rule to calibrate.
        scope: The months, posts and labels to use.
        progress: Called with a step name, the completed count and the total.
        series: The series or families that "minirocket" reads. Empty means all.

    Returns:
        A `BacktestResult` whose one table, `lessons`, counts the training examples by category.

    Raises:
        NeedstreamError: `kind` is unknown, `folder` contains other files, `series` is set for another kind, or fewer
            than 10 distinct needs are hits.

    Examples:
        >>> scope = needstream.Scope(trending="trends.csv", every=24)
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     result = needstream.train_ranker(workspace, "my-ranker", "linear", scope)
        >>> result.tables["lessons"].select("category", "months").rows()
        [('headphones', 3), ('snack bars', 3)]
    """
    output_directory, rankers = Path(folder).expanduser(), {kind: create_ranker(kind)}
    if series and kind == "minirocket":
        from needstream.forecast.rankers.minirocket import MiniRocketRanker

        rankers[kind] = MiniRocketRanker(series)
    elif series:
        raise NeedstreamError(f"series (--series) is for minirocket. {kind} reads no series.")
    _check_output_directory(output_directory)

    def train_and_save(dataset: BacktestDataset) -> BacktestResult:
        months_by_category = dataset.select_months(scope.categories, scope.first, scope.last)
        months_by_category = sample_months(
            months_by_category, scope.every or -(-max(map(len, months_by_category.values())) // MONTHS_PER_CATEGORY)
        )
        labeled_months = load_undersampled_months(dataset, months_by_category, rankers, scope.seed, progress)
        progress(get_fitting_step_name(rankers), 0, 1)
        forecaster = train_forecaster(kind, rankers[kind], labeled_months, dataset.label_source.description, scope.seed)
        notes = [
            format_truth_note(dataset.label_source.description),
            *dataset.notes,
            f"Trained {kind} on {format_months_by_category(months_by_category)}.",
        ]
        notes += dataset.describe_excluded_categories(months_by_category, scope.categories)

        # Labels from a file can extend past the last post, where later shares are unknown.
        has_enough_shares = (
            sum(np.isfinite(month.later_shares).sum(axis=0) for month in labeled_months) >= _MIN_SHARE_COUNT
        )
        if not np.all(has_enough_shares):
            bundled_coefficients = load_forecaster(dataset.store, DEFAULT_RANKER).outlook_coefficients
            forecaster = replace(
                forecaster,
                outlook_coefficients=np.where(
                    np.reshape(has_enough_shares, (-1, 1, 1)), forecaster.outlook_coefficients, bundled_coefficients
                ),
            )
            notes.append("Where too few later posts show what became of a share, the bundled share forecast is kept.")
        forecaster.save(output_directory)
        return build_result(dataset.label_source.description, notes, {"lessons": _summarize_examples(labeled_months)})

    return run_with_dataset(workspace.store, scope, train_and_save, progress)


def _check_output_directory(directory: Path) -> None:
    """Require a missing or empty directory, or one with only a ranker: a ranker's name is a digest of all its files."""
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    if directory.is_file() or {path.name for path in directory.glob("[!.]*")} != {"arrays.npz", "model.json"}:
        raise NeedstreamError(
            f"{directory} already holds something other than a ranker. Set folder (--out) to a new directory."
        )
    load_model(directory, "ranker", RankerMetadata)


def _summarize_examples(labeled_months: Sequence[LabeledMonth]) -> pl.DataFrame:
    rows = pl.concat(
        month.needs.select(
            "id", category=pl.lit(month.category), month=pl.lit(format_month(month.month)), hit=month.hits
        )
        for month in labeled_months
    )
    return rows.group_by("category", maintain_order=True).agg(
        months=pl.col("month").n_unique(),
        first=pl.col("month").min(),
        last=pl.col("month").max(),
        examples=pl.len(),
        needs=pl.col("id").n_unique(),
        came_true=pl.col("id").filter("hit").n_unique(),
    )
