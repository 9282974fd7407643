"""Compares one past month's published list with the baselines' lists, with each need's outcome."""

from dataclasses import replace

import msgspec

from needstream.backtest.dataset import load_dataset
from needstream.backtest.evaluation import describe_leakage, evaluate_forecasters, load_forecasters
from needstream.backtest.metrics import (
    TOP_K,
    Entry,
    MonthPredictions,
    build_entry,
    build_listed_entries,
    compute_random_precision,
    find_unlisted_hits,
)
from needstream.core.errors import NeedstreamError
from needstream.core.months import format_month
from needstream.forecast.jobs import resolve_category
from needstream.forecast.records import Need
from needstream.workspace import Workspace


class JudgedList(msgspec.Struct, frozen=True):
    """One ranker's list with outcomes.

    Attributes:
        ranker: The ranker's name.
        hits: The number of entries that came true.
        entries: The top 20 needs, best first.
    """

    ranker: str
    hits: int
    entries: list[Entry]


class TrackRecord(msgspec.Struct, frozen=True):
    """The outcomes of one past month's lists.

    Attributes:
        category: The normalized category name.
        month: The forecast month, as YYYY-MM.
        truth: The definition of a hit. It completes "a need comes true if it ...".
        chance: The expected share of hits in a random list.
        model: The published list.
        baselines: The list of each baseline rule.
        unlisted: The hits that the published list lacks.
        notes: Warnings about leakage from the ranker's training data.
    """

    category: str
    month: str
    truth: str
    chance: float
    model: JudgedList
    baselines: list[JudgedList]
    unlisted: list[Entry]
    notes: list[str]


def list_evaluable_months(workspace: Workspace, category: str | None = None) -> list[str]:
    """Return the months whose outcome the later posts determine, oldest first. Only the catalog is read."""
    dataset = load_dataset(workspace.store)
    return [format_month(month) for month in dataset.list_matured_months(resolve_category(dataset.catalog, category))]


def track_record(workspace: Workspace, category: str | None = None, month: str | None = None) -> TrackRecord:
    """Evaluate one month's published list against the later posts.

    Args:
        workspace: The workspace to read. The month is scored first if its forecast is due.
        category: By default, the category with the most posts.
        month: As YYYY-MM. By default, the latest month whose outcome is known.

    Returns:
        A `TrackRecord` with the published list and the baselines' lists.

    Raises:
        NeedstreamError: The category does not exist, the month's outcome is not known, or no need could be listed.

    Examples:
        >>> with needstream.Workspace("needstream-workspace") as workspace:
        ...     record = needstream.track_record(workspace, "snack bars")
        >>> record.month, record.model.ranker, record.model.hits > 0
        ('2022-12', 'linear', True)
    """
    dataset = replace(load_dataset(workspace.store), preloaded_need_model=workspace.scorer.need_model)
    category = resolve_category(dataset.catalog, category)
    months_by_category = {category: dataset.select_months([category], month, month)[category][-1:]}
    published = workspace.forecast(category, format_month(months_by_category[category][0]))
    forecasters = load_forecasters(dataset)
    if not (predictions := next(evaluate_forecasters(dataset, months_by_category, forecasters), None)):
        raise NeedstreamError(f"No need of {category} could be listed in {published.month}.")
    model_predictions = predictions.pop(forecasters[0].name)
    entries = [_build_published_entry(need, model_predictions) for need in published.needs[:TOP_K]]
    return TrackRecord(
        category,
        published.month,
        dataset.label_source.description,
        compute_random_precision([model_predictions]),
        _build_judged_list(published.ranker, entries),
        [
            _build_judged_list(name, build_listed_entries(baseline_predictions))
            for name, baseline_predictions in predictions.items()
        ],
        [entry for entry in find_unlisted_hits(model_predictions) if all(entry.id != listed.id for listed in entries)],
        describe_leakage(forecasters[:1], months_by_category),
    )


def _build_published_entry(need: Need, month: MonthPredictions) -> Entry:
    """A forecast past retention is final, so it may list a need that the current models no longer find."""
    if (row := month.labeled_month.needs["id"].index_of(need.id)) is None:
        return Entry(need.rank, need.id, need.phrase, need.probability, False, None, None, None)
    return msgspec.structs.replace(build_entry(month, row, need.rank), phrase=need.phrase, probability=need.probability)


def _build_judged_list(ranker: str, entries: list[Entry]) -> JudgedList:
    return JudgedList(ranker, sum(entry.hit for entry in entries), entries)
