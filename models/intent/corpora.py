"""Readers for the reviews that the label files refer to. The label files store ids and digests, never text."""

from pathlib import Path
from zlib import crc32

import polars as pl

from needstream.text.cleaning import clean_posts, clean_text

RECIPE_DIRECTORY = Path(__file__).parent
CORPUS_FILES = {
    "cars": "posts/cars.parquet",
    "electronics": "posts/electronics.parquet",
    "personal_care": "posts/personal_care.parquet",
    "games": "posts/games.parquet",
    "wine": "posts/wine.parquet",
    "reddit": "posts/reddit_shaving.parquet",
    "phones": "labelled/smartphone_reviews.parquet",
    "films": "sales/film_reviews.parquet",
    "goemotions": "labelled/goemotions/train.tsv",
}


def read_corpus(data_directory: Path, domain: str) -> pl.DataFrame:
    """Read id, text and, if present, title. In a file without ids, the row number is the id."""
    path = data_directory / CORPUS_FILES[domain]
    if path.suffix == ".tsv":
        posts = pl.read_csv(path, separator="\t", has_header=False, quote_char=None).select(text=pl.nth(0))
    else:
        posts = pl.read_parquet(path)
    posts = posts if "id" in posts.columns else posts.with_row_index("id")
    return posts.select(pl.col("id").cast(pl.String), pl.col("^(text|title)$"))


def join_post_text(data_directory: Path, labels: pl.DataFrame) -> pl.DataFrame:
    """Add the cleaned post text to `labels`, which has the columns domain and id."""
    parts = []
    for (domain,), rows in labels.group_by("domain", maintain_order=True):
        posts = rows.join(read_corpus(data_directory, str(domain)), on="id", maintain_order="left")
        parts.append(posts.select(labels.columns).with_columns(text=clean_posts(posts)))
    return pl.concat(parts)


def read_labelled_reviews(data_directory: Path) -> pl.DataFrame:
    """Read and clean intent.csv. Every third row of its training split is moved to the split "validation"."""
    reviews = pl.read_csv(data_directory / "labelled/intent.csv")
    held_out = (pl.col("split") == "train") & (pl.int_range(pl.len()) % 3 == 0)
    return reviews.with_columns(
        text=clean_text(reviews["text"]), split=pl.when(held_out).then(pl.lit("validation")).otherwise("split")
    )


def compute_digest(passage: str) -> str:
    return f"{crc32(passage.encode()):08x}"
