"""Applying a `RescorePlan` to a store that may have changed since the plan was made."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam

from claimsift.store import cases, hash_index, schema, stored_settings
from claimsift.store.database import iter_chunks
from claimsift.workspace.profiling import StoreVersion
from claimsift.workspace.rescoring.case_bases import IS_OPEN_WITH_BASIS, close_unsupported_cases
from claimsift.workspace.verdicts import rerank_cases
from claimsift.workspace.writer_state import WriterState
lazy from claimsift.workspace.rescoring.plans import RescorePlan

RESCORE_EVENT = "rescore"
_CASES = schema.cases
_REVISE_CASE = _CASES.update().where(
    IS_OPEN_WITH_BASIS, _CASES.c.record_number == bindparam("number")
)


class RescoreReport(NamedTuple):
    """The ids of the cases opened, their net paid amount, and how many cases were closed."""

    opened_ids: list[str]
    opened_amount: float
    closed_count: int

    @classmethod
    def concat(cls, reports: Sequence[RescoreReport]) -> RescoreReport:
        return cls(
            [record_id for report in reports for record_id in report.opened_ids],
            round(math.fsum(report.opened_amount for report in reports), 2),
            sum(report.closed_count for report in reports),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "opened": len(self.opened_ids),
            "opened_ids": self.opened_ids,
            "opened_amount": self.opened_amount,
            "closed": self.closed_count,
        }


def apply_plan(connection: Connection, state: WriterState, plan: RescorePlan) -> RescoreReport:
    """Open, revise and close cases. A plan from before a removal or refit changes nothing."""
    if plan.version.last_removal != StoreVersion.read_current(connection).last_removal:
        return RescoreReport([], 0.0, 0)
    closed_count = 0
    for numbers in iter_chunks(plan.closed_numbers):
        deletion = _CASES.delete().where(IS_OPEN_WITH_BASIS, _CASES.c.record_number.in_(numbers))
        closed_count += connection.execute(deletion).rowcount
    if plan.revised_cases:
        rows = [
            {"number": case.record_number, "reasons": case.encoded_reasons, "basis": case.basis}
            for case in plan.revised_cases
        ]
        connection.execute(_REVISE_CASE, rows)
    opened_numbers = _open_cases(connection, state, plan) if plan.new_cases else []
    if closed_count:
        cases.advance_case_revision(connection)
    if opened_numbers:
        # Readers then load only the cases with a basis, as a long plan has many steps.
        revision = stored_settings.read_setting(connection, "rescore_revision") or 0
        stored_settings.write_settings(connection, rescore_revision=revision + 1)
    opened = cases.find_cases_by_record(connection, opened_numbers).sort("record_number")
    if closed_count or len(opened):
        detail = {"opened": len(opened), "closed": closed_count}
        state.log_event(connection, RESCORE_EVENT, detail, plan.actor)
    cents = (opened["amount"] * 100).round().sum()
    return RescoreReport(opened["id"].to_list(), float(cents) / 100, closed_count)


def _open_cases(connection: Connection, state: WriterState, plan: RescorePlan) -> list[int]:
    """Open the plan's cases on records that are still current and have none."""
    by_number = {case.record_number: case for case in plan.new_cases}
    start = plan.version.record_count
    numbers = np.setdiff1d(
        np.array(list(by_number), np.int64),
        [
            *hash_index.read_replaced_numbers(connection, start, state.record_count).tolist(),
            *cases.get_case_states(connection, [number or 0 for number in by_number]),
        ],
    )
    if not len(numbers):
        return []
    detector, now = state.load_detector(connection), schema.get_utc_now().replace(microsecond=0)
    cases.add_cases(connection, [by_number[n]._replace(rescored_at=now) for n in numbers.tolist()])
    rerank_cases(connection, detector, numbers)
    state.life_cycle.observe_cases(connection, detector.schema_, numbers, state.record_count)
    close_unsupported_cases(connection)
    return numbers.tolist()
