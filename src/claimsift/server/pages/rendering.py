"""The Jinja environment, and helpers for HTML responses, URLs and pagination."""

from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from claimsift.reports.environment import create_environment
from claimsift.schema.fields import FIELDS
from claimsift.server.errors import HttpError
from claimsift.server.pages import messages, template_filters

PAGE_SIZE = 40

TEMPLATES = create_environment(__package__)


def build_url(path: str, **parameters: Any) -> str:
    """Return `path` with a query string of the `parameters` that are not None."""
    query = {name: value for name, value in parameters.items() if value is not None}
    return f"{path}?{urlencode(query)}" if query else path


def redirect_to(url: str) -> Response:
    return RedirectResponse(url, 303)


def get_page_slice(page: int) -> slice:
    """Return the slice of the rows on `page`, which is one-based."""
    return slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE)


def render_template(
    request: Request, template: str, status_code: int = 200, **variables: Any
) -> Response:
    reader = request.app.state.write_queue.reader
    defaults = {
        # An error page must not query the store.
        "get_descriptions": cache(reader.get_code_descriptions),
        "request": request,
        "user": request.user,
        "read_model": None,
        "saved_verdicts": [],
        "format_message": partial(messages.format_page_message, reader),
    }
    return HTMLResponse(TEMPLATES.get_template(template).render(defaults | variables), status_code)


def render_error_page(request: Request, error: HttpError) -> Response:
    response = render_template(request, "error.html", error.status_code, error=error)
    response.headers.update(error.headers or {})
    return response


TEMPLATES.filters |= template_filters.FILTERS
TEMPLATES.globals |= {
    "build_url": build_url,
    "family_labels": template_filters.FAMILY_LABELS,
    "field_specs": FIELDS,
    "model_labels": template_filters.MODEL_LABELS,
    "page_size": PAGE_SIZE,
}
