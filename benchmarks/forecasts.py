"""Backtest every ranker on held-out corpora: python -m benchmarks.forecasts DATA [OUT]

First run the need model and ranker recipes, which write the held-out models to .cache/. Each list is also written to
the OUT directory as CSV (month, rank, phrase), for a scorer that shares no code with the product.
"""

import sys
from collections import defaultdict
from pathlib import Path

import polars as pl

from models.corpora import CACHE_DIRECTORY, CORPORA, open_corpus
from needstream.aggregates.catalog import read_catalog
from needstream.backtest import metrics
from needstream.backtest.evaluation import predict_month
from needstream.core.months import format_month, parse_month
from needstream.forecast.curation import Curation
from needstream.forecast.forecaster import read_forecaster
from needstream.forecast.rankers.registry import RANKER_KINDS
from needstream.forecast.training.dataset import TrainingSetBuilder
from needstream.forecast.training.labels import MentionGrowthLabels
from needstream.forecast.training.online import DelayedLabelTrainer
from needstream.text.lemmas import compute_keyphrase_keys
from needstream.themes.need_model import load_need_model

# (corpus to forecast, corpus that provides the outcomes, first month, last month)
TASKS = (
    ("cars", "cars", "2005-01", "2017-12"),
    ("games", "games", "2013-10", "2015-02"),
    ("games", "games_launches", "2013-10", "2016-06"),
)
NON_NEEDS_PATH = Path(__file__).with_name("not_needs.txt")


def predict_months(
    data_directory: Path, corpus_name: str, outcome_name: str, months: range
) -> dict[str, list[metrics.MonthPredictions]]:
    corpora = {corpus.name: corpus for corpus in CORPORA}
    (category,), held_out = corpora[corpus_name].categories, CACHE_DIRECTORY / "without" / corpora[corpus_name].field
    store, outcome_store = (
        open_corpus(corpora[corpus_name], data_directory),
        open_corpus(corpora[outcome_name], data_directory),
    )
    tables, need_model = read_catalog(store).tables[category], load_need_model(held_out / "needs")
    forecasters = {kind: read_forecaster(held_out / "rankers" / kind, kind) for kind in RANKER_KINDS}
    online_trainer = DelayedLabelTrainer(store, forecasters["online"], need_model)
    builder = TrainingSetBuilder(
        store,
        category,
        tables,
        MentionGrowthLabels(outcome_store, read_catalog(outcome_store).tables),
        need_model,
        Curation(),
    )
    predictions = defaultdict(list)
    for labeled_month in builder.iter_labeled_months(
        months, {kind: forecaster.ranker for kind, forecaster in forecasters.items()}
    ):
        for kind, forecaster in (
            forecasters | {"online": online_trainer.train_until(category, tables, labeled_month.month, Curation())}
        ).items():
            predictions[kind].append(predict_month(forecaster, labeled_month))
    return predictions


def build_list_frame(months: list[metrics.MonthPredictions]) -> pl.DataFrame:
    return pl.concat(
        predictions.labeled_month.needs[predictions.listed]
        .select(
            "id",
            "phrase",
            hit=predictions.labeled_month.hits[predictions.listed],
            month=pl.lit(format_month(predictions.labeled_month.month)),
        )
        .with_row_index("rank", 1)
        for predictions in months
    )


def _is_non_need(phrases: pl.Series) -> pl.Series:
    return compute_keyphrase_keys(phrases).is_in(
        compute_keyphrase_keys(pl.Series(NON_NEEDS_PATH.read_text().splitlines())).implode()
    )


def compute_metrics(months: list[metrics.MonthPredictions]) -> dict[str, float]:
    lists, share_errors = build_list_frame(months), metrics.compute_share_errors(months)
    brier_all, brier_listed = metrics.compute_brier_score(months), metrics.compute_brier_score(months, listed=True)
    return {
        "chance": metrics.compute_random_precision(months),
        "precision": metrics.compute_precisions(months).mean(),
        "needs only": (lists["hit"] & ~_is_non_need(lists["phrase"])).sum() / (metrics.TOP_K * len(months)),
        "Brier / constant": brier_all.score / brier_all.constant,
        "the same, listed": brier_listed.score / brier_listed.constant,
        "calibration": metrics.compute_calibration_error(months),
        "coverage": share_errors.coverage,
        "error / unchanged": share_errors.error / share_errors.unchanged_error,
    }


def main(data_directory: Path, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    pooled: dict[str, list[metrics.MonthPredictions]] = defaultdict(list)
    for corpus_name, outcome_name, first, last in TASKS:
        for kind, months in predict_months(
            data_directory, corpus_name, outcome_name, range(parse_month(first), parse_month(last) + 1)
        ).items():
            build_list_frame(months).write_csv(output_directory / f"{outcome_name}_{kind}.csv")
            rows.append({"truth": outcome_name, "ranker": kind} | compute_metrics(months))
            pooled[kind] += months
    rows += [{"truth": "all months", "ranker": kind} | compute_metrics(months) for kind, months in pooled.items()]
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        print(pl.DataFrame(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else CACHE_DIRECTORY / "lists")
