"""The API's routes for reference tables."""

from datetime import date
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel

from claimsift.schema.reference_kinds import CareSetting, ReferenceKind
from claimsift.server.api import schemas
from claimsift.server.dependencies import Admin, ReaderDependency, WriteQueueDependency
from claimsift.server.reference_uploads import add_uploaded_tables
from claimsift.workspace import reference_tables

router = APIRouter(responses=schemas.ERROR_RESPONSES)


class ReferenceTable(BaseModel):
    id: int
    kind: ReferenceKind
    name: str
    rows: int
    setting: CareSetting
    effective: date | None
    at: schemas.UtcDatetime
    actor: str
    notes: list[str]


class AddedReferenceTable(ReferenceTable):
    is_new: bool


@router.get("/v1/reference-tables", response_model=list[ReferenceTable])
def list_reference_tables(_: Admin, reader: ReaderDependency) -> Any:
    """List the reference tables, oldest first."""
    return reference_tables.list_reference_tables(reader)


@router.post("/v1/reference-tables", response_model=list[AddedReferenceTable])
async def add_reference_tables(request: Request, user: Admin, writer: WriteQueueDependency) -> Any:
    """Load each `file` of a multipart form with `kind` and optional `setting` and `effective`."""
    return await add_uploaded_tables(request, writer, user.name)


@router.delete("/v1/reference-tables/{id}", response_model=ReferenceTable)
async def remove_reference_table(id: int, user: Admin, writer: WriteQueueDependency) -> Any:
    """Remove a table, and withdraw the hits that depend on it."""
    return await writer.run_job(
        lambda workspace: reference_tables.remove_reference_table(workspace, id, user.name)
    )
