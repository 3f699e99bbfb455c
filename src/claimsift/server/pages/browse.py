"""The read-only review pages: the queue, cases, findings, suspect groups, rankings and entities."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from starlette.responses import Response

from claimsift.queries import case_queue, entity_detail, profile_detail, rule_metrics
from claimsift.queries.case_detail import get_case_detail
from claimsift.queries.case_rows import get_case_rows, get_subject_rows
from claimsift.queries.case_selection import (
    select_open_cases,
    select_undecided_records,
    sum_case_amounts,
)
from claimsift.queries.claim_detail import describe_claim_lines
from claimsift.queries.entity_ranking import RankOrder
from claimsift.queries.finding_index import FINDING_FAMILY
from claimsift.queries.review_metrics import count_cases_by_family, get_suspect_groups
from claimsift.queries.verdict_validation import get_event_verdicts
from claimsift.server.errors import HttpError
from claimsift.server.limits import MAX_VERDICTS
from claimsift.server.pages.rendering import get_page_slice
from claimsift.server.pages.request_context import ContextDependency, PageContext, PageNumber
from claimsift.server.pages.verdict_details import read_form_details
from claimsift.store.subjects import FINDING_OFFSET
from claimsift.workspace.expected_loss import read_estimates

router = APIRouter()

_MAX_ENTITY_CASES = 15

# The event of the verdicts that were just saved, which the page offers to undo; 0 for none.
SavedEvent = Annotated[int, Query(alias="done", ge=0, lt=2**62)]
# The event that was just undone, whose note the page puts back in the form; 0 for none.
UndoneEvent = Annotated[int, Query(alias="undone", ge=0, lt=2**62)]


@router.get("/")
def show_queue(
    context: ContextDependency,
    page: PageNumber = 1,
    saved_event: SavedEvent = 0,
    undone_event: UndoneEvent = 0,
) -> Response:
    reader, read_model, filters = context.reader, context.read_model, context.filters
    listed = case_queue.list_cases(reader, read_model, filters, get_page_slice(page))
    id_matches = reader.find_numbers([filters.search]).tolist() if filters.search else []
    id_matches = list(filter(read_model.has_current_record, id_matches))
    calibration = estimates = None
    if filters.order == "expected_loss":
        with reader.database.begin_read() as connection:
            calibration, estimates = read_estimates(connection, listed.subject_numbers)
    return context.render_page(
        "queue.html",
        calibration=calibration,
        estimates=estimates,
        rows=get_subject_rows(reader, read_model, listed.subject_numbers),
        counts=listed.counts,
        total_amount=sum_case_amounts(read_model, listed.matches),
        selection=select_open_cases(read_model, listed.matches) if context.is_filtered else None,
        max_selection_size=MAX_VERDICTS,
        page=page,
        id_match_rows=get_case_rows(reader, read_model, id_matches),
        entity_match_columns=entity_detail.find_entity_columns(read_model, filters.search),
        families=[FINDING_FAMILY]
        * any(not stored.rule for stored in read_model.findings.by_subject.values())
        + sorted(row["family"] for row in count_cases_by_family(read_model)),
        undone_note=_get_note(context, undone_event),
        saved_verdicts=_get_saved_verdicts(context, saved_event),
    )


@router.get("/cases/{number}")
def show_case(
    context: ContextDependency,
    number: Annotated[int, Path(ge=0)],
    saved_event: SavedEvent = 0,
    undone_event: UndoneEvent = 0,
) -> Response:
    if (case := get_case_detail(context.reader, context.read_model, number)) is None:
        raise HttpError(404, "No such record is stored.")
    groups = get_suspect_groups(context.read_model)
    return context.render_page(
        "case.html",
        case=case,
        hits=rule_metrics.get_record_hits(context.reader, number),
        form_details=read_form_details(context.reader, number),
        claim_lines=describe_claim_lines(context.reader, number),
        open_sibling_numbers=context.read_model.find_open_siblings(number),
        findings=context.read_model.findings.find_by_record(number),
        undone_note=_get_note(context, undone_event),
        groups=[group for group in groups if number in group["record_numbers"]],
        saved_verdicts=_get_saved_verdicts(context, saved_event),
    )


@router.get("/findings/{number}")
def show_finding(
    context: ContextDependency,
    number: Annotated[int, Path(ge=0)],
    page: PageNumber = 1,
    saved_event: SavedEvent = 0,
    undone_event: UndoneEvent = 0,
) -> Response:
    reader, read_model = context.reader, context.read_model
    if (stored := read_model.findings.by_subject.get(FINDING_OFFSET + number)) is None:
        raise HttpError(404, "The latest profiles have no such finding.")
    get_detail = (
        rule_metrics.get_hit_group_detail if stored.rule else profile_detail.get_finding_detail
    )
    return context.render_page(
        "hit_group.html" if stored.rule else "finding.html",
        stored=stored,
        form_details=read_form_details(reader, stored.subject_number),
        detail=get_detail(reader, read_model, stored, get_page_slice(page)),
        has_unprofiled_changes=profile_detail.has_unprofiled_changes(reader),
        page=page,
        undone_note=_get_note(context, undone_event),
        saved_verdicts=_get_saved_verdicts(context, saved_event),
    )


@router.get("/groups")
def show_groups(context: ContextDependency, saved_event: SavedEvent = 0) -> Response:
    read_model = context.read_model
    groups = get_suspect_groups(read_model)
    return context.render_page(
        "groups.html",
        groups=groups,
        group_states=[read_model.get_case_states(group["record_numbers"]) for group in groups],
        saved_verdicts=_get_saved_verdicts(context, saved_event),
    )


@router.get("/groups/{place}")
def show_group(
    context: ContextDependency, rank: Annotated[int, Path(alias="place")], page: PageNumber = 1
) -> Response:
    read_model = context.read_model
    groups = get_suspect_groups(read_model)
    if not 1 <= rank <= len(groups):
        raise HttpError(404, "There is no such group.")
    group = groups[rank - 1]
    numbers = group["record_numbers"]
    return context.render_page(
        "group.html",
        group=group,
        rows=get_case_rows(context.reader, read_model, numbers[get_page_slice(page)]),
        selection=select_undecided_records(context.reader, read_model, numbers),
        page=page,
    )


@router.get("/ranking")
def show_ranking(
    context: ContextDependency, by: RankOrder = "score", page: PageNumber = 1
) -> Response:
    column = context.filters.entity_column
    case_queue.check_entity_column(context.read_model, column)
    entries, ranking = entity_detail.get_ranking_page(
        context.reader, context.read_model, column, get_page_slice(page), by
    )
    return context.render_page(
        "ranking.html",
        column=column,
        by=by,
        ranking=ranking,
        entries=entries,
        total_count=len(ranking.rows),
        page=page,
    )


@router.get("/entity")
def show_entity(
    context: ContextDependency, saved_event: SavedEvent = 0, undone_event: UndoneEvent = 0
) -> Response:
    reader, read_model = context.reader, context.read_model
    filters = replace(context.filters, state="all")
    column, value = filters.entity_column, filters.entity_value
    case_queue.check_entity_column(read_model, column)
    if (timeline := entity_detail.build_timeline(reader, read_model, column, value)) is None:
        raise HttpError(404, f"No stored record has the {column} {value}.")
    listed = case_queue.list_cases(reader, read_model, filters, slice(0, _MAX_ENTITY_CASES))
    return context.render_page(
        "entity.html",
        timeline=timeline,
        profile=profile_detail.get_entity_profile(reader, read_model, column, value),
        has_unprofiled_changes=profile_detail.has_unprofiled_changes(reader),
        ranking_entry=entity_detail.get_ranking_entry(reader, read_model, column, value),
        rows=get_subject_rows(reader, read_model, listed.subject_numbers),
        counts=listed.counts,
        selection=select_open_cases(read_model, listed.matches),
        max_selection_size=MAX_VERDICTS,
        undone_note=_get_note(context, undone_event),
        saved_verdicts=_get_saved_verdicts(context, saved_event),
    )


def _get_note(context: PageContext, event: int) -> str:
    return next((entry["note"] or "" for entry in _get_saved_verdicts(context, event)), "")


def _get_saved_verdicts(context: PageContext, event: int) -> list[dict[str, Any]]:
    return get_event_verdicts(context.reader, event, context.actor) if event else []
