"""Measure what each series family adds to MiniRocket: python -m benchmarks.families DATA [WORKSPACES]

Two months per year of each corpus are scored by models trained on the other corpora. A corpus that is not yet in the
WORKSPACES directory is loaded there first.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.series import list_series_names
from needstream.aggregates.series_names import select_series
from needstream.aggregates.window import WindowReader
from needstream.core.progress import discard_progress
from needstream.forecast.curation import Curation
from needstream.forecast.lists import select_top_distinct
from needstream.forecast.rankers.minirocket import MiniRocketRanker
from needstream.forecast.training.dataset import LabeledMonth, TrainingSetBuilder
from needstream.forecast.training.fitting import build_training_examples
from needstream.forecast.training.labels import MentionGrowthLabels
from needstream.ingest.file_loader import load_posts
from needstream.ml.minirocket.fitting import fit_minirocket
from needstream.posts.reading import ReadOptions
from needstream.signals.profiles import LIGHT_FAMILIES
from needstream.store.connection import open_store
from needstream.store.settings import Models
from needstream.themes.need_model import load_need_model

CORPORA = ("cars", "games", "electronics", "wine")
# Only one corpus has authors and none has communities, so what those families add cannot be measured.
ADDED_FAMILIES = ("metadata", "product", "emotions", "question", "embedding", "kansei", "linguistic")
FEATURE_COUNT = 2_000  # a fifth of the ranker's, since the table takes 72 fits
MISSES_PER_MONTH = 80  # in training only; evaluation scores every need
MIN_HIT_COUNT = 5  # for a month to be used
SEEDS = (0, 1)


def load_labeled_months(posts: Path, workspace: Path) -> tuple[list[LabeledMonth], list[str]]:
    store = open_store(workspace, create=True)
    if not read_catalog(store).tables:
        load_posts(
            store, [posts], ReadOptions(), (), Models(signal_models=tuple(LIGHT_FAMILIES)), None, discard_progress
        )
    tables = read_catalog(store).tables
    labeled_months: list[LabeledMonth] = []
    for category, months in tables.items():
        names = list_series_names(WindowReader(store).read(category, months, max(months)))
        builder = TrainingSetBuilder(
            store, category, months, MentionGrowthLabels(store, tables), load_need_model(), Curation()
        )
        labeled_months += builder.iter_labeled_months(
            builder.list_matured_months()[::-6][::-1], {"series": MiniRocketRanker(names)}
        )
    return [labeled_month for labeled_month in labeled_months if labeled_month.hits.sum() >= MIN_HIT_COUNT], names


def evaluate_families(
    months_by_corpus: dict[str, list[LabeledMonth]], names: list[str]
) -> Iterator[tuple[str, str, int, float, float]]:
    """Yield (series, corpus, seed, AUC, precision at 20) for each evaluated month."""
    variants = {
        "frequency": ["frequency"],
        **{f"frequency + {family}": ["frequency", family] for family in ADDED_FAMILIES},
    }
    variants["all of these"] = ["frequency", *ADDED_FAMILIES]
    for corpus, test_months in months_by_corpus.items():
        train_months = [
            labeled_month.undersample(MISSES_PER_MONTH)
            for other in months_by_corpus
            if other != corpus
            for labeled_month in months_by_corpus[other]
        ]
        examples = build_training_examples(train_months, "series")
        weights = examples.weights / np.bincount(examples.hits, examples.weights)[examples.hits.astype(int)]
        for variant, families in variants.items():
            series_names = select_series(names, families)
            series = examples.features[:, [names.index(name) for name in series_names]]
            for seed in SEEDS:
                model = fit_minirocket(
                    series, series_names, examples.hits, seed, features=FEATURE_COUNT, sample_weight=weights
                )
                for labeled_month in test_months:
                    yield (
                        variant,
                        corpus,
                        seed,
                        *_compute_metrics(labeled_month, model.score(labeled_month.features["series"], names)),
                    )
        for labeled_month in test_months:
            mentions = np.nansum(labeled_month.features["series"][:, names.index("frequency.posts")], axis=1)
            yield "no model: most mentioned", corpus, 0, *_compute_metrics(labeled_month, mentions)


def _compute_metrics(labeled_month: LabeledMonth, scores: np.ndarray) -> tuple[float, float]:
    listed = select_top_distinct(labeled_month.needs, scores, np.ones(len(labeled_month), bool), 20)
    return roc_auc_score(labeled_month.hits, scores), labeled_month.hits[listed].sum() / 20


def print_report(months_by_corpus: dict[str, list[LabeledMonth]], names: list[str]) -> None:
    for corpus, corpus_months in months_by_corpus.items():
        hit_rate = np.mean([labeled_month.hits.mean() for labeled_month in corpus_months])
        print(f"{corpus}: {len(corpus_months)} months, hits are {hit_rate:.3f} of needs")
    months = pl.DataFrame(
        evaluate_families(months_by_corpus, names), ["series", "corpus", "seed", "auc", "precision"], orient="row"
    )
    runs = months.group_by("series", "corpus", "seed", maintain_order=True).mean()
    by_seed = runs.group_by("series", "seed").agg(pl.col("auc", "precision").mean())
    means = by_seed.group_by("series").agg(
        pl.col("auc", "precision").mean(), seed_gap=pl.col("auc").max() - pl.col("auc").min()
    )
    table = runs.pivot("corpus", index="series", values="auc", aggregate_function="mean")
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=120, float_precision=3, tbl_formatting="MARKDOWN"):
        print(table.join(means, on="series", maintain_order="left"))


def main(data_directory: Path, workspaces: Path = Path(".cache/families")) -> None:
    datasets = {
        corpus: load_labeled_months(data_directory / "posts" / f"{corpus}.parquet", workspaces / corpus)
        for corpus in CORPORA
    }
    print_report({corpus: labeled_months for corpus, (labeled_months, _) in datasets.items()}, datasets[CORPORA[0]][1])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
