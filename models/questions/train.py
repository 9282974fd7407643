"""Train the question model and print its F1, cross-validated by document: python -m models.questions.train DATA"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import GroupKFold

from models.emotions.fitting import Arrays, fit_sentence_model, split_sentences
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, save_model
from needstream.signals.sentence_model import MODEL_KIND, SentenceModel, SentenceSettings
from needstream.text.cleaning import clean_text

INVERSE_REGULARIZATION = 1.0
UNPUNCTUATED_TEXT = pl.col("text").str.replace_all(r"[?.!]+", "")


def read_reddit_sentences(data_directory: Path) -> pl.DataFrame:
    """Label GoEmotions' training sentences by their final punctuation. GUM has few questions and no casual posts."""
    path = data_directory / "labelled" / "goemotions" / "train.tsv"
    comments = pl.read_csv(path, separator="\t", has_header=False, quote_char=None, infer_schema=False).to_series()
    sentences = clean_text(comments).str.split("\n").explode(empty_as_null=False).to_frame("text")
    punctuated = sentences.filter(pl.col("text").str.contains(r"^[^?]*[\w ][.!?]+$"))
    return punctuated.with_columns(is_question=pl.col("text").str.contains(r"\?"))


def fit_question_model(examples: pl.DataFrame) -> tuple[SentenceSettings, Arrays]:
    """Fit on each sentence with and without its punctuation, which authors often omit."""
    augmented = pl.concat([examples, examples.with_columns(UNPUNCTUATED_TEXT)])
    return fit_sentence_model(
        split_sentences(augmented["text"]),
        augmented.select("is_question").to_numpy(),
        ["question"],
        INVERSE_REGULARIZATION,
    )


def main(data_directory: Path) -> None:
    gum = pl.read_csv(data_directory / "labelled" / "questions.csv").with_columns(
        pl.col("is_question").cast(pl.Boolean)
    )
    reddit = read_reddit_sentences(data_directory)
    variants = {"as written": gum["text"], "without marks": gum.select(UNPUNCTUATED_TEXT).to_series()}
    predictions = {variant: np.zeros(gum.height, bool) for variant in variants}
    for train, test in GroupKFold(3).split(gum["text"], groups=gum["doc"]):
        model = SentenceModel(*fit_question_model(pl.concat([gum[train].drop("doc"), reddit])))
        for variant, texts in variants.items():
            predictions[variant][test] = model.label(clean_text(texts[test]))["question"]
    predictions["has a question mark (baseline)"] = gum["text"].str.contains(r"\?").to_numpy()
    for variant, labels in predictions.items():
        precision, recall, score, _ = precision_recall_fscore_support(gum["is_question"], labels, average="binary")
        print(f"{variant}: precision {precision:.2f}, recall {recall:.2f}, F1 {score:.2f}")
    save_model(
        BUNDLED_MODELS_DIRECTORY / "questions", MODEL_KIND, *fit_question_model(pl.concat([gum.drop("doc"), reddit]))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
