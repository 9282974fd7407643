"""The posts of the sample workspace that the tests of explore, report and web share."""

from datetime import UTC, datetime
from functools import cache

import polars as pl

from needstream.core.progress import discard_progress
from needstream.demo.posts import HEADPHONES, generate_demo_posts
from needstream.ingest.file_loader import load_posts
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.store.settings import Models

MARKUP = "</script><img src=x onerror=alert(1)>"
FORMULA = "=1+1"


def create_post(number, text, day=28, **fields):
    date = datetime(2025, 12, day, 23, 59, number % 60, tzinfo=UTC)
    return {"id": f"extra-{number}", "category": HEADPHONES, "date": date, "text": text, **fields}


@cache
def generate_sample_posts():
    extra_posts = [
        create_post(
            1,
            f"{FORMULA} and the wireless charging is the reason that I keep them.",
            31,
            product=MARKUP,
            url="javascript:alert(1)",
        ),
        create_post(
            2, "The wireless charging saves me a cable on every trip.", 31, product=FORMULA, url="https://example.com/2"
        ),
        create_post(3, "They have a velvet pouch."),
        *(
            create_post(10 + day, f"I wish they came with solar charging, as I said {day} times.", day, author="one")
            for day in range(1, 9)
        ),
        create_post(30, "This kettle has a temperature dial.", category="kettles"),
    ]
    generated = generate_demo_posts(posts_per_month=40, months=50).filter(category=HEADPHONES)
    return pl.concat([generated, pl.DataFrame(extra_posts).with_columns(source=pl.lit("demo"))], how="diagonal_relaxed")


def load_without_scoring(workspace, posts):
    load_posts(workspace.store, posts, DEFAULT_OPTIONS, [], Models(), 1, discard_progress)
