"""Storing verdicts, and re-ranking the open cases with the updated models."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.detector.ranking_model import RankingModel
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_money
from claimsift.explanations.reason import Reason
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, cases, priorities, rule_hits
from claimsift.store.cases import CaseOrigin, NewCase
from claimsift.store.overpayments import VerdictDetails, read_verdict_details
from claimsift.store.results import RecordResults, decode_reasons, encode_reasons
from claimsift.store.subjects import (
    FINDING_OFFSET,
    format_finding_id,
    is_finding,
    select_record_numbers,
)
from claimsift.workspace.checkpoints import load_scored_records
from claimsift.workspace.record_writer import build_cases
from claimsift.workspace.rule_hits.groups import apply_verdicts

MAX_OVERPAYMENT = 10**12
MAX_SCHEME_CHARACTERS = 100

_RERANK_ROWS = 100_000


class UnknownIdError(InputError):
    """No record or finding has the id of the verdict at `index`."""

    def __init__(self, subject_id: str, index: int) -> None:
        super().__init__(subject_id, index)
        self.subject_id, self.index = subject_id, index

    def __str__(self) -> str:
        return f"No record has the id {self.subject_id!r}."


class Verdict(NamedTuple):
    """A decision on a record or a finding.

    An `overpayment` or `scheme` of None keeps the stored one if `keep_details` is set and the
    verdict is unchanged, and otherwise clears it.
    """

    id: str
    verdict: str | None  # one of `store.cases.VERDICTS`, or None to withdraw
    note: str | None = None  # None leaves the earlier note in effect
    overpayment: float | None = None  # negative for an underpayment
    scheme: str | None = None
    keep_details: bool = True


def validate_details(verdict: Verdict) -> None:
    """Raise if the `overpayment` or `scheme` of `verdict` is invalid or contradicts it."""
    amount = verdict.overpayment
    if amount is not None and not abs(amount) < MAX_OVERPAYMENT:
        raise InputError(f"An overpayment is an amount below {MAX_OVERPAYMENT:,}, not {amount}.")
    if verdict.verdict == cases.NORMAL and amount is not None and amount > 0:
        raise InputError(
            f"A normal verdict cannot have an overpayment of {format_money(amount)}. Clear the "
            "amount, or make the verdict anomalous."
        )
    if len(verdict.scheme or "") > MAX_SCHEME_CHARACTERS:
        raise InputError(f"A scheme is a label of at most {MAX_SCHEME_CHARACTERS} characters.")


def filter_changed_verdicts(
    connection: Connection, verdicts: Sequence[Verdict], numbers: np.ndarray
) -> list[dict[str, Any]]:
    """Return a history entry for the last verdict on each subject, unless it changes nothing.

    `numbers` has the subject number of each of `verdicts`, or -1.
    """
    for index, verdict in enumerate(verdicts):
        if numbers[index] < 0:
            raise UnknownIdError(verdict.id, index)
        if verdict.verdict is not None and verdict.verdict not in cases.VERDICTS:
            raise InputError(f"A verdict is anomalous, normal or unsure, not {verdict.verdict!r}.")
        validate_details(verdict)
    latest: dict[int, Verdict] = {}
    for number, verdict in zip(numbers.tolist(), verdicts, strict=True):
        # A changed verdict moves to the end, as if each verdict had been submitted separately.
        if number in latest and latest[number].verdict != verdict.verdict:
            del latest[number]
        latest[number] = verdict
    states = cases.get_case_states(connection, list(latest))
    current = {number: state.verdict for number, state in states.items()}
    notes = cases.get_notes(connection, list(latest))
    stored_details, entries = read_verdict_details(connection, list(latest)), []
    for number, verdict in latest.items():
        is_repeated = verdict.verdict == current.get(number)
        old_details = stored_details.get(number, VerdictDetails())
        details = _merge_details(verdict, old_details if is_repeated else VerdictDetails())
        has_new_note = verdict.note and verdict.note != notes.get(number)
        if is_repeated and details == old_details and not has_new_note:
            continue
        finding_id = is_finding(number) and format_finding_id(number - FINDING_OFFSET)
        entries.append(
            {
                "subject_number": number,
                "record_number": None if finding_id else number,
                "id": finding_id or verdict.id,
                "verdict": verdict.verdict,
                "note": verdict.note,
                "previous": current.get(number),
                "overpayment": details.overpayment,
                "scheme": details.scheme,
            }
        )
    return entries


def _merge_details(verdict: Verdict, stored: VerdictDetails) -> VerdictDetails:
    """Return the details in effect after `verdict`. A withdrawal has none."""
    if verdict.verdict is None:
        return VerdictDetails()
    default = stored if verdict.keep_details else VerdictDetails()
    return VerdictDetails(
        default.overpayment if verdict.overpayment is None else round(verdict.overpayment, 2),
        " ".join((verdict.scheme or "").split()) or default.scheme,
    )


def store_verdicts(
    connection: Connection, schema: ClaimSchema, event: int, entries: list[dict[str, Any]]
) -> np.ndarray:
    """Store history `entries` under the log event `event`, opening any case that is missing.

    Return the numbers of the records whose case this opened, or whose verdict it withdrew.
    """
    numbers = [entry["subject_number"] for entry in entries]
    record_numbers = select_record_numbers(numbers)
    case_keys = {
        n: state.case_key for n, state in cases.get_case_states(connection, numbers).items()
    }
    if len(new_numbers := np.setdiff1d(numbers, list(case_keys))):
        stored = batches.fetch_records(connection, new_numbers, ("records", "results"))
        records = to_records(stored["records"], schema.roles)
        results = RecordResults.from_frame(stored["results"])
        new_cases = build_cases(new_numbers, records, results, schema)
        new_cases = _add_hit_reasons(connection, new_cases)
        case_keys.update(
            zip(new_numbers.tolist(), cases.add_cases(connection, new_cases), strict=True)
        )
    hit_texts = rule_hits.read_verdict_hits(connection, record_numbers)
    rows = [
        entry | {"case_key": case_keys[number], "rule_hits": hit_texts.get(number)}
        for entry, number in zip(entries, numbers, strict=True)
    ]
    cases.add_verdicts(connection, event, rows)
    apply_verdicts(connection, numbers)
    withdrawn = [entry["subject_number"] for entry in entries if entry["verdict"] is None]
    return np.array(select_record_numbers([*new_numbers.tolist(), *withdrawn]), np.int64)


def _add_hit_reasons(connection: Connection, new_cases: list[NewCase]) -> list[NewCase]:
    """Give each unflagged case that a rule hits the reasons of its hits, and the origin RULE."""
    reasons = defaultdict[int, list[Reason]](list)
    for hit in rule_hits.read_hits(connection, [case.record_number or 0 for case in new_cases]):
        if not hit.is_suppression:
            reasons[hit.record_number] += decode_reasons(hit.reasons)
    return [
        case._replace(origin=CaseOrigin.RULE, encoded_reasons=encode_reasons(hit_reasons))
        if (hit_reasons := reasons.get(case.record_number or 0)) and not case.flagged
        else case
        for case in new_cases
    ]


def rerank_cases(
    connection: Connection, detector: RankingModel, numbers: np.ndarray | None = None
) -> int:
    """Update the priority and learned reasons of the cases of the records `numbers`.

    The default is all open cases. Return their count.
    """
    numbers = np.sort(
        cases.list_case_numbers(connection, cases.OPEN) if numbers is None else numbers
    )
    with priorities.defer_queue_index(connection, len(numbers)):
        for start in range(0, len(numbers), _RERANK_ROWS):
            chunk = numbers[start : start + _RERANK_ROWS]
            scored = load_scored_records(connection, detector, chunk, copy_inputs=True)
            result = detector.rescore_records(*scored, chunk)
            flagged_reasons = iter(result.reasons)
            reasons = [next(flagged_reasons) if flag else [] for flag in result.flagged.tolist()]
            priorities.update_priorities(
                connection, chunk.tolist(), result.scores.tolist(), reasons
            )
    return len(numbers)
