"""The page and the report in real Chromium."""

import polars as pl
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from needstream.aggregates.catalog import update_catalog
from needstream.core.months import parse_month
from needstream.explore.explorer import Explorer
from needstream.report.html import write_sections
from needstream.store.sections import Chart, Line, Section, build_section_table, save_section
from needstream.web.app import build_app
from needstream.workspace import Workspace
from tests.explore.sample import MARKUP, create_post, load_without_scoring

pytest_plugins = ["tests.explore.fixtures"]

SECTION = Section(
    "sales",
    "What will sell",
    [MARKUP],
    [Chart("Gadget", ["2025-01-01", "2025-01-02"], [Line("Forecast", [3, 4], True, [2, 3], [4, 6])])],
    [build_section_table("Rows", pl.DataFrame({"product": [MARKUP], "sales": [1234.5], "words": [["a", "b"]]}))],
)
PAGES = {
    "Compare": "Compare needs",
    "Intent": "Intent by product",
    "This month": "December 2025",
    "Track record": "Track record",
    "Analyses": "What will sell",
    "Needs": "Needs likely to grow",
}


@pytest.fixture
def server_url(start_server, explorer):
    save_section(explorer.workspace.store, SECTION)
    return start_server(build_app(explorer))


def wait_for_title(page, title):
    expect(page.locator("main[aria-busy=false] h1")).to_contain_text(title)


def get_plotted_values(page):
    """Return the values of each line in the page's first chart."""
    chart = page.wait_for_function("() => Chart.getChart(document.querySelector('main canvas'))")
    return dict(chart.evaluate("c => c.data.datasets.flatMap(({line, data}) => line ? [[line.label, data]] : [])"))


def visit_every_page(page, pages):
    for name, title in pages.items():
        page.get_by_label("Pages").get_by_role("link", name=name).click()
        wait_for_title(page, title)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name


@pytest.mark.parametrize("width", [1280, 360])
def test_every_page_renders_without_horizontal_overflow(page, server_url, width):
    page.set_viewport_size({"width": width, "height": 740})
    page.goto(server_url)
    visit_every_page(page, {"API": "JSON API", "Merged and hidden": "Merged and hidden", **PAGES})
    page.locator("table").get_by_role("link", name="wireless charging", exact=True).click()
    wait_for_title(page, "Wireless charging")
    assert get_plotted_values(page) and page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_list_and_chart_match_forecast(page, server_url, explorer):
    needs = explorer.board().forecast.needs
    page.goto(server_url)
    expect(page.locator("td.need .phrase")).to_have_text([need.phrase for need in needs[:20]])
    page.locator("td.need a").first.click()
    wait_for_title(page, needs[0].phrase.capitalize())
    lines = get_plotted_values(page)
    assert lines["Each month"][-36:] == pytest.approx(needs[0].shares, abs=1e-6)
    assert lines["Forecast"][-25::12] == [outlook.share for outlook in needs[0].outlook]


def test_posts_are_escaped_and_only_http_urls_are_linked(page, server_url):
    page.goto(f"{server_url}#/phrase?text=wireless charging")
    expect(page.locator(".quotation").nth(1)).to_contain_text(MARKUP)
    assert page.locator(".quotation a").evaluate_all("links => links.map(link => link.href)") == [
        "https://example.com/2"
    ]
    page.get_by_role("button", name="Show older posts").click()
    expect(page.locator(".quotation")).to_have_count(20)
    page.get_by_role("searchbox").fill(MARKUP)
    page.keyboard.press("Enter")
    wait_for_title(page, MARKUP)
    assert page.locator("img").count() == 0


def test_hide_and_merge_can_be_undone(page, server_url, explorer):
    page.goto(server_url)
    row = page.locator("td.need").get_by_role("link", name="wireless charging", exact=True)
    page.get_by_role("button", name="Hide wireless charging", exact=True).click()
    expect(row).to_have_count(0)
    page.get_by_role("button", name="Undo").click()
    row.click()
    explorer.edit(merge=[("quick charge", "fast charging")])
    before = explorer.overview().edits
    page.get_by_role("button", name="Merge fast charging into wireless charging").click()
    expect(page.get_by_text("fast charging → wireless charging")).to_be_visible()
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("status")).to_contain_text("Undone")
    assert explorer.overview().edits == before


def test_keyboard_controls_search_track_record_and_comparison(page, server_url):
    page.goto(server_url)
    wait_for_title(page, "Needs likely to grow")
    page.keyboard.type("/solar charging\n")
    expect(page.locator("tbody tr").first).to_contain_text("share one author")
    expect(page.locator("h1")).to_be_focused()

    page.goto(f"{server_url}#/track")
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.get_by_text("Hits from November 2022")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_text("Hits from October 2022")).to_be_visible()

    page.goto(f"{server_url}#/compare?phrase=deep bass")
    page.get_by_label("Add a phrase").press_sequentially("Audio Jacks\n")
    expect(page.locator(".chip")).to_have_count(2)
    assert list(get_plotted_values(page)) == ["deep bass", "audio jack"]


def test_open_month_shows_burst_and_links_to_posts(page, server_url, explorer):
    posts = [create_post(100 + index, f"I need a sleep timer, {index} times over.") for index in range(30)]
    load_without_scoring(explorer.workspace, pl.DataFrame(posts))
    update_catalog(explorer.workspace.store, lambda catalog: replace(catalog, closed=parse_month("2025-11")))
    page.goto(f"{server_url}#/month")
    wait_for_title(page, "December 2025 so far")
    assert get_plotted_values(page)["December 2025"][-1] == 40 + 11 + 30
    page.locator("h3").get_by_role("link", name="sleep timer").click()
    wait_for_title(page, "Sleep timer")
    expect(page.locator("main")).to_contain_text("I need a sleep timer, 19 times over.")
    page.get_by_label("Pages").get_by_role("link", name="Needs").click()
    expect(page.locator(".lead")).to_contain_text("November 2025")


def test_empty_states_and_errors_show_remedy(page, server_url, start_server, tmp_path):
    page.goto(f"{server_url}#/needs?category=kettles")
    expect(page.locator(".empty")).to_contain_text("too little history")
    page.goto(f"{server_url}#/needs?month=2019-01")
    expect(page.locator(".empty")).to_contain_text("Its forecasts run from")
    with Workspace(tmp_path / "empty", create=True) as workspace:
        page.goto(start_server(build_app(Explorer(workspace))))
        expect(page.locator(".empty")).to_contain_text("needstream run FILE")


def test_token_sign_in_allows_export(page, start_server, explorer):
    page.goto(start_server(build_app(explorer, "a-token-for-the-tests")))
    page.get_by_label("Token").press_sequentially("wrong\n")
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    page.get_by_label("Token").press_sequentially("a-token-for-the-tests\n")
    page.get_by_text("Export").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV of this list").click()
    assert download.value.suggested_filename == "needstream-headphones-2025-12.csv"
    assert pl.read_csv(download.value.path())["phrase"][0] == explorer.board().forecast.needs[0].phrase


def test_report_renders_offline_and_without_javascript(page, browser, run_cli, explorer, tmp_path):
    save_section(explorer.workspace.store, SECTION)
    run_cli("report", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    visit_every_page(page, PAGES)
    page.keyboard.type("/wireless\n")
    page.locator(".matches").get_by_role("link", name="wireless charging", exact=True).click()
    expect(page.locator(".quotation").nth(1)).to_contain_text(MARKUP)
    assert "Forecast" in get_plotted_values(page)
    assert page.locator("main button:visible").count() == 0
    with browser.new_context(java_script_enabled=False) as context:
        preview = context.new_page()
        preview.goto(page.url)
        assert f"1. {explorer.board().forecast.needs[0].phrase}" in preview.locator("body").inner_text()


def test_write_sections_renders_without_workspace(page, tmp_path):
    write_sections(tmp_path / "plot.html", [SECTION])
    page.goto((tmp_path / "plot.html").as_uri())
    wait_for_title(page, "What will sell")
    assert get_plotted_values(page) == {"Forecast": [3, 4]}
    expect(page.locator("table.long td")).to_have_text([MARKUP, "1,235", "ab"])
