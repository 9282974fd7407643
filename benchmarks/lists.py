"""Print sample top-20 lists of every corpus for manual review: python -m benchmarks.lists DATA

Each list uses a need model with that corpus's field held out. Phrases that were model-labelled as a non-need, or as a
duplicate of a higher-ranked one, are printed in brackets. The count of the remaining phrases is valid only while the
lists equal those that were labelled.
"""

import sys
from pathlib import Path

from models.corpora import CACHE_DIRECTORY, CORPORA, open_corpus
from needstream.aggregates.catalog import read_catalog
from needstream.forecast.curation import Curation
from needstream.forecast.forecaster import read_forecaster
from needstream.forecast.jobs import create_window_job, list_forecast_months
from needstream.forecast.scorer import Scorer
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.themes.need_model import load_need_model

MONTH_OFFSETS_FROM_END = (10, 27)


def main(data_directory: Path) -> None:
    labels = dict(
        line.split(": ") for line in Path(__file__).with_name("not_listed_needs.txt").read_text().splitlines()
    )
    for corpus in CORPORA:
        if not corpus.labelled:
            continue
        store, held_out = open_corpus(corpus, data_directory), CACHE_DIRECTORY / "without" / corpus.field
        rankers = held_out / "rankers" if (held_out / "rankers").exists() else BUNDLED_MODELS_DIRECTORY / "rankers"
        scorer = Scorer(store, load_need_model(held_out / "needs"), read_forecaster(rankers / "linear"))
        catalog = read_catalog(store)
        for category in corpus.categories:
            months = list_forecast_months(catalog, category)
            for month in (months[-1 - offset] for offset in MONTH_OFFSETS_FROM_END):
                ranking = scorer.rank_needs(create_window_job(catalog, Curation(), category, month, 1))
                phrases = ranking.candidates.needs["phrase"][ranking.lists.needs[:20]]
                is_excluded = phrases.is_in(labels[category].split(", "))
                formatted = ", ".join(
                    f"[{phrase}]" if excluded else phrase for phrase, excluded in zip(phrases, is_excluded, strict=True)
                )
                print(f"{category}, {(~is_excluded).sum()} of {len(phrases)}: {formatted}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
