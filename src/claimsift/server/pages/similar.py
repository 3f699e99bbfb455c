"""The page of the records that are similar to one record, and opening cases on them."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from claimsift.queries.case_rows import CaseRow, get_case_rows
from claimsift.server.dependencies import WriteQueueDependency
from claimsift.server.errors import HttpError
from claimsift.server.pages.rendering import get_page_slice, redirect_to
from claimsift.server.pages.request_context import ContextDependency, PageContext, PageNumber
from claimsift.workspace.rescoring.similar_records import SimilarRecords, find_similar_records

router = APIRouter()

_RecordNumber = Annotated[int, Path(ge=0)]


@router.get("/cases/{number}/similar")
def show_similar_records(
    context: ContextDependency,
    number: _RecordNumber,
    page: PageNumber = 1,
    opened_count: Annotated[int | None, Query(alias="opened", ge=0, lt=2**62)] = None,
) -> Response:
    row, similar = _find_similar(context, number)
    numbers = similar.record_numbers[get_page_slice(page)]
    return context.render_page(
        "similar.html",
        row=row,
        similar=similar,
        rows=get_case_rows(context.reader, context.read_model, numbers),
        page=page,
        opened_count=opened_count,
    )


@router.post("/cases/{number}/similar")
async def open_similar_records(
    context: ContextDependency, writer: WriteQueueDependency, number: _RecordNumber
) -> Response:
    _, similar = await run_in_threadpool(_find_similar, context, number)
    report = await writer.apply_rescore(similar.plan.with_actor(context.actor))
    opened_count = len(report.opened_ids)
    return redirect_to(context.build_url(f"/cases/{number}/similar", opened=opened_count))


def _find_similar(context: PageContext, number: int) -> tuple[CaseRow, SimilarRecords]:
    if not context.read_model.has_current_record(number):
        raise HttpError(404, "No such record is stored, or a correction has replaced it.")
    [row] = get_case_rows(context.reader, context.read_model, [number])
    return row, find_similar_records(context.reader, row.id)
