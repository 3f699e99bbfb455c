"""Bringing the cases in line with a refit. A reviewed case keeps its verdict, score and reasons."""

import numpy as np
from sqlalchemy import Connection, bindparam

from claimsift.detector.detector import Detector
from claimsift.records.records import Records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import cases, schema
from claimsift.store.cases import CaseOrigin
from claimsift.store.database import iter_chunks
from claimsift.store.results import RecordResults, encode_reasons
from claimsift.workspace import checkpoints
from claimsift.workspace.record_writer import build_cases
from claimsift.workspace.refit.reindexing import RecordVersions

_CASES = schema.cases
_UPDATE_BY_NUMBER = _CASES.update().where(_CASES.c.record_number == bindparam("number"))


def move_reviewed_cases(connection: Connection, versions: RecordVersions) -> list[int]:
    """Move each reviewed case to the latest version of the record that was reviewed.

    Only a change of the ids moves a case. Where two cases meet, the later verdict stands. Return
    the record numbers of the reviewed cases, in the order of their verdicts.
    """
    reviewed = cases.find_cases(connection, ~cases.OPEN, order=())
    old_numbers = dict(reviewed.select("case_key", "record_number").iter_rows())
    new_numbers = dict(old_numbers)
    for entry in cases.get_verdict_history(connection):
        if (key := entry["case_key"]) in old_numbers:
            number = entry["record_number"]
            is_stored = number < len(versions.is_stored) and versions.is_stored[number]
            del new_numbers[key]
            new_numbers[key] = number if is_stored else old_numbers[key]
    keys_by_number = {versions.find_latest(number): key for key, number in new_numbers.items()}
    new_numbers = {key: number for number, key in keys_by_number.items()}
    moved = [
        case
        for case in reviewed.iter_rows(named=True)
        if new_numbers.get(case["case_key"]) != case["record_number"]
    ]
    cases.delete_cases(connection, [case["record_number"] for case in moved])
    for case in moved:
        if (number := new_numbers.get(case["case_key"])) is not None:
            cases.delete_cases(connection, [number])
            connection.execute(_CASES.insert(), case | {"record_number": number})
    return list(keys_by_number)


def update_cases(
    connection: Connection,
    numbers: np.ndarray,
    records: Records,
    results: RecordResults,
    claim_schema: ClaimSchema,
) -> list[int]:
    """Open a case for each flagged record. Return the numbers of the other open cases."""
    in_range = _CASES.c.record_number.between(int(numbers[0]), int(numbers[-1]))
    existing = cases.get_case_summaries(connection, in_range)["record_number"].to_numpy()
    rows = np.flatnonzero(results.flagged | np.isin(numbers, existing))
    if not len(rows):
        return []
    states = cases.get_case_states(connection, numbers[rows].tolist())
    # A rescore's case rests on verdicts, which a refit keeps.
    rescored = cases.get_case_summaries(connection, in_range, _CASES.c.basis.is_not(None))
    rescored_numbers = set(rescored["record_number"])
    opened, retained, unflagged_numbers = [], [], []
    built = build_cases(numbers[rows], records.take(rows), results.take(rows), claim_schema)
    for number, case in zip(numbers[rows].tolist(), built, strict=True):
        state = states.get(number)
        if state and (state.verdict or not case.flagged):
            retained.append({"number": number, "id": case.id, "amount": case.amount})
            if not state.verdict and number not in rescored_numbers:
                unflagged_numbers.append(number)
        else:
            opened.append(case._replace(case_key=state.case_key if state else None))
    if retained:
        connection.execute(_UPDATE_BY_NUMBER, retained)
    if opened:
        cases.delete_cases(connection, [case.record_number or 0 for case in opened])
        cases.add_cases(connection, opened)
    return unflagged_numbers


def close_unflagged_cases(connection: Connection, detector: Detector, numbers: list[int]) -> None:
    """Delete the open cases of the records `numbers`, unless what verdicts taught flags them."""
    if detector.pipeline.feedback.ensemble is None:
        cases.delete_cases(connection, numbers)
        return
    for chunk in map(np.array, iter_chunks(numbers)):
        scored = checkpoints.load_scored_records(connection, detector, chunk)
        result = detector.rescore_records(*scored, chunk)
        rows = [
            {
                "number": int(chunk[row]),
                "origin": str(CaseOrigin.RESCORE),
                "rescored_at": schema.get_utc_now().replace(microsecond=0),
                "score": float(result.scores[row]),
                "reasons": encode_reasons(reasons),
            }
            for row, reasons in zip(np.flatnonzero(result.flagged), result.reasons, strict=True)
            if reasons
        ]
        if rows:
            connection.execute(_UPDATE_BY_NUMBER, rows)
        cases.delete_cases(connection, np.setdiff1d(chunk, [r["number"] for r in rows]).tolist())
