"""`POST /v1/records`.

Clients may call it once per record, so it uses no FastAPI dependencies or body validation.
"""

import asyncio

from fastapi import APIRouter, Request, Response

from claimsift.errors import IdConflictError
from claimsift.io.input_file import ReadOptions, parse_column_settings
from claimsift.server import limits
from claimsift.server.api import schemas
from claimsift.server.api.claims_body import READERS_BY_MEDIA_TYPE
from claimsift.server.dependencies import SubmitRoute
from claimsift.server.errors import HttpError
from claimsift.server.ingest_batcher import ARROW_MEDIA_TYPE, MIN_FIT_RECORDS, IngestRequest
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace.record_ids import parse_source_name

_ARROW_CONTENT = {ARROW_MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}
_JSON_CONTENT = {"application/json": {"schema": {"type": "array", "items": {"type": "object"}}}}
_CLAIMS_CONTENT = {name: {"schema": {"type": "string"}} for name in READERS_BY_MEDIA_TYPE}
_IDEMPOTENCY_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string"},
    "description": "Marks a repeated request as a retry, for records without an id.",
}
_QUERY_PARAMETERS = [
    {
        "name": "source",
        "in": "query",
        "schema": {"type": "string"},
        "description": "Where the records come from. Their ids become `SOURCE:ID`.",
    },
    {
        "name": "accept_corrections",
        "in": "query",
        "schema": {"type": "boolean", "default": False},
        "description": "Replace unrelated records that have the same ids, instead of a 409.",
    },
    {
        "name": "read_as",
        "in": "query",
        "schema": {"type": "array", "items": {"type": "string"}},
        "description": "`COLUMN=cents`, `COLUMN=times-100`, or `COLUMN=written` to accept values "
        "that contradict the workspace's.",
    },
    {
        "name": "missing",
        "in": "query",
        "schema": {"type": "array", "items": {"type": "string"}},
        "description": "`COLUMN=TEXT`, where the text stands for a missing value.",
    },
]

router = APIRouter(responses=schemas.ERROR_RESPONSES, route_class=SubmitRoute)


@router.post(
    "/v1/records",
    description="Score and store records in order. On a new workspace, the first request of at "
    f"least {MIN_FIT_RECORDS} records fits the detector. Requires the role `submit`.",
    # For OpenAPI only: FastAPI does not validate a returned `Response`.
    response_model=list[schemas.ScoreResponse],
    responses={200: {"content": _ARROW_CONTENT}},
    openapi_extra={
        "parameters": [_IDEMPOTENCY_KEY_PARAMETER, *_QUERY_PARAMETERS],
        "requestBody": {
            "required": True,
            "content": _JSON_CONTENT | _ARROW_CONTENT | _CLAIMS_CONTENT,
        },
    },
)
async def score_records(request: Request) -> Response:
    actor: str = request.user.name
    write_queue: WriteQueue = request.app.state.write_queue
    # `request.headers` searches a list for each name, and raises internally for an absent one.
    headers: dict[bytes, bytes] = dict(reversed(request.scope["headers"]))
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise HttpError(415, "The body must not have a Content-Encoding. Arrow can be compressed.")
    media_type = (
        headers.get(b"content-type", b"").partition(b";")[0].decode("latin-1").strip().lower()
    )
    accepts_arrow = ARROW_MEDIA_TYPE in headers.get(b"accept", b"").decode("latin-1")
    idempotency_key = headers.get(b"idempotency-key", b"").decode("latin-1") or None
    options = _parse_query(request) if request.scope["query_string"] else (None, False, None)
    body = await _read_body(request, write_queue)
    try:
        response_body = await write_queue.ingest_request(
            IngestRequest(body, actor, idempotency_key, media_type, accepts_arrow, *options)
        )
    except IdConflictError as error:
        raise IdConflictError(error.problem, error.has_stored_conflicts, options[0]) from None
    finally:
        write_queue.buffered_bytes -= len(body)
    return Response(
        response_body, media_type=ARROW_MEDIA_TYPE if accepts_arrow else "application/json"
    )


def _parse_query(request: Request) -> tuple[str | None, bool, ReadOptions | None]:
    """Return the parameters `source`, `accept_corrections`, and `read_as` with `missing`."""
    source_name = request.query_params.get("source")
    accept_corrections = request.query_params.get("accept_corrections", "false").lower()
    if accept_corrections not in ("true", "false", "1", "0"):
        raise HttpError(422, "The parameter accept_corrections must be true or false.")
    column_formats, missing_texts = (
        parse_column_settings(request.query_params.getlist(name), f"The parameter {name}")
        for name in ("read_as", "missing")
    )
    read_options = ReadOptions(column_formats=column_formats, missing_texts=missing_texts)
    return (
        None if source_name is None else parse_source_name(source_name),
        accept_corrections in ("true", "1"),
        read_options if column_formats or missing_texts else None,
    )


async def _read_body(request: Request, write_queue: WriteQueue) -> bytes:
    """Read the body. Its size is added to `write_queue.buffered_bytes` unless this raises."""
    chunks: list[bytes] = []

    async def receive_chunk() -> bool:
        """Buffer the next chunk, and return whether another follows."""
        message = await request.receive()
        if message["type"] == "http.disconnect":
            # Unhandled, a disconnect would count as a 500 in the request metrics.
            raise HttpError(400, "The client disconnected before the end of the body.")
        chunks.append(chunk := message.get("body", b""))
        write_queue.buffered_bytes += len(chunk)
        if write_queue.buffered_bytes > limits.MAX_BUFFERED_BYTES:
            raise HttpError(429, "Too many records are waiting. Send these again shortly.")
        return message.get("more_body", False)

    try:
        # A small body arrives in one chunk, which saves scheduling a timer.
        if await receive_chunk():
            async with asyncio.timeout(limits.BODY_TIMEOUT_SECONDS):
                while await receive_chunk():
                    pass
        return b"".join(chunks)
    except BaseException as error:
        write_queue.buffered_bytes -= sum(map(len, chunks))
        if isinstance(error, TimeoutError):
            message = f"The body took over {limits.BODY_TIMEOUT_SECONDS} s to come."
            raise HttpError(408, message) from None
        raise
