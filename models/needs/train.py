"""Train the need model: python -m models.needs.train DATA

Also evaluates each field with a model that holds it out, and saves those models in .cache/ for the backtests.
"""

import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score
from sklearn.neural_network import MLPClassifier

from models.corpora import CACHE_DIRECTORY, CORPORA, Corpus, sample_windows
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.ml.vectors import load_word_vectors
from needstream.text.lemmas import compute_keyphrase_keys
from needstream.themes.grouping import MIN_NEED_PROBABILITY
from needstream.themes.need_model import (
    NEED_CLASSES,
    NeedModel,
    Network,
    compute_usage_features,
    compute_wording_features,
)
from needstream.themes.vocabulary import Vocabulary, read_vocabulary

RECIPE_DIRECTORY = Path(__file__).parent
WINDOWS_PER_CATEGORY = 5


def read_labels(path: Path) -> pl.DataFrame:
    """Parse `# category` lines, each followed by `LETTER: phrase, phrase` lines."""
    rows = []
    for line in path.read_text().splitlines():
        if line.startswith("#"):
            category = line[1:].strip()
        elif line:
            rows += [(category, phrase, list(NEED_CLASSES).index(line[0])) for phrase in line[2:].strip().split(", ")]
    labels = pl.DataFrame(rows, ["category", "phrase", "kind"], orient="row")
    return labels.with_columns(key=compute_keyphrase_keys(labels["phrase"])).unique(
        ["category", "key"], maintain_order=True
    )


@dataclass(frozen=True)
class LabelledWindow:
    """One window of a corpus, and the labels of some of its keyphrases."""

    field: str
    vocabulary: Vocabulary
    labelled: pl.DataFrame  # row, kind, and a weight that makes each phrase count once over all windows
    embeddings: np.ndarray
    wording_features: np.ndarray  # of the labelled rows


def build_labelled_windows(corpus: Corpus, data_directory: Path, labels: pl.DataFrame) -> list[LabelledWindow]:
    labelled_windows = []
    for category, windows in sample_windows(corpus, data_directory, WINDOWS_PER_CATEGORY).items():
        vocabularies = [read_vocabulary(window) for window in windows]
        category_labels = labels.filter(category=category).select("key", "kind")
        window_counts = pl.concat(vocabulary.keyphrases["key"] for vocabulary in vocabularies).value_counts()
        category_labels = category_labels.join(window_counts, "key").with_columns(weight=1 / pl.col("count"))
        for vocabulary in vocabularies:
            phrases = vocabulary.keyphrases["phrase"]
            labelled = vocabulary.keyphrases.with_row_index("row").join(category_labels, "key").sort("row")
            embeddings = load_word_vectors().embed(phrases)
            labelled_windows.append(
                LabelledWindow(
                    corpus.field, vocabulary, labelled, embeddings, compute_wording_features(labelled["phrase"])
                )
            )
    return labelled_windows


def fit_ensemble(
    features: np.ndarray, classes: np.ndarray, weights: np.ndarray, ensemble_size: int, **settings: float
) -> Network:
    missing = np.setdiff1d(np.arange(len(NEED_CLASSES)), classes)  # each class needs an output, even without examples
    features, classes = (
        np.vstack([features, features[: len(missing)]]).astype(np.float32),
        np.concatenate([classes, missing]),
    )
    weights = np.concatenate([weights, np.full(len(missing), 1e-6)])
    with warnings.catch_warnings(action="ignore"):  # training is stopped early on purpose
        networks = [
            MLPClassifier(random_state=seed, **settings).fit(features, classes, weights)
            for seed in range(ensemble_size)
        ]
    return Network(
        np.hstack([network.coefs_[0] for network in networks]),
        np.hstack([network.intercepts_[0] for network in networks]),
        np.vstack([network.coefs_[1] for network in networks]) / ensemble_size,
        np.mean([network.intercepts_[1] for network in networks], axis=0),
    )


class Trainer:
    def __init__(self, data_directory: Path) -> None:
        real, written = read_labels(RECIPE_DIRECTORY / "labelled.txt"), read_labels(RECIPE_DIRECTORY / "written.txt")
        self.windows = [
            window
            for corpus in CORPORA
            if corpus.labelled
            for window in build_labelled_windows(corpus, data_directory, real)
        ]
        self.fields = sorted({window.field for window in self.windows})
        field_by_category = {category: corpus.field for corpus in CORPORA for category in corpus.categories}
        self.labels = pl.concat([real, written]).with_columns(
            field=pl.col("category").replace_strict(field_by_category, default="written"),
            kind=pl.col("kind").replace(list(NEED_CLASSES).index("X"), 0),  # wording alone cannot detect class X
        )
        self.wording_features = compute_wording_features(self.labels["phrase"])
        self.get_wording_network = cache(self._fit_wording_network)

    def _fit_wording_network(self, held_out_fields: frozenset[str]) -> Network:
        is_train_row = ~self.labels["field"].is_in(list(held_out_fields)).to_numpy()
        classes = self.labels["kind"].to_numpy()[is_train_row]
        settings = {"hidden_layer_sizes": 128, "alpha": 0.04, "learning_rate_init": 0.004, "max_iter": 8}
        return fit_ensemble(self.wording_features[is_train_row], classes, np.ones(len(classes)), 2, **settings)

    def build_usage_inputs(self, window: LabelledWindow, held_out_fields: frozenset[str]) -> np.ndarray:
        """Return the stage 2 features. Stage 1 holds out the window's field, to match production use."""
        rows = window.labelled["row"].to_numpy()
        stage1_logits = np.zeros((len(window.embeddings), len(NEED_CLASSES)))
        stage1_logits[rows] = self.get_wording_network(held_out_fields | {window.field}).compute_logits(
            window.wording_features
        )
        return compute_usage_features(window.vocabulary, stage1_logits, window.embeddings)[rows]

    def fit_networks(self, held_out_fields: frozenset[str]) -> tuple[Network, Network]:
        train_windows = [window for window in self.windows if window.field not in held_out_fields]
        inputs = np.vstack([self.build_usage_inputs(window, held_out_fields) for window in train_windows])
        labelled = pl.concat(window.labelled for window in train_windows)
        mean, scale = inputs.mean(axis=0), inputs.std(axis=0) + 0.02
        settings = {"hidden_layer_sizes": 32, "alpha": 0.6, "learning_rate_init": 0.003, "max_iter": 12}
        network = fit_ensemble(
            (inputs - mean) / scale, labelled["kind"].to_numpy(), labelled["weight"].to_numpy(), 3, **settings
        )
        hidden = network.hidden / scale[:, None]
        return self.get_wording_network(held_out_fields), Network(
            hidden, network.hidden_bias - mean @ hidden, network.output, network.output_bias
        )

    def evaluate_field(self, field: str, usage_network: Network) -> dict[str, object]:
        field_windows = [window for window in self.windows if window.field == field]
        inputs = np.vstack([self.build_usage_inputs(window, frozenset()) for window in field_windows])
        labelled = pl.concat(window.labelled for window in field_windows)
        is_need, weights = labelled["kind"].to_numpy() == 0, labelled["weight"].to_numpy()
        odds = np.exp(usage_network.compute_logits(inputs))
        need_probabilities = odds[:, 0] / odds.sum(axis=1)
        is_predicted = need_probabilities >= MIN_NEED_PROBABILITY
        return {
            "field": field,
            "phrases": round(weights.sum()),
            "needs": np.average(is_need, weights=weights),
            "AP, wording": average_precision_score(is_need, inputs[:, 0], sample_weight=weights),
            "AP, both": average_precision_score(is_need, need_probabilities, sample_weight=weights),
            "precision": np.average(is_need[is_predicted], weights=weights[is_predicted]),
            "recall": np.average(is_predicted[is_need], weights=weights[is_need]),
        }


def main(data_directory: Path) -> None:
    trainer = Trainer(data_directory)
    rows = []
    for field in trainer.fields:
        networks = trainer.fit_networks(frozenset({field}))
        NeedModel(*networks).save(
            CACHE_DIRECTORY / "without" / field / "needs", [f for f in trainer.fields if f != field]
        )
        rows.append(trainer.evaluate_field(field, networks[1]))
    NeedModel(*trainer.fit_networks(frozenset())).save(BUNDLED_MODELS_DIRECTORY / "needs", trainer.fields)
    with pl.Config(float_precision=3):
        print(pl.DataFrame(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
