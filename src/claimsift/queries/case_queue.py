"""The one query that filters, counts and orders cases, for every interface."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.explanations.reason import RULES_FAMILY
from claimsift.queries.finding_index import FINDING_FAMILY
from claimsift.queries.read_model import OPEN, ReadModel, build_search_text, count_by_state
from claimsift.rules.check import CheckAction
from claimsift.signals.registry import load_families
from claimsift.store import cases, rule_hits, schema
from claimsift.store.profiles import StoredFinding
from claimsift.store.results import decode_reasons
from claimsift.store.subjects import match_subjects
from claimsift.workspace.expected_loss import estimate_losses, load_calibration
from claimsift.workspace.reader import WorkspaceReader

_EPOCH = date(1970, 1, 1)
_MAX_CACHED_TEXTS = 65_536


@dataclass(frozen=True)
class CaseFilter:
    state: Literal["open", "anomalous", "normal", "unsure", "all"] = "open"
    # By descending priority, expected loss or absolute amount, or by record number.
    order: Literal["score", "expected_loss", "amount", "received"] = "score"
    # Substrings of the id or the reasons, or the complete value of an entity or the procedure.
    search: str = ""
    # The signal family of any of the case's reasons, or `FINDING_FAMILY`.
    family: str = ""
    # Compared with the absolute amount.
    min_amount: float | None = None
    # Inclusive bounds on the start date; for a finding, on that of any of its lines.
    since: date | None = None
    until: date | None = None
    entity_column: str = ""
    entity_value: str = ""
    # A rule's hit groups and the cases of its hit lines, or the cases that it suppresses.
    rule: str = ""


class CaseList(NamedTuple):
    """The result of `list_cases`.

    Attributes
    ----------
    subject_numbers : list of int
        The requested rows, in order.
    matches : DataFrame
        The `subject_number`, `amount` and `verdict` of every case that matches the filters.
    counts : dict of str to int
        For each value of `CaseFilter.state`, the number of cases that match the other filters.
    """

    subject_numbers: list[int]
    matches: pl.DataFrame
    counts: dict[str, int]


def list_cases(
    reader: WorkspaceReader, read_model: ReadModel, filters: CaseFilter, row_slice: slice
) -> CaseList:
    """Return the cases that match `filters`, with the rows in `row_slice` of their order."""
    is_suppression = _get_rule_action(read_model, filters.rule) == CheckAction.SUPPRESS
    candidates = _select_candidates(reader, read_model, filters, is_suppression)
    matches = candidates
    if filters.state != "all":
        matches = candidates.filter(pl.col("verdict").fill_null(OPEN) == filters.state)
    if filters.order == "score" and not is_suppression:
        is_subset = len(candidates) < len(read_model.queue)
        subset = matches["subject_number"].to_list() if is_subset else None
        numbers = _read_by_priority(reader, filters.state, subset, row_slice)
    else:
        ordered = matches
        if filters.order == "amount":
            size = pl.col("amount").abs()
            ordered = matches.sort(size, descending=True, nulls_last=True, maintain_order=True)
        elif filters.order == "expected_loss":
            with reader.database.begin_read() as connection:
                subset = matches["subject_number"].to_list()
                ordered = estimate_losses(connection, load_calibration(connection), subset)
        numbers = ordered["subject_number"][row_slice].to_list()
    counts = count_by_state(candidates["verdict"]) | {"all": len(candidates)}
    return CaseList(numbers, matches, counts)


def list_all_matches(
    reader: WorkspaceReader, read_model: ReadModel, filters: CaseFilter
) -> list[int]:
    """Return the subject numbers of all the cases that match `filters`, in order."""
    row_slice = slice(0, len(read_model.queue) + len(read_model.cases))
    return list_cases(reader, read_model, filters, row_slice).subject_numbers


def find_first_open_case(
    reader: WorkspaceReader,
    read_model: ReadModel,
    filters: CaseFilter,
    excluded_numbers: Collection[int],
) -> int | None:
    """Return the first open case that is on none of the claims of `excluded_numbers`."""
    excluded_numbers = read_model.find_claim_cases(excluded_numbers)
    row_slice = slice(0, len(excluded_numbers) + 1)
    listed = list_cases(reader, read_model, replace(filters, state="open"), row_slice)
    return next((n for n in listed.subject_numbers if n not in excluded_numbers), None)


def check_entity_column(read_model: ReadModel, column: str) -> None:
    if column not in read_model.schema.entities:
        raise InputError(f"{column} is not one of this workspace's members or providers.")


def _get_rule_action(read_model: ReadModel, rule: str) -> str | None:
    actions = read_model.settings.get("active_rules", {})
    if rule and rule not in actions:
        raise InputError(f"The rule must be one of the active rules {list(actions)}, got {rule!r}.")
    return actions.get(rule)


def _select_candidates(
    reader: WorkspaceReader, read_model: ReadModel, filters: CaseFilter, is_suppression: bool
) -> pl.DataFrame:
    """Return the rows of `ReadModel.queue`, or suppressed cases, that match all but the state."""
    is_match = read_model.is_queued | is_suppression
    for mask in _build_masks(reader, read_model, filters):
        is_match = is_match & mask
    if is_suppression:
        suppressed = read_model.cases.filter(is_match)
        if filters.order == "score":
            suppressed = suppressed.sort("score", descending=True, maintain_order=True)
        return suppressed.select(
            pl.col("record_number").alias("subject_number"), "amount", "verdict"
        )
    findings = sorted(read_model.findings.by_subject.items())
    is_finding_match = [_match_finding(read_model, filters, stored) for _, stored in findings]
    masks = is_match.filter(read_model.is_queued), pl.Series(is_finding_match, dtype=pl.Boolean)
    return read_model.queue.filter(pl.concat(masks))


def _build_masks(
    reader: WorkspaceReader, read_model: ReadModel, filters: CaseFilter
) -> Iterator[pl.Series]:
    """Yield a mask of `read_model.cases` for each filter that is set, except `state`."""
    if filters.family:
        if filters.family not in (families := [*load_families(), FINDING_FAMILY]):
            raise InputError(f"The signal must be one of {families}, got {filters.family!r}.")
        yield read_model.cases["families"].list.contains(filters.family)
    if filters.rule:
        with reader.database.begin_read() as connection:
            hit_numbers = rule_hits.list_hit_numbers(connection, filters.rule)
        yield pl.Series(np.isin(read_model.case_numbers, hit_numbers))
    if filters.min_amount is not None:
        yield read_model.cases["amount"].abs() >= filters.min_amount
    if filters.since or filters.until:
        if read_model.schema.start_date is None:
            raise InputError("`since` and `until` need a date column, and this workspace has none.")
        yield pl.Series(_match_dates(read_model, filters, read_model.case_numbers))
    if filters.entity_value and not filters.entity_column:
        raise InputError("The filter `value` needs the filter `column`.")
    if filters.entity_column:
        check_entity_column(read_model, filters.entity_column)
        yield _match_value(read_model, filters.entity_column, filters.entity_value)
    if filters.search.strip():
        yield _match_search(reader, read_model, filters.search)


def _match_finding(read_model: ReadModel, filters: CaseFilter, stored: StoredFinding) -> bool:
    """Whether a finding passes the filters, except `state`. `_build_masks` validates them."""
    finding, amount = stored.finding, stored.finding.excess_amount

    def is_about(value: str) -> bool:
        return read_model.is_finding_about(finding, finding.column, value)

    if filters.rule not in ("", stored.rule):
        return False
    if filters.family not in ("", RULES_FAMILY if stored.rule else FINDING_FAMILY):
        return False
    if filters.min_amount is not None and (amount is None or amount < filters.min_amount):
        return False
    if filters.entity_column and not (
        filters.entity_column == finding.column and is_about(filters.entity_value)
    ):
        return False
    if (filters.since or filters.until) and not _match_dates(
        read_model, filters, read_model.select_current_records(finding.record_numbers)
    ).any():
        return False
    if terms := filters.search.lower().split():
        text = f"{stored.id}\n{build_search_text(finding.reasons)}"
        return all(term in text for term in terms) or is_about(filters.search)
    return True


def _match_dates(read_model: ReadModel, filters: CaseFilter, numbers: np.ndarray) -> np.ndarray:
    days = np.floor(read_model.columns[str(read_model.schema.start_date)][numbers])
    first_day = ((filters.since or date.min) - _EPOCH).days
    last_day = ((filters.until or date.max) - _EPOCH).days
    return (days >= first_day) & (days <= last_day)


def _match_search(reader: WorkspaceReader, read_model: ReadModel, search: str) -> pl.Series:
    # Re-ranking replaces learned reasons without an event, so those are read from the store.
    with reader.database.begin_read() as connection:
        reranked = cases.get_learned_reasons(connection)
    texts = map(_build_learned_text, reranked["learned_reasons"].to_list())
    searchable = read_model.cases.select("record_number", "search_text", "learned_text").update(
        reranked.select("record_number", learned_text=pl.Series(texts, dtype=pl.String)),
        on="record_number",
    )
    mask = searchable.select(
        pl.all_horizontal(
            pl.any_horizontal(
                pl.col("search_text", "learned_text").str.contains(term, literal=True)
            )
            for term in search.lower().split()
        )
    ).to_series()
    for column in filter(None, (*read_model.schema.entities, read_model.schema.procedure)):
        mask |= _match_value(read_model, column, search)
    return mask


@lru_cache(_MAX_CACHED_TEXTS)
def _build_learned_text(encoded_reasons: str) -> str:
    return build_search_text(decode_reasons(encoded_reasons))


def _match_value(read_model: ReadModel, column: str, value: str) -> pl.Series:
    """Return a mask of the cases whose `column` equals `value`. Missing values never match."""
    hashes = read_model.columns[column][read_model.case_numbers]
    return pl.Series((hashes == read_model.hash_value(column, value)) & (hashes != 0))


def _read_by_priority(
    reader: WorkspaceReader, state: str, subject_numbers: list[int] | None, row_slice: slice
) -> list[int]:
    """Sort in the store, as verdicts keep changing priorities. No `subject_numbers` means all."""
    conditions = [] if subject_numbers is None else [match_subjects(subject_numbers)]
    if state != "all":
        conditions.append(cases.OPEN if state == OPEN else schema.cases.c.verdict == state)
    limit, offset = row_slice.stop - row_slice.start, row_slice.start
    with reader.database.begin_read() as connection:
        return cases.list_queued_subjects(connection, *conditions, limit=limit, offset=offset)
