"""The API's routes for rescoring, and for finding similar records."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from claimsift.server.api import schemas
from claimsift.server.dependencies import Reviewer, WriteQueueDependency
from claimsift.server.errors import HttpError
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.rescoring.plans import RescorePlan, plan_rescore
from claimsift.workspace.rescoring.similar_records import SimilarRecords, find_similar_records

router = APIRouter(responses=schemas.ERROR_RESPONSES)


class RescoreResponse(BaseModel):
    opened: int
    opened_ids: list[str]
    opened_amount: float = Field(description="The net paid amount of the opened cases.")
    closed: int


class SimilarRecord(BaseModel):
    id: str
    net_paid: float | None


class SimilarResponse(BaseModel):
    description: str = Field(description="What the records have in common.")
    count: int
    total_paid: float | None
    records: list[SimilarRecord]


@router.post("/v1/rescore", response_model=RescoreResponse)
async def rescore_records(
    user: Reviewer, write_queue: WriteQueueDependency, like: str | None = None
) -> Any:
    """Open cases on stored records like the confirmed ones, or like the record `like`."""
    plan = await run_in_threadpool(_build_plan, write_queue.reader, like)
    return (await write_queue.apply_rescore(plan.with_actor(user.name))).to_dict()


@router.get("/v1/similar", response_model=SimilarResponse)
def list_similar_records(
    _: Reviewer, write_queue: WriteQueueDependency, record_id: Annotated[str, Query(alias="id")]
) -> Any:
    """Return the records in force that are similar to one record."""
    return _find_similar(write_queue.reader, record_id).to_dict()


def _build_plan(reader: WorkspaceReader, like: str | None) -> RescorePlan:
    if like is not None:
        return _find_similar(reader, like).plan
    with reader.database.begin_read() as connection:
        return plan_rescore(connection)


def _find_similar(reader: WorkspaceReader, record_id: str) -> SimilarRecords:
    if reader.search_number(record_id) < 0:
        raise HttpError(404, "No record has this id.")
    return find_similar_records(reader, record_id)
