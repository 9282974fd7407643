from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from needstream.core.errors import NeedstreamError
from needstream.demo.analyses import generate_sales_tables, run_sales_demo
from needstream.posts.options import DEFAULT_OPTIONS
from needstream.sales.calendar import compute_days_from_easter
from needstream.sales.history import PERIODS, read_sales
from needstream.sales.online import OnlineSalesForecaster
from needstream.sales.reviews import read_reviews
from needstream.store.connection import open_store
from needstream.store.sections import read_sections
from needstream.text.word_counts import count_words

WEEKDAY_SALES = [100, 90, 90, 100, 130, 180, 140]


def test_easter_offset_uses_year_of_each_date():
    dates = np.array(["2024-03-31", "1954-04-18", "2024-03-29", "2025-04-21", "2025-01-01"], "datetime64[D]")
    assert compute_days_from_easter(dates.astype(np.int64)).tolist() == [0, 0, -2, 1, -109]


def test_negated_word_is_counted_separately():
    counts = count_words(pl.Series(["Good, good. It isn't very good.", ""]), ["good", "not_good", "bad"])
    assert counts.toarray().tolist() == [[2, 1, 0], [0, 0, 0]]


def test_factors_rules_and_clusters_separate_polarities():
    result = run_sales_demo()
    top_words = [set(words) for words in result.factors["words"]]
    assert sorted(len(words & {"excellent", "sturdy", "perfect"}) for words in top_words) == [0, 3]
    assert sorted(len(words & {"flimsy", "useless", "terrible"}) for words in top_words) == [0, 3]
    assert result.rules["right"].min() > 0.99
    positive_reviews = result.reviews.join(generate_sales_tables()[1], on="id").filter(
        pl.col("text").str.contains("excellent|sturdy")
    )
    assert positive_reviews["cluster"].n_unique() == 1 < result.clusters.height


def test_read_sales_sums_duplicates_skips_blanks_and_clips_negatives(tmp_path):
    rows = "2024-01-01,2\n2024-01-01,3\n2024-01-02,\n2024-01-03,-4\n2024-01-04,1\n"
    (tmp_path / "sales.csv").write_text(f"Day,Units\n{rows}")
    history = read_sales(tmp_path / "sales.csv", DEFAULT_OPTIONS)
    assert history.rows.select("step", "sales").rows() == [(0, 5), (2, 0), (3, 1)]
    assert len(history.notes) == 3


def test_identically_rendered_names_are_one_product():
    days = [date(2024, 1, day) for day in (1, 2, 3)]
    table = pl.DataFrame({"product": ["Café  mug", "Cafe\u0301 mug", "Café\u00a0mug"], "date": days, "sales": 1})
    assert read_sales(table, DEFAULT_OPTIONS).rows.select("product", "step").rows() == [
        ("Café  mug", step) for step in range(3)
    ]


@pytest.mark.parametrize("variant", ["MUG", "\uff4d\uff55\uff47"], ids=["case", "width"])
def test_case_and_width_variants_merge_under_most_common_spelling(variant):
    days = [date(2024, 1, day) for day in (1, 2, 3)]
    history = read_sales(pl.DataFrame({"product": [variant, "mug", "mug"], "date": days, "sales": 1}), DEFAULT_OPTIONS)
    assert history.rows.select("product", "step").rows() == [("mug", 0), ("mug", 1), ("mug", 2)]
    assert f"{variant!r}, counted as 'mug'" in history.notes[0]
    reviews = pl.DataFrame({"product": [variant], "date": days[0], "text": "It is a good mug."})
    assert read_reviews(reviews, history, DEFAULT_OPTIONS).rows["product"].to_list() == ["mug"]


def test_case_variants_on_same_date_are_rejected():
    days = [date(2024, 1, day) for day in (1, 2, 2, 2)]
    table = pl.DataFrame({"product": ["mug", "mug", "cup", "MUG"], "date": days, "sales": [1, 2, 3, 4]})
    with pytest.raises(NeedstreamError, match=r"'mug' \(sales 2\) and 'MUG' \(sales 4\) are both dated 2024-01-02"):
        read_sales(table, DEFAULT_OPTIONS)


def test_command_prints_product_date_and_forecast_first(tmp_path, run_cli):
    sales, reviews = generate_sales_tables()
    sales.rename({"date": "Sold on", "sales": "Takings"}).write_csv(tmp_path / "sales.csv")
    reviews.write_csv(tmp_path / "reviews.csv")
    files = ["--sales", str(tmp_path / "sales.csv"), "--reviews", str(tmp_path / "reviews.csv")]
    columns = ["--column", "sales=Takings", "--column", "sales.date=Sold on"]
    captured = run_cli("sales", *files, *columns, "--test-from", "2024-02-20", "--format", "csv")
    assert captured.out.startswith("product,date,forecast,low,high,sales\nDemo gadget 7,2024-02-25,")


def train_online_model(days):
    model = OnlineSalesForecaster(PERIODS["day"])
    for age in range(days):
        model.observe("kettle", date(2024, 1, 1) + timedelta(age), WEEKDAY_SALES[age % 7])
    return model


def test_online_model_learns_weekly_pattern_and_forecasts_new_product():
    assert train_online_model(1).forecast("kettle").low is None
    model = train_online_model(75)
    saturday = model.forecast("kettle")
    assert (saturday.date, saturday.forecast) == (date(2024, 3, 16), pytest.approx(180, rel=0.03))
    assert saturday.low < saturday.forecast < saturday.high
    model.observe("toaster", date(2024, 3, 15), 13)
    assert model.forecast("toaster").forecast > 13


def test_online_model_ignores_duplicate_and_applies_late_correction():
    model, expected = train_online_model(40), train_online_model(40).forecast("kettle")
    model.observe("kettle", date(2024, 2, 9), WEEKDAY_SALES[39 % 7])
    assert model.forecast("kettle") == expected
    model.observe("kettle", date(2024, 2, 3), 900)
    assert model.update_count == 39
    assert model.forecast("kettle").date == expected.date
    assert model.forecast("kettle").forecast > expected.forecast


def test_online_outlier_does_not_affect_other_products():
    model = train_online_model(75)
    for age, sales in enumerate([50, 50, 5e12, 50, 0, 50]):
        model.observe("toaster", date(2024, 3, 10) + timedelta(age), sales)
    assert np.isclose(model.forecast("kettle").forecast, 180, rtol=0.15)


def test_plot_shows_sales_and_forecast_interval(tmp_path, run_cli):
    generate_sales_tables(1, 30)[0].write_csv(tmp_path / "sales.csv")
    outputs = ["--plot", str(tmp_path / "sales.html"), "--workspace", str(tmp_path / "ws")]
    run_cli("sales", "--sales", tmp_path / "sales.csv", *outputs)
    (chart,) = read_sections(open_store(tmp_path / "ws"))[0].charts
    sales, forecast = chart.lines
    assert (
        [value is None for value in sales.values]
        == [value is not None for value in forecast.high]
        == [False] * 30 + [True] * 7
    )
    assert "Demo gadget 1" in (tmp_path / "sales.html").read_text()
