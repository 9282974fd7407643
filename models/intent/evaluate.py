"""Evaluate an intent model: python -m models.intent.evaluate DATA [--model DIR] [--on validation] [--domain NAME]"""

import argparse
import time
from pathlib import Path

import polars as pl

from models.intent.corpora import RECIPE_DIRECTORY, join_post_text, read_corpus, read_labelled_reviews
from needstream.cli.options import OutputFormat
from needstream.cli.output import print_frame
from needstream.intent.labels import IntentModel
from needstream.intent.loading import load_intent_model
from needstream.intent.training import score_labels
from needstream.text.cleaning import clean_posts

TIMED_POST_COUNT, BATCH_SIZE = 6000, 1000


def measure_microseconds_per_word(model: IntentModel, data_directory: Path) -> float:
    """Return the CPU microseconds per word on car reviews, after one warm-up batch."""
    cleaned = clean_posts(read_corpus(data_directory, "cars").sample(TIMED_POST_COUNT + BATCH_SIZE, seed=0))
    model.label(cleaned[TIMED_POST_COUNT:])
    started = time.process_time()
    for offset in range(0, TIMED_POST_COUNT, BATCH_SIZE):
        model.label(cleaned[offset : offset + BATCH_SIZE])
    return (time.process_time() - started) * 1e6 / int(cleaned[:TIMED_POST_COUNT].str.count_matches(r"\S+").sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--on", nargs="+", choices=["validation", "test", "random", "speed"])
    parser.add_argument("--domain", help="score only this domain's posts")
    arguments = parser.parse_args()
    model = load_intent_model(arguments.model)
    for name in arguments.on or ["test", "random", "speed"]:
        if name == "speed":
            print(f"{measure_microseconds_per_word(model, arguments.data):.1f} CPU-microseconds a word")
            continue
        if name == "random":
            posts = join_post_text(arguments.data, pl.read_csv(RECIPE_DIRECTORY / "random_test.csv"))
        else:
            posts = read_labelled_reviews(arguments.data).filter(split=name)
        posts = posts.filter(domain=arguments.domain) if arguments.domain else posts
        scores = score_labels(posts, model.label(posts["text"]))
        print_frame(scores, OutputFormat.table, f"{name}: {posts.height} posts, {model.version}")


if __name__ == "__main__":
    main()
