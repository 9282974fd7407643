"""A workspace's matured months, and their labeled examples under one label source."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from needstream.aggregates.catalog import Catalog, Tables, read_catalog
from needstream.core.errors import NeedstreamError
from needstream.core.months import MIN_PROVISIONAL_MONTHS, format_month, parse_month
from needstream.core.progress import Progress, discard_progress
from needstream.forecast.curation import Curation, read_curation
from needstream.forecast.jobs import list_forecast_months, resolve_category
from needstream.forecast.rankers.protocol import Ranker
from needstream.forecast.training.dataset import LabeledMonth, TrainingSetBuilder
from needstream.forecast.training.labels import LAST_OUTCOME_MONTH, LATER_POSTS, LabelSource, MentionGrowthLabels
from needstream.store.protocol import Store
from needstream.themes.need_model import NeedModel, load_need_model

MonthsByCategory = dict[str, list[int]]  # oldest first

MAX_TRAINING_ROWS = 100_000
MAX_TRAINING_BYTES = 1 << 30
_FEATURE_COPY_COUNT = 3  # in memory while a fold is fitted
_MINIROCKET_ROW_BYTES = 90_000  # a row's 10,000 features, as counts and as floats
_MINIROCKET_STEP_NAME = "Fitting (MiniRocket first compiles for about 40 s on a new machine)"


@dataclass(frozen=True)
class BacktestDataset:
    store: Store
    catalog: Catalog
    curation: Curation
    label_source: LabelSource
    preloaded_need_model: NeedModel | None = None  # reuses that model's phrase cache
    notes: Sequence[str] = ()  # about the label source and sampling

    @cached_property
    def need_model(self) -> NeedModel:
        return self.preloaded_need_model or load_need_model()

    def list_matured_months(self, category: str) -> list[int]:
        """Return the months that have a forecast and a known outcome."""
        return [
            month
            for month in list_forecast_months(self.catalog, category)
            if self.label_source.has_outcome(category, month)
        ]

    def select_months(
        self, categories: Sequence[str] = (), first: str | None = None, last: str | None = None
    ) -> MonthsByCategory:
        """Return the matured months from `first` to `last`. Raise if a named category, or every category, has none."""
        requested = [resolve_category(self.catalog, name) for name in categories]
        if first and last and parse_month(first) > parse_month(last):
            raise NeedstreamError(f"The month range is empty: --from {first} is later than --to {last}.")
        start, end = parse_month(first) if first else 0, parse_month(last) if last else self.catalog.closed or 0
        months_by_category = {
            name: [month for month in self.list_matured_months(name) if start <= month <= end]
            for name in requested or self.catalog.tables
        }
        if missing := [name for name in requested if not months_by_category[name]]:
            raise NeedstreamError(self.explain_no_matured_months(missing[0]))
        if not any(months_by_category.values()):
            raise NeedstreamError(self.explain_no_matured_months(resolve_category(self.catalog, None)))
        return {name: months for name, months in months_by_category.items() if months}

    def explain_no_matured_months(self, category: str) -> str:
        if months := self.list_matured_months(category):
            return f"The outcome for {category} is known only from {format_month_range(months)}."
        return (
            f"No month of {category} has a known outcome. A month needs {MIN_PROVISIONAL_MONTHS} months of posts "
            f"up to it, and the truth must reach {LAST_OUTCOME_MONTH} months past it with no long gap. "
            f"The posts run from {format_month_range(sorted(self.catalog.tables[category]))}. {' '.join(self.notes)}"
        ).strip()

    def describe_excluded_categories(self, months_by_category: MonthsByCategory, requested: Sequence[str]) -> list[str]:
        """Return a note on the `requested` categories (by default, all) that `months_by_category` lacks."""
        expected = [resolve_category(self.catalog, name) for name in requested] or self.catalog.tables
        missing = ", ".join(name for name in expected if name not in months_by_category)
        return [f"No outcome is known in these months for {missing}."] if missing else []

    def iter_labeled_months(
        self, months_by_category: MonthsByCategory, rankers: Mapping[str, Ranker], progress: Progress = discard_progress
    ) -> Iterator[LabeledMonth]:
        """Yield each month's examples, skipping months in which no need was eligible for the main list."""
        done_count, total, tables = 0, sum(map(len, months_by_category.values())), get_closed_tables(self.catalog)
        for category, months in months_by_category.items():
            builder = TrainingSetBuilder(
                self.store, category, tables[category], self.label_source, self.need_model, self.curation
            )
            for month in months:
                yield from builder.iter_labeled_months([month], rankers)
                progress("Replaying months", done_count := done_count + 1, total)


def load_dataset(store: Store, label_source: LabelSource | None = None) -> BacktestDataset:
    """The default `label_source` is the growth of mentions in the store's later posts."""
    catalog = read_catalog(store)
    return BacktestDataset(
        store,
        catalog,
        read_curation(store),
        label_source or MentionGrowthLabels(store, get_closed_tables(catalog), LATER_POSTS),
    )


def get_closed_tables(catalog: Catalog) -> Tables:
    """Return the tables of closed months. An open month is incomplete, so it cannot be an outcome."""
    closed = catalog.closed or 0
    return {
        name: {month: table for month, table in category_tables.items() if month <= closed}
        for name, category_tables in catalog.tables.items()
    }


def sample_months(months_by_category: MonthsByCategory, every: int) -> MonthsByCategory:
    """Keep one month in `every`, counting back from each category's latest."""
    return {category: months[::-every][::-1] for category, months in months_by_category.items()}


def format_month_range(months: Sequence[int]) -> str:
    return f"{format_month(months[0])} to {format_month(months[-1])}"


def format_months_by_category(months_by_category: MonthsByCategory) -> str:
    return "; ".join(
        f"{len(months)} months of {name}, {format_month_range(months)}"
        if months[1:]
        else f"{name} in {format_month(months[0])}"
        for name, months in months_by_category.items()
    )


def format_truth_note(description: str) -> str:
    return f"A need comes true if it {description}."


def load_undersampled_months(
    dataset: BacktestDataset,
    months_by_category: MonthsByCategory,
    rankers: Mapping[str, Ranker],
    seed: int,
    progress: Progress,
) -> list[LabeledMonth]:
    """Load labeled months within `MAX_TRAINING_ROWS` and `MAX_TRAINING_BYTES`, with an equal row budget for each."""
    month_count, samples = sum(map(len, months_by_category.values())), []
    for labeled_month in dataset.iter_labeled_months(months_by_category, rankers, progress):
        row_bytes = _FEATURE_COPY_COUNT * sum(features[0].nbytes for features in labeled_month.features.values())
        row_bytes += _MINIROCKET_ROW_BYTES * ("minirocket" in rankers)
        max_rows = min(MAX_TRAINING_ROWS, MAX_TRAINING_BYTES // row_bytes) // month_count
        samples.append(labeled_month.undersample_to(max_rows, seed))
    return samples


def get_fitting_step_name(rankers: Mapping[str, Ranker]) -> str:
    return _MINIROCKET_STEP_NAME if "minirocket" in rankers else "Fitting"
