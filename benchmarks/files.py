"""Compare file mode with baseline tools, and with itself at other corpus sizes and process counts."""

from pathlib import Path

import polars as pl

from benchmarks.social import SOCIAL_CATEGORIES, build_social_posts
from benchmarks.timing import print_comparison, run_needstream, run_python

REVIEW_COUNT = 20_000


def _read_cars(data_directory: Path) -> pl.DataFrame:
    return pl.read_parquet(data_directory / "posts/cars.parquet").sort("date")


def _write_posts(posts: pl.DataFrame, file: Path) -> Path:
    posts.write_parquet(file)
    return file


def benchmark_ingest(data_directory: Path, temp_directory: Path) -> None:
    social = build_social_posts(data_directory).rename({"body": "text", "created_utc": "date"})
    for name, target, posts, sample_size, categories in (
        ("Ingest of reviews", "10x", _read_cars(data_directory).tail(REVIEW_COUNT), 500, ()),
        ("Ingest of social posts", "100x", social, 1500, SOCIAL_CATEGORIES),
    ):
        file = _write_posts(posts, temp_directory / "posts.parquet")
        baseline = run_python(
            "-m", "benchmarks.ingest_runners", "spacy", file, sample_size, one_thread=True, with_peers=True
        )
        product = run_python("-m", "benchmarks.ingest_runners", "ingest", file, 1, *categories, one_thread=True)
        word_count = int(posts["text"].str.count_matches(r"\S+").sum())
        product_seconds, baseline_seconds = float(product.stdout), float(baseline.stdout)
        product_rate, baseline_rate = word_count / product_seconds, word_count / baseline_seconds
        detail = f"{product_rate:,.0f} words/s against {baseline_rate:,.0f}; {product.gigabytes:.2f} GB"
        print_comparison(f"{name}, against en_core_web_lg", baseline_seconds / product_seconds, target, detail)


def benchmark_topics(data_directory: Path, temp_directory: Path) -> None:
    file = _write_posts(_read_cars(data_directory).tail(REVIEW_COUNT), temp_directory / "reviews.parquet")
    product = run_needstream("run", file, "--workspace", temp_directory / "topics")
    baseline = run_python("-m", "benchmarks.ingest_runners", "bertopic", file, with_peers=True)
    detail = f"{product} against {float(baseline.stdout):.0f} s, {baseline.gigabytes:.2f} GB"
    print_comparison(
        f"{REVIEW_COUNT:,} reviews to all monthly lists, against BERTopic",
        float(baseline.stdout) / product.seconds,
        "10x",
        detail,
    )


def benchmark_processes(data_directory: Path, temp_directory: Path) -> None:
    """Compare two processes with one. The `pages` part reuses the cars workspace that this writes."""
    file = data_directory / "posts/cars.parquet"
    one_process = run_needstream("run", file, "--workspace", temp_directory / "one", "--processes", 1, one_thread=True)
    two_processes = run_needstream("run", file, "--workspace", temp_directory / "cars", "--processes", 2)
    bytes_per_post = (
        sum(path.stat().st_size for path in (temp_directory / "cars").iterdir()) / _read_cars(data_directory).height
    )
    print_comparison(
        "Two processes against one",
        one_process.seconds / two_processes.seconds,
        "1.7x",
        f"{two_processes} against {one_process}; {bytes_per_post:,.0f} B a post",
    )


def benchmark_scale(data_directory: Path, temp_directory: Path) -> None:
    """Time 1 and 10 copies of a corpus. Copies respell rare words, so the vocabulary grows about as sqrt(size)."""
    cars = _read_cars(data_directory)
    word_counts = cars["text"].str.extract_all(r"[a-z]{4,}").explode().value_counts()
    rare_words = word_counts.filter(pl.col("count") <= 2)["text"]
    measurements = []
    for copy_count in (1, 10):
        directory = temp_directory / f"times{copy_count}"
        directory.mkdir()
        for copy, prefix in enumerate("abcdefghij"[:copy_count]):
            respelled_words = [f" {word} " for word in rare_words.sample(fraction=0.5 if copy else 0, seed=copy)]
            text = (
                pl.col("text").str.replace_many(respelled_words, [f" {prefix}{word[1:]}" for word in respelled_words])
                if respelled_words
                else "text"
            )
            posts = cars.with_columns(text, id=pl.col("id") + prefix, date=pl.col("date") + pl.duration(seconds=copy))
            _write_posts(posts, directory / f"{prefix}.parquet")
        measurements.append(run_needstream("run", directory, "--workspace", temp_directory / f"scaled{copy_count}"))
    print_comparison(
        "Time at ten times the corpus",
        measurements[1].seconds / measurements[0].seconds,
        "at most 12x, 2 GB",
        measurements[1],
    )
