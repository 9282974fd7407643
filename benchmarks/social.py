"""Short social posts, of which few match any category."""

from pathlib import Path

import polars as pl

SOCIAL_CATEGORIES = ("soap=soap,-soap opera", "razor=razor,shaver", "toothbrush")


def build_social_posts(data_directory: Path) -> pl.DataFrame:
    """Return real texts cut to 280 characters, with Reddit's comment fields. About 5% match a category."""
    unrelated = pl.read_parquet(data_directory / "posts/games.parquet", columns=["date", "text"]).sample(93_000, seed=0)
    shaving = pl.read_parquet(data_directory / "posts/reddit_shaving.parquet", columns=["date", "text"]).sample(
        5_000, seed=0
    )
    posts = pl.concat([unrelated, shaving]).sample(fraction=1, shuffle=True, seed=0).with_row_index()
    return posts.select(
        id=pl.format("c{}", "index"),
        author=pl.format("user{}", pl.col("index") % 9973),
        subreddit=pl.lit("talk"),
        link_id=pl.format("t3_{}", pl.col("index") // 20),
        score=pl.col("index") % 7,
        created_utc=pl.col("date").dt.epoch("s"),
        body=pl.col("text").str.head(280),
    )
