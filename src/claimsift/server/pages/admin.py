"""The health, audit trail and sign-in pages."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from claimsift.queries import review_metrics
from claimsift.queries.money_metrics import compute_money_metrics
from claimsift.queries.rule_metrics import count_hits_by_rule
from claimsift.server.dependencies import CURRENT_STATUS, Admin
from claimsift.server.pages.rendering import PAGE_SIZE, get_page_slice, render_template
from claimsift.server.pages.request_context import ContextDependency, PageNumber
from claimsift.store import audit_log, review_counts, schema
from claimsift.workspace.expected_loss import build_calibration_report
from claimsift.workspace.transfer_log import list_transfers

router = APIRouter()


@router.get("/health", dependencies=[CURRENT_STATUS])
def show_health(context: ContextDependency) -> Response:
    reader, read_model = context.reader, context.read_model
    status = reader.get_status()
    with reader.database.begin_read() as connection:
        calibration_report = build_calibration_report(connection)
    return context.render_page(
        "health.html",
        status=status,
        money=compute_money_metrics(reader),
        calibration_report=calibration_report,
        reviews=review_counts.count_reviews(status["cases"]),
        detector=read_model.settings["detector"],
        review_buckets=review_metrics.compute_review_buckets(reader),
        flag_rate_buckets=review_metrics.compute_flag_rate_buckets(read_model),
        family_counts=review_metrics.count_cases_by_family(read_model),
        rule_counts=count_hits_by_rule(reader),
        doubted_cases=review_metrics.get_doubted_cases(reader, read_model),
    )


@router.get("/audit")
def show_audit(
    _: Admin,
    context: ContextDependency,
    page: PageNumber = 1,
    files_page: PageNumber = 1,
    actor: str = "",
) -> Response:
    conditions = [schema.events.c.actor == actor] if actor else []
    with context.reader.database.begin_read() as connection:
        # The extra entry tells the template whether there is a next page.
        entries = audit_log.list_audit_entries(
            connection, *conditions, limit=PAGE_SIZE + 1, offset=get_page_slice(page).start
        )
    transfers = [entry for entry in list_transfers(context.reader) if actor in ("", entry["actor"])]
    return context.render_page(
        "audit.html",
        entries=entries,
        page=page,
        transfers=transfers[::-1][get_page_slice(files_page)],
        transfer_count=len(transfers),
        files_page=files_page,
        actor=actor,
        tokens=context.request.app.state.token_store.list_tokens(),
    )


@router.get("/signin")
def show_sign_in(
    request: Request, failed: bool = False, next_url: Annotated[str, Query(alias="next")] = "/"
) -> Response:
    return render_template(request, "signin.html", failed=failed, next_url=next_url, user=None)
