"""Train the emotion model on GoEmotions and print its F1: python -m models.emotions.train DATA"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from msgspec.structs import replace
from numpy.typing import NDArray

from models.emotions.fitting import compute_f1, fit_sentence_model, split_sentences, tune_thresholds
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, save_model
from needstream.signals.family import Sentences
from needstream.signals.sentence_model import MODEL_KIND, SentenceModel

INVERSE_REGULARIZATION = 2.0


def read_split(path: Path, label_count: int) -> tuple[Sentences, NDArray[np.bool_]]:
    comments = pl.read_csv(path, separator="\t", has_header=False, quote_char=None, infer_schema=False)
    label_ids = comments.to_series(1).str.split(",")
    targets = np.column_stack([label_ids.list.contains(str(label)) for label in range(label_count)])
    return split_sentences(comments.to_series(0)), targets


def main(data_directory: Path) -> None:
    directory = data_directory / "labelled" / "goemotions"
    labels = (directory / "emotions.txt").read_text().split()
    train, dev, test = (read_split(directory / f"{split}.tsv", len(labels)) for split in ("train", "dev", "test"))
    settings, arrays = fit_sentence_model(*train, labels, INVERSE_REGULARIZATION)
    settings = tune_thresholds(replace(settings, unanimous=["neutral"]), arrays, *dev)
    save_model(BUNDLED_MODELS_DIRECTORY / "emotions", MODEL_KIND, settings, arrays)
    for name, (sentences, targets) in {"dev": dev, "test": test}.items():
        scores = compute_f1(
            SentenceModel(settings, arrays).predict_probabilities(sentences) >= settings.thresholds, targets
        )
        print(
            f"{name} macro-F1 {scores.mean():.3f}:",
            *(f"{label} {scores[index]:.2f}" for index, label in enumerate(labels)),
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
