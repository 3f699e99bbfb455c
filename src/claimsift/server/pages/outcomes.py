"""The form handler for the outcome of a provider or member."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form
from starlette.responses import Response

from claimsift.server.dependencies import WriteQueueDependency
from claimsift.server.limits import MAX_NOTE_CHARACTERS
from claimsift.server.pages.rendering import redirect_to
from claimsift.server.pages.request_context import ContextDependency
from claimsift.workspace.verdicts import Verdict

router = APIRouter()


@router.post("/outcomes")
async def submit_outcome(
    context: ContextDependency,
    writer: WriteQueueDependency,
    outcome: Annotated[Literal["anomalous", "normal", "unsure", "withdraw"], Form()],
    note: Annotated[str, Form(max_length=MAX_NOTE_CHARACTERS)] = "",
) -> Response:
    """Store the outcome of the entity that the URL's filters name."""
    column, value = context.filters.entity_column, context.filters.entity_value
    verdict = Verdict(value, None if outcome == "withdraw" else outcome, note.strip() or None)
    await writer.run_job(lambda workspace: workspace.add_outcomes(column, [verdict], context.actor))
    return redirect_to(context.build_url("/entity"))
