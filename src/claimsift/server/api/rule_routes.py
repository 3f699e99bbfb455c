"""The API's routes for analysts' rules."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from claimsift.errors import InputError
from claimsift.server.api import schemas
from claimsift.server.api.json_body import JsonRoute
from claimsift.server.dependencies import Admin, ReaderDependency, WriteQueueDependency
from claimsift.server.errors import HttpError
from claimsift.workspace.analyst_rules import versions
from claimsift.workspace.analyst_rules.backtest import backtest_rules
from claimsift.workspace.analyst_rules.versions import RuleSetUpdate, VersionConflictError

router = APIRouter(responses=schemas.ERROR_RESPONSES, route_class=JsonRoute)


class RulesRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    text: str = Field(description="The TOML file of all the rules.")
    lists: dict[str, list[str] | None] = Field(
        default={}, description="The uploaded lists to replace. Null removes one."
    )
    base_version: int | None = Field(
        default=None, description="Apply only if this version is still the active one."
    )


@router.get("/v1/rules")
def list_rules(_: Admin, reader: ReaderDependency) -> dict[str, Any]:
    """Return the active rules, and who applied each version."""
    return versions.describe_rules(reader)


@router.get("/v1/rules/{version}")
def get_rule_version(_: Admin, reader: ReaderDependency, version: int) -> dict[str, Any]:
    """Return the text and the uploaded lists of one version."""
    try:
        stored = versions.get_rule_version(reader, version)
    except InputError as error:
        raise HttpError(404, str(error)) from None
    return {"version": stored.version, "text": stored.text, "lists": stored.lists}


@router.post("/v1/rules/test")
def run_backtest(_: Admin, reader: ReaderDependency, body: RulesRequest) -> dict[str, Any]:
    """Return what these rules would hit among the stored records. Nothing is changed."""
    return backtest_rules(reader, RuleSetUpdate(body.text, body.lists))


@router.post("/v1/rules")
async def apply_rules(
    user: Admin, write_queue: WriteQueueDependency, body: RulesRequest
) -> dict[str, Any]:
    """Replace the active rules, for stored records and for later ones."""
    update = RuleSetUpdate(body.text, body.lists)
    try:
        return await write_queue.run_job(
            lambda workspace: versions.apply_rules(workspace, update, user.name, body.base_version)
        )
    except VersionConflictError as error:
        raise HttpError(409, str(error)) from None
