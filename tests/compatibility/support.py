"""Helpers that reach needstream through public entry points only, so that they also run under release 0.1.0."""

import contextlib
import io
import random
import runpy
import sqlite3
from pathlib import Path
from unittest import mock

import polars as pl

DATA_DIRECTORY = Path(__file__).with_name("data")
ARCHIVE_PATH = DATA_DIRECTORY / "release-0.1.0.tar.xz"
CATEGORY = "kettles"
MONTH_COUNT = 28
POSTS_PER_MONTH = 60
PHRASES = [
    f"{modifier} {noun}"
    for modifier in ("steel", "glass", "folding", "double")
    for noun in ("handle", "lid", "filter", "cord", "timer", "base")
]
# Model kind: the command that applies the saved model, relative to the extracted archive.
MODEL_COMMANDS = {
    "sales": "sales --sales inputs/sales.csv --reviews inputs/reviews.csv --ahead 2 --sales-model models/sales",
    "buyers": "buyers inputs/buyers.csv --category camera=camera --buyers-model models/buyers",
    "transfer": "transfer inputs/transfer.csv --target phone --transfer-model models/transfer",
    "intent": "intent inputs/intent.csv --intent-model models/intent",
}


def run_cli(*arguments):
    """Run `python -m needstream` in this process, require exit code 0, and return its standard output."""
    output = io.StringIO()
    with mock.patch("sys.argv", ["needstream", *map(str, arguments)]), contextlib.redirect_stdout(output):
        try:
            runpy.run_module("needstream", run_name="__main__")
        except SystemExit as error:
            assert not error.code, f"needstream {arguments} exited with code {error.code}"
    return output.getvalue()


def query_database(workspace_directory, query):
    (database_path,) = Path(workspace_directory).glob("*.sqlite")
    with contextlib.closing(sqlite3.connect(database_path)) as database:
        return database.execute(query).fetchall()


def read_blobs(workspace_directory):
    return dict(query_database(workspace_directory, "SELECT name, value FROM blobs ORDER BY name"))


def generate_posts(month_indices):
    """Return posts for months counted from 2018-01. Each phrase becomes frequent in a different month."""
    rows = []
    for month_index in month_indices:
        rng = random.Random(month_index)
        weights = [1 + 8 * (0 <= month_index - 4 - index < 9) for index in range(len(PHRASES))]
        for index in range(POSTS_PER_MONTH):
            first, second = rng.choices(PHRASES, weights, k=2)
            rows.append(
                {
                    "id": f"p{month_index}-{index}",
                    "author": f"author{index}",
                    "date": f"{2018 + month_index // 12}-{month_index % 12 + 1:02}-{index % 28 + 1:02}",
                    "category": CATEGORY,
                    "text": f"I like the {first}. The {second} works well.",
                }
            )
    return pl.DataFrame(rows)
