import polars as pl
import pytest

from needstream.demo.posts import CATEGORIES, DECLINING_NEEDS, RISING_NEEDS, SEASONAL_NEEDS, generate_demo_posts


@pytest.fixture(scope="module")
def posts():
    return generate_demo_posts(months=36)


def count_mentions(posts, period, category, phrase):
    rows = posts.filter(category=category)
    return rows.group_by(period=period).agg(pl.col("text").str.contains(phrase).sum()).sort("period")["text"].to_list()


def test_seed_determines_posts():
    assert generate_demo_posts(1, 5, 3).equals(generate_demo_posts(1, 5, 3))
    assert not generate_demo_posts(1, 5, 3)["text"].equals(generate_demo_posts(2, 5, 3)["text"])


def test_posts_are_distinct_and_have_no_placeholders(posts):
    assert posts.height == posts["id"].n_unique() == 2 * 36 * 100
    assert posts["text"].n_unique() > 0.8 * posts.height
    assert not posts["text"].str.contains(r"[{}]").any()


@pytest.mark.parametrize("category", CATEGORIES)
def test_planted_needs_follow_their_trends(posts, category):
    year = pl.col("date").dt.year()
    for phrase in RISING_NEEDS[category]:
        first_year_count, _, last_year_count = count_mentions(posts, year, category, phrase)
        assert last_year_count > 3 * first_year_count
    for phrase in DECLINING_NEEDS[category]:
        first_year_count, _, last_year_count = count_mentions(posts, year, category, phrase)
        assert first_year_count > 2 * last_year_count
    for phrase in SEASONAL_NEEDS[category]:
        monthly_counts = count_mentions(posts, pl.col("date").dt.month(), category, phrase)
        assert max(monthly_counts) > 5 * max(min(monthly_counts), 1) - 1
