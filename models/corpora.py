"""The training corpora of the need model and the rankers, each loaded once into a workspace under .cache/."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from needstream.aggregates.catalog import read_catalog
from needstream.aggregates.window import Window, WindowReader
from needstream.core.progress import discard_progress
from needstream.ingest.file_loader import load_posts
from needstream.posts.categories import parse_category
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.connection import open_store
from needstream.store.protocol import Store
from needstream.store.settings import Models

CACHE_DIRECTORY = Path(".cache")
_MIN_WINDOW_POSTS = 1_500


@dataclass(frozen=True)
class Corpus:
    file: str  # relative to the data directory
    field: str  # corpora of one field are always held out together
    categories: tuple[str, ...]
    targets: tuple[str, ...] = ()
    labelled: bool = True  # has phrase labels for the need model
    dated: bool = True  # spans enough months to train the rankers
    stride: int = 1  # load every n-th post

    @property
    def name(self) -> str:
        return Path(self.file).stem


CORPORA = (
    Corpus("posts/cars.parquet", "cars", ("car",)),
    Corpus("posts/games.parquet", "games", ("game",)),
    Corpus("posts/games_launches.parquet", "games", ("game",), labelled=False),
    Corpus("posts/electronics.parquet", "electronics", ("camera", "phone", "tablet")),
    Corpus("posts/wine.parquet", "wine", ("wine",)),
    Corpus("posts/personal_care.parquet", "grooming", ("personal_care",)),
    Corpus(
        "posts/reddit_shaving.parquet", "grooming", ("soap", "razor"), ("soap=soap", "razor=razor,blade"), dated=False
    ),
    Corpus("sales/film_reviews.parquet", "films", ("film",), dated=False, stride=6),
)


def open_corpus(corpus: Corpus, data_directory: Path) -> Store:
    store = open_store(CACHE_DIRECTORY / "corpora" / corpus.name, create=True)
    if read_catalog(store).closed is None:
        targets = [parse_category(target) for target in corpus.targets]
        posts = pl.read_parquet(data_directory / corpus.file).gather_every(corpus.stride)
        if "category" not in posts.columns and not targets:
            posts = posts.with_columns(category=pl.lit(corpus.categories[0]))
        load_posts(store, posts, DEFAULT_OPTIONS, targets, Models(), None, discard_progress)
    return store


def sample_windows(corpus: Corpus, data_directory: Path, count: int) -> dict[str, list[Window]]:
    """Return up to `count` windows per category, spread over its history and at least a year apart."""
    store = open_corpus(corpus, data_directory)
    windows_by_category = {}
    for category in corpus.categories:
        tables = read_catalog(store).tables[category]
        windows = [WindowReader(store).read(category, tables, month) for month in sorted(tables)[::-12]]
        windows = [window for window in windows if window.volume.sum() >= _MIN_WINDOW_POSTS]
        windows_by_category[category] = [
            windows[index] for index in np.unique(np.linspace(0, len(windows) - 1, count).astype(int))
        ]
    return windows_by_category
