"""Evaluate transfer learning from camera to smartphone reviews: python -m benchmarks.transfer_quality DATA"""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from needstream.posts.options import DEFAULT_OPTIONS
from needstream.transfer.analysis import SELECTED_SHARE, ReviewFinder, select_reviews
from needstream.transfer.forest import fit_forest
from needstream.transfer.model import TransferModel, train_transfer
from needstream.transfer.topics import fit_topics

TEST_REVIEW_COUNT = 2000
# For evaluation only; no model receives these words.
ABOUT_CAMERA = pl.col("text").str.contains(
    r"(?i)\b(?:cameras?|photos?|photograph\w*|pictures?|pics?|selfies?|megapixels?|lens|lenses|zoom)\b"
)


def report_selection(model: TransferModel, train: pl.DataFrame, phones: pl.DataFrame) -> None:
    length = (pl.col("text").str.len_chars().rank() * 20 // (pl.len() + 1)).alias("length")
    scored = phones.hstack(model.score_reviews(phones["text"])).with_columns(length, camera=ABOUT_CAMERA)
    scored = scored.with_columns(by_length=pl.col("camera").mean().over("length"))
    topics = fit_topics(train["text"], np.ones(train.height), 50)
    control = fit_forest(topics.transform(train["text"]), train["good"].to_numpy(), 500, 0).predict_positive_share(
        topics.transform(scored["text"])
    )
    shuffled = scored.with_columns(control=control).sample(fraction=1, shuffle=True, seed=0)  # breaks ties randomly

    def select_most_confident(vote_column: str) -> pl.DataFrame:
        return shuffled.sort(-(pl.col(vote_column) - 0.5).abs(), maintain_order=True).head(
            round(scored.height * SELECTED_SHARE)
        )

    selections = {
        "phone reviews at large": scored,
        "target-only forest's surest": select_most_confident("control"),
        "transferred forest's surest": select_most_confident("vote"),
        "transferred topics and forest": select_reviews(scored),
    }
    for name, rows in selections.items():
        camera_share, expected = rows.select(pl.mean("camera", "by_length")).row(0)
        print(f"{name:30} {rows.height:6} reviews, {camera_share:.1%} about the camera; {expected:.1%} of any as long")


def main(data_directory: Path) -> None:
    finder = ReviewFinder(data_directory / "posts/electronics.parquet", [], DEFAULT_OPTIONS)
    cameras, phones = (
        finder.find_reviews("camera").drop_nulls("good"),
        finder.find_reviews(data_directory / "labelled/smartphone_reviews.parquet"),
    )
    rated = (
        phones.drop_nulls("good")
        .unique("text", keep="first", maintain_order=True)
        .sample(fraction=1, shuffle=True, seed=0)
    )
    test, pool = rated[:TEST_REVIEW_COUNT], rated[TEST_REVIEW_COUNT:]
    for size, sample_count in ((100, 5), (1000, 3), (pool.height, 1)):
        accuracies = []
        for sample_index in range(sample_count):
            training = train_transfer(pool[sample_index * size : (sample_index + 1) * size], cameras)
            accuracies.append({**training.compute_accuracies(test), "trees kept": len(training.model.forest.trees)})
        means = pl.DataFrame(accuracies).mean().row(0, named=True)
        print(
            f"{size} target reviews, {sample_count} draws:",
            {name: round(value, 3) for name, value in means.items()},
            flush=True,
        )
    report_selection(training.model, pool, phones)
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
