"""The working directory of the documentation's examples. All of its data is generated.

| Path | Content |
|---|---|
| reviews.csv | 14 months of rated reviews up to 2025-12, in the categories "headphones" and "snack bars" |
| survey.xlsx | 20 of them, with the text in the column Verbatim and dates as DD/MM/YYYY |
| needstream-workspace/ | 96 months of such reviews, not scored yet: `Workspace.forecast` scores one month on demand |
| trends.csv | Trending needs for that workspace: category, month, phrase |
| labelled.csv | text, positive |
| camera-posts.csv, outcomes.csv | Posts by authors who may buy a camera; author, bought |
| sales.csv, product-reviews.csv | Daily sales of three products, and their reviews |
| rival-reviews.csv | Rated reviews in the categories "phone" and "camera" |

Examples also get the names `needstream` and, if they use them, `kafka` (KafkaSettings) and `redis_url` of test servers.
"""

import shutil

import polars as pl
import pytest

import needstream
from needstream.core.progress import discard_progress
from needstream.demo.analyses import generate_buyer_posts, generate_sales_tables, generate_transfer_reviews
from needstream.demo.posts import STEADY_NEEDS, generate_demo_posts
from needstream.ingest.file_loader import load_posts


@pytest.fixture(scope="package")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    reviews = generate_demo_posts(0, 40, 14)
    reviews.write_csv(directory / "reviews.csv")
    survey = reviews.head(20).select("category", Verbatim="text", date=pl.col("date").dt.to_string("%d/%m/%Y"))
    survey.write_excel(directory / "survey.xlsx")

    with needstream.Workspace(directory / "needstream-workspace", create=True) as workspace:
        posts = generate_demo_posts(0, 40, 96)
        load_posts(workspace.store, posts, needstream.ReadOptions(), (), needstream.Models(), 1, discard_progress)
    trends = [
        (name, f"{year}-12", need)
        for name in STEADY_NEEDS
        for year in range(2018, 2026)
        for need in STEADY_NEEDS[name][:8]
    ]
    pl.DataFrame(trends, ["category", "month", "phrase"], orient="row").write_csv(directory / "trends.csv")

    templates = {"I will buy the {} bar again.": 1, "The {} bar arrived on Monday.": 0}
    labelled = [(text.format(need), label) for text, label in templates.items() for need in STEADY_NEEDS["snack bars"]]
    pl.DataFrame(labelled, ["text", "positive"], orient="row").write_csv(directory / "labelled.csv")

    camera_posts = generate_buyer_posts()
    camera_posts.write_csv(directory / "camera-posts.csv")
    outcomes = camera_posts.group_by("author").agg(bought=pl.col("text").str.contains("bought|arrived|ordered").any())
    outcomes.sort("author").write_csv(directory / "outcomes.csv")

    sales, product_reviews = generate_sales_tables(products=3)
    sales.write_csv(directory / "sales.csv")
    product_reviews.write_csv(directory / "product-reviews.csv")
    generate_transfer_reviews().write_csv(directory / "rival-reviews.csv")
    return directory


@pytest.fixture
def create_namespace(template_directory, tmp_path, monkeypatch, request):
    """Enter a copy of the example directory, and return a function from an example's source to its globals."""
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "examples"))

    def create(source):
        namespace = {"needstream": needstream}
        if "kafka" in source:
            address, prefix = request.getfixturevalue("kafka_server").address, request.getfixturevalue("prefix")
            namespace["kafka"] = needstream.KafkaSettings(address, prefix, partitions=1)
        if "redis_url" in source:
            namespace["redis_url"] = request.getfixturevalue("redis_url")
        return namespace

    return create
