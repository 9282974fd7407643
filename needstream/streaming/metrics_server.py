"""The HTTP server for /metrics and for the liveness and readiness probes."""

import errno
import socket
import threading
from collections.abc import Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from needstream.core.errors import NeedstreamError
from needstream.streaming.health import Health


def serve_metrics(health: Health, host: str, port: int | None, default_port: int) -> int:
    """Start the server and return its port. If `port` is None, use `default_port`, or a free port if it is in use."""
    exposition = make_wsgi_app()
    probes = {"/healthz": health.get_liveness_failure, "/readyz": health.get_readiness_failure}

    def handle_request(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return list(exposition(request, respond))
        failure = probes[path]() if path in probes else "try /metrics, /healthz or /readyz"
        status = "404 Not Found" if path not in probes else "503 Service Unavailable" if failure else "200 OK"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{failure or 'ok'}\n".encode()]

    try:
        family, address = resolve_listen_address(host)
        server_class = _DualStackServer if family == socket.AF_INET6 else ThreadingWSGIServer
        server = make_server(
            address, default_port if port is None else port, handle_request, server_class, _SilentRequestHandler
        )
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return serve_metrics(health, host, 0, default_port)
        raise NeedstreamError(
            f"Cannot serve metrics on {format_address(host, port or default_port)}: {error.strerror}. "
            "Check metrics_host (--metrics-host) and metrics_port (--metrics-port)."
        ) from error
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return server.server_port


def resolve_listen_address(host: str) -> tuple[socket.AddressFamily, str]:
    """Return the address family and the address to bind for `host`. A name that has both families gives IPv4.

    "::" is every IPv6 and IPv4 interface, or every IPv4 interface on a system without IPv6.
    """
    host = host.strip("[]")
    if not host or (host == "::" and not socket.has_dualstack_ipv6()):
        return socket.AF_INET, "0.0.0.0"
    families = {family for family, *_ in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    return socket.AF_INET if socket.AF_INET in families else socket.AF_INET6, host


def format_address(host: str, port: int) -> str:
    """("::1", 9464) -> "[::1]:9464"."""
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


class _DualStackServer(ThreadingWSGIServer):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


class _SilentRequestHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        pass
