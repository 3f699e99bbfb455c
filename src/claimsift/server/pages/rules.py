"""The page on which an admin edits, backtests and applies the analysts' rules."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request
from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response

from claimsift.errors import InputError
from claimsift.io.list_files import read_list_file
from claimsift.rules.descriptions import format_changes, format_verdicts
from claimsift.rules.rule_file import RuleError, parse_identifier
from claimsift.server import limits
from claimsift.server.dependencies import Admin, WriteQueueDependency
from claimsift.server.errors import HttpError
from claimsift.server.pages.rendering import build_url, redirect_to, render_template
from claimsift.server.pages.request_context import PageServices, ServicesDependency
from claimsift.workspace.analyst_rules import versions
from claimsift.workspace.analyst_rules.backtest import backtest_rules
from claimsift.workspace.analyst_rules.versions import RuleSetUpdate, VersionConflictError
from claimsift.workspace.reader import EmptyWorkspaceError
from claimsift.workspace.uploads import read_uploaded_file

# The form holds an update's list changes, so that the server retains nothing until it is applied.
_LIST_CHANGES = TypeAdapter(dict[str, list[str] | None])

router = APIRouter()


@router.get("/rules")
def show_rules(
    request: Request,
    _: Admin,
    services: ServicesDependency,
    version: int | None = None,
    applied: bool = False,
) -> Response:
    """Show the active version in the editor, or else `version` as an update."""
    active = versions.get_rule_version(services.reader)
    update = RuleSetUpdate(active.text)
    if version is not None:
        stored = versions.get_rule_version(services.reader, version)
        names = [
            n
            for n in {**active.lists, **stored.lists}
            if active.lists.get(n) != stored.lists.get(n)
        ]
        update = RuleSetUpdate(stored.text, {name: stored.lists.get(name) for name in names})
    return _render_page(
        request, services, update, active.version, is_applied=applied, shown_version=version
    )


@router.post("/rules")
async def submit_rules(
    request: Request, user: Admin, services: ServicesDependency, writer: WriteQueueDependency
) -> Response:
    variables: dict[str, Any] = {}
    async with request.form(max_files=1, max_part_size=limits.MAX_RULES_BODY_BYTES) as form:
        update, base_version = _parse_form(form)
        try:
            update = await run_in_threadpool(_add_uploaded_list, update, form, services)
            if form.get("action") == "apply":
                await writer.run_job(
                    lambda workspace: versions.apply_rules(
                        workspace, update, user.name, base_version
                    )
                )
                return redirect_to(build_url("/rules", applied="true"))
            if form.get("action") == "test":
                backtest = await run_in_threadpool(backtest_rules, services.reader, update)
                variables = {"backtest": backtest}
        except VersionConflictError as error:
            advice = "Open it under Versions to compare, or apply again to replace it."
            variables = {"status_code": 409, "error_message": f"{error} {advice}"}
            base_version = (await run_in_threadpool(versions.get_rule_version, services.reader))[0]
        except InputError as error:
            variables = {"status_code": 422, "error_message": str(error)}
    return await run_in_threadpool(
        _render_page, request, services, update, base_version, **variables
    )


def _parse_form(form: FormData) -> tuple[RuleSetUpdate, int]:
    try:
        lists = _LIST_CHANGES.validate_json(str(form.get("lists") or "{}"))
        text, base_version = str(form["text"]), int(str(form["base_version"]))
    except KeyError, ValidationError, ValueError:
        raise HttpError(422, "The form is incomplete. Load the page again.") from None
    if name := form.get("remove_list"):
        lists[str(name)] = None
    return RuleSetUpdate(text, lists), base_version


def _add_uploaded_list(
    update: RuleSetUpdate, form: FormData, services: PageServices
) -> RuleSetUpdate:
    upload = form.get("list_file")
    if not (isinstance(upload, UploadFile) and upload.filename):
        return update
    name = str(form.get("list_name") or Path(upload.filename).stem).strip()
    try:
        name = parse_identifier(name, "a list")
    except RuleError as error:
        raise InputError(f"{upload.filename}: {error}") from None
    values = read_uploaded_file(
        services.reader.directory, upload.filename, upload.file, lambda p: read_list_file(p, name)
    )
    return update._replace(lists={**update.lists, name: values})


def _render_page(
    request: Request,
    services: PageServices,
    update: RuleSetUpdate,
    base_version: int,
    **variables: Any,
) -> Response:
    reader, read_model, lists = services.reader, None, {}
    with suppress(EmptyWorkspaceError):
        read_model = services.read_model_cache.get_snapshot()
    with suppress(RuleError):
        lists = dict(update.merge_lists(versions.get_rule_version(reader).lists))
    defaults: dict[str, Any] = {
        "backtest": None,
        "error_message": "",
        "is_applied": False,
        "shown_version": None,
    }
    return render_template(
        request,
        "rules.html",
        read_model=read_model,
        active=versions.describe_rules(reader),
        update=update,
        base_version=base_version,
        lists=lists,
        format_changes=format_changes,
        format_verdicts=format_verdicts,
        **(defaults | variables),
    )
