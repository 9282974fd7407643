"""Reads the workspace and the models that release 0.1.0 wrote. data/write_archive.py.txt generated them."""

import io
import json
import zlib
from pathlib import Path

import msgspec
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import needstream
from tests.compatibility.support import (
    CATEGORY,
    MODEL_COMMANDS,
    MONTH_COUNT,
    POSTS_PER_MONTH,
    generate_posts,
    read_blobs,
    run_cli,
)

pytestmark = pytest.mark.usefixtures("release_directory")


@pytest.fixture
def workspace(release_directory):
    with needstream.Workspace(release_directory / "workspace") as opened:
        yield opened


def select_fields(actual, expected):
    """Return `actual` without the fields that `expected` lacks, since later releases may add fields."""
    if isinstance(expected, dict):
        return {key: select_fields(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_fields, actual, expected))
    return actual


def assert_record_equal(record, expected):
    assert select_fields(json.loads(msgspec.json.encode(record)), expected) == expected


def assert_csv_equal(actual_csv, name):
    expected = pl.read_csv(f"expected/{name}.csv")
    assert expected.height
    assert_frame_equal(pl.read_csv(io.StringIO(actual_csv)).select(expected.columns), expected, abs_tol=1e-3)


def test_every_forecast_revision_is_unchanged(workspace):
    blobs = read_blobs("workspace")
    forecasts = [json.loads(zlib.decompress(value)) for key, value in blobs.items() if key.startswith("forecasts/")]
    assert len({forecast["revision"] for forecast in forecasts if forecast["month"] == "2020-04"}) > 1
    for expected in forecasts:
        assert_record_equal(workspace.forecast(CATEGORY, expected["month"], expected["revision"]), expected)


def test_post_counts_edits_and_section_titles_are_unchanged(workspace):
    assert_record_equal(
        needstream.Explorer(workspace).overview(), json.loads(Path("expected/overview.json").read_text())
    )


@pytest.mark.parametrize("month", ["2018-06", "2020-04"], ids=["expired", "retained"])
def test_aggregates_are_unchanged(workspace, month):
    assert_csv_equal(workspace.aggregates(CATEGORY, month, ["frequency"]).write_csv(), f"aggregates-{month}")


def test_report_includes_the_stored_sections(workspace):
    sections = [json.loads(value) for key, value in read_blobs("workspace").items() if key.startswith("sections/")]
    assert [section["name"] for section in sections] == ["sales", "transfer"]
    html = needstream.write_report(workspace, "report.html", top=1).read_text(encoding="utf-8")
    start = html.index('"analyses":[{') + len('"analyses":')
    assert_record_equal(json.JSONDecoder().raw_decode(html, start)[0], sections)


def test_intent_feedback_applies():
    assert_csv_equal(
        run_cli("intent", "inputs/feedback.csv", "--workspace", "workspace", "--format", "csv"), "feedback"
    )


def test_retention_is_unchanged():
    output = run_cli("retention", "--workspace", "workspace")
    assert "3 months" in output and "2020-02" in output


def test_new_posts_are_added_under_the_stored_settings(workspace):
    before = read_blobs("workspace")
    loaded = workspace.run(generate_posts([0, MONTH_COUNT - 1, MONTH_COUNT]), processes=1)
    accounts = loaded.accounts
    assert (accounts.counted, accounts.skipped) == (POSTS_PER_MONTH - 1, {"erased": 1})  # the erased author's new post
    assert accounts.duplicate == POSTS_PER_MONTH  # the stored month
    assert accounts.dead_lettered == POSTS_PER_MONTH  # the month past retention
    after = read_blobs("workspace")
    tables = json.loads(after["catalog"])["tables"][CATEGORY]
    post_counts = [tables[month]["posts"] for month in sorted(tables)]
    assert post_counts[-2:] == [POSTS_PER_MONTH - 2, POSTS_PER_MONTH - 1]  # the erased id and author stay erased
    for key in ("settings", "curation", "erasures", "intent/corrections"):
        assert_record_equal(json.loads(after[key]), json.loads(before[key]))
    forecast = workspace.forecast()
    assert (forecast.month, forecast.ranker) == ("2020-05", json.loads(before["curation"])["ranker"])
    variants = {need.phrase: need.variants for need in (*forecast.needs, *forecast.established, *forecast.fading)}
    assert "glass base" in variants["steel base"]
    assert "double cord" not in variants and "double base" in variants


@pytest.mark.parametrize("kind", MODEL_COMMANDS)
def test_saved_model_gives_the_same_output(kind):
    assert_csv_equal(run_cli(*MODEL_COMMANDS[kind].split(), "--format", "csv"), kind)


def test_saved_ranker_loads_under_the_same_name(workspace):
    expected = json.loads(read_blobs("workspace")["curation"])["ranker"]
    assert needstream.use_ranker(workspace, "default") != expected
    assert needstream.use_ranker(workspace, "models/ranker") == expected
