"""Loading the reference tables of a multipart form, for both the Tables page and the API."""

from datetime import date
from typing import Any

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from claimsift.schema.reference_kinds import CareSetting, ReferenceKind
from claimsift.server.errors import HttpError
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace import reference_tables

_MAX_FILES = 32


class UploadFields(BaseModel):
    kind: ReferenceKind
    setting: CareSetting | None = None
    effective: date | None = None


async def add_uploaded_tables(
    request: Request, writer: WriteQueue, actor: str
) -> list[dict[str, Any]]:
    """Return the summary of each `file`, with `is_new` and the notes on reading it."""
    # Declared form parameters would make FastAPI read the body before it checks the role.
    async with request.form(max_files=_MAX_FILES) as form:
        try:
            fields = UploadFields.model_validate({k: v for k, v in form.items() if v})
        except ValidationError as error:
            detail = error.errors()[0]
            raise HttpError(
                422, f"The field {detail['loc'][0]} is wrong. {detail['msg']}."
            ) from None
        files = [f for f in form.getlist("file") if isinstance(f, UploadFile) and f.filename]
        if not files:
            raise HttpError(422, "Choose a file first.")
        tables = [
            await run_in_threadpool(
                reference_tables.read_uploaded_table,
                writer.reader,
                fields.kind,
                (file.filename or "", file.file),
                fields.setting,
                fields.effective,
            )
            for file in files
        ]
    added_tables = await writer.run_job(
        lambda workspace: reference_tables.add_reference_tables(workspace, tables, actor)
    )
    return [
        added.summary | {"is_new": added.is_new, "notes": table.notes + added.summary["notes"]}
        for table, added in zip(tables, added_tables, strict=True)
    ]
