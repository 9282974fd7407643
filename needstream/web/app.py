"""The FastAPI application for one workspace, and its server."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer

from needstream.core.errors import NeedstreamError, ServiceUnavailableError
from needstream.explore.explorer import Explorer
from needstream.posts.limits import MAX_ROW_BYTES
from needstream.report.html import render_page
from needstream.streaming.settings import KafkaSettings
from needstream.web.auth import SECURITY_HEADERS, authorize_request, check_exposure
from needstream.web.ingest_service import IngestService
from needstream.web.routes import router
from needstream.web.schemas import ErrorResponse, encode_response
from needstream.workspace import Workspace

_API_DESCRIPTION = (
    "The data behind the web page. If the server has a token, send `Authorization: Bearer TOKEN`. "
    f"Request bodies are JSON, up to {MAX_ROW_BYTES >> 20} MB. An error's `detail` gives the cause and the remedy."
)


def build_app(explorer: Explorer, token: str | None = None, kafka: KafkaSettings | None = None) -> FastAPI:
    """Build the application. With a Redis workspace, added posts are sent to `kafka`.

    The page, the OpenAPI document and /healthz contain no workspace data, so they do not require `token`.
    """
    # FastAPI's own documentation pages load from a CDN.
    app = FastAPI(
        title="needstream",
        version=version("needstream"),
        description=_API_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        max_body_size=MAX_ROW_BYTES,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.explorer = explorer
    app.state.ingest_service = IngestService(explorer.workspace, kafka or KafkaSettings())
    page = render_page()

    async def authorize(request: Request) -> None:
        authorize_request(request, token)

    # HTTPBearer only declares the scheme in the OpenAPI document.
    security_schemes = [Depends(HTTPBearer(auto_error=False))] if token else []
    app.include_router(router, dependencies=[Depends(authorize), *security_schemes])

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return HTMLResponse(page)

    @app.get("/healthz", include_in_schema=False)
    def check_health() -> Response:
        try:
            explorer.workspace.categories()
        except NeedstreamError:
            return Response("the workspace cannot be read\n", 503)
        return Response("ok\n")

    @app.exception_handler(NeedstreamError)
    def handle_needstream_error(request: Request, error: NeedstreamError) -> Response:
        return encode_response(ErrorResponse(str(error)), 503 if isinstance(error, ServiceUnavailableError) else 400)

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        return encode_response(
            ErrorResponse("; ".join(f"{item['loc'][-1]}: {item['msg']}" for item in error.errors())), 400
        )

    @app.middleware("http")
    async def add_security_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await call_next(request)
        response.headers.update(SECURITY_HEADERS)
        return response

    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.openapi().setdefault("components", {}).setdefault("schemas", {}).update(router.schemas)
    return app


def serve(
    workspace: Workspace,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    kafka: KafkaSettings | None = None,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve `workspace` until interrupted, calling `announce` with the URL when ready. Port 0 selects a free port."""
    check_exposure(host, token)
    with _create_listener(host, port) as listener:
        explorer = Explorer(workspace)
        server = uvicorn.Server(uvicorn.Config(build_app(explorer, token, kafka), log_level="warning"))
        with suppress(NeedstreamError):  # no forecast exists yet, which the page reports
            explorer.warm_up()
        url_host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
        announce(f"http://{url_host}:{listener.getsockname()[1]}/")
        with suppress(KeyboardInterrupt):
            server.run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise NeedstreamError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Set another port (--port)."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # otherwise each small response is delayed 40 ms
    return listener
