"""Measure the CPU time of reading, cleaning and category matching: python -m benchmarks.reading DATA"""

import os

os.environ["POLARS_MAX_THREADS"] = "1"

import sys
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.social import SOCIAL_CATEGORIES, build_social_posts
from needstream.posts.categories import parse_category, select_target_sentences
from needstream.posts.files import zstd
from needstream.posts.messages import decode_messages
from needstream.posts.reading import read_posts
from needstream.posts.schema import PostBatch

CATEGORIES = [parse_category(text) for text in SOCIAL_CATEGORIES]


def decode_as_messages(posts: pl.DataFrame) -> Iterator[PostBatch]:
    values = posts.write_ndjson().encode().splitlines()
    parts = [values[start : start + 2000] for start in range(0, len(values), 2000)]
    return (decode_messages(part, ["message"] * len(part), datetime.now(UTC)) for part in parts)


def measure_batches(name: str, batches: Iterable[PostBatch]) -> None:
    start = time.process_time()
    frames = [batch.posts for batch in batches]
    read_end = time.process_time()
    matched_count = sum(select_target_sentences(posts, CATEGORIES, None)["row"].n_unique() for posts in frames)
    end = time.process_time()
    posts = pl.concat(frames)
    words = posts.select(pl.concat_str("title", "text", separator=" ", ignore_nulls=True).str.count_matches(r"\S+"))
    scale = 1e6 / int(words.to_series().sum())
    print(
        f"{name:34} {posts.height:7,} posts {matched_count / posts.height:4.0%} kept   microseconds a word: "
        f"{(read_end - start) * scale:.2f} reading + {(end - read_end) * scale:.2f} cleaning "
        f"= {(end - start) * scale:.2f}"
    )


def main(data_directory: Path) -> None:
    cars, social = (
        pl.read_parquet(data_directory / "posts/cars.parquet").tail(40_000),
        build_social_posts(data_directory),
    )
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        cars.write_parquet(directory / "reviews.parquet")
        cars.write_csv(directory / "reviews.csv")
        cars.write_json(directory / "reviews.json")
        social.write_parquet(directory / "social.parquet")
        social.write_ndjson(directory / "social.jsonl")
        social.write_csv(directory / "social.csv")
        social.select(date="created_utc", text="body").write_csv(directory / "social, no ids or authors.csv")
        (directory / "social.jsonl.zst").write_bytes(zstd.compress(social.write_ndjson().encode()))
        for path in sorted(directory.iterdir()):
            measure_batches(path.name, read_posts(path))
    measure_batches("social, 2,000 messages a batch", decode_as_messages(social))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
