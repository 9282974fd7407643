"""The JSON API. Each endpoint's docstring is its description in the OpenAPI document."""

import re
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Query, Request, Response

from needstream.explore import records
from needstream.explore.explorer import Explorer
from needstream.explore.track_record import TrackRecordResponse
from needstream.forecast.records import Listing
from needstream.report.files import MEDIA_TYPES, ReportFormat, render_report
from needstream.store.sections import Section, read_sections
from needstream.web.ingest_service import IngestResponse, IngestService, IntentRequest, IntentResponse
from needstream.web.schemas import MsgspecRouter, decode_body, encode_response

router = MsgspecRouter("/api")

_EXAMPLE_POST = {
    "id": "r1",
    "date": "2025-03-01",
    "category": "headphones",
    "text": "I wish these had wireless charging.",
}


class EditRequest(msgspec.Struct, forbid_unknown_fields=True):
    merge: dict[str, str] = {}
    hide: list[str] = []
    restore: list[str] = []


def _get_explorer(request: Request) -> Any:
    return request.app.state.explorer


def _get_ingest_service(request: Request) -> Any:
    return request.app.state.ingest_service


async def _read_body(request: Request) -> bytes:
    return await request.body()


ExplorerDependency = Annotated[Explorer, Depends(_get_explorer)]
IngestServiceDependency = Annotated[IngestService, Depends(_get_ingest_service)]
RawBody = Annotated[bytes, Depends(_read_body)]
CategoryParameter = Annotated[str | None, Query(description="Default: the category with the most posts.")]
MonthParameter = Annotated[str | None, Query(description="YYYY-MM. Default: the latest month with a forecast.")]
TextParameter = Annotated[str, Query(description="A phrase, in any spelling.")]
CountParameter = Annotated[int, Query(ge=1, le=200, description="Maximum number of results.")]


@router.register_get("/overview", "overview", records.Overview)
def get_overview(explorer: ExplorerDependency) -> Response:
    """Return the categories, their months, and the merged and hidden phrases."""
    return encode_response(explorer.overview())


@router.register_get("/forecast", "forecast", records.ForecastResponse)
def get_forecast(
    explorer: ExplorerDependency, category: CategoryParameter = None, month: MonthParameter = None
) -> Response:
    """Return the growing, established and fading needs, and the rank changes since the previous month."""
    return encode_response(explorer.board(category, month))


@router.register_get("/search", "search", list[records.Match])
def search_phrases(
    explorer: ExplorerDependency,
    text: TextParameter,
    category: CategoryParameter = None,
    month: MonthParameter = None,
    count: CountParameter = 30,
) -> Response:
    """Return the keyphrases that contain the words of `text`, and why each is or is not listed."""
    return encode_response(explorer.search(text, category, month, count))


@router.register_get("/phrase", "phrase", records.Phrase)
def get_phrase(
    explorer: ExplorerDependency, text: TextParameter, category: CategoryParameter = None, month: MonthParameter = None
) -> Response:
    """Return a phrase's listing status, forecast, variants, intent mix and emotions."""
    return encode_response(explorer.phrase(text, category, month))


@router.register_get("/history", "history", records.History)
def get_history(
    explorer: ExplorerDependency, text: TextParameter, category: CategoryParameter = None, month: MonthParameter = None
) -> Response:
    """Return a phrase's monthly post counts, from five years before `month` to three years after."""
    return encode_response(explorer.history(text, category, month))


@router.register_get("/posts", "posts", records.Quotes)
def list_posts(
    explorer: ExplorerDependency,
    text: TextParameter,
    category: CategoryParameter = None,
    month: MonthParameter = None,
    label: Annotated[records.Label | None, Query(description="Only posts with this intent.")] = None,
    offset: Annotated[int, Query(ge=0, description="Number of results to skip.")] = 0,
    count: CountParameter = 10,
) -> Response:
    """Return the sentences that mention a phrase in the 36 months up to `month`, newest first."""
    return encode_response(explorer.posts(text, category, month, label, offset, count))


@router.register_get("/products", "products", records.IntentOverTime)
def list_products(
    explorer: ExplorerDependency,
    category: CategoryParameter = None,
    month: MonthParameter = None,
    named: Annotated[str, Query(max_length=200, description="Words that the product name must contain.")] = "",
    count: CountParameter = 25,
) -> Response:
    """Return monthly intent counts for the category and for its most discussed products."""
    return encode_response(explorer.products(category, month, named, count))


@router.register_get("/newest-month", "newest_month", records.CurrentMonthSummary)
def get_newest_month(explorer: ExplorerDependency, category: CategoryParameter = None) -> Response:
    """Return the open month's counts to date and its bursts, or the last closed month's if none is open."""
    return encode_response(explorer.newest_month(category))


@router.register_get("/track-record", "track_record", TrackRecordResponse)
def get_track_record(
    explorer: ExplorerDependency, category: CategoryParameter = None, month: MonthParameter = None
) -> Response:
    """Return the model's and the baselines' hits and misses for the latest month up to `month` with an outcome."""
    return encode_response(explorer.track_record(category, month))


@router.register_get("/analyses", "analyses", list[Section])
def list_analyses(explorer: ExplorerDependency) -> Response:
    """Return the sales, transfer and buyers analyses that were saved to the workspace."""
    return encode_response(read_sections(explorer.workspace.store))


@router.get(
    "/export",
    name="export",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
def export_forecast(
    explorer: ExplorerDependency,
    report_format: Annotated[ReportFormat, Query(alias="format", description=", ".join(MEDIA_TYPES))],
    category: CategoryParameter = None,
    month: MonthParameter = None,
    listing: Annotated[Listing, Query(alias="list", description="The list to export as CSV or Parquet.")] = "needs",
    top: Annotated[
        int | None, Query(ge=1, le=50, description="Needs per list. Default: 20 in HTML, otherwise all.")
    ] = None,
) -> Response:
    """Return one forecast as a file, as `needstream report` writes it."""
    forecast = explorer.board(category, month).forecast
    file_stem = re.sub(r"[^a-z0-9]+", "-", f"needstream {forecast.category} {forecast.month}")
    content = render_report(explorer, [forecast], report_format, top, listing)
    return Response(
        content,
        200,
        {"Content-Disposition": f'attachment; filename="{file_stem}.{report_format}"'},
        MEDIA_TYPES[report_format],
    )


@router.register_post(
    "/edits", "edit", records.Edits, EditRequest, {"merge": {"rear camera": "backup camera"}, "hide": ["usb"]}
)
def edit_phrases(explorer: ExplorerDependency, body: RawBody) -> Response:
    """Merge and hide phrases in every category and month. `restore` undoes both."""
    edits = decode_body(body, EditRequest)
    return encode_response(explorer.edit(list(edits.merge.items()), edits.hide, edits.restore))


@router.register_post(
    "/intent", "label_intent", IntentResponse, IntentRequest, {"texts": ["I will definitely buy this again."]}
)
def label_intent(ingest_service: IngestServiceDependency, body: RawBody) -> Response:
    """Label up to 1,000 texts for purchase intent, without storing them."""
    return encode_response(ingest_service.label_texts(decode_body(body, IntentRequest).texts))


@router.register_post("/posts", "add_posts", IngestResponse, dict[str, Any] | list[dict[str, Any]], [_EXAMPLE_POST])
def add_posts(ingest_service: IngestServiceDependency, body: RawBody) -> Response:
    """Add a post or a list of posts, in any format that the posts topic accepts. The request is idempotent."""
    return encode_response(ingest_service.add_posts(body))
