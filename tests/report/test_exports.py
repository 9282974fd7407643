import re
import zipfile

import polars as pl
import pytest
from msgspec.structs import replace

from needstream.report import workbook
from needstream.report.workbook import render_workbook
from tests.explore.sample import FORMULA

pytest_plugins = ["tests.explore.fixtures"]


def test_every_format_contains_forecast(run_cli, explorer, tmp_path):
    paths = [tmp_path / f"needs.{extension}" for extension in ("csv", "parquet", "XLSX")]
    assert run_cli("report", *paths).out.splitlines() == list(map(str, paths))
    expected = explorer.workspace.forecasts(top=50)
    sheets = pl.read_excel(paths[2], sheet_id=0)
    assert pl.read_parquet(paths[1]).equals(expected)
    for table in (pl.read_csv(paths[0]), sheets["Likely to grow"]):
        assert table.select("rank", "phrase", "probability").equals(expected.select("rank", "phrase", "probability"))
    first = explorer.board().forecast.needs[0]
    shares = sheets["Monthly shares"].filter(phrase=first.phrase)
    assert (shares["month"][0], shares["month"][-1], shares["share"].to_list()) == ("2023-01", "2025-12", first.shares)
    assert sheets["Posts"].filter(phrase=first.phrase)["text"].to_list() == [example.text for example in first.examples]


def test_report_applies_list_month_and_top_options(run_cli, explorer, tmp_path):
    run_cli("report", tmp_path / "a.parquet", "--list", "established", "--month", "2024-05", "--top", 3)
    expected = explorer.workspace.forecasts(month="2024-05", top=3, listing="established")
    assert expected.height == 3 and pl.read_parquet(tmp_path / "a.parquet").equals(expected)


def test_user_text_is_not_written_as_formula_or_link(run_cli, explorer, tmp_path):
    forecast = explorer.board().forecast
    texts = [FORMULA, "{=1+1}", "https://example.com", "external:c:\\a.xlsx"]
    needs = [replace(forecast.needs[0], phrase=text) for text in texts]
    (tmp_path / "a.xlsx").write_bytes(render_workbook([replace(forecast, needs=needs)], 20))
    assert pl.read_excel(tmp_path / "a.xlsx")["phrase"].to_list() == texts
    with zipfile.ZipFile(tmp_path / "a.xlsx") as parts:
        sheets = [parts.read(name) for name in parts.namelist() if name.startswith("xl/worksheets/")]
    assert not any(re.search(rb"<f[ >]|<hyperlink", sheet) for sheet in sheets)

    explorer.edit(merge=[("wireless charging", "=wireless power")])
    run_cli("report", tmp_path / "a.csv")
    assert "'=wireless power" in pl.read_csv(tmp_path / "a.csv")["phrase"]


def test_workbook_continues_rows_on_further_sheets(explorer, monkeypatch):
    forecasts = [explorer.board().forecast]
    expected = pl.read_excel(render_workbook(forecasts, 2), sheet_name="Monthly shares")
    monkeypatch.setattr(workbook, "_MAX_DATA_ROWS", 50)
    sheets = pl.read_excel(render_workbook(forecasts, 2), sheet_id=0, raise_if_empty=False)
    parts = {name: sheet for name, sheet in sheets.items() if name.startswith("Monthly shares")}
    assert (parts["Monthly shares"].height, list(parts)[1]) == (50, "Monthly shares (2)")
    assert pl.concat(parts.values(), how="vertical_relaxed").equals(expected)


@pytest.mark.parametrize("text", ["a" * 40_000, "\U0001f600" * 20_000, "<r>a & b</r>"], ids=["long", "emoji", "markup"])
def test_workbook_keeps_whole_cell_and_later_rows(explorer, text):
    forecast = explorer.board().forecast
    needs = [replace(forecast.needs[0], variants=[variant]) for variant in (text, "next row")]
    cells = pl.read_excel(render_workbook([replace(forecast, needs=needs)], 20)).select("^variants.*$").fill_null("")
    assert ["".join(row) for row in cells.rows()] == [text, "next row"]
    assert max(len(cell.encode("utf-16-le")) // 2 for cell in cells.row(0)) <= 32_767


@pytest.mark.usefixtures("sample_directory")
def test_report_errors_name_cause(run_cli, tmp_path):
    assert "must end in .html" in run_cli("report", tmp_path / "a.pdf", exit_code=1).err
    assert "holds one month" in run_cli("report", tmp_path / "a.html", "--all", exit_code=1).err
    assert "does not exist" in run_cli("report", tmp_path / "gone" / "a.csv", exit_code=1).err
    assert "too little history" in run_cli("report", tmp_path / "a.html", "--category", "kettles", exit_code=1).err
    assert not list(tmp_path.glob("a.*"))
