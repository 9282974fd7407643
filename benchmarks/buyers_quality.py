"""Evaluate the cue, relevance and purchase models: python -m benchmarks.buyers_quality DATA (needs `deep`)"""

import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import precision_recall_fscore_support

from models.buyers.train import read_labelled_sentences
from needstream.buyers.cues import find_cues
from needstream.buyers.histories import add_history_columns, build_post_sequences
from needstream.buyers.mentions import build_word_sequences, find_mentions, load_bundled_relevance_model
from needstream.buyers.settings import RelevanceMethod
from needstream.buyers.training import compute_metrics, fit_network, split_groups
from needstream.demo.analyses import GAVE_UP_TEXTS, IRRELEVANT_TEXTS, WANT_TEXTS
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.posts.reading import read_all_posts

START = datetime(2024, 1, 1, tzinfo=UTC)
PURCHASE_MODELS = [("feed-forward", False), ("feed-forward", True), ("ordered", True)] + [
    (method, relevance) for method in ("rnn", "lstm") for relevance in (False, True)
]


def generate_ordered_posts(author_count: int, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Generate posts and outcomes in which only order matters: a buyer's doubt precedes their wish to buy."""
    rng, rows = np.random.default_rng(seed), []
    for author in range(author_count):
        texts = list(rng.choice(IRRELEVANT_TEXTS, rng.integers(5, 13)))
        early, late = np.sort(rng.choice(len(texts), 2, replace=False))
        doubt, want = (early, late) if author % 2 else (late, early)
        texts[doubt], texts[want] = rng.choice(GAVE_UP_TEXTS), rng.choice(WANT_TEXTS)
        rows += [(f"a{author}", START + timedelta(days=day), str(text)) for day, text in enumerate(texts)]
    outcomes = pl.DataFrame(
        {"author": [f"a{n}" for n in range(author_count)], "bought": np.arange(author_count) % 2 == 1}
    )
    return pl.DataFrame(rows, schema=["author", "date", "text"], orient="row"), outcomes


def read_donations(data_directory: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read the persuadees' utterances in the donation dialogues, and whether each one donated."""
    posts = pl.read_csv(data_directory / "labelled/donations/utterances.csv").filter(role="persuadee")
    outcomes = pl.read_csv(data_directory / "labelled/donations/outcomes.csv").select(
        author="dialog", bought=pl.col("paid") == 1
    )
    return posts.select("text", author="dialog", date=START + pl.duration(minutes="seq")), outcomes


def report_sentences(data_directory: Path) -> None:
    sentences = read_labelled_sentences(data_directory)
    train, test = sentences.filter(split="train"), sentences.filter(split="test")
    print(f"{train.height} training sentences; {test.height} test sentences, {test['relevant'].sum()} relevant")

    def print_scores(name: str, actual: pl.Series, predicted: np.ndarray) -> None:
        precision, recall, f1, _ = precision_recall_fscore_support(actual.to_numpy(), predicted, average="binary")
        accuracy = (actual.to_numpy() == predicted).mean()
        print(
            f"{name:26} accuracy {accuracy:.3f}  precision {precision:.2f}  recall {recall:.2f}  F1 {f1:.2f}",
            flush=True,
        )

    for cue in ("want", "bought"):
        print_scores(f"{cue} cue", test["label"] == cue, find_cues(test["text"])[cue].to_numpy())
    print_scores(
        "bundled", test["relevant"], load_bundled_relevance_model().predict(build_word_sequences(test["text"])) > 0.5
    )
    labels, groups = train["relevant"].to_numpy(), np.arange(train.height)
    for method in RelevanceMethod:
        for cues in (False, True):
            network = fit_network(method.value, build_word_sequences(train["text"], cues), labels, groups)
            predicted = network.predict(build_word_sequences(test["text"], cues)) > 0.5
            print_scores(f"{method}{', with cues' * cues}", test["relevant"], predicted)


def cross_validate(name: str, posts: pl.DataFrame, outcomes: pl.DataFrame, folds: int) -> None:
    mentions = add_history_columns(
        find_mentions(read_all_posts(posts, DEFAULT_OPTIONS)[0], [], name, load_bundled_relevance_model())
    )
    last_mentions = mentions.unique("person", keep="last", maintain_order=True).join(
        outcomes.rename({"bought": "outcome"}), on="author", maintain_order="left"
    )
    labels, person_ids = last_mentions["outcome"].to_numpy(), last_mentions["person"].to_numpy()
    print(f"{name}: {len(labels)} authors, {labels.mean():.1%} positive, {folds} folds")
    for method, relevance in PURCHASE_MODELS:
        sequences, predicted = build_post_sequences(mentions, last_mentions, relevance), np.zeros(len(labels))
        for rows, validation_rows in split_groups(labels, person_ids, folds, seed=1):
            network = fit_network(method, sequences.select_rows(rows), labels[rows], person_ids[rows])
            predicted[validation_rows] = network.predict(sequences.select_rows(validation_rows))
        scores, label = compute_metrics(predicted, labels), method + ", with relevance" * relevance
        print(
            f"  {label:30} accuracy {scores['accuracy']:.3f}  AUC {scores['auc']:.3f}",
            flush=True,
        )


def main(data_directory: Path) -> None:
    report_sentences(data_directory)
    cross_validate("donations", *read_donations(data_directory), folds=5)
    cross_validate("order only", *generate_ordered_posts(600), folds=3)
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
