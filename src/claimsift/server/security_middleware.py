"""Middleware that checks host, origin, token and body size, and adds the security headers."""

import asyncio
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, urlsplit

from starlette.requests import ClientDisconnect, cookie_parser
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from claimsift.auth.tokens import Token, TokenStore
from claimsift.errors import ClaimsiftError
from claimsift.server import limits
from claimsift.server.errors import HttpError, to_http_error

PUBLIC_PATHS = ("/healthz", "/signin", "/session")
_STATIC_PREFIX = "/static/"
_API_PREFIXES = ("/v1/", "/metrics", "/openapi.json")
_DRAIN_TIMEOUT_SECONDS = 5
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
_NO_STORE_HEADERS = [*_SECURITY_HEADERS, (b"cache-control", b"no-store")]

_RawHeaders = dict[bytes, bytes]


class SecurityMiddleware:
    """Sets `scope["user"]` to the request's `Token`, which may be None on a public path."""

    def __init__(
        self, app: ASGIApp, token_store: TokenStore, allowed_hosts: Collection[str]
    ) -> None:
        self._app, self._token_store = app, token_store
        self._allowed_hosts = frozenset(["localhost", *map(str.lower, allowed_hosts)])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        path, response_started = scope["path"], False
        extra_headers = _SECURITY_HEADERS if path.startswith(_STATIC_PREFIX) else _NO_STORE_HEADERS

        async def send_with_headers(message: Message) -> None:
            nonlocal response_started
            if not response_started:
                response_started, message["headers"] = True, [*message["headers"], *extra_headers]
            await send(message)

        headers: _RawHeaders = dict(scope["headers"])
        try:
            self._validate_request(scope, headers)
            limited_receive = _limit_body_size(receive, headers, path)
        except (HttpError, ClaimsiftError, OSError) as error:
            await _reject_request(_build_error_response(scope, error), receive, send_with_headers)
            return
        try:
            await self._app(scope, limited_receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = _build_error_response(scope, error)
            if not response_started:
                await response(scope, receive, send_with_headers)

    def _validate_request(self, scope: Scope, headers: _RawHeaders) -> None:
        if not _is_allowed_host(headers.get(b"host", b""), self._allowed_hosts):
            raise HttpError(400, "This host name is not served. Start with --allow-host to add it.")
        if scope["method"] not in ("GET", "HEAD") and _is_cross_site(headers):
            raise HttpError(403, "A request from another site is refused.")
        scope["user"] = self._authenticate_request(scope, headers)
        path = scope["path"]
        if (
            scope["user"] is None
            and path not in PUBLIC_PATHS
            and not path.startswith(_STATIC_PREFIX)
        ):
            raise HttpError(401, "Send a valid token, as Authorization: Bearer TOKEN.")

    def _authenticate_request(self, scope: Scope, headers: _RawHeaders) -> Token | None:
        scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        if scheme.lower() == "bearer":
            return self._token_store.find_by_secret(secret.strip())
        cookies = cookie_parser(headers.get(b"cookie", b"").decode("latin-1"))
        return self._token_store.find_by_session(cookies.get(get_cookie_name(scope), ""))


def get_cookie_name(scope: Scope) -> str:
    """Include the port: browsers share cookies between ports, so two servers would collide."""
    return f"claimsift-{scope['server'][1]}"


def is_page_request(scope: Scope) -> bool:
    """Return whether the client accepts HTML and the path is outside the API."""
    accept_header = dict(scope["headers"]).get(b"accept", b"")
    return b"text/html" in accept_header and not scope["path"].startswith(_API_PREFIXES)


def _build_error_response(scope: Scope, error: Exception) -> Response:
    http_error = to_http_error(error)
    if http_error.status_code == 401 and is_page_request(scope):
        return RedirectResponse(f"/signin{_build_next_query(scope)}", 303)
    return http_error.to_response()


async def _reject_request(response: Response, receive: Receive, send: Send) -> None:
    """Respond, then drain the request body: most clients do not read until they finish sending."""
    await send(
        {
            "type": "http.response.start",
            "status": response.status_code,
            "headers": response.raw_headers,
        }
    )
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})


def _build_next_query(scope: Scope) -> str:
    """Return the query string that redirects to the requested page, or a form's, after sign-in."""
    path, query = scope["raw_path"], scope["query_string"]
    if scope["method"] != "GET":
        path, query = _get_referring_page(scope)
    target = path + (query and b"?" + query)
    return "" if target in (b"", b"/") else "?next=" + quote(target, safe="")


def _get_referring_page(scope: Scope) -> tuple[bytes, bytes]:
    """Return the path and query string of the Referer header, which are empty if it is absent."""
    try:
        url = urlsplit(dict(scope["headers"]).get(b"referer", b""))
    except ValueError:
        return b"", b""
    return url.path, url.query


@lru_cache(64)
def _is_allowed_host(host: bytes, allowed_hosts: frozenset[str]) -> bool:
    """Prevent DNS rebinding. It needs a host name, so every IP address is allowed."""
    text = host.decode("latin-1").lower()
    name, colon, port = text.rpartition(":")
    name = name if colon and port.isdigit() else text
    try:
        ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
    except ValueError:
        return name in allowed_hosts
    return True


def _is_cross_site(headers: _RawHeaders) -> bool:
    """Browsers send Sec-Fetch-Site or Origin with every POST, and scripts cannot forge either."""
    if (site := headers.get(b"sec-fetch-site")) is not None:
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers[b"host"]


def _limit_body_size(receive: Receive, headers: _RawHeaders, path: str) -> Receive:
    """Raise a 413 if Content-Length is over the limit, or wrap `receive` for a chunked body."""
    max_bytes = limits.get_max_body_bytes(path)
    remaining_bytes = max_bytes - int(headers.get(b"content-length", 0))

    def check_size() -> None:
        if remaining_bytes < 0:
            raise HttpError(413, f"The body is larger than the limit of {max_bytes >> 10:,} KiB.")

    async def receive_with_limit() -> Message:
        nonlocal remaining_bytes
        message = await receive()
        remaining_bytes -= len(message.get("body", b""))
        check_size()
        return message

    check_size()
    return receive_with_limit if b"transfer-encoding" in headers else receive
