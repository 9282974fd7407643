from collections import Counter
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from needstream.aggregates.series import WindowSeries, list_series_names, read_month_aggregates
from needstream.aggregates.series_names import FAMILIES, get_family
from needstream.core.errors import NeedstreamError
from needstream.signals.profiles import LIGHT_FAMILIES
from needstream.store.settings import Models
from tests.signals.stores import generate_posts, load_window

ALL_LIGHT_FAMILIES = Models(signal_models=tuple(LIGHT_FAMILIES))


@pytest.fixture(scope="module")
def cars(tmp_path_factory):
    return load_window(tmp_path_factory.mktemp("cars"), generate_posts(90), ALL_LIGHT_FAMILIES)


def compute_series_by_name(loaded, requested_names=None):
    series = WindowSeries(*loaded.groups, requested_names)
    return dict(zip(series.names, series.compute().transpose(1, 0, 2), strict=True))


def iterate_cells(loaded, column):
    """Yield, for each keyphrase and month with mentions: its index, its non-null values and the month's values."""
    values, month_indices = np.array(loaded.window.read_posts(column)[column].to_list()), loaded.window.month_indices
    for group in range(len(loaded.mentions)):
        posts = loaded.mentions.get_posts(group)
        for month_index in np.unique(month_indices[posts]):
            mention_values, month = (
                values[posts[month_indices[posts] == month_index]],
                values[month_indices == month_index],
            )
            yield (group, month_index), [value for value in mention_values if value is not None], month


def test_numeric_series_summarize_non_null_values(cars):
    series = compute_series_by_name(cars, ["metadata.rating"])
    for cell, non_null, month in iterate_cells(cars, "rating"):
        expected = (
            [np.mean(non_null), min(non_null), max(non_null), sum(non_null) * 1000 / len(month)]
            if non_null
            else [np.nan] * 4
        )
        assert [values[cell] for values in series.values()] == pytest.approx(expected, nan_ok=True)


def test_boolean_series_is_share(cars):
    shares = compute_series_by_name(cars)["product.wish.share"]
    assert 0 < np.nanmean(shares) < 1
    for cell, non_null, _ in iterate_cells(cars, "wish"):
        assert shares[cell] == pytest.approx(np.mean(non_null))


@pytest.mark.parametrize(("feature", "column"), [("author.authors", "author"), ("metadata.products", "product")])
def test_categorical_series_are_variety_reach_and_top_share(cars, feature, column):
    series = compute_series_by_name(cars, [feature])
    for cell, non_null, month in iterate_cells(cars, column):
        counts, expected = Counter(non_null), [np.nan] * 3
        if non_null:
            expected = [
                len(counts) / len(non_null),
                len(counts) / len(set(month) - {None}),
                max(counts.values()) / len(non_null),
            ]
        assert [values[cell] for values in series.values()] == pytest.approx(expected, nan_ok=True)


def test_month_aggregates_match_manual_calculation(tmp_path):
    posts = pl.DataFrame(
        {
            "date": [datetime(2020, 5, day, tzinfo=UTC) for day in (1, 2, 3, 4)],
            "text": ["The sunroof is big.", "Both sunroofs are big.", "The sunroof is fine.", "The engine is fine."],
            "author": ["ann", "ann", "bo", "ann"],
        }
    )
    loaded = load_window(tmp_path, posts)
    frame = read_month_aggregates(loaded.store, loaded.window.months[-1].table, loaded.window.month)
    row = frame.row(by_predicate=pl.col("key") == "sunroof", named=True)
    assert frame.columns[:3] == ["key", "phrase", "month"]
    assert (row["phrase"], row["month"], row["frequency.posts"], row["frequency.share"]) == (
        "sunroof",
        "2020-05",
        3,
        0.75,
    )
    assert row["frequency.per_million_words"] == 3 / 16 * 1e6
    assert row["author.posts.mean"] == pytest.approx(7 / 3)
    assert row["metadata.weekend.share"] == pytest.approx(2 / 3)
    assert (row["linguistic.phrase_characters"], row["linguistic.phrase_vowels"]) == (7, 3)
    assert row["metadata.rating.mean"] is row["metadata.rating.sum_per_1000"] is None


def test_missing_data_is_nan_and_unmentioned_keyphrase_is_zero(tmp_path):
    loaded = load_window(tmp_path, generate_posts(25))
    series = compute_series_by_name(loaded)
    unmentioned = series["frequency.posts"] == 0
    assert unmentioned.any()
    assert np.isnan(series["frequency.posts"][:, :-3]).all()
    assert np.isnan(series["frequency.share"][:, :-3]).all()
    assert (series["metadata.rating.sum_per_1000"][unmentioned] == 0).all()
    assert (series["author.authors.reach"][unmentioned] == 0).all()
    assert np.isnan(series["metadata.rating.mean"][unmentioned]).all()
    for name in list_series_names(loaded.window, ["metadata.score", "metadata.threads", "metadata.comment"]):
        assert np.isnan(series[name]).all(), name


def test_series_are_independent_of_author_key_and_post_order(cars, tmp_path):
    other = load_window(tmp_path, generate_posts(90).reverse(), models=ALL_LIGHT_FAMILIES, author_key=b"another key")
    assert not other.window.read_posts("author").equals(cars.window.read_posts("author"))
    np.testing.assert_array_equal(WindowSeries(*other.groups).compute(), WindowSeries(*cars.groups).compute())
    frames = (
        read_month_aggregates(loaded.store, loaded.window.months[-1].table, loaded.window.month)
        for loaded in (cars, other)
    )
    assert_frame_equal(*frames, check_exact=True)


def test_chunks_selections_and_earlier_windows_match_full_series(cars):
    full_series = WindowSeries(*cars.groups)
    np.testing.assert_array_equal(full_series.compute(slice(2, 5)), full_series.compute()[2:5])
    series_by_name = compute_series_by_name(cars)
    for name in full_series.names[::-7]:
        np.testing.assert_array_equal(compute_series_by_name(cars, [name])[name], series_by_name[name])
    earlier = cars.window.slice_last(skip=1)
    members = pl.DataFrame({"phrase": cars.phrases}).join(
        cars.window.find_supported_keyphrases(), on="phrase", maintain_order="left"
    )
    series = WindowSeries(earlier, earlier.find_mentions(members.with_row_index("group"), members.height), cars.phrases)
    np.testing.assert_array_equal(series.compute()[:, :, 1:], full_series.compute()[:, :, :-1])


def test_empty_groups_yield_no_rows(cars):
    series = WindowSeries(cars.window, cars.mentions.select_groups(np.arange(0)), cars.phrases.clear())
    assert series.compute().shape == (0, len(series.names), 36)


def test_default_profile_with_light_families_has_all_families(cars, tmp_path):
    assert set(map(get_family, list_series_names(cars.window))) == set(FAMILIES) - {"model"}
    default_families = set(map(get_family, list_series_names(load_window(tmp_path, generate_posts(5)).window)))
    assert set(FAMILIES) - default_families == {"question", "kansei", "embedding", "model"}


def test_unknown_series_error_names_series(cars):
    with pytest.raises(NeedstreamError, match=r"linguistic\.dep_nsubj\.mean.*profile"):
        WindowSeries(*cars.groups, ["frequency", "linguistic.dep_nsubj.mean"])
