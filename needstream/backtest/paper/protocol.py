"""Splits months and categories into training and test sets, and repeats training and testing as the paper does."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from needstream.backtest.dataset import (
    BacktestDataset,
    MonthsByCategory,
    format_month_range,
    format_months_by_category,
    format_truth_note,
    get_fitting_step_name,
    load_undersampled_months,
    sample_months,
)
from needstream.backtest.label_files import describe_label_coverage
from needstream.backtest.metrics import MonthPredictions
from needstream.backtest.paper.fitting import fit_classifier
from needstream.backtest.paper.tables import BASELINE, Trial, build_tables
from needstream.backtest.results import BacktestResult, build_result
from needstream.backtest.scope import DEFAULT_PAPER_SETTINGS, DEFAULT_SCOPE, PaperSettings, Scope
from needstream.backtest.setup import run_with_dataset
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month, parse_month
from needstream.core.progress import Progress, discard_progress
from needstream.forecast.jobs import resolve_category
from needstream.forecast.rankers.protocol import Ranker
from needstream.forecast.rankers.registry import BASELINE_RULES, create_ranker
from needstream.forecast.statistics import YEAR
from needstream.forecast.training.dataset import LabeledMonth
from needstream.workspace import Workspace

ONE, SEEN, UNSEEN = "one category", "multi, seen", "multi, unseen"

MIN_NEED_COUNT = 3  # per class: one to validate, and the others to fit
_TRAINING_ORDER = (ONE, SEEN, UNSEEN, BASELINE)


@dataclass(frozen=True)
class Periods:
    train: MonthsByCategory
    test: MonthsByCategory


@dataclass(frozen=True)
class Setup:
    """One model's categories. `tested` maps each test category to `ONE`, `SEEN` or `UNSEEN`."""

    trained: tuple[str, ...]
    tested: dict[str, str]


def split_periods(matured: MonthsByCategory, scope: Scope, settings: PaperSettings) -> Periods:
    """Test from `scope.first`, or else on the year up to the latest month that the most categories have.

    All categories share both periods, so that none trains on a month in which another is tested.
    """
    gap, earliest = settings.gap, min(months[0] for months in matured.values()) + settings.gap
    category_counts = Counter(month for months in matured.values() for month in months if month >= earliest)
    if scope.first:
        first, last = (
            parse_month(scope.first),
            parse_month(scope.last) if scope.last else max(category_counts, default=0),
        )
    else:
        last = (
            parse_month(scope.last)
            if scope.last
            else max(category_counts, key=lambda month: (category_counts[month], month), default=0)
        )
        last = min(last, max(category_counts, default=0))
        first = max(last - YEAR + 1, (earliest + last + 1) // 2)  # training and test share a short history
    test = _filter_months(matured, first, last)
    end = min((months[0] for months in test.values()), default=0) - gap
    latest = max((month for months in matured.values() for month in months if month <= end), default=None)
    if latest is None:
        matured_months = sorted({month for months in matured.values() for month in months})
        raise NeedstreamError(
            f"The paper's protocol tests {gap} months after training, and outcomes are known from "
            f"{format_month_range(matured_months)}. Test months must be among those, and no earlier than "
            f"{format_month(earliest)}. A replay needs no gap."
        )
    return Periods(_filter_months(matured, latest - settings.train_months + 1, latest), test)


def build_setups(
    training_categories: Sequence[str], standalone_categories: Sequence[str], tested: Sequence[str]
) -> list[Setup]:
    """Train `training_categories` jointly, and each of `standalone_categories` also alone.

    If every tested category is a training category, leave each out in turn, so that unseen ones are tested too.
    """
    seen, unseen = (
        [name for name in tested if name in training_categories],
        [name for name in tested if name not in training_categories],
    )
    setups = [Setup((name,), {name: ONE}) for name in seen if name in standalone_categories]
    joint_roles = dict.fromkeys(seen if len(training_categories) > 1 else (), SEEN) | dict.fromkeys(unseen, UNSEEN)
    if joint_roles:
        setups.append(Setup(tuple(training_categories), joint_roles))
    for name in () if unseen else seen:
        if set(others := tuple(other for other in training_categories if other != name)) & set(standalone_categories):
            setups.append(Setup(others, {name: UNSEEN}))
    return setups


def _filter_months(months_by_category: MonthsByCategory, first: int, last: int) -> MonthsByCategory:
    return {
        name: selected
        for name, months in months_by_category.items()
        if (selected := [month for month in months if first <= month <= last])
    }


def paper_backtest(
    workspace: Workspace,
    kinds: Sequence[str] = (),
    scope: Scope = DEFAULT_SCOPE,
    settings: PaperSettings = DEFAULT_PAPER_SETTINGS,
    progress: Progress = discard_progress,
) -> BacktestResult:
    """Train on one period and test on a much later one, by the protocol of Kilroy, Healy and Caton (2024).

    Args:
        workspace: The workspace to read.
        kinds: The kinds of ranker to train; by default "minirocket". The baselines are always included.
        scope: The posts and labels to use. Its `first` and `last` bound the test period.
        settings: The number of runs, the training period and the held-out categories.
        progress: Called with a step name, the completed count and the total.

    Returns:
        A `BacktestResult` with the tables lists, binary, tests, leads, needs, curves and runs.

    Raises:
        NeedstreamError: A kind is unknown, the history is too short for `settings.gap`, or the training period has too
            few hits or misses.

    Examples:
        >>> scope = needstream.Scope(["snack bars"], first="2022-12", trending="trends.csv")
        >>> settings = needstream.PaperSettings(runs=2, train_months=1)
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     result = needstream.paper_backtest(workspace, ["linear"], scope, settings)
        >>> result.tables["binary"].select("training", "ranker").row(0)
        ('one category', 'linear')
    """
    model_kinds = [kind for kind in kinds if kind not in BASELINE_RULES] or ["minirocket"]
    rankers = {kind: create_ranker(kind) for kind in (*model_kinds, *BASELINE_RULES)}
    return run_with_dataset(
        workspace.store, scope, lambda dataset: _run_protocol(dataset, rankers, scope, settings, progress), progress
    )


def _run_protocol(
    dataset: BacktestDataset, rankers: Mapping[str, Ranker], scope: Scope, settings: PaperSettings, progress: Progress
) -> BacktestResult:
    periods = split_periods(dataset.select_months(scope.categories), scope, settings)
    unseen = {resolve_category(dataset.catalog, name) for name in settings.unseen}
    train = sample_months(
        {name: months for name, months in periods.train.items() if name not in unseen}, scope.every or 1
    )
    test = sample_months(periods.test, scope.every or 1)

    labeled_months = load_undersampled_months(dataset, train, rankers, scope.seed, progress)
    training_categories = list(dict.fromkeys(month.category for month in labeled_months))
    standalone_categories = [
        name
        for name in training_categories
        if _has_enough_needs([month for month in labeled_months if month.category == name])
    ]
    if not _has_enough_needs(labeled_months):
        raise NeedstreamError(
            f"Training needs {MIN_NEED_COUNT} needs that came true and {MIN_NEED_COUNT} that did not, and there are "
            f"fewer in {format_months_by_category(train) or 'the categories that are not unseen (--unseen)'}. "
            "Raise train_months (--train-months), or add categories."
        )
    fits = list(
        product(build_setups(training_categories, standalone_categories, list(test)), range(1, settings.runs + 1))
    )
    trials: list[Trial] = []
    for done_count, (setup, run) in enumerate(fits):
        progress(get_fitting_step_name(rankers), done_count, len(fits))
        trials += list(_fit_trials(setup, run, scope.seed, rankers, labeled_months, trials))
    labeled_months.clear()

    for month in dataset.iter_labeled_months(test, rankers, progress):
        without_features = replace(month, features={})
        for trial in (trial for trial in trials if trial.category == month.category):
            scores = trial.classifier.ranker.score(month.features[trial.ranker])
            trial.months.append(
                MonthPredictions(without_features, trial.classifier.predict_probabilities(scores), order=scores)
            )
    if not (trials := [trial for trial in trials if trial.months]):
        raise NeedstreamError(f"No need has enough posts to be listed in {format_months_by_category(test)}.")
    trials.sort(
        key=lambda trial: (trial.category, _TRAINING_ORDER.index(trial.training), list(rankers).index(trial.ranker))
    )

    notes = [
        format_truth_note(dataset.label_source.description),
        *dataset.notes,
        f"Trained on {format_months_by_category(train)}.",
    ]
    notes += [
        f"Tested on {format_months_by_category(test)}.",
        *dataset.describe_excluded_categories(test, scope.categories),
    ]
    notes += [
        f"Too few needs of {name} came true to train on it alone."
        for name in training_categories
        if name not in standalone_categories
    ]
    trial_by_category = {trial.category: trial for trial in trials}
    tested_months = [month for trial in trial_by_category.values() for month in trial.months]
    notes += describe_label_coverage(dataset.label_source, tested_months)
    notes.append(
        f"Figures are means of {settings.runs} runs. Runs differ only in their random draws, so a small p-value says "
        "that a gap is no luck of the draw, not that it would hold in other years."
    )
    return build_result(dataset.label_source.description, notes, build_tables(trials))


def _fit_trials(
    setup: Setup,
    run: int,
    seed: int,
    rankers: Mapping[str, Ranker],
    labeled_months: Sequence[LabeledMonth],
    previous_trials: Sequence[Trial],
) -> Iterator[Trial]:
    """Fit each ranker for one run. A baseline fits only its threshold, in the first setup that tests the category."""
    training_months = [month for month in labeled_months if month.category in setup.trained]
    baseline_roles = {
        name: BASELINE
        for name in setup.tested
        if not any((trial.category, trial.run) == (name, run) for trial in previous_trials)
    }
    for kind, prototype in rankers.items():
        if tested := baseline_roles if kind in BASELINE_RULES else setup.tested:
            classifier = fit_classifier(kind, prototype, training_months, seed + run)
            yield from (Trial(name, training, kind, run, classifier) for name, training in tested.items())


def _has_enough_needs(labeled_months: Sequence[LabeledMonth]) -> bool:
    hit_needs = {name for month in labeled_months for name in month.needs["id"].filter(month.hits)}
    return (
        min(len(hit_needs), len({name for month in labeled_months for name in month.needs["id"]} - hit_needs))
        >= MIN_NEED_COUNT
    )
