"""Request authorization: loopback clients or a bearer token, and never cross-origin requests."""

import hmac
import ipaddress
import re

from fastapi import HTTPException, Request

from needstream.core.errors import NeedstreamError

MIN_TOKEN_LENGTH = 16
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    """Check `host` without resolving it, because a domain's owner controls its DNS records."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_exposure(host: str, token: str | None) -> None:
    """Raise NeedstreamError if `token` is malformed, or is missing while `host` is not a loopback address."""
    remedy = "Generate one with `openssl rand -hex 16`, and set it as NEEDSTREAM_TOKEN."
    if token is None and not is_loopback(host):
        raise NeedstreamError(f"host (--host) {host!r} is reachable from other machines, so it needs a token. {remedy}")
    if token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise NeedstreamError(f"The token needs {MIN_TOKEN_LENGTH} or more ASCII characters, and no spaces. {remedy}")


def authorize_request(request: Request, token: str | None) -> None:
    """Raise HTTPException unless `request` is authorized.

    The server sets no cookies, so cross-site requests carry no credentials. Without `token`, the Host check prevents
    DNS rebinding. A cross-origin JSON request needs a CORS preflight, which is never granted.
    """
    headers = request.headers
    if token is None:
        host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")
        if not is_loopback(host):
            raise HTTPException(403, "Without a token, the Host header must be localhost or a loopback address.")
        if "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]:
            raise HTTPException(403, "Cross-origin requests are not allowed.")
    else:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(credentials.strip().encode(), token.encode()):
            raise HTTPException(401, "Send the token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise HTTPException(403, "Cross-origin requests are not allowed.")
    if request.method == "POST" and headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Send JSON, with `Content-Type: application/json`.")
