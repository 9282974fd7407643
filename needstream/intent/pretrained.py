"""A Hugging Face text classifier as the intent model. It scores each sentence, and a post gets its highest score."""

import numpy as np
import polars as pl

from needstream.core.arrays import Floats32
from needstream.core.errors import NeedstreamError
from needstream.intent.labels import MAX_TRIGGER_WORDS, THRESHOLD, build_label_frame, build_word_frame
from needstream.intent.passages import MAX_PASSAGE_WORDS
from needstream.ml.huggingface import TextClassifier
from needstream.store.corrections import LABELS

_CLASS_ALIASES = {"ppi": "positive", "npi": "negative"}


class PretrainedModel:
    """`name` may end in a label-to-class mapping, as in "acme/buyers#positive=LABEL_1,negative=LABEL_2"."""

    def __init__(self, name: str) -> None:
        source, _, mapping = name.partition("#")
        self._classifier = TextClassifier(source)
        self._columns = match_classes(list(self._classifier.labels), mapping, source)
        self.version = self._classifier.version + (f"#{mapping}" if mapping else "")

    def label(self, cleaned: pl.Series) -> pl.DataFrame:
        probabilities, words = np.zeros((len(cleaned), len(LABELS)), np.float32), []
        lines = pl.DataFrame({"line": cleaned.cast(pl.String).str.split("\n")}).with_row_index("row").explode("line")
        lines = lines.filter(pl.col("line").str.contains(r"[\p{L}\p{N}]"))
        lines = lines.hstack(pl.DataFrame(self._score_sentences(lines["line"].to_list()), schema=LABELS, orient="row"))
        for label, name in enumerate(LABELS):
            best = lines.group_by("row", maintain_order=True).agg(pl.col("line", name).get(pl.col(name).arg_max()))
            probabilities[best["row"].to_numpy(), label] = best[name]
            for row, line, _ in best.filter(pl.col(name) >= THRESHOLD).iter_rows():
                words += [(row, label, word) for word in self._find_trigger_words(line, label)]
        return build_label_frame(probabilities, build_word_frame(words))

    def _score_sentences(self, sentences: list[str]) -> Floats32:
        scores = np.zeros((len(sentences), len(LABELS)), np.float32)
        if sentences:
            probabilities = self._classifier.predict_probabilities(sentences)
            scores[:, list(self._columns)] = probabilities[:, list(self._columns.values())]
        return scores

    def _find_trigger_words(self, sentence: str, label: int) -> list[str]:
        """Return the words of `sentence` whose removal lowers the probability of `label` most."""
        words = sentence.split()[:MAX_PASSAGE_WORDS]
        ablated_scores = self._score_sentences(
            [" ".join(words[:index] + words[index + 1 :]) for index in range(len(words))]
        )
        selected = np.sort(
            np.argsort(ablated_scores[:, label], kind="stable")[: min(MAX_TRIGGER_WORDS, len(words) // 3 + 1)]
        )
        return [words[index].strip(".,!?").lower() for index in selected]


def match_classes(classes: list[str], mapping: str, source: str) -> dict[int, int]:
    """Map indices into LABELS to indices into `classes`, by the user's `mapping` or else by class name."""
    names = {_CLASS_ALIASES.get(name.lower(), name.lower()): name for name in classes}
    class_by_label = {label: names[label] for label in LABELS if label in names}
    if mapping:
        class_by_label = {
            label.strip(): name.strip() for label, _, name in (pair.partition("=") for pair in mapping.split(","))
        }
    if (
        not class_by_label
        or not class_by_label.keys() <= set(LABELS)
        or not set(class_by_label.values()) <= set(classes)
    ):
        raise NeedstreamError(
            f"The classes of {source} are {', '.join(classes)}. Map them to positive, negative or wish "
            f"in the model name, as in --intent-model '{source}#positive={classes[-1]}'."
        )
    return {LABELS.index(label): classes.index(name) for label, name in class_by_label.items()}
