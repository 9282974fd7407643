"""Generates posts, and loads them into small stores through the real extractor."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from needstream.aggregates.window import Mentions, Window, WindowReader
from needstream.ingest.compaction import compact
from needstream.ingest.extractor import open_extractor
from needstream.posts.reading import read_posts
from needstream.store.settings import Models
from needstream.store.sqlite_store import SQLiteStore

PRODUCT_FEATURES = ["sunroof", "camera", "engine", "trunk", "radio", "heater", "battery", "steering wheel"]
TEMPLATES = [
    "I love the {}, it is so reliable!",
    "The {} is noisy and I am very disappointed.",
    "Does anyone know where the {} is?",
    "I wish the {} was better. I will buy this car again.",
    "The {} is not very comfortable.",
]


def generate_posts(count, months=3, seed=0):
    """Return `count` posts in which each optional field is sometimes null."""
    rng = random.Random(seed)
    return pl.DataFrame(
        {
            "id": str(index),
            "date": datetime(
                2015 + (month := rng.randrange(months)) // 12, month % 12 + 1, rng.randint(1, 28), tzinfo=UTC
            ),
            "text": " ".join(
                rng.choice(TEMPLATES).format(rng.choice(PRODUCT_FEATURES)) for _ in range(rng.randint(1, 3))
            ),
            "rating": rng.choice([None, 1.0, 3.5, 5.0]),
            "author": rng.choice([None, "ann", "bo", "cy", "di", f"guest{index}"]),
            "product": rng.choice([None, "alpha", "beta", "gamma"]),
            "community": rng.choice([None, "r/cars", "AskReddit"]),
        }
        for index in range(count)
    )


@dataclass
class LoadedWindow:
    store: SQLiteStore
    window: Window
    mentions: Mentions
    phrases: pl.Series

    @property
    def groups(self):
        return self.window, self.mentions, self.phrases


def load_window(directory, posts, models=None, author_key=None):
    """Load `posts` into a new store in `directory`, and return its latest window."""
    store = SQLiteStore(directory)
    extractor = open_extractor(store, models or Models(), (), "cars", author_key)
    for index, batch in enumerate(read_posts(posts)):
        store.append_segment(f"test-{index}", None, 1, extractor.extract(batch).to_bytes())
    tables = compact(store).tables["cars"]
    window = WindowReader(store).read("cars", tables, max(tables))
    supported = window.find_supported_keyphrases().with_row_index("group")
    return LoadedWindow(store, window, window.find_mentions(supported, supported.height), supported["phrase"])
