"""Renders the front end as one HTML document: the live page or, with embedded responses, an offline report.

assets/bundle.js is generated from assets/scripts by `make bundle`.
"""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import jinja2
import msgspec
from msgspec.structs import replace

from needstream.explore.explorer import Explorer
from needstream.explore.records import Edits, Overview
from needstream.explore.resolution import LIST_TITLES
from needstream.forecast.records import Forecast
from needstream.report.selection import select_sections
from needstream.store.sections import Section, read_sections

_ASSETS_DIRECTORY = Path(__file__).parent / "assets"
_POSTS_PER_NEED = 6
_NO_EDITS = Edits({}, [])


def render_page(
    responses: Mapping[str, object] | None = None, forecasts: Sequence[Forecast] = (), caveat: str | None = None
) -> str:
    """Render the page. With embedded API `responses`, it makes no network request.

    `forecasts` and `caveat` are displayed where scripts are disabled, as in an email preview.
    """
    library, script = _read_asset("vendor/chart.umd.min.js"), _read_asset("bundle.js")
    style = "".join(_read_asset(f"styles/{path.name}") for path in sorted(_ASSETS_DIRECTORY.glob("styles/*.css")))
    connect_source = "self" if responses is None else "none"
    policy = (
        f"default-src 'none'; script-src {_compute_csp_hash(library)} {_compute_csp_hash(script)}; "
        f"style-src {_compute_csp_hash(style)}; img-src data:; connect-src '{connect_source}'; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    template: jinja2.Template = jinja2.Template(_read_asset("page.html"), autoescape=True)
    return template.render(
        policy=policy,
        library=library,
        script=script,
        style=style,
        responses=msgspec.json.encode(responses).decode().replace("<", r"\u003c"),  # so no post can close the <script>
        forecasts=forecasts,
        caveat=caveat,
    )


@cache
def _read_asset(relative_path: str) -> str:
    return (_ASSETS_DIRECTORY / relative_path).read_text("utf-8")


def _compute_csp_hash(inline_source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline_source.encode()).digest()).decode()}'"


def render_html_report(
    explorer: Explorer, forecasts: Sequence[Forecast], top: int, *, all_categories: bool = False
) -> str:
    """Render a report of one forecast per category, with a detail page for the `top` needs of summary list.

    Unless `all_categories` is set, the side analyses are restricted to the categories of `forecasts`.
    """
    truncated = [
        replace(forecast, **{name: getattr(forecast, name)[:top] for name in LIST_TITLES}) for forecast in forecasts
    ]
    months = {forecast.category: [forecast.month] for forecast in truncated}
    overview = explorer.overview()
    categories = [
        replace(summary, months=months[summary.name]) for summary in overview.categories if summary.name in months
    ]
    sections = read_sections(explorer.workspace.store)
    if not all_categories:
        sections = select_sections(sections, set(months), {summary.name for summary in overview.categories})
    titles = [section.title for section in sections]
    responses: dict[str, object] = {
        "overview": Overview(categories, _NO_EDITS, titles, overview.caveat),
        "analyses": sections,
    }
    # The keys must match getResponseKey in assets/scripts/api.js.
    responses |= {
        "\n".join(key): response for forecast in truncated for key, response in _iter_responses(explorer, forecast)
    }
    return render_page(responses, truncated, overview.caveat)


def write_sections(path: str | Path, sections: Sequence[Section]) -> None:
    """Write a report that contains only `sections`, without a workspace."""
    overview = Overview([], _NO_EDITS, [section.title for section in sections])
    Path(path).write_text(render_page({"overview": overview, "analyses": sections}), "utf-8")


def _iter_responses(explorer: Explorer, forecast: Forecast) -> Iterator[tuple[tuple[str, ...], object]]:
    category, month = forecast.category, forecast.month
    yield ("forecast", category), replace(explorer.board(category, month), forecast=forecast)
    yield ("products", category), explorer.products(category, month)
    yield ("newest-month", category), explorer.newest_month(category)
    yield ("track-record", category), explorer.track_record(category, month)
    for phrase in dict.fromkeys(need.phrase for name in LIST_TITLES for need in getattr(forecast, name)):
        yield ("phrase", category, phrase), explorer.phrase(phrase, category, month)
        yield ("history", category, phrase), explorer.history(phrase, category, month)
        yield ("posts", category, phrase), explorer.posts(phrase, category, month, count=_POSTS_PER_NEED)
