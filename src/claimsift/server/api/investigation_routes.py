"""The API's routes for investigations."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Body, Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from claimsift.auth.tokens import ADMIN
from claimsift.reports.packet import build_packet, format_packet_stem
from claimsift.sampling.design import DEFAULT_ERROR_RATE, DEFAULT_PRECISION
from claimsift.server import limits
from claimsift.server.api import investigation_schemas as schemas
from claimsift.server.api.json_body import JsonRoute
from claimsift.server.api.paging import Offset, PageSize, set_page_headers
from claimsift.server.api.schemas import ERROR_RESPONSES
from claimsift.server.dependencies import ReaderDependency, Reviewer, WriteQueueDependency
from claimsift.server.errors import HttpError
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace.investigations import changes, reports, samples
from claimsift.workspace.investigations.investigation import (
    Investigation,
    InvestigationNotFoundError,
    load_investigation,
    load_investigations,
)
from claimsift.workspace.investigations.selection import ClaimSelection
from claimsift.workspace.writer import WorkspaceWriter

router = APIRouter(prefix="/v1/investigations", responses=ERROR_RESPONSES, route_class=JsonRoute)


def _load_investigation(_: Reviewer, reader: ReaderDependency, number: int) -> Investigation:
    try:
        return load_investigation(reader, number)
    except InvestigationNotFoundError as error:
        raise HttpError(404, str(error)) from None


InvestigationDependency = Annotated[Investigation, Depends(_load_investigation)]


@router.get("", response_model=list[schemas.Summary])
def list_investigations(_: Reviewer, reader: ReaderDependency) -> Any:
    return list(map(reports.summarize_investigation, load_investigations(reader)))


@router.post("", response_model=schemas.Report, status_code=201)
async def create_investigation(
    user: Reviewer, writer: WriteQueueDependency, body: schemas.CreationRequest
) -> Any:
    """Freeze the paid claims of at most one of `finding`, `rule` and `like`, and of the filters."""
    source, period = (body.finding, body.rule, body.like), (body.since, body.until)
    selection = ClaimSelection(*source, body.providers, body.codes, *period, body.where)
    details = body.model_dump(include={"name", "owner", "allegation", "scheme"})
    return await _run_change(
        writer,
        partial(changes.create_investigation, selection=selection, actor=user.name, **details),
    )


@router.get("/{number}", response_model=schemas.Report)
def get_investigation(reader: ReaderDependency, investigation: InvestigationDependency) -> Any:
    return reports.describe_investigation(reader, investigation)


@router.patch("/{number}", response_model=schemas.Report)
async def update_investigation(
    user: Reviewer,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    body: schemas.UpdateRequest,
) -> Any:
    """Set the fields that are given, and add `note`."""
    arguments = {"number": investigation.number, "actor": user.name, **body.model_dump()}
    update = partial(changes.update_investigation, is_admin=user.has_role(ADMIN), **arguments)
    return await _run_change(writer, update)


@router.get("/{number}/claims", response_model=list[schemas.Claim])
def list_claims(
    request: Request,
    response: Response,
    investigation: InvestigationDependency,
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Return a page of the frame, with the headers of `/v1/cases`."""
    return _get_page(request, response, investigation.frame, limit, offset)


@router.get("/{number}/sample-size", response_model=schemas.SampleSizes)
def suggest_sample_sizes(
    investigation: InvestigationDependency,
    precision: float = DEFAULT_PRECISION,
    error_rate: float = DEFAULT_ERROR_RATE,
) -> Any:
    return reports.suggest_sample_sizes(investigation, precision, error_rate)


@router.post("/{number}/sample", response_model=schemas.Report)
async def draw_sample(
    user: Reviewer,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    body: schemas.SampleRequest,
) -> Any:
    arguments = {"number": investigation.number, "actor": user.name, **body.model_dump()}
    return await _run_change(writer, partial(samples.draw_investigation_sample, **arguments))


@router.get("/{number}/sample", response_model=list[schemas.SampledClaim])
def list_sampled_claims(
    request: Request,
    response: Response,
    investigation: InvestigationDependency,
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Return a page of the sampled claims with their reviews, in the order drawn."""
    return _get_page(request, response, investigation.sample, limit, offset)


@router.post("/{number}/reviews", response_model=schemas.Summary)
async def add_reviews(
    user: Reviewer,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    body: Annotated[list[schemas.ReviewRequest], Body(max_length=limits.MAX_VERDICTS)],
) -> Any:
    """Store decisions on sampled claims. All are stored, or none."""
    reviews = [samples.Review(**item.model_dump()) for item in body]
    await writer.run_job(
        lambda workspace: samples.add_reviews(workspace, investigation.number, reviews, user.name)
    )
    changed = await run_in_threadpool(load_investigation, writer.reader, investigation.number)
    return reports.summarize_investigation(changed)


@router.get("/{number}/estimate", response_model=schemas.EstimateReport)
def get_estimate(reader: ReaderDependency, investigation: InvestigationDependency) -> Any:
    """Return the estimate, or a 422 that names the undecided claims."""
    return reports.report_estimate(reader, investigation)


@router.get(
    "/{number}/packet",
    response_class=Response,
    responses={200: {"content": {"application/zip": {}}}},
)
def export_packet(
    user: Reviewer, reader: ReaderDependency, investigation: InvestigationDependency
) -> Response:
    """Return a zip of the HTML report and its workbook."""
    stem = format_packet_stem(investigation.number)
    content = build_packet(reader, investigation.number, user.name, stem).to_zip()
    headers = {"Content-Disposition": f'attachment; filename="{stem}.zip"'}
    return Response(content, headers=headers, media_type="application/zip")


@router.post("/{number}/recoveries", response_model=schemas.Report)
async def record_recovery(
    user: Reviewer,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    body: schemas.RecoveryRequest,
) -> Any:
    return await _run_change(
        writer,
        lambda workspace: changes.record_recovery(
            workspace,
            investigation.number,
            body.amount,
            user.name,
            recovered_on=body.date,
            note=body.note,
            corrected_number=body.corrects,
        ),
    )


async def _run_change(
    writer: WriteQueue, change: Callable[[WorkspaceWriter], Investigation]
) -> Any:
    changed = await writer.run_job(change)
    return await run_in_threadpool(reports.describe_investigation, writer.reader, changed)


def _get_page(
    request: Request, response: Response, claims: pl.DataFrame, limit: int, offset: int
) -> list[dict[str, Any]]:
    set_page_headers(request, response, len(claims), offset + limit)
    return claims[offset : offset + limit].to_dicts()
