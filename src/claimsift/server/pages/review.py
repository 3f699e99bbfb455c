"""Form handlers for leasing the next case, submitting verdicts and undoing them."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Form
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from claimsift.queries.case_queue import find_first_open_case
from claimsift.queries.read_model import ReadModel
from claimsift.queries.verdict_validation import (
    StaleVerdictError,
    build_note_verdicts,
    build_undo_verdicts,
    build_verdicts,
    get_verdict_event,
)
from claimsift.server.dependencies import Reviewer, WriteQueueDependency
from claimsift.server.errors import HttpError
from claimsift.server.limits import MAX_NOTE_CHARACTERS
from claimsift.server.pages.rendering import redirect_to
from claimsift.server.pages.request_context import (
    ContextDependency,
    PageContext,
    ServicesDependency,
)
from claimsift.server.pages.template_filters import to_case_path
from claimsift.server.pages.verdict_details import DetailsDependency
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.verdicts import Verdict

router = APIRouter()

_NUMBER_LIMIT = 2**62

_Note = Annotated[str, Form(max_length=MAX_NOTE_CHARACTERS)]


@router.post("/next")
async def open_next_case(
    context: ContextDependency,
    writer: WriteQueueDependency,
    skipped_number: Annotated[int | None, Form(alias="skip", ge=0, lt=_NUMBER_LIMIT)] = None,
    note: _Note = "",
) -> Response:
    """Lease the next case. A `note` is stored on the skipped case, whose verdict is unchanged."""
    saved_event = None
    if skipped_number is not None:
        if note := note.strip():
            verdict_builder = partial(build_note_verdicts, subject_number=skipped_number, note=note)
            try:
                _, saved_event = await _store_verdicts(context, writer, verdict_builder)
            except StaleVerdictError as error:
                return _render_conflict(context, error, note)
        await run_in_threadpool(context.services.leases.skip_case, context.actor, skipped_number)
    return await run_in_threadpool(_redirect_to_next_case, context, saved_event)


@router.post("/hold", status_code=204)
def acquire_lease(
    user: Reviewer,
    services: ServicesDependency,
    subject_number: Annotated[int, Form(alias="number", ge=0, lt=_NUMBER_LIMIT)],
) -> None:
    services.lease_claim(user.name, subject_number)


@router.post("/verdicts")
async def submit_verdicts(
    context: ContextDependency,
    writer: WriteQueueDependency,
    details: DetailsDependency,
    verdict: Annotated[Literal["anomalous", "normal", "unsure", "withdraw"], Form()],
    last_seen_event: Annotated[int, Form(alias="seen", ge=0, lt=_NUMBER_LIMIT)],
    redirect_target: Annotated[Literal["next", "/", "/groups", "/entity"], Form(alias="then")],
    selected_numbers: Annotated[list[int] | None, Form(alias="number")] = None,
    unlisted_numbers: Annotated[str, Form(alias="unlisted", pattern=r"^([0-9]{1,15} ?)*$")] = "",
    note: _Note = "",
) -> Response:
    """Store one verdict on all the selected records.

    `unlisted_numbers` are the space-separated numbers of a list's records on its other pages.
    """
    numbers = [*(selected_numbers or ()), *map(int, unlisted_numbers.split())]
    if not numbers:
        raise HttpError(422, "Tick at least one case first.")
    submitted = Verdict("", None if verdict == "withdraw" else verdict, note.strip() or None)

    def build_detailed_verdicts(
        reader: WorkspaceReader, read_model: ReadModel, actor: str
    ) -> list[Verdict]:
        verdicts = build_verdicts(reader, read_model, numbers, submitted, actor, last_seen_event)
        return list(map(details.apply_to, verdicts, numbers, strict=True))

    try:
        _, saved_event = await _store_verdicts(context, writer, build_detailed_verdicts)
    except StaleVerdictError as error:
        return _render_conflict(context, error, submitted.note)
    if submitted.verdict is None:
        return redirect_to(context.build_url(to_case_path(numbers[0]), done=saved_event))
    if redirect_target == "next":
        await writer.wait_for_ranking()
        return await run_in_threadpool(_redirect_to_next_case, context, saved_event)
    return redirect_to(context.build_url(redirect_target, done=saved_event))


@router.post("/undo")
async def undo_verdicts(
    context: ContextDependency,
    writer: WriteQueueDependency,
    event: Annotated[int, Form(ge=0, lt=_NUMBER_LIMIT)],
    list_path: Annotated[Literal["/", "/groups", "/entity"], Form(alias="then")] = "/",
) -> Response:
    """Undo `event`, and return to its case, or to `list_path` if it covered several claims."""
    try:
        verdicts, _ = await _store_verdicts(
            context, writer, partial(build_undo_verdicts, event=event)
        )
    except StaleVerdictError as error:
        return _render_conflict(context, error, None)
    ids = [verdict.id for verdict in verdicts]
    # A case page submits its own record after the checked ones.
    *other_numbers, subject_number = (
        await run_in_threadpool(context.reader.find_subject_numbers, ids)
    ).tolist()
    if not context.read_model.find_claim_cases([subject_number]).issuperset(other_numbers):
        return redirect_to(context.build_url(list_path, undone=event))
    await run_in_threadpool(context.services.lease_claim, context.actor, subject_number)
    return redirect_to(context.build_url(to_case_path(subject_number), undone=event))


async def _store_verdicts(
    context: PageContext, writer: WriteQueue, verdict_builder: Callable[..., list[Verdict]]
) -> tuple[list[Verdict], int | None]:
    """Store the result of `verdict_builder(reader, read_model, actor=...)` on the latest model.

    Returns those verdicts, and their event number, which is None if they changed nothing.
    """
    async with context.services.verdict_lock:
        read_model = await run_in_threadpool(context.services.read_model_cache.get_snapshot)
        verdicts = await run_in_threadpool(
            verdict_builder, context.reader, read_model, actor=context.actor
        )
        entries = await writer.add_verdicts(verdicts, context.actor)
        return verdicts, await run_in_threadpool(get_verdict_event, context.reader, entries) or None


def _render_conflict(context: PageContext, error: StaleVerdictError, note: str | None) -> Response:
    return context.render_page("conflict.html", status_code=409, error=error, note=note)


def _redirect_to_next_case(context: PageContext, saved_event: int | None) -> Response:
    read_model = context.services.read_model_cache.get_snapshot()
    find_first_case = partial(find_first_open_case, context.reader, read_model, context.filters)
    subject_number = context.services.leases.lease_next_case(context.actor, find_first_case)
    path = "/" if subject_number is None else to_case_path(subject_number)
    return redirect_to(context.build_url(path, done=saved_event))
