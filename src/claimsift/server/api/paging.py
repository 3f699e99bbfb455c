"""The query parameters and response headers of the API's paged lists."""

from typing import Annotated

from fastapi import Query, Request, Response

from claimsift.server import limits

PageSize = Annotated[int, Query(ge=1, le=limits.MAX_PAGE_SIZE)]
Offset = Annotated[int, Query(ge=0, le=2**53)]


def set_next_link(request: Request, response: Response, **query_parameters: int) -> None:
    url = request.url.include_query_params(**query_parameters)
    response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'


def set_page_headers(
    request: Request, response: Response, total_count: int, next_offset: int
) -> None:
    """Set `X-Total-Count`, and `Link` unless `next_offset` is past the last row."""
    response.headers["X-Total-Count"] = str(total_count)
    if next_offset < total_count:
        set_next_link(request, response, offset=next_offset)
