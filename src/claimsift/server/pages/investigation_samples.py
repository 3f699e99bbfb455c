"""The pages that draw an investigation's sample and review it, by claim or as a spreadsheet."""

from pathlib import Path
from shutil import copyfileobj
from typing import Literal

import polars as pl
from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.queries.sampled_claims import list_claim_lines
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.server.api.investigation_routes import InvestigationDependency
from claimsift.server.dependencies import WriteQueueDependency
from claimsift.server.errors import HttpError
from claimsift.server.pages.investigations import (
    FormDependency,
    get_text,
    parse_integer,
    render_investigation,
    submit_change,
)
from claimsift.server.pages.rendering import build_url, redirect_to
from claimsift.server.pages.request_context import ContextDependency, PageContext
from claimsift.workspace.investigations import changes, reports, samples, sheets
from claimsift.workspace.investigations.frames import find_changed_claims
from claimsift.workspace.investigations.investigation import Investigation, load_investigation
from claimsift.workspace.uploads import sanitize_file_name
from claimsift.workspace.writer import WorkspaceWriter

router = APIRouter(prefix="/investigations/{number}")


@router.post("/sample")
async def draw_sample(
    context: ContextDependency,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    form: FormDependency,
) -> Response:
    def store_sample(workspace: WorkspaceWriter) -> None:
        method = get_text(form, "method")
        samples.draw_investigation_sample(
            workspace,
            investigation.number,
            context.actor,
            method=method,
            size=parse_integer(form, "size") or parse_integer(form, f"{method}_size"),
            seed=parse_integer(form, "seed"),
            redraw="redraw" in form,
        )

    return await submit_change(context, writer, investigation, form, store_sample)


@router.get("/review")
def show_next_claim(
    _: ContextDependency, investigation: InvestigationDependency, after: int = 0
) -> Response:
    return _redirect_to_next(investigation, after, None)


@router.get("/claims/{unit}")
def show_claim(
    context: ContextDependency,
    investigation: InvestigationDependency,
    unit: int,
    saved: int | None = None,
) -> Response:
    return _render_claim(context, investigation, unit, saved_unit=saved)


@router.post("/claims/{unit}")
async def review_claim(
    context: ContextDependency,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    unit: int,
    form: FormDependency,
) -> Response:
    claim, number = _get_sampled_claim(investigation, unit), investigation.number

    def store_review(workspace: WorkspaceWriter) -> None:
        latest = load_investigation(workspace.reader, number).reviews.get(unit)
        is_unseen = latest and latest.event != parse_integer(form, "seen")
        if latest and is_unseen and latest.actor != context.actor:
            raise InputError(
                f"{latest.actor} has just reviewed this claim. Send yours again to replace that."
            )
        samples.add_reviews(workspace, number, [_parse_review(form, claim)], context.actor)

    error_message = ""
    try:
        await writer.run_job(store_review)
    except InputError as error:
        error_message = str(error)
    investigation = await run_in_threadpool(load_investigation, context.reader, number)
    if error_message:
        return await run_in_threadpool(
            _render_claim, context, investigation, unit, form=form, error_message=error_message
        )
    return _redirect_to_next(investigation, claim["sample_order"], unit)


@router.get("/sample.{suffix}")
def download_sheet(
    context: ContextDependency,
    investigation: InvestigationDependency,
    suffix: Literal["csv", "xlsx"],
) -> Response:
    reader = context.reader
    with open_temporary_directory(".claimsift-", None, reader.directory.registry_path) as directory:
        path = Path(directory, f"sample-{investigation.number}.{suffix}")
        sheets.write_sample_sheet(reader, investigation.number, path, context.actor)
        headers = {"Content-Disposition": f'attachment; filename="{path.name}"'}
        return Response(path.read_bytes(), headers=headers, media_type="application/octet-stream")


@router.post("/reviews")
async def upload_sheet(
    request: Request,
    context: ContextDependency,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
) -> Response:
    number, message, error_message = investigation.number, "", ""
    async with request.form(max_files=1) as form:
        try:
            message = await writer.run_job(
                lambda workspace: _import_upload(workspace, number, form.get("file"), context.actor)
            )
        except InputError as error:
            error_message = str(error)
    investigation = await run_in_threadpool(load_investigation, context.reader, number)
    return await run_in_threadpool(
        render_investigation, context, investigation, message=message, error_message=error_message
    )


def _import_upload(workspace: WorkspaceWriter, number: int, upload: object, actor: str) -> str:
    if not (isinstance(upload, UploadFile) and upload.filename):
        raise InputError("Choose the spreadsheet to upload.")
    registry_path = workspace.directory.registry_path
    with open_temporary_directory(".claimsift-", None, registry_path) as directory:
        path = Path(directory, sanitize_file_name(upload.filename) or "sample")
        with path.open("wb") as file:
            copyfileobj(upload.file, file)
        try:
            result = sheets.import_sample_sheet(workspace, number, path, ReadOptions(), actor)
        except InputError as error:
            raise InputError(str(error).replace(str(path), path.name)) from None
    return result.format_message()


def _parse_review(form: FormData, claim: dict) -> samples.Review:
    verdict, text = get_text(form, "verdict"), get_text(form, "overpayment")
    amount = changes.parse_amount(text, "overpayment") if text else None
    if verdict == "withdraw":
        return samples.Review(claim["unit"], None)
    if verdict == "overpaid":
        if amount not in (None, claim["paid_amount"]):
            raise InputError(f"To record an overpayment of {text}, choose Anomalous.")
        verdict, amount = "anomalous", claim["paid_amount"]
    return samples.Review(claim["unit"], verdict, amount, get_text(form, "note"))


def _get_sampled_claim(investigation: Investigation, unit: int) -> dict:
    if (claim := samples.index_sampled_claims(investigation).get(unit)) is None:
        raise HttpError(404, "That claim is not in the sample.")
    return claim


def _redirect_to_next(investigation: Investigation, after: int, saved_unit: int | None) -> Response:
    """Go to the first undecided claim past the position `after`, or else to the investigation."""
    path = f"/investigations/{investigation.number}"
    # The unsure claims come last.
    for claim in investigation.undecided_claims.sort("verdict", maintain_order=True).to_dicts():
        if claim["sample_order"] > after:
            return redirect_to(build_url(f"{path}/claims/{claim['unit']}", saved=saved_unit))
    return redirect_to(path)


def _render_claim(
    context: PageContext,
    investigation: Investigation,
    unit: int,
    *,
    saved_unit: int | None = None,
    form: FormData | None = None,
    error_message: str = "",
) -> Response:
    claim = _get_sampled_claim(investigation, unit)
    with context.reader.database.begin_read() as connection:
        changed = find_changed_claims(
            connection, investigation.frame.filter(pl.col("unit") == unit)
        )
    return context.render_page(
        "investigation_claim.html",
        status_code=422 if error_message else 200,
        investigation=investigation,
        claim=claim,
        change=next(changed.iter_rows(named=True), None),
        lines=list_claim_lines(
            context.reader, [] if claim["is_deleted"] else claim["record_numbers"]
        ),
        history=[
            (entry, reports.format_entry(entry))
            for entry in investigation.history
            if entry.kind == "review" and entry.item == unit
        ],
        saved_claim=samples.index_sampled_claims(investigation).get(saved_unit or 0),
        form=form or {},
        error_message=error_message,
    )
