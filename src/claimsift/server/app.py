"""The ASGI application: the API and the pages, wrapped in the security and metrics middleware."""

from collections.abc import Callable, Collection
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from claimsift.auth.tokens import TokenStore
from claimsift.errors import ClaimsiftError
from claimsift.server import sessions
from claimsift.server.api import (
    entity_routes,
    investigation_routes,
    records_route,
    reference_routes,
    rescore_routes,
    routes,
    rule_routes,
)
from claimsift.server.dependencies import CURRENT_RANKING, SubmitRoute, get_route_roles
from claimsift.server.errors import INTERNAL_ERROR_MESSAGE, HttpError, to_http_error
from claimsift.server.pages.router import mount_pages
from claimsift.server.security_middleware import SecurityMiddleware, is_page_request
from claimsift.server.write_queue import WriteQueue


def create_app(write_queue: WriteQueue, allowed_hosts: Collection[str] = ()) -> ASGIApp:
    """Build the application. It serves `allowed_hosts`, localhost and any IP address."""
    app = build_unsecured_app(write_queue)
    secured_app = SecurityMiddleware(
        _add_records_shortcut(app), app.state.token_store, allowed_hosts
    )
    return write_queue.metrics.instrument_app(secured_app)


def build_unsecured_app(write_queue: WriteQueue) -> FastAPI:
    """Build the routes, which rely on `SecurityMiddleware` to authenticate each request."""
    # FastAPI's documentation pages are disabled because they load scripts from other sites.
    app = FastAPI(
        title="claimsift",
        version=version("claimsift"),
        openapi_url=None,
        dependencies=[CURRENT_RANKING],
        lifespan=lambda _: write_queue.run_worker(),
        # A trace would record URLs, which can contain a member's id or a token.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.openapi = partial(_build_openapi_schema, app.openapi)  # type: ignore[method-assign]
    app.state.write_queue = write_queue
    app.state.token_store = TokenStore(write_queue.reader.directory)
    for error_type in (HTTPException, RequestValidationError, ClaimsiftError, OSError):
        app.add_exception_handler(error_type, _handle_error)
    # Starlette re-raises these after responding, and `SecurityMiddleware` logs them.
    app.add_exception_handler(
        Exception, lambda *_: HttpError(500, INTERNAL_ERROR_MESSAGE).to_response()
    )
    app.include_router(records_route.router)
    app.include_router(routes.router)
    app.include_router(entity_routes.router)
    app.include_router(reference_routes.router)
    app.include_router(investigation_routes.router)
    app.include_router(rule_routes.router)
    app.include_router(rescore_routes.router)
    app.include_router(sessions.router)
    mount_pages(app, write_queue.reader)
    app.state.route_roles = get_route_roles(app.routes)
    return app


def _add_records_shortcut(app: FastAPI) -> ASGIApp:
    """Call `POST /v1/records` without FastAPI's middleware and router, which cost more than it.

    `SecurityMiddleware` converts its exceptions to the same responses as `_handle_error`.
    """
    [route] = records_route.router.routes
    assert isinstance(route, SubmitRoute)
    handle_request = route.get_route_handler()

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == route.path and scope["method"] == "POST":
            scope["app"], scope["route"] = app, route
            response = await handle_request(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch_request


def _build_openapi_schema(build_default_schema: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Add the bearer scheme, which FastAPI cannot infer because middleware checks the tokens."""
    schema = build_default_schema()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return schema | {"security": [{"token": []}]}


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = _convert_validation_error(error.errors()[0])
    http_error = to_http_error(error)
    if is_page_request(request.scope):
        return request.app.state.render_error_page(request, http_error)
    return http_error.to_response()


def _convert_validation_error(details: dict[str, Any]) -> HttpError:
    """Convert one Pydantic error to the format of the other 422s, omitting the input value."""
    _, *path = details["loc"]
    location: dict[str, Any] = {}
    if path and isinstance(path[0], int):
        location["record"] = path[0]
    if field_names := [segment for segment in path if isinstance(segment, str)]:
        location["field"] = field_names[-1]
    location_text = ", ".join(f"{key} {value!r}" for key, value in location.items()) or "the body"
    return HttpError(422, f"In {location_text}: {details['msg']}.", **location)
