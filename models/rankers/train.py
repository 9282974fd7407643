"""Train the bundled rankers, after the need model: python -m models.rankers.train DATA [KIND...]

For each field in HELD_OUT_FIELDS, also trains rankers without that field and saves them in .cache/ for the benchmark.
"""

import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from models.corpora import CACHE_DIRECTORY, CORPORA, Corpus, open_corpus
from needstream.aggregates.catalog import read_catalog
from needstream.forecast.curation import Curation
from needstream.forecast.rankers.linear import LinearRanker
from needstream.forecast.rankers.minirocket import MiniRocketRanker
from needstream.forecast.rankers.protocol import Ranker
from needstream.forecast.rankers.registry import RANKER_KINDS, create_ranker
from needstream.forecast.training.dataset import LabeledMonth, TrainingSetBuilder
from needstream.forecast.training.fitting import train_forecaster
from needstream.forecast.training.labels import LATER_POSTS, MentionGrowthLabels
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.themes.need_model import load_need_model

HELD_OUT_FIELDS = ("cars", "games")
MONTH_STRIDE = 4
MIN_WINDOW_POSTS = 400
# Series that every corpus has, and that mean the same in each.
ROCKET_SERIES = ("frequency", "product", "metadata.rating", "metadata.products", "author")
ROCKET_MISSES_PER_MONTH = 60  # MiniRocket's features are 1,000 times as large as the other rankers'


def create_rankers() -> dict[str, Ranker]:
    return {kind: create_ranker(kind) for kind in RANKER_KINDS} | {
        "minirocket": MiniRocketRanker(ROCKET_SERIES),
        "linear": LinearRanker(1.0),
    }


def load_labeled_months(corpus: Corpus, data_directory: Path) -> tuple[list[LabeledMonth], list[LabeledMonth], Ranker]:
    """Return the labeled months, their undersampled copies for MiniRocket, and the MiniRocket ranker.

    Needs are detected by a need model with the corpus's field held out. The result is cached on disk.
    """
    cache_path = CACHE_DIRECTORY / "labeled_months" / corpus.name
    if not cache_path.exists():
        store, rankers = open_corpus(corpus, data_directory), create_rankers()
        tables, need_model = (
            read_catalog(store).tables,
            load_need_model(CACHE_DIRECTORY / "without" / corpus.field / "needs"),
        )
        full_months, undersampled_months = [], []
        for category in corpus.categories:
            builder = TrainingSetBuilder(
                store, category, tables[category], MentionGrowthLabels(store, tables), need_model, Curation()
            )
            post_counts = {month: table.posts for month, table in tables[category].items()}
            months = [
                month
                for month in builder.list_matured_months()
                if sum(post_counts.get(month - offset, 0) for offset in range(36)) >= MIN_WINDOW_POSTS
            ]
            for labeled_month in builder.iter_labeled_months(months[::-MONTH_STRIDE][::-1], rankers):
                labeled_month = replace(labeled_month, category=f"{corpus.name}: {category}")
                undersampled_months.append(labeled_month.undersample(ROCKET_MISSES_PER_MONTH))
                full_months.append(
                    replace(
                        labeled_month, features={k: v for k, v in labeled_month.features.items() if k != "minirocket"}
                    )
                )
        cache_path.parent.mkdir(exist_ok=True)
        cache_path.write_bytes(pickle.dumps((full_months, undersampled_months, rankers["minirocket"])))
    return pickle.loads(cache_path.read_bytes())


def main(data_directory: Path, kinds: list[str]) -> None:
    corpora = [corpus for corpus in CORPORA if corpus.dated]
    datasets = {corpus: load_labeled_months(corpus, data_directory) for corpus in corpora}
    fields = sorted({corpus.field for corpus in corpora})
    fold_by_category = {
        f"{corpus.name}: {category}": fields.index(corpus.field) for corpus in corpora for category in corpus.categories
    }
    for held_out_field in (*HELD_OUT_FIELDS, None):
        for kind in kinds:
            is_rocket = kind == "minirocket"
            train_months = [
                labeled_month
                for corpus in corpora
                if corpus.field != held_out_field
                for labeled_month in (datasets[corpus][1] if is_rocket else datasets[corpus][0])
            ]
            ranker = datasets[corpora[0]][2] if is_rocket else create_rankers()[kind]
            # Calibrate on held-out fields, since a user's field is also absent from the training data.
            forecaster = train_forecaster(
                kind,
                ranker,
                train_months,
                LATER_POSTS,
                assign_folds=lambda labeled_month: np.full(
                    len(labeled_month), fold_by_category[labeled_month.category]
                ),
            )
            forecaster.save(
                (CACHE_DIRECTORY / "without" / held_out_field if held_out_field else BUNDLED_MODELS_DIRECTORY)
                / "rankers"
                / kind
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(RANKER_KINDS))
