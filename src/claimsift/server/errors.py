"""HTTP errors, and the mapping from exceptions to status codes."""

import logging
import traceback
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from claimsift.errors import ClaimsiftError, IdConflictError, InputError, PermissionDeniedError
from claimsift.schema.column_names import quote_text
from claimsift.workspace.reader import EmptyWorkspaceError

logger = logging.getLogger("claimsift")

INTERNAL_ERROR_MESSAGE = "The server failed. Its log says where."

_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}


class HttpError(HTTPException):
    """An error response. `location` has the `record` index and `field` name of invalid input."""

    def __init__(self, status_code: int, message: str, **location: Any) -> None:
        super().__init__(status_code, message, _HEADERS_BY_STATUS.get(status_code))
        self.location = location

    def to_response(self) -> Response:
        content = {"detail": self.detail, **self.location}
        return JSONResponse(content, self.status_code, self.headers)


def make_field_error(record_index: int, field: str, problem: str) -> HttpError:
    """Return a 422. `problem` completes a sentence whose subject is the field's name."""
    message = f"Record {record_index}: {quote_text(field)} {problem}."
    return HttpError(422, message, record=record_index, field=field)


def make_limit_error(unit: str, limit: int) -> HttpError:
    """Return a 413 for a body that exceeds `limit`. `unit` is a plural, such as "records"."""
    return HttpError(
        413, f"The body has more than the limit of {limit:,} {unit}. Send it in parts."
    )


def is_outage(error: BaseException) -> bool:
    """Return whether `error` is a failure of the store or its disk, rather than of the request."""
    client_errors = InputError | EmptyWorkspaceError
    return isinstance(error, ClaimsiftError | OSError) and not isinstance(error, client_errors)


def to_http_error(error: BaseException) -> HttpError:
    """Map any exception to an `HttpError`, logging outages and unexpected exceptions."""
    if isinstance(error, HttpError):
        return error
    if isinstance(error, HTTPException):
        http_error = HttpError(error.status_code, error.detail)
        http_error.headers = error.headers or http_error.headers
        return http_error
    if isinstance(error, IdConflictError):
        return HttpError(409, error.format_message("?source=NAME", "?accept_corrections=true"))
    if isinstance(error, InputError):
        return HttpError(403 if isinstance(error, PermissionDeniedError) else 422, str(error))
    if isinstance(error, EmptyWorkspaceError):
        return HttpError(409, "The workspace has no records yet. Upload a file, or post records.")
    log_failure(error)
    if is_outage(error):
        return HttpError(503, "The store cannot be used just now. It is safe to send this again.")
    return HttpError(500, INTERNAL_ERROR_MESSAGE)


def log_failure(error: BaseException) -> None:
    if is_outage(error):
        logger.error("%s", error)
    else:
        # The message is omitted because it may quote a record's values.
        stack_trace = "".join(traceback.format_tb(error.__traceback__))
        logger.error("%s\n%s", type(error).__name__, stack_trace)
