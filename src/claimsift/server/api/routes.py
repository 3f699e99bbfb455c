"""The API's routes, except `POST /v1/records`.

Handler docstrings are the OpenAPI descriptions. A route's `name` determines its operation id, which
generated clients depend on.
"""

from datetime import date
from pathlib import PurePath
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Body, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from claimsift.auth.tokens import REVIEW
from claimsift.errors import InputError
from claimsift.queries import case_queue
from claimsift.queries.case_rows import get_case_results, get_record_ids
from claimsift.queries.claim_detail import describe_claim_lines
from claimsift.queries.money_metrics import compute_money_metrics
from claimsift.queries.profile_detail import sort_finding_lines
from claimsift.records.table_parsing import to_records
from claimsift.schema.column_names import quote_text
from claimsift.server import limits
from claimsift.server.api import schemas
from claimsift.server.api.json_body import JsonRoute
from claimsift.server.api.paging import Offset, PageSize, set_next_link, set_page_headers
from claimsift.server.dependencies import (
    CURRENT_STATUS,
    Admin,
    AnyUser,
    ReaderDependency,
    Reviewer,
    WriteQueueDependency,
)
from claimsift.server.errors import HttpError, make_field_error
from claimsift.server.pages.request_context import ServicesDependency
from claimsift.store import audit_log, batches, cases, events, schema
from claimsift.store.database import StoreError
from claimsift.workspace import transfer_log
from claimsift.workspace.finding_cases import describe_finding_as_record, find_finding
from claimsift.workspace.reader import EmptyWorkspaceError
from claimsift.workspace.reason_text import render_result_reasons
from claimsift.workspace.removal import erasure, retention
from claimsift.workspace.rule_hits.results import RecordHits
from claimsift.workspace.verdicts import UnknownIdError, Verdict, validate_details

router = APIRouter(responses=schemas.ERROR_RESPONSES, route_class=JsonRoute)


@router.get("/healthz", name="health", openapi_extra={"security": []})
def check_health(write_queue: WriteQueueDependency) -> dict[str, str]:
    """Return 200 if the store can be read and written, and 503 otherwise."""
    try:
        with write_queue.reader.database.begin_read() as connection:
            events.get_last_event_number(connection)
    except StoreError:
        raise HttpError(503, "The store cannot be read.") from None
    if write_queue.reader.database.has_outage:
        raise HttpError(503, "The store cannot be written.")
    return {"status": "ok"}


@router.get("/metrics", name="metrics", response_class=Response)
def get_metrics(_: AnyUser, write_queue: WriteQueueDependency) -> Response:
    """Return the metrics in Prometheus text format."""
    return Response(
        generate_latest(write_queue.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4
    )


@router.get("/openapi.json", include_in_schema=False)
def get_openapi_schema(request: Request, _: AnyUser) -> dict[str, Any]:
    return request.app.openapi()


@router.get("/v1/status", name="status", dependencies=[CURRENT_STATUS])
def get_status(user: AnyUser, reader: ReaderDependency) -> dict[str, Any]:
    """Return counts, column roles and model status. The role `submit` gets no paths or groups."""
    try:
        status = reader.get_status()
    except EmptyWorkspaceError:
        return {"records": 0, "flagged": 0, "cases": dict.fromkeys(("open", *cases.VERDICTS), 0)}
    if user.has_role(REVIEW):
        status["money"] = compute_money_metrics(reader)
    else:
        del status["workspace"], status["database"]
        status["files"] = [file | {"name": PurePath(file["name"]).name} for file in status["files"]]
        status["joins"] = [PurePath(path).name for path in status["joins"]]
        # Group descriptions quote the values of records.
        detector_items = status["detector"].items()
        status["detector"] = {
            name: value for name, value in detector_items if not isinstance(value, list)
        }
    return status


@router.get("/v1/cases", response_model=list[schemas.CaseResponse])
def list_cases(
    request: Request,
    response: Response,
    _: Reviewer,
    services: ServicesDependency,
    verdict: Literal["open", "anomalous", "normal", "unsure", "any"] = "open",
    order: Literal["priority", "expected_loss", "amount", "received"] = "priority",
    search: str = "",
    signal: str = "",
    min_amount: Annotated[float | None, Query(allow_inf_nan=False)] = None,
    since: date | None = None,
    until: date | None = None,
    column: str = "",
    value: str = "",
    rule: str = "",
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Return a page of cases. `Link` has the next page's URL, and `X-Total-Count` the total.

    The filters are those of the queue page.
    """
    filters = case_queue.CaseFilter(
        state="all" if verdict == "any" else verdict,
        order="score" if order == "priority" else order,
        search=search.strip(),
        family=signal,
        min_amount=min_amount,
        since=since,
        until=until,
        entity_column=column,
        entity_value=value,
        rule=rule,
    )
    try:
        read_model = services.read_model_cache.get_snapshot()
    except EmptyWorkspaceError:
        response.headers["X-Total-Count"] = "0"
        return []
    listed = case_queue.list_cases(
        services.reader, read_model, filters, slice(offset, offset + limit)
    )
    set_page_headers(request, response, len(listed.matches), offset + limit)
    return get_case_results(services.reader, listed.subject_numbers)


@router.get("/v1/findings/{id}/lines", response_model=list[schemas.FindingLine])
def list_finding_lines(
    id: str,
    request: Request,
    response: Response,
    _: Reviewer,
    services: ServicesDependency,
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Return a page of the lines behind a finding, by date, with the headers of `/v1/cases`."""
    reader = services.reader
    if (stored := find_finding(reader, id)) is None:
        raise HttpError(404, f"No finding has the id {quote_text(id)}.")
    read_model = services.read_model_cache.get_snapshot()
    all_numbers = sort_finding_lines(read_model, stored)
    set_page_headers(request, response, len(all_numbers), offset + limit)
    if not len(numbers := all_numbers[offset : offset + limit]):
        return []
    records = reader.get_records(numbers)
    ids = get_record_ids(reader, read_model, records, numbers)
    return [
        {"id": record_id, "is_folded": number in read_model.folded_cases, "record": record}
        for number, record_id, record in zip(numbers.tolist(), ids, records.to_dicts(), strict=True)
    ]


@router.post("/v1/verdicts", name="give_verdicts", response_model=list[schemas.VerdictResponse])
async def add_verdicts(
    user: Reviewer,
    write_queue: WriteQueueDependency,
    verdicts: Annotated[list[schemas.VerdictRequest], Body(max_length=limits.MAX_VERDICTS)],
) -> Any:
    """Store verdicts on records or findings, and learn from them. All are stored, or none."""
    submitted = [Verdict(**dict(item)) for item in verdicts]
    for row, verdict in enumerate(submitted):
        try:
            validate_details(verdict)
        except InputError as error:
            raise HttpError(422, str(error), record=row) from error
    try:
        await write_queue.add_verdicts(submitted, user.name)
    except UnknownIdError as error:
        problem = f"is {quote_text(error.subject_id)}, which no record has"
        raise make_field_error(error.index, "id", problem) from None
    return verdicts


@router.get("/v1/records/{id:path}", response_model=schemas.RecordResponse)
def read_record(id: str, _: Reviewer, reader: ReaderDependency) -> Any:
    """Return every version of a record, with the model that scored it, its verdicts and its claim.

    A finding has one version, whose `record` holds its id and its provider or member.
    """
    record_number = reader.search_number(id)
    if record_number < 0:
        if described := describe_finding_as_record(reader, id):
            return described
        raise HttpError(404, f"No record has the id {quote_text(id)}.")
    version_numbers = reader.get_versions(record_number)
    with reader.database.begin_read() as connection:
        frames = batches.fetch_records(
            connection, np.array(version_numbers), ("results", "records")
        )
        hits = RecordHits.read(connection, version_numbers)
    results = hits.apply_to_frame(
        render_result_reasons(frames["results"], reader.get_code_descriptions()),
        np.array(version_numbers),
    )
    rows = zip(version_numbers, results.to_dicts(), frames["records"].to_dicts(), strict=True)
    versions = [{"number": number, **result, "record": record} for number, result, record in rows]
    [stored_id] = to_records(frames["records"][-1], reader.get_roles()).get_ids()
    return {
        "id": stored_id or id,
        "versions": versions,
        "verdicts": reader.get_verdict_history(record_number),
        "claim_lines": describe_claim_lines(reader, record_number),
    }


@router.get("/v1/audit", name="audit_trail", response_model=list[schemas.AuditEvent])
def list_audit_events(
    request: Request,
    response: Response,
    _: Admin,
    reader: ReaderDependency,
    after: Offset = 0,
    limit: PageSize = 100,
) -> Any:
    """Return the events that changed the detector, other than new records, oldest first."""
    with reader.database.begin_read() as connection:
        rows = events.list_events(connection, after, limit)
        events_by_number: dict[int, Any] = {row["event"]: row | {"verdicts": []} for row in rows}
        last_event = max(events_by_number, default=after)
        for entry in cases.read_verdicts(
            connection, schema.verdicts.c.event.between(after + 1, last_event)
        ):
            events_by_number[entry["event"]]["verdicts"].append(entry)
        for event in events_by_number.values():
            if event["kind"] == audit_log.REOPENING_EVENT:
                event["verdicts"] = audit_log.list_removed_verdicts(connection, event)
                event["detail"] = {outcome: len(keys) for outcome, keys in event["detail"].items()}
        if last_event < events.get_last_event_number(connection):
            set_next_link(request, response, after=last_event)
    return list(events_by_number.values())


@router.get("/v1/audit/transfers", response_model=list[schemas.Transfer])
def list_transfers(
    request: Request,
    response: Response,
    _: Admin,
    reader: ReaderDependency,
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Return the files and joined tables received and the exports taken, oldest first."""
    transfers = transfer_log.list_transfers(reader)
    if offset + limit < len(transfers):
        set_next_link(request, response, offset=offset + limit)
    return transfers[offset : offset + limit]


@router.post("/v1/erasures", name="erase", response_model=schemas.ErasureResponse)
async def erase_records(
    user: Admin,
    write_queue: WriteQueueDependency,
    services: ServicesDependency,
    body: schemas.ErasureRequest,
) -> Any:
    """Permanently erase a member's records and refit the models. Scoring waits meanwhile."""
    try:
        erased = await write_queue.run_job(
            lambda workspace: erasure.erase_records(workspace, body.column, body.values, user.name)
        )
    finally:
        services.forget_deleted_uploads()
    return {"records": erased.record_count, "joined_rows": erased.joined_row_count}


@router.put("/v1/retention")
async def set_retention(
    user: Admin, write_queue: WriteQueueDependency, body: schemas.RetentionRequest
) -> dict[str, int]:
    """Delete records this many days after they were received, starting now."""
    deleted_count = await write_queue.run_job(
        lambda workspace: retention.set_retention_days(workspace, body.days, user.name)
    )
    return {"deleted": deleted_count}
