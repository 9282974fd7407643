"""Searches written reports for text that belongs to another category."""

import io
import zipfile

import polars as pl
import pytest
from fastapi.testclient import TestClient

from needstream.demo.posts import HEADPHONES
from needstream.explore.explorer import Explorer
from needstream.report.files import MEDIA_TYPES, write_report
from needstream.report.selection import select_sections
from needstream.store.sections import Chart, Section, build_section_table, save_section
from needstream.web.app import build_app

pytest_plugins = ["tests.explore.fixtures"]

OTHER_TEXTS = ["kettle_buyer", "kettle evidence", "kettle example", "unattributed example", "kettles: 7", "20: kettles"]
OWN_TEXTS = ["headphone_buyer", "headphone evidence", "headphone example", "Own note", f"20: {HEADPHONES}"]
BUYERS = pl.DataFrame(
    {
        "category": [HEADPHONES, "kettles"],
        "author": ["headphone_buyer", "kettle_buyer"],
        "evidence": ["headphone evidence", "kettle evidence"],
    }
)


def create_quote_section(example, categories):
    table = build_section_table("Needs", pl.DataFrame({"example": [example]}))
    return Section(example.replace(" ", "-"), example, tables=[table], categories=categories)


@pytest.fixture
def workspace(explorer):
    charts = [Chart(f"Precision of the top 20: {category}", [], []) for category in BUYERS["category"]]
    for section in (
        Section(
            "buyers", "Buyers", ["Own note", "Left out of kettles: 7"], charts, [build_section_table("Buyers", BUYERS)]
        ),
        create_quote_section("headphone example", [HEADPHONES]),
        create_quote_section("kettle example", ["kettles"]),
        create_quote_section("unattributed example", []),
    ):
        save_section(explorer.workspace.store, section)
    return explorer.workspace


def find_texts(content, extension):
    if extension == "xlsx":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    elif extension == "parquet":
        content = pl.read_parquet(content).write_json().encode()
    assert HEADPHONES.encode() in content
    return [text for text in (*OWN_TEXTS, *OTHER_TEXTS, "temperature dial") if text.encode() in content]


@pytest.mark.parametrize("extension", MEDIA_TYPES)
def test_category_report_excludes_other_categories(workspace, run_cli, tmp_path, extension):
    run_cli("report", tmp_path / f"cli.{extension}", "--category", HEADPHONES, "--top", 1)
    client = TestClient(build_app(Explorer(workspace)), "http://127.0.0.1:8000")
    contents = [
        (tmp_path / f"cli.{extension}").read_bytes(),
        write_report(workspace, tmp_path / f"python.{extension}", [HEADPHONES], top=1).read_bytes(),
        client.get("/api/export", params={"format": extension, "top": 1}).content,
    ]
    expected = OWN_TEXTS if extension == "html" else []
    assert [find_texts(content, extension) for content in contents] == [expected] * 3


def test_workspace_report_keeps_every_section(workspace, tmp_path):
    content = write_report(workspace, tmp_path / "all.html", top=1).read_bytes()
    assert find_texts(content, "html") == OWN_TEXTS + OTHER_TEXTS


def test_unattributed_section_belongs_to_only_category():
    sections = [create_quote_section("example", [])]
    assert select_sections(sections, {HEADPHONES}, {HEADPHONES}) == sections
