"""The files page: upload, confirmation of the roles or verdicts, scan, and export."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, BackgroundTasks, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response

from claimsift.errors import ClaimsiftError, IdConflictError, InputError
from claimsift.io.input_file import ReadOptions, parse_column_settings
from claimsift.queries.case_queue import list_all_matches
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.schema.fields import FIELDS, FieldColumns, split_columns
from claimsift.schema.role_inference import MAX_COLUMNS
from claimsift.server.dependencies import Admin, Reviewer, WriteQueueDependency
from claimsift.server.errors import HttpError, to_http_error
from claimsift.server.pages.rendering import redirect_to, render_template
from claimsift.server.pages.request_context import (
    ContextDependency,
    PageServices,
    ServicesDependency,
)
from claimsift.server.pages.template_filters import ROLE_DESCRIPTIONS
from claimsift.server.write_queue import WriteQueue
from claimsift.store import submissions
from claimsift.workspace.export import export_table
from claimsift.workspace.reader import EmptyWorkspaceError
from claimsift.workspace.uploads import Upload

# A role for each column, and the settings.
_MAX_FORM_FIELDS = MAX_COLUMNS + 100

router = APIRouter()


@router.get("/files")
def show_files(request: Request, user: Reviewer, services: ServicesDependency) -> Response:
    try:
        read_model = services.read_model_cache.get_snapshot()
    except EmptyWorkspaceError:
        read_model = None
    upload = services.uploads_by_user.get(user.name)
    if upload and upload.is_waiting:
        return render_template(
            request,
            "confirm_verdicts.html" if upload.verdict_comparison else "confirm.html",
            read_model=read_model,
            upload=upload,
            role_descriptions=ROLE_DESCRIPTIONS,
        )
    if upload and upload.is_running:
        return render_template(request, "scanning.html", read_model=read_model, upload=upload)
    with services.reader.database.begin_read() as connection:
        files = submissions.list_submitted_files(connection)
    return render_template(
        request, "files.html", read_model=read_model, upload=upload, files=files[::-1]
    )


@router.post("/upload")
async def receive_upload(request: Request, user: Admin, services: ServicesDependency) -> Response:
    # Declared form parameters would make FastAPI read the body before it checks the role.
    async with request.form(max_files=2) as form:
        records_file, join_file = (_get_uploaded_file(form, name) for name in ("file", "join"))
        if records_file is None:
            raise HttpError(422, "Choose a file first.")
        _delete_upload(services, user.name)
        services.uploads_by_user[user.name] = await run_in_threadpool(
            Upload,
            services.reader,
            (records_file.filename or "", records_file.file),
            (join_file.filename or "", join_file.file) if join_file else None,
        )
    return redirect_to("/files")


@router.post("/upload/read")
async def reload_preview(request: Request, user: Admin, services: ServicesDependency) -> Response:
    form = await request.form(max_fields=_MAX_FORM_FIELDS)
    upload = _get_pending_upload(services, user.name, form)
    _apply_choices(upload, form)
    await run_in_threadpool(upload.load_preview, *_parse_read_options(upload, form))
    return redirect_to("/files")


@router.post("/upload/scan")
async def confirm_upload(
    request: Request,
    user: Admin,
    services: ServicesDependency,
    writer: WriteQueueDependency,
    background_tasks: BackgroundTasks,
) -> Response:
    form = await request.form(max_fields=_MAX_FORM_FIELDS)
    upload = _get_pending_upload(services, user.name, form)
    _apply_choices(upload, form)
    read_options = _parse_read_options(upload, form)
    if read_options != (upload.options, upload.lookup_sheet):
        # Only what the user has previewed is scanned.
        await run_in_threadpool(upload.load_preview, *read_options)
        upload.notes.insert(0, "The file was read again with the new settings. Check it once more.")
    elif upload.start_scan():
        background_tasks.add_task(_scan_upload, upload, writer, user.name)
    return redirect_to("/files")


@router.post("/upload/verdicts")
async def save_uploaded_verdicts(
    request: Request, user: Admin, services: ServicesDependency, writer: WriteQueueDependency
) -> Response:
    form = await request.form()
    async with services.verdict_lock:
        upload = _get_pending_upload(services, user.name, form)
        if upload.verdict_comparison is None:
            raise HttpError(409, "This file has no verdicts.")
        verdicts = await run_in_threadpool(upload.select_verdicts, "replace_conflicts" in form)
        upload.record_saved_verdicts(len(await writer.add_verdicts(verdicts, user.name)))
    return redirect_to("/files")


@router.post("/upload/discard")
async def discard_upload(request: Request, user: Admin, services: ServicesDependency) -> Response:
    form = await request.form(max_fields=_MAX_FORM_FIELDS)
    upload = services.uploads_by_user.get(user.name)
    if upload and upload.preview_id == form.get("preview"):
        _delete_upload(services, user.name)
    return redirect_to("/files")


@router.get("/export/cases.{suffix}")
def export_cases(context: ContextDependency, suffix: Literal["csv", "xlsx", "parquet"]) -> Response:
    """Return the queue's list for the URL's filters, or every case if the URL has no query."""
    reader, numbers = context.reader, None
    if context.request.query_params:
        numbers = list_all_matches(reader, context.read_model, context.filters)
    with open_temporary_directory(".claimsift-", None, reader.directory.registry_path) as directory:
        path = Path(directory, f"cases.{suffix}")
        export_table(
            reader, str(path), all_records=False, actor=context.actor, subject_numbers=numbers
        )
        headers = {"Content-Disposition": f'attachment; filename="{path.name}"'}
        return Response(path.read_bytes(), headers=headers, media_type="application/octet-stream")


async def _scan_upload(upload: Upload, writer: WriteQueue, actor: str) -> None:
    try:
        await writer.run_job(lambda workspace: upload.run_scan(workspace, actor))
    except IdConflictError as conflict:
        upload.record_conflict(conflict)
    except Exception as error:
        http_error = to_http_error(error)
        upload.record_failure(
            str(error) if isinstance(error, ClaimsiftError) else http_error.detail
        )


def _get_uploaded_file(form: FormData, name: str) -> UploadFile | None:
    value = form.get(name)
    return value if isinstance(value, UploadFile) and value.filename else None


def _parse_budget(form: FormData) -> float | None:
    try:
        return float(str(form["budget"])) / 100 if form.get("budget") else None
    except ValueError:
        raise InputError("The budget is a percentage, such as 2.") from None


def parse_field_controls(form: FormData) -> FieldColumns:
    texts = {name: str(form[key]) for name in FIELDS if (key := f"field-{name}") in form}
    return {name: split_columns(name, text) for name, text in texts.items()}


def _apply_choices(upload: Upload, form: FormData) -> None:
    upload.choose_roles(list(map(str, form.getlist("role"))))
    upload.choose_fields(parse_field_controls(form))
    # The page of an unreadable file has no fields for these.
    if upload.columns:
        upload.budget = _parse_budget(form)
        upload.source_name = str(form.get("source", "")).strip() or None
        upload.accept_corrections = "accept_corrections" in form


def _parse_read_options(upload: Upload, form: FormData) -> tuple[ReadOptions, str | None]:
    """Return the arguments of `Upload.load_preview`. An absent field keeps its value."""
    values: dict[str, Any] = {
        name: str(form[name]).strip() or None
        for name in ("encoding", "dates", "decimal", "sheet", "lookup_sheet")
        if name in form
    }
    for name, label in (("column_formats", "Read as"), ("missing_texts", "Missing")):
        if name in form:
            settings = filter(str.strip, str(form[name]).split(";"))
            values[name] = parse_column_settings(settings, label)
    lookup_sheet = values.pop("lookup_sheet", upload.lookup_sheet)
    return replace(upload.options, **values), lookup_sheet


def _get_pending_upload(services: PageServices, user_name: str, form: FormData) -> Upload:
    """Return the waiting upload, if `form` was rendered from its current preview."""
    upload = services.uploads_by_user.get(user_name)
    if upload is None or not upload.is_waiting:
        raise HttpError(409, "No upload of yours is waiting. Choose the file again.")
    if upload.preview_id != form.get("preview"):
        raise HttpError(
            409,
            f"This page was out of date, so nothing was done: {upload.path.name} has been read "
            "since. Open Files to check it.",
        )
    return upload


def _delete_upload(services: PageServices, user_name: str) -> None:
    if upload := services.uploads_by_user.get(user_name):
        if upload.is_running:
            raise HttpError(409, "Your last file is still being scanned.")
        services.uploads_by_user.pop(user_name).delete_files()
