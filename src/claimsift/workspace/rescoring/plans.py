"""Planning a rescore from one read transaction, so that a server can do it beside its writer."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.feedback.condition_search import MIN_CASES
from claimsift.store import batches, cases, schema
from claimsift.store.cases import CaseOrigin, NewCase
from claimsift.store.results import encode_reasons
from claimsift.workspace.profiling import StoreVersion
from claimsift.workspace.rescoring.case_bases import encode_pattern_basis, read_pattern_cases
from claimsift.workspace.rescoring.descriptions import ConditionDescriber
from claimsift.workspace.rescoring.store_search import StoreSearch

_MAX_COUNTED_ROWS = 131_072
# One step opens this many cases within this many record numbers, or changes this many.
_STEP_CASES, _STEP_RECORDS, _STEP_UPDATES = 200, 4 * batches.BATCH_ROWS, 1000
_IS_CONFIRMED = schema.cases.c.verdict == cases.ANOMALOUS


class RescorePlan(NamedTuple):
    """The cases that a search of the store at `version` calls for.

    Attributes
    ----------
    new_cases : list of NewCase
        The cases to open, ascending by record number.
    revised_cases : list of NewCase
        The open cases of earlier rescores that now have another reason or basis.
    closed_numbers : list of int
        The records whose case no pattern supports any more.
    actor : str
        Who the audit trail names for the changes.
    """

    version: StoreVersion
    new_cases: list[NewCase]
    revised_cases: list[NewCase]
    closed_numbers: list[int]
    actor: str = "server"

    def with_actor(self, actor: str) -> RescorePlan:
        return self._replace(actor=actor)

    def split_steps(self) -> Iterator[RescorePlan]:
        """Yield the plan in parts that are each quick to apply."""
        empty = RescorePlan(self.version, [], [], [], self.actor)
        for numbers in batched(self.closed_numbers, _STEP_UPDATES, strict=False):
            yield empty._replace(closed_numbers=list(numbers))
        for _, batch_cases in groupby(
            self.new_cases, lambda case: (case.record_number or 0) // _STEP_RECORDS
        ):
            for new_cases in batched(batch_cases, _STEP_CASES, strict=False):
                yield empty._replace(new_cases=list(new_cases))
        for revised_cases in batched(self.revised_cases, _STEP_UPDATES, strict=False):
            yield empty._replace(revised_cases=list(revised_cases))


class CaseExplanation(NamedTuple):
    """The parts of the reason of a pattern's cases, and the JSON of what they rest on."""

    describer: ConditionDescriber
    code: str
    values: dict[str, Any]
    related_ids: list[str]
    basis: str


def build_cases(
    search: StoreSearch, lines: pl.DataFrame, explanations: Sequence[CaseExplanation]
) -> list[NewCase]:
    """Return a case for each of `lines`, whose `pattern` is an index into `explanations`."""
    if lines.is_empty():
        return []
    numbers = lines["record_number"].to_numpy()
    records, ids = search.load_records(numbers)
    lines = lines.with_columns(row=search.table.find_rows(numbers))
    new_cases = []
    for index, line in enumerate(lines.iter_rows(named=True)):
        describer, code, values, related_ids, basis = explanations[line["pattern"]]
        reason = describer.build_reason(code, line["row"], records, index, **values)
        reason.related_record_ids = related_ids
        case = NewCase(
            ids[index],
            CaseOrigin.RESCORE,
            line["score"],
            flagged=False,
            amount=line["net_paid"],
            encoded_reasons=encode_reasons([reason]),
            record_number=line["record_number"],
            basis=basis,
        )
        new_cases.append(case)
    return new_cases


def plan_rescore(connection: Connection) -> RescorePlan:
    """Return the cases that the patterns of today's verdicts call for."""
    earlier_cases = read_pattern_cases(connection)
    earlier_numbers = list(earlier_cases)
    if not _has_enough_verdicts(connection):
        return RescorePlan(StoreVersion.read_current(connection), [], [], earlier_numbers)
    search = StoreSearch(connection)
    table, patterns = search.table, search.find_patterns()
    explanations = [
        CaseExplanation(
            ConditionDescriber(table, conditions, rows),
            "confirmed_pattern",
            {"case_count": len(case_rows)},
            [],
            encode_pattern_basis(table.numbers[case_rows].tolist()),
        )
        for conditions, rows, case_rows in patterns
    ]
    lines = search.drop_cases(search.find_matches(patterns), earlier_numbers)
    closed_numbers = np.setdiff1d(earlier_numbers, lines["record_number"]).tolist()
    plan = RescorePlan(search.version, [], [], closed_numbers)
    for case in build_cases(search, lines, explanations):
        if (earlier := earlier_cases.get(case.record_number)) is None:
            plan.new_cases.append(case)
        elif earlier != (case.encoded_reasons, case.basis):
            plan.revised_cases.append(case)
    return plan


def count_awaiting_records(connection: Connection) -> tuple[int, bool]:
    """Return how many cases a rescore would open, and whether that is estimated from a sample."""
    if not _has_enough_verdicts(connection):
        return 0, False
    search = StoreSearch(connection, _MAX_COUNTED_ROWS)
    lines = search.drop_cases(search.find_matches(search.find_patterns()))
    return len(lines) * search.stride, search.stride > 1


def _has_enough_verdicts(connection: Connection) -> bool:
    return len(cases.find_cases(connection, _IS_CONFIRMED, order=(), limit=MIN_CASES)) == MIN_CASES
