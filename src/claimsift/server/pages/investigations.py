"""The pages that list, create, show and update investigations, and record recoveries."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date
from typing import Annotated

import polars as pl
from fastapi import APIRouter, Depends, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, ImmutableMultiDict
from starlette.responses import Response

from claimsift.auth.tokens import ADMIN
from claimsift.errors import InputError
from claimsift.sampling.design import DEFAULT_ERROR_RATE, DEFAULT_PRECISION
from claimsift.server.api.investigation_routes import InvestigationDependency
from claimsift.server.dependencies import Reviewer, WriteQueueDependency
from claimsift.server.pages.rendering import get_page_slice, redirect_to
from claimsift.server.pages.request_context import ContextDependency, PageContext, PageNumber
from claimsift.server.write_queue import WriteQueue
from claimsift.store.schema import get_utc_now
from claimsift.workspace.investigations import changes, reports
from claimsift.workspace.investigations.investigation import (
    Investigation,
    Status,
    load_investigations,
)
from claimsift.workspace.investigations.selection import (
    ClaimSelection,
    list_flagging_rules,
    parse_iso_date,
    select_claims,
)
from claimsift.workspace.writer import WorkspaceWriter

router = APIRouter(prefix="/investigations")

_DETAIL_FIELDS = ("name", "owner", "allegation", "scheme")


async def _read_form(request: Request) -> FormData:
    return await request.form(max_files=0)


FormDependency = Annotated[FormData, Depends(_read_form)]
Percentage = Annotated[float, Query(gt=0, lt=100)]


@router.get("")
def show_investigations(context: ContextDependency, page: PageNumber = 1) -> Response:
    newest_first = load_investigations(context.reader)[::-1]
    investigations = sorted(newest_first, key=lambda item: item.status is Status.CLOSED)
    return context.render_page(
        "investigations.html",
        investigations=investigations[get_page_slice(page)],
        total_count=len(investigations),
        page=page,
    )


@router.get("/new")
def show_creation_form(context: ContextDependency) -> Response:
    """Show the form, filled in from the query string."""
    return _render_creation_form(context, context.request.query_params)


@router.post("/new")
async def create_investigation(
    context: ContextDependency, writer: WriteQueueDependency, form: FormDependency
) -> Response:
    if "preview" in form:
        return await run_in_threadpool(_render_creation_form, context, form)
    details = {name: get_text(form, name) for name in _DETAIL_FIELDS}
    try:
        selection = _parse_selection(form)
        created = await writer.run_job(
            lambda workspace: changes.create_investigation(
                workspace, selection, context.actor, **details
            )
        )
    except InputError as error:
        return await run_in_threadpool(_render_creation_form, context, form, str(error))
    return redirect_to(f"/investigations/{created.number}")


@router.get("/{number}")
def show_investigation(
    context: ContextDependency,
    investigation: InvestigationDependency,
    page: PageNumber = 1,
    precision: Percentage = 100 * DEFAULT_PRECISION,
    error_rate: Percentage = 100 * DEFAULT_ERROR_RATE,
) -> Response:
    return render_investigation(
        context, investigation, page=page, precision=precision, error_rate=error_rate
    )


@router.get("/{number}/claims")
def show_frame(
    context: ContextDependency, investigation: InvestigationDependency, page: PageNumber = 1
) -> Response:
    changed_claims = reports.load_changed_claims(context.reader, investigation)
    claims = investigation.frame.join(
        changed_claims.select("unit", "current_amount", "change"), "unit", "left"
    ).sort(pl.col("change").is_null(), "unit")
    return context.render_page(
        "investigation_frame.html",
        investigation=investigation,
        claims=claims[get_page_slice(page)].to_dicts(),
        changed_count=len(changed_claims),
        page=page,
    )


@router.post("/{number}")
async def update_investigation(
    user: Reviewer,
    context: ContextDependency,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    form: FormDependency,
) -> Response:
    # An unedited field must not undo what a colleague has saved since the page was loaded.
    fields = {
        name: get_text(form, name)
        for name in (*_DETAIL_FIELDS, "status", "note")
        if name in form and form[name] != form.get(f"initial_{name}")
    }
    return await submit_change(
        context,
        writer,
        investigation,
        form,
        lambda workspace: changes.update_investigation(
            workspace, investigation.number, context.actor, is_admin=user.has_role(ADMIN), **fields
        ),
    )


@router.post("/{number}/recoveries")
async def record_recovery(
    context: ContextDependency,
    writer: WriteQueueDependency,
    investigation: InvestigationDependency,
    form: FormDependency,
) -> Response:
    def store_recovery(workspace: WorkspaceWriter) -> None:
        is_withdrawal = "withdraw" in form
        changes.record_recovery(
            workspace,
            investigation.number,
            0 if is_withdrawal else changes.parse_amount(get_text(form, "amount"), "amount"),
            context.actor,
            recovered_on=_parse_date(form, "date"),
            note=get_text(form, "reference"),
            corrected_number=parse_integer(form, "corrects"),
        )

    return await submit_change(context, writer, investigation, form, store_recovery)


async def submit_change(
    context: PageContext,
    writer: WriteQueue,
    investigation: Investigation,
    form: FormData,
    change: Callable[[WorkspaceWriter], object],
) -> Response:
    """Run `change` and return to the investigation. On an error, its forms keep what was typed."""
    try:
        await writer.run_job(change)
    except InputError as error:
        return await run_in_threadpool(
            render_investigation, context, investigation, form=form, error_message=str(error)
        )
    return redirect_to(f"/investigations/{investigation.number}")


def render_investigation(
    context: PageContext,
    investigation: Investigation,
    *,
    page: int = 1,
    precision: float = 100 * DEFAULT_PRECISION,
    error_rate: float = 100 * DEFAULT_ERROR_RATE,
    form: FormData | None = None,
    message: str = "",
    error_message: str = "",
) -> Response:
    """Render the investigation's page. `precision` and `error_rate` are percentages."""
    can_draw = not investigation.reviews and investigation.status is not Status.CLOSED
    return context.render_page(
        "investigation.html",
        status_code=422 if error_message else 200,
        investigation=investigation,
        report=reports.describe_investigation(context.reader, investigation),
        claims=investigation.sample[get_page_slice(page)].to_dicts(),
        suggested_sizes=can_draw
        and reports.suggest_sample_sizes(investigation, precision / 100, error_rate / 100),
        precision=precision,
        error_rate=error_rate,
        page=page,
        form=form or {},
        today=get_utc_now().date(),
        message=message,
        error_message=error_message,
    )


def get_text(form: ImmutableMultiDict, name: str) -> str:
    return str(form.get(name, "")).strip()


def parse_integer(form: ImmutableMultiDict, name: str) -> int | None:
    """Return the whole number in the field `name`, or None if it is blank."""
    if (text := get_text(form, name)) and not (text.isdecimal() and len(text) < 19):
        raise InputError(f"The {name} must be a whole number, not {text!r}.")
    return int(text) if text else None


def _render_creation_form(
    context: PageContext, form: ImmutableMultiDict, error_message: str = ""
) -> Response:
    preview = None
    try:
        if not (selection := _parse_selection(form)).is_empty:
            preview = select_claims(context.reader, selection)
    except InputError as error:
        error_message = error_message or str(error)
    return context.render_page(
        "investigation_new.html",
        status_code=422 if error_message else 200,
        form=form,
        filters=_list_filters(form),
        rule_names=list_flagging_rules(context.reader),
        preview=preview,
        error_message=error_message,
    )


def _parse_selection(form: ImmutableMultiDict) -> ClaimSelection:
    values_by_column = defaultdict(list)
    for column, value in _list_filters(form):
        if not column:
            raise InputError(f"Choose the column that must equal {value!r}.")
        values_by_column[column].append(value)
    return ClaimSelection(
        finding=get_text(form, "finding"),
        rule=get_text(form, "rule"),
        like=get_text(form, "like"),
        providers=_split_values(form, "provider"),
        codes=_split_values(form, "code"),
        since=_parse_date(form, "since"),
        until=_parse_date(form, "until"),
        values_by_column=values_by_column,
    )


def _list_filters(form: ImmutableMultiDict) -> list[tuple[str, str]]:
    pairs = zip(form.getlist("column"), form.getlist("value"), strict=False)
    return [(column, value) for column, value in pairs if column or value]


def _split_values(form: ImmutableMultiDict, name: str) -> list[str]:
    return list(filter(None, map(str.strip, get_text(form, name).split(","))))


def _parse_date(form: ImmutableMultiDict, name: str) -> date | None:
    return parse_iso_date(text, f"field {name}") if (text := get_text(form, name)) else None
