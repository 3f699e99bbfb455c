"""The page handlers' dependencies: server-wide services and the per-request context."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from claimsift.queries.case_queue import CaseFilter
from claimsift.queries.read_model import ReadModel
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.server.dependencies import Reviewer
from claimsift.server.errors import HttpError
from claimsift.server.pages.case_leases import CaseLeases
from claimsift.server.pages.rendering import build_url, render_template
from claimsift.workspace.reader import EmptyWorkspaceError, WorkspaceReader
from claimsift.workspace.uploads import Upload

# The URL parameter of each `CaseFilter` field, in the order of the query string.
_PARAMETER_BY_FIELD = {
    "state": "state",
    "order": "order",
    "search": "search",
    "family": "kind",
    "min_amount": "least",
    "since": "since",
    "until": "until",
    "entity_column": "column",
    "entity_value": "value",
    "rule": "rule",
}
_FILTER_ADAPTER = TypeAdapter(CaseFilter)


def _to_parameters(filters: CaseFilter) -> dict[str, Any]:
    return {parameter: getattr(filters, field) for field, parameter in _PARAMETER_BY_FIELD.items()}


_DEFAULT_PARAMETERS = _to_parameters(CaseFilter())


class PageServices:
    """The state that all page requests of one server share."""

    def __init__(self, reader: WorkspaceReader) -> None:
        self.reader = reader
        self.read_model_cache = ReadModelCache(reader)
        self.leases = CaseLeases(reader.directory.leases_path)
        self.uploads_by_user: dict[str, Upload] = {}
        # Makes checking that a verdict is not stale and storing it atomic.
        self.verdict_lock = asyncio.Lock()

    def lease_claim(self, reviewer: str, subject_number: int) -> None:
        """Lease the case, unless another reviewer holds a line of its claim."""
        claim_numbers = self.read_model_cache.get_snapshot().find_claim_cases([subject_number])
        self.leases.acquire_lease(reviewer, subject_number, claim_numbers)

    def forget_deleted_uploads(self) -> None:
        """Drop the previews and reports of the uploads whose files no longer exist."""
        for user_name, upload in list(self.uploads_by_user.items()):
            if not upload.path.exists():
                del self.uploads_by_user[user_name]


@dataclass
class PageContext:
    request: Request
    services: PageServices
    actor: str
    read_model: ReadModel
    # The queue's filters, which URLs carry from one case to the next.
    filters: CaseFilter

    @property
    def reader(self) -> WorkspaceReader:
        return self.services.reader

    @property
    def filter_parameters(self) -> dict[str, Any]:
        """The values of `filters`, by URL parameter."""
        return _to_parameters(self.filters)

    @property
    def is_filtered(self) -> bool:
        """Whether a filter other than the state and the order is set."""
        return self.filters != CaseFilter(self.filters.state, self.filters.order)

    def build_url(self, path: str, **overrides: Any) -> str:
        """Return `path` with the filter parameters and `overrides`, omitting default values."""
        query = {
            name: value
            for name, value in (self.filter_parameters | overrides).items()
            if value != _DEFAULT_PARAMETERS.get(name)
        }
        return build_url(path, **query)

    def render_page(self, template: str, **variables: Any) -> Response:
        return render_template(
            self.request,
            template,
            page_context=self,
            read_model=self.read_model,
            lease_holders={
                number: reviewer
                for leased_number, reviewer in self.services.leases.get_holders().items()
                for number in self.read_model.find_claim_cases([leased_number])
            },
            **variables,
        )


async def _get_services(request: Request) -> PageServices:
    return request.app.state.page_services


ServicesDependency = Annotated[PageServices, Depends(_get_services)]


def _parse_filters(request: Request) -> CaseFilter:
    fields = {
        field: text
        for field, parameter in _PARAMETER_BY_FIELD.items()
        if (text := request.query_params.get(parameter, "").strip())
    }
    try:
        return _FILTER_ADAPTER.validate_python(fields)
    except ValidationError as error:
        detail = error.errors()[0]
        parameter = _PARAMETER_BY_FIELD[str(detail["loc"][0])]
        raise HttpError(422, f"The filter {parameter} is wrong. {detail['msg']}.") from None


def _build_context(request: Request, user: Reviewer, services: ServicesDependency) -> PageContext:
    filters = _parse_filters(request)
    try:
        read_model = services.read_model_cache.get_snapshot()
    except EmptyWorkspaceError:
        raise HTTPException(303, "No records yet.", {"Location": "/files"}) from None
    return PageContext(request, services, user.name, read_model, filters)


ContextDependency = Annotated[PageContext, Depends(_build_context)]
PageNumber = Annotated[int, Query(ge=1, le=10**7)]
