"""FastAPI dependencies: the authorized user, the workspace reader and the write queue.

A route states its role with a parameter of type `AnyUser`, `Reviewer` or `Admin`, or with
`SubmitRoute`. The application does not start if a route outside `PUBLIC_PATHS` has no role.
"""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.routing import BaseRoute

from claimsift.auth.tokens import ADMIN, REVIEW, SUBMIT, Token
from claimsift.server.errors import HttpError
from claimsift.server.security_middleware import PUBLIC_PATHS
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace.reader import WorkspaceReader

PUBLIC, ANY_ROLE = "public", "any"

_MONITORING_PATHS = ("/healthz", "/metrics")
_ROLES_BY_STRICTNESS = (ADMIN, REVIEW, SUBMIT, ANY_ROLE)


@dataclass(frozen=True)
class _RoleCheck:
    role: str

    async def __call__(self, request: Request) -> Token:
        """Return the request's token, or raise a 403 if it does not have `role`."""
        user: Token = request.user
        if self.role != ANY_ROLE and not user.has_role(self.role):
            message = f"This needs the role {self.role}; {user.name} has the role {user.role}."
            raise HttpError(403, message)
        return user


class SubmitRoute(APIRoute):
    """A route for the role `submit` that resolves no dependencies: it takes only the request."""

    role_check = _RoleCheck(SUBMIT)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle_authorized_request(request: Request) -> Response:
            await self.role_check(request)
            return await self.endpoint(request)

        return handle_authorized_request


def get_route_roles(routes: Sequence[BaseRoute]) -> dict[tuple[str, str], str]:
    """Return the role of each method and path. Raise `TypeError` if a route states none."""
    route_roles: dict[tuple[str, str], str] = {}
    for context in iter_route_contexts(routes):
        if not isinstance(route := context.original_route, APIRoute):
            continue
        path = str(context.path_format)
        roles = [route.role_check.role] if isinstance(route, SubmitRoute) else []
        roles += _iter_checked_roles(context.dependant)
        if not roles and path not in PUBLIC_PATHS:
            raise TypeError(f"{path} needs a parameter of type AnyUser, Reviewer or Admin.")
        role = min(roles, key=_ROLES_BY_STRICTNESS.index, default=PUBLIC)
        route_roles |= {(method, path): role for method in context.methods or ()}
    return route_roles


def _iter_checked_roles(dependant: Dependant) -> Iterator[str]:
    for dependency in dependant.dependencies:
        if isinstance(dependency.call, _RoleCheck):
            yield dependency.call.role
        yield from _iter_checked_roles(dependency)


async def _get_write_queue(request: Request) -> WriteQueue:
    return request.app.state.write_queue


async def _get_reader(request: Request) -> WorkspaceReader:
    return request.app.state.write_queue.reader


async def _wait_for_ranking(request: Request) -> None:
    if request.method == "GET" and request.scope["path"] not in _MONITORING_PATHS:
        await request.app.state.write_queue.wait_for_ranking()


async def _wait_for_status(request: Request) -> None:
    await request.app.state.write_queue.wait_for_status()


# With these, a response reflects every verdict that has been acknowledged.
CURRENT_RANKING, CURRENT_STATUS = Depends(_wait_for_ranking), Depends(_wait_for_status)
AnyUser = Annotated[Token, Depends(_RoleCheck(ANY_ROLE))]
Reviewer = Annotated[Token, Depends(_RoleCheck(REVIEW))]
Admin = Annotated[Token, Depends(_RoleCheck(ADMIN))]
WriteQueueDependency = Annotated[WriteQueue, Depends(_get_write_queue)]
ReaderDependency = Annotated[WorkspaceReader, Depends(_get_reader)]
