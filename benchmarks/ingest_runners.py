"""The product's and the baselines' ingest runs. Each prints its seconds, excluding imports and model loading."""

import sys
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory

import polars as pl


def time_spacy(file: str, sample_size: str) -> float:
    """Return en_core_web_lg's CPU time on a sample, extrapolated to the whole file by word count."""
    import spacy

    texts = pl.read_parquet(file)["text"]
    sampled_texts, nlp = texts.sample(int(sample_size), seed=0), spacy.load("en_core_web_lg", exclude=["ner"])
    start = time.process_time()
    for _ in nlp.pipe(sampled_texts, batch_size=64):
        pass
    seconds = time.process_time() - start
    return seconds * int(texts.str.count_matches(r"\S+").sum()) / int(sampled_texts.str.count_matches(r"\S+").sum())


def time_ingest(file: str, processes: str, *categories: str) -> float:
    """Return the time from `file` to stored aggregates: CPU time for one process, and wall time for several."""
    from needstream.core.progress import discard_progress
    from needstream.ingest.extractor import Extractor
    from needstream.ingest.file_loader import load_posts
    from needstream.posts.categories import parse_category
    from needstream.posts.options import DEFAULT_OPTIONS
    from needstream.store.connection import open_store
    from needstream.store.settings import ExtractionSettings, Models

    Extractor(ExtractionSettings())
    clock = time.process_time if processes == "1" else time.perf_counter
    with TemporaryDirectory() as directory:
        store, parsed_categories, start = (
            open_store(directory, create=True),
            list(map(parse_category, categories)),
            clock(),
        )
        counts = load_posts(
            store, file, DEFAULT_OPTIONS, parsed_categories, Models(), int(processes), discard_progress
        ).accounts
        print(f"{counts.counted:,} of {counts.read:,} posts counted", file=sys.stderr)
        return clock() - start


def time_bertopic(file: str) -> float:
    from bertopic import BERTopic
    from sentence_transformers import SentenceTransformer

    posts = pl.read_parquet(file)
    texts, months = posts["text"].to_list(), posts["date"].dt.truncate("1mo").to_list()
    model = BERTopic(embedding_model=SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"))
    start = time.perf_counter()
    model.fit(texts).topics_over_time(texts, months)
    return time.perf_counter() - start


if __name__ == "__main__":
    runners: dict[str, Callable[..., float]] = {"spacy": time_spacy, "ingest": time_ingest, "bertopic": time_bertopic}
    print(runners[sys.argv[1]](*sys.argv[2:]))
