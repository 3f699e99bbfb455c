"""The API's routes for providers and members: their ranking and their outcomes."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from pydantic import BaseModel, Field

from claimsift.queries.entity_detail import get_ranking
from claimsift.queries.entity_ranking import RankOrder
from claimsift.server import limits
from claimsift.server.api import schemas
from claimsift.server.api.json_body import JsonRoute
from claimsift.server.api.paging import Offset, PageSize, set_page_headers
from claimsift.server.dependencies import Reviewer, WriteQueueDependency
from claimsift.server.pages.request_context import ServicesDependency
from claimsift.workspace.outcomes import find_entity_column
from claimsift.workspace.verdicts import Verdict

router = APIRouter(responses=schemas.ERROR_RESPONSES, route_class=JsonRoute)


class RankingEntry(BaseModel):
    value: str
    score: float = Field(description="All the evidence; `evidence` if there are no profiles.")
    excess_amount: float | None
    findings: list[str]
    finding_ids: list[str | None]
    outcome: schemas.VerdictName | None
    evidence: float = Field(description="A lower bound of the ratio of `cases` to `expected`.")
    records: int
    cases: int
    expected: float
    confirmed: int
    at_stake: float | None
    reasons: list[str]


@router.get("/v1/ranking", response_model=list[RankingEntry])
def list_ranking(
    request: Request,
    response: Response,
    _: Reviewer,
    services: ServicesDependency,
    column: str,
    by: RankOrder = "score",
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Return a page of the providers or members in `column`, with the headers of `/v1/cases`."""
    read_model = services.read_model_cache.get_snapshot()
    column = find_entity_column(read_model.roles, column)
    ranking = get_ranking(services.reader, read_model, column, by)
    set_page_headers(request, response, len(ranking.rows), offset + limit)
    return ranking.describe_rows(slice(offset, offset + limit)).to_dicts()


@router.post("/v1/outcomes", response_model=list[schemas.VerdictResponse])
async def add_outcomes(
    user: Reviewer,
    write_queue: WriteQueueDependency,
    column: str,
    outcomes: Annotated[list[schemas.OutcomeRequest], Body(max_length=limits.MAX_VERDICTS)],
) -> Any:
    """Store verdicts on entities, whose `id` is a value of `column`. All are stored, or none."""
    verdicts = [Verdict(item.id, item.verdict, item.note) for item in outcomes]
    await write_queue.run_job(lambda workspace: workspace.add_outcomes(column, verdicts, user.name))
    return outcomes
