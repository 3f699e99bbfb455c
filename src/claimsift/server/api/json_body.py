"""Parsing JSON request bodies, with limits on their size and nesting."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.datastructures import Headers

from claimsift.io.formats.jsonl import MAX_NESTING, get_nesting_depth
from claimsift.io.input_file import MAX_CELL_CHARACTERS
from claimsift.records.dataframe_adapters import format_cell
from claimsift.schema.column_names import check_name_lengths
from claimsift.server import limits
from claimsift.server.errors import HttpError, make_field_error, make_limit_error

_MAX_CONTAINERS = 10 * limits.MAX_RECORDS


def _parse_json(body: bytes) -> tuple[Any, int]:
    """Return the parsed value, and an upper bound on its number of lists and objects."""
    # An empty container is two bytes of JSON, but about a hundred bytes once parsed.
    bracket_count = body.count(b"{") + body.count(b"[")
    if bracket_count > _MAX_CONTAINERS:
        raise make_limit_error("lists and objects", _MAX_CONTAINERS)
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys"), bracket_count
    except ValueError as error:
        if "recursion limit" in str(error):
            raise HttpError(422, f"The body nests more than the limit of {MAX_NESTING}.") from None
        raise HttpError(422, f"The body is not JSON in UTF-8: {error}.") from None


class JsonRoute(APIRoute):
    """A route that parses its body as JSON whatever the Content-Type; curl's default is a form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        default_handler = super().get_route_handler()

        async def handle_as_json(request: Request) -> Response:
            return await default_handler(_JsonRequest(request.scope, request.receive))

        return handle_as_json


class _JsonRequest(Request):
    @property
    def headers(self) -> Headers:
        return Headers(raw=[(b"content-type", b"application/json"), *self.scope["headers"]])

    async def json(self) -> Any:
        return _parse_json(await self.body())[0]


def read_json(body: bytes) -> tuple[list[dict[str, Any]], bool]:
    """Return the records in `body`, and whether any field may contain a list or an object."""
    rows, bracket_count = _parse_json(body)
    if not isinstance(rows, list):
        raise HttpError(422, "The body must be a list of records, even for one: [{...}].")
    if len(rows) > limits.MAX_RECORDS:
        raise make_limit_error("records", limits.MAX_RECORDS)
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise HttpError(422, f"Record {index} is not an object of its fields.", record=index)
    check_name_lengths(rows[0] if len(rows) == 1 else set().union(*rows))
    may_be_nested = bracket_count > len(rows) + 1
    # An oversized string either contains escaped quotes or is a long run of bytes without a quote.
    if may_be_nested or (
        len(body) > MAX_CELL_CHARACTERS and (b'\\"' in body or _has_long_run_without_quotes(body))
    ):
        _check_value_sizes(rows, may_be_nested)
    return rows, may_be_nested


def _has_long_run_without_quotes(body: bytes) -> bool:
    window_size = MAX_CELL_CHARACTERS // 2
    starts = range(0, len(body) - window_size, window_size)
    return any(body.find(b'"', start, start + window_size) < 0 for start in starts)


def _check_value_sizes(rows: list[dict[str, Any]], may_be_nested: bool) -> None:
    checked_types = (str, list, dict) if may_be_nested else (str,)
    for index, row in enumerate(rows):
        for name, value in row.items():
            if type(value) in checked_types:
                if type(value) is not str:
                    if get_nesting_depth(value) >= MAX_NESTING:
                        problem = f"nests more than the limit of {MAX_NESTING}"
                        raise make_field_error(index, name, problem)
                    value = format_cell(value)
                if len(value) > MAX_CELL_CHARACTERS:
                    problem = f"is longer than the limit of {MAX_CELL_CHARACTERS:,} characters"
                    raise make_field_error(index, name, problem)
