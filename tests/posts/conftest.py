import json
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest

from needstream.posts.options import ReadOptions
from needstream.posts.reading import read_posts
from needstream.posts.schema import POST_SCHEMA, PostBatch


@pytest.fixture
def now():
    return datetime(2025, 6, 15, tzinfo=UTC)


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes bytes, text, or a list of records as JSON Lines."""

    def write_file(content, name="posts.csv"):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read_batch(now):
    """Return a function that reads an entire input as one batch."""

    def read_batch(inputs, need_date=True, **options):
        batches = list(read_posts(inputs, ReadOptions(**options), need_date=need_date, now=now))
        posts = pl.concat([pl.DataFrame(schema=POST_SCHEMA), *(batch.posts for batch in batches)])
        skipped = sum((batch.skipped for batch in batches), Counter())
        return PostBatch(posts, skipped, [row for batch in batches for row in batch.rejected])

    return read_batch
