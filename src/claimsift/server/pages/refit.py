"""The page on which an admin changes the column roles and rebuilds the detector."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response

from claimsift.errors import InputError
from claimsift.io.read import read_frame
from claimsift.records.lookup_table import LookupTable
from claimsift.schema.format_resolution import ParseOptions
from claimsift.schema.role_inference import MAX_COLUMNS
from claimsift.schema.roles import DATE_ORDERS, DECIMAL_MARKS, Role, parse_role
from claimsift.server.dependencies import Admin, WriteQueueDependency
from claimsift.server.pages.files import parse_field_controls
from claimsift.server.pages.rendering import redirect_to
from claimsift.server.pages.request_context import ContextDependency, PageContext
from claimsift.server.pages.template_filters import ROLE_DESCRIPTIONS
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.uploads import read_uploaded_file

router = APIRouter()


@router.get("/refit")
def show_refit(user: Admin, context: ContextDependency) -> Response:
    return _render_form(context)


@router.post("/refit")
async def run_refit(
    request: Request, user: Admin, context: ContextDependency, writer: WriteQueueDependency
) -> Response:
    async with request.form(max_files=1, max_fields=4 * MAX_COLUMNS) as form:
        schema, selected_fields = context.read_model.schema, parse_field_controls(form)
        # An unchanged control is not a choice: that field is inferred again if it was before.
        changed_fields = {
            name: columns
            for name, columns in selected_fields.items()
            if columns != schema.get_fields().get(name)
        }
        try:
            overrides = _parse_changed_roles(form)
            parse_options = ParseOptions(
                _get_choice(form, "dates", DATE_ORDERS), _get_choice(form, "decimal", DECIMAL_MARKS)
            )
            joins = await run_in_threadpool(_read_joins, form, context.reader.directory)
            result = await writer.run_job(
                lambda workspace: refit_workspace(
                    workspace,
                    user.name,
                    role_overrides=overrides,
                    fields=schema.roles.fields | changed_fields if changed_fields else None,
                    joins=joins,
                    add_columns=True,
                    parse_options=parse_options,
                )
            )
        except InputError as error:
            selected = dict(zip(form.getlist("column"), form.getlist("role"), strict=False))
            return _render_form(
                context,
                422,
                error_message=str(error),
                selected_roles=selected,
                selected_fields=selected_fields,
            )
    if not result.record_count:
        return redirect_to("/files")
    context.read_model = await run_in_threadpool(context.services.read_model_cache.get_snapshot)
    return _render_form(context, result=result)


def _render_form(context: PageContext, status_code: int = 200, **variables: Any) -> Response:
    defaults: dict[str, Any] = {
        "result": None,
        "error_message": "",
        "selected_roles": {},
        "selected_fields": {},
    }
    return context.render_page(
        "refit.html",
        status_code=status_code,
        role_descriptions=ROLE_DESCRIPTIONS,
        **(defaults | variables),
    )


def _parse_changed_roles(form: FormData) -> dict[str, Role]:
    """Return the roles that differ from those that the form showed. Only these are choices."""
    fields = [list(map(str, form.getlist(name))) for name in ("column", "initial_role", "role")]
    if len(set(map(len, fields))) > 1:
        raise InputError("The form needs a role for each column. Load the page again.")
    rows = list(zip(*fields, strict=True))
    # New id columns replace all the old ones, so those that remain are named too.
    has_new_id = any(role == Role.ID != initial_role for _, initial_role, role in rows)
    return {
        column: parse_role(role, column)
        for column, initial_role, role in rows
        if role != initial_role or (has_new_id and role == Role.ID)
    }


def _get_choice(form: FormData, name: str, choices: tuple[str, str]) -> str | None:
    return next((choice for choice in choices if form.get(name) == choice), None)


def _read_joins(form: FormData, directory: WorkspaceDirectory) -> list[LookupTable]:
    upload = form.get("join")
    if not (isinstance(upload, UploadFile) and upload.filename):
        return []

    def read_table(path: Path) -> LookupTable:
        return LookupTable(path.name, read_frame(path).frame)

    return [read_uploaded_file(directory, upload.filename, upload.file, read_table)]
