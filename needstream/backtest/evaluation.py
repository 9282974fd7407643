"""Scores past months with several rankers, each in its state at that time, and detects leakage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from needstream.backtest.dataset import BacktestDataset, MonthsByCategory
from needstream.backtest.metrics import MonthPredictions
from needstream.core.months import format_month, parse_month
from needstream.core.progress import Progress, discard_progress
from needstream.forecast.forecaster import Forecaster, load_forecaster, read_forecaster
from needstream.forecast.outlook import predict_outlooks
from needstream.forecast.rankers.registry import BASELINE_RULES, RANKER_KINDS
from needstream.forecast.training.dataset import LabeledMonth
from needstream.forecast.training.labels import LAST_OUTCOME_MONTH, LATER_POSTS
from needstream.store.protocol import Store


def find_forecaster(store: Store, name: str | Path | None) -> Forecaster:
    """Load a ranker by a bundled kind, a directory, or a name in `store`."""
    if name is not None and (directory := find_ranker_directory(name)):
        return read_forecaster(directory)
    return load_forecaster(store, None if name is None else str(name))


def find_ranker_directory(name: str | Path) -> Path | None:
    """Return `name` as a directory, if it is one. A bundled kind takes precedence; `./NAME` selects the directory."""
    directory = Path(name).expanduser()
    return directory if name not in RANKER_KINDS and directory.is_dir() else None


def load_forecasters(dataset: BacktestDataset, other_names: Sequence[str | Path] = ()) -> list[Forecaster]:
    """Load the workspace's ranker, then `other_names`, then the baselines, without duplicates."""
    forecasters = (
        find_forecaster(dataset.store, name) for name in (dataset.curation.ranker, *other_names, *BASELINE_RULES)
    )
    return list({forecaster.name: forecaster for forecaster in forecasters}.values())


def evaluate_forecasters(
    dataset: BacktestDataset,
    months_by_category: MonthsByCategory,
    forecasters: Sequence[Forecaster],
    progress: Progress = discard_progress,
) -> Iterator[dict[str, MonthPredictions]]:
    """Yield each month's predictions by ranker name."""
    trainers = {}
    for forecaster in forecasters:
        if forecaster.metadata.kind == "online" and forecaster.metadata.truth == LATER_POSTS:
            from needstream.forecast.training.online import DelayedLabelTrainer  # River is slow to import

            trainers[forecaster.name] = DelayedLabelTrainer(dataset.store, forecaster, dataset.need_model)
    for labeled_month in dataset.iter_labeled_months(
        months_by_category, {forecaster.name: forecaster.ranker for forecaster in forecasters}, progress
    ):
        training_arguments = (
            labeled_month.category,
            dataset.catalog.tables[labeled_month.category],
            labeled_month.month,
            dataset.curation,
        )
        current_forecasters = (
            trainers[forecaster.name].train_until(*training_arguments) if forecaster.name in trainers else forecaster
            for forecaster in forecasters
        )
        yield {
            forecaster.name: predict_month(forecaster, labeled_month, baseline=is_baseline(dataset, forecaster.name))
            for forecaster in current_forecasters
        }


def is_baseline(dataset: BacktestDataset, name: str) -> bool:
    return name in BASELINE_RULES and name != dataset.curation.ranker


def predict_month(forecaster: Forecaster, labeled_month: LabeledMonth, *, baseline: bool = False) -> MonthPredictions:
    """`labeled_month` must have features under `forecaster.name`. With `baseline`, raw scores order the list."""
    scores = forecaster.ranker.score(labeled_month.features[forecaster.name])
    return MonthPredictions(
        replace(labeled_month, features={}),  # releases their memory
        forecaster.calibrate_scores(scores, labeled_month.needs["need"].to_numpy()),
        predict_outlooks(forecaster.outlook_coefficients, labeled_month.outlook_inputs),
        scores if baseline else None,
    )


def strip_corpus_prefix(trained_on: str) -> str:
    """Remove the corpus from a bundled ranker's training category: "cars: car" -> "car"."""
    return trained_on.rpartition(": ")[2]


def find_leaked_months(forecaster: Forecaster, category: str, months: Sequence[int]) -> list[int]:
    """Return the `months` before the last training month's outcome was known. Baseline rules have none."""
    metadata = forecaster.metadata
    training_ends = [
        parse_month(last)
        for name, last in metadata.trained_until.items()
        if category in (name, strip_corpus_prefix(name))
    ]
    if metadata.kind in BASELINE_RULES or not training_ends:
        return []
    return [month for month in months if month < max(training_ends) + LAST_OUTCOME_MONTH]


def describe_leakage(forecasters: Sequence[Forecaster], months_by_category: MonthsByCategory) -> list[str]:
    notes = []
    for forecaster in forecasters:
        for category, months in months_by_category.items():
            if not (leaked_months := find_leaked_months(forecaster, category, months)):
                continue
            name, outcomes_text = (
                forecaster.name,
                f"outcomes that were not yet known in {format_month(leaked_months[-1])}",
            )
            if name in RANKER_KINDS:
                note = f"The bundled ranker {name} was trained on public posts about {category}, with {outcomes_text}."
                notes.append(f"{note} If these are the same posts, that flatters it.")
            else:
                months_text = f"{len(leaked_months)} of the {len(months)} months" if len(months) > 1 else "the month"
                notes.append(
                    f"{name} was trained on {category} itself, with {outcomes_text}. "
                    f"That flatters it in {months_text} here."
                )
    return notes
