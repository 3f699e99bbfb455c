"""The admin's page of reference tables."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from claimsift.errors import InputError
from claimsift.schema.reference_kinds import CareSetting, ReferenceKind
from claimsift.server.dependencies import Admin, WriteQueueDependency
from claimsift.server.pages.rendering import redirect_to, render_template
from claimsift.server.pages.request_context import PageServices, ServicesDependency
from claimsift.server.reference_uploads import add_uploaded_tables
from claimsift.workspace import reference_tables
from claimsift.workspace.reader import EmptyWorkspaceError

_KIND_LABELS = {
    ReferenceKind.PTP: "Procedure pairs (NCCI PTP)",
    ReferenceKind.MUE: "Unit limits (NCCI MUE)",
    ReferenceKind.ADD_ON: "Add-on codes (NCCI)",
    ReferenceKind.EXCLUSIONS: "Exclusions (OIG LEIE)",
    ReferenceKind.CODE_DESCRIPTIONS: "Code descriptions",
    ReferenceKind.PROCEDURE_MINUTES: "Procedure minutes",
}

router = APIRouter()


@router.get("/tables")
def show_tables(request: Request, _: Admin, services: ServicesDependency) -> Response:
    return _render_page(request, services)


@router.post("/tables")
async def add_tables(
    request: Request, user: Admin, services: ServicesDependency, writer: WriteQueueDependency
) -> Response:
    try:
        added_tables = await add_uploaded_tables(request, writer, user.name)
    except InputError as error:
        return await run_in_threadpool(_render_page, request, services, 422, problem=str(error))
    return await run_in_threadpool(_render_page, request, services, added_tables=added_tables)


@router.post("/tables/{table_id}/remove")
async def remove_table(table_id: int, user: Admin, writer: WriteQueueDependency) -> Response:
    await writer.run_job(
        lambda workspace: reference_tables.remove_reference_table(workspace, table_id, user.name)
    )
    return redirect_to("/tables")


def _render_page(
    request: Request, services: PageServices, status_code: int = 200, **variables: Any
) -> Response:
    with suppress(EmptyWorkspaceError):
        variables["read_model"] = services.read_model_cache.get_snapshot()
    return render_template(
        request,
        "reference_tables.html",
        status_code,
        tables=reference_tables.list_reference_tables(services.reader),
        describe_scope=reference_tables.describe_scope,
        kind_labels=_KIND_LABELS,
        settings=list(CareSetting),
        **variables,
    )
