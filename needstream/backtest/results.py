"""The result of a backtest, the tables that both protocols share, and the result's report section."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from needstream.backtest.metrics import (
    CUTOFFS,
    Entry,
    MonthPredictions,
    build_listed_entries,
    compute_lead_times,
    compute_list_recall,
    compute_precisions,
    compute_random_precision,
    find_unlisted_hits,
)
from needstream.core.months import format_month
from needstream.core.spreadsheets import escape_formulas
from needstream.forecast.statistics import YEAR
from needstream.forecast.training.labels import LATER_POSTS, LAUNCHES, TRENDING
from needstream.store.sections import Chart, Line, Section, build_section_table

TRUTH_NAMES = {LATER_POSTS: "later posts", LAUNCHES: "launches", TRENDING: "trending table"}
OUTCOMES = ("hit", "miss", "not listed")
_ENTRIES_SCHEMA = pl.Schema(
    {"category": str, "month": str, "outcome": str, "rank": int, "id": str, "phrase": str, "probability": float}
    | {"lead_months": int, "share": float, "later_share": float}
)

TABLE_TITLES = {
    "lists": "Lists: how much of the top 5 to 20 came true, and how much of the truth they held",
    "binary": "Every need called a hit or a miss, at the validated threshold",
    "tests": "Mann-Whitney tests",
    "probabilities": "Probabilities: Brier scores beside a constant base rate's, and calibration",
    "shares": "Share forecasts: coverage of the 80% interval, and error beside 'no change'",
    "leads": "Needs that were listed and came true, by how long before",
}
OUTCOME_TITLES = dict(
    zip(OUTCOMES, ("Listed, and came true", "Listed, and did not", "Came true, and not listed in time"), strict=True)
)
_MAX_SECTION_NEEDS = 15


@dataclass(frozen=True)
class BacktestResult:
    """The result of a backtest or a training run.

    Attributes:
        truth: The definition of a hit. It completes "a need comes true if it ...".
        notes: Sentences on the data and its caveats, most important first.
        tables: The tables by name, most important first. The last column of each is `truth`.
    """

    truth: str
    notes: list[str]
    tables: dict[str, pl.DataFrame]

    def export(self, folder: Path) -> None:
        """Write each table as NAME.csv, and the whole result as findings.json, to the directory `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in self.tables.items():
            escape_formulas(table).write_csv(folder / f"{name}.csv")
        tables = {name: msgspec.Raw(table.write_json()) for name, table in self.tables.items()}
        (folder / "findings.json").write_bytes(
            msgspec.json.encode({"truth": self.truth, "notes": self.notes, "tables": tables})
        )


def build_result(truth: str, notes: list[str], tables: Mapping[str, pl.DataFrame]) -> BacktestResult:
    labeled_tables = {
        name: table.fill_nan(None).with_columns(truth=pl.lit(TRUTH_NAMES[truth])) for name, table in tables.items()
    }
    return BacktestResult(truth, notes, labeled_tables)


def compute_list_metrics(months: Sequence[MonthPredictions]) -> dict[str, float]:
    return {
        **{f"precision_{cutoff}": float(compute_precisions(months, cutoff).mean()) for cutoff in CUTOFFS},
        "chance": compute_random_precision(months),
        **{f"recall_{cutoff}": compute_list_recall(months, cutoff) for cutoff in CUTOFFS},
    }


def compute_lead_time_metrics(months: Sequence[MonthPredictions]) -> dict[str, float]:
    """Count the listed hits, in total and by year of lead time."""
    leads = compute_lead_times(months)
    by_year = np.bincount((leads - 1) // YEAR, minlength=3).tolist()
    return {
        "needs_found": len(leads),
        "median_lead_months": float(np.median(leads)) if leads.size else np.nan,
        **dict(zip(("in_year_1", "in_year_2", "in_year_3"), by_year, strict=True)),
    }


def build_entries_table(months: Sequence[MonthPredictions], *, unlisted: bool = True) -> pl.DataFrame:
    """Return one row per month and listed need and, with `unlisted`, per hit that was not listed."""

    def build_row(month: MonthPredictions, entry: Entry, outcome: str) -> tuple[object, ...]:
        key = (month.labeled_month.category, format_month(month.labeled_month.month), outcome)
        return (*key, *(getattr(entry, name) for name in _ENTRIES_SCHEMA.names()[len(key) :]))

    rows = [
        build_row(month, entry, "hit" if entry.hit else "miss")
        for month in months
        for entry in build_listed_entries(month)
    ]
    rows += [
        build_row(month, entry, "not listed") for month in months if unlisted for entry in find_unlisted_hits(month)
    ]
    return pl.DataFrame(rows, _ENTRIES_SCHEMA, orient="row")


def build_needs_table(entries: pl.DataFrame) -> pl.DataFrame:
    """Return one row per need that was ever a listed hit, and one per outcome of each other need.

    The column `months` counts the months with the row's outcome.
    """
    need_key, outcome = ("category", "id"), pl.col("outcome")
    return (
        entries.with_columns(months_listed=(outcome != "not listed").sum().over(need_key))
        .filter((outcome == "hit") | (outcome != "hit").all().over(need_key))
        .group_by("category", "outcome", "id", maintain_order=True)
        .agg(
            pl.col("phrase").last(),
            pl.len().alias("months"),
            pl.col("months_listed", "lead_months").first(),
            first_month=pl.col("month").first(),
            best_rank=pl.col("rank").min(),
        )
        .sort("category", "outcome", -pl.col("months").cast(pl.Int64), "best_rank", "id")
        .drop("id")
    )


def build_backtest_section(result: BacktestResult) -> Section:
    tables, truth = result.tables, TRUTH_NAMES[result.truth]
    section_tables = [
        build_section_table(title, tables[name]) for name, title in TABLE_TITLES.items() if name in tables
    ]
    for outcome, title in OUTCOME_TITLES.items():
        section_tables.append(
            build_section_table(title, select_top_needs(result, outcome, _MAX_SECTION_NEEDS).drop("outcome"))
        )
    if "curves" in tables:
        title = f"The paper's protocol, judged by {truth}"
        return Section(
            "paper-protocol",
            title,
            result.notes,
            _build_curve_charts(tables["curves"], tables["binary"]),
            section_tables,
        )
    return Section(
        "backtest",
        f"Backtest, judged by {truth}",
        result.notes,
        _build_precision_charts(tables["months"]),
        section_tables,
    )


def select_top_needs(result: BacktestResult, outcome: str, count: int) -> pl.DataFrame:
    """Return the `count` needs with the most months of `outcome`, for each category's first model."""
    needs = result.tables["needs"]
    model = pl.struct(needs.select("^(training|ranker)$").columns)
    first_model_needs = needs.filter(model == model.first().over("category")).filter(outcome=outcome)
    return first_model_needs.group_by("category", maintain_order=True).head(count)


def _build_precision_charts(months: pl.DataFrame) -> list[Chart]:
    charts = []
    for (category,), category_rows in months.group_by("category", maintain_order=True):
        rankers = category_rows.partition_by("ranker", maintain_order=True)
        lines = [Line(rows["ranker"][0], rows["precision_20"].to_list()) for rows in rankers]
        lines.append(Line("chance", rankers[0]["chance"].to_list(), dashed=True))
        charts.append(Chart(f"Precision of the top 20: {category}", rankers[0]["month"].to_list(), lines, "by month"))
    return charts


def _build_curve_charts(curves: pl.DataFrame, binary: pl.DataFrame) -> list[Chart]:
    charts = []
    for (category,), category_rows in curves.group_by("category", maintain_order=True):
        models = category_rows.partition_by("ranker", "training", as_dict=True, maintain_order=True)
        grid = category_rows["x"].unique(maintain_order=True).to_list()
        base_rate = binary.filter(category=category)["base_rate"][0]
        for name, chance_values, unit in (
            ("roc", grid, "recall by false positive rate"),
            ("pr", [base_rate] * len(grid), "precision by recall"),
        ):
            lines = [
                Line(f"{ranker} ({training})", rows[name].to_list()) for (ranker, training), rows in models.items()
            ]
            lines.append(Line("chance", chance_values, dashed=True))
            charts.append(Chart(f"{name.upper()} curve: {category}", [f"{x:.2f}" for x in grid], lines, unit))
    return charts
