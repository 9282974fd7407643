"""An intent model that consists of one of the paper's classifiers per label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Mask
from needstream.intent.labels import THRESHOLD, build_label_frame, build_word_frame
from needstream.intent.paper.classifier import Classifier, fit_classifier
from needstream.intent.paper.features import PreparedPost, prepare_posts
from needstream.intent.settings import MODEL_KIND, ClassifierTerms, ModelSettings
from needstream.ml.model_files import save_model
from needstream.store.corrections import LABELS


@dataclass(frozen=True)
class PaperModel:
    classifiers: Mapping[str, Classifier]  # a label without a classifier is always false
    pipeline: str | None
    version: str = "unsaved"

    @classmethod
    def fit(cls, method: str, posts: Sequence[PreparedPost], targets: Mask, pipeline: str | None) -> "PaperModel":
        trainable_labels = {
            name: column for name, column in zip(LABELS, targets.T, strict=True) if 0 < column.mean() < 1
        }
        return cls({name: fit_classifier(method, posts, column) for name, column in trainable_labels.items()}, pipeline)

    def label(self, cleaned: pl.Series) -> pl.DataFrame:
        return self.label_prepared(prepare_posts(cleaned, self.pipeline))

    def label_prepared(self, posts: Sequence[PreparedPost]) -> pl.DataFrame:
        probabilities, words = np.zeros((len(posts), len(LABELS)), np.float32), []
        has_words = np.array([bool(post.lemmas) for post in posts])
        for name, classifier in self.classifiers.items():
            label = LABELS.index(name)
            probabilities[:, label] = classifier.predict_probabilities(posts) * has_words
            for row in np.flatnonzero(probabilities[:, label] >= THRESHOLD).tolist():
                words += [(row, label, word) for word in classifier.find_trigger_words(posts[row])]
        return build_label_frame(probabilities, build_word_frame(words))

    def save(self, directory: Path) -> None:
        terms = {
            name: ClassifierTerms(classifier.method, classifier.cues, classifier.columns)
            for name, classifier in self.classifiers.items()
        }
        arrays = {
            f"{name}:{key}": value
            for name, classifier in self.classifiers.items()
            for key, value in classifier.weights.items()
        }
        save_model(directory, MODEL_KIND, ModelSettings(self.pipeline, terms), arrays)

    @classmethod
    def restore(cls, settings: ModelSettings, arrays: Mapping[str, NDArray[Any]], version: str) -> "PaperModel":
        def restore_classifier(name: str, terms: ClassifierTerms) -> Classifier:
            weights = {key.partition(":")[2]: value for key, value in arrays.items() if key.startswith(f"{name}:")}
            return Classifier(terms.method, terms.cues, terms.columns, weights)

        return cls(
            {name: restore_classifier(name, terms) for name, terms in settings.paper.items()},
            settings.pipeline,
            version,
        )
