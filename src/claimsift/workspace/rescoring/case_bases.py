"""The basis of a case that a rescore opened: the verdicts, or the record, that it rests on.

A basis is JSON with record numbers only, so erasure need not visit it.
"""

import json
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from claimsift.feedback.condition_search import MIN_CASES
from claimsift.store import batches, cases, schema
from claimsift.store.cases import CaseOrigin
from claimsift.store.versions import VersionLinks

_MAX_BASIS_CASES = 32
_BASIS = schema.cases.c.basis
IS_OPEN_WITH_BASIS = (
    cases.OPEN & _BASIS.is_not(None) & (schema.cases.c.origin == CaseOrigin.RESCORE)
)


def encode_pattern_basis(confirmed_numbers: list[int]) -> str:
    return json.dumps({"confirmed": confirmed_numbers[-_MAX_BASIS_CASES:]})


def encode_record_basis(record_number: int, verdict: str | None) -> str:
    return json.dumps({"like": record_number, "verdict": verdict})


def read_pattern_cases(connection: Connection) -> dict[Any, tuple[str, str]]:
    """Return the encoded reasons and basis of each open case of a pattern, by record number."""
    query = select(*schema.cases.c["record_number", "reasons", "basis"])
    rows = connection.execute(query.where(IS_OPEN_WITH_BASIS, _BASIS.startswith('{"confirmed"')))
    return {row.record_number: (row.reasons, row.basis) for row in rows}


def close_unsupported_cases(connection: Connection) -> int:
    """Delete the open cases whose basis was withdrawn, cleared or deleted. Return their count."""
    closed_count = 0
    for basis in connection.scalars(select(_BASIS).where(IS_OPEN_WITH_BASIS).distinct()).all():
        state = json.loads(basis)
        numbers = np.array(state.get("confirmed") or [state["like"]])
        if _is_supported(state, _read_verdicts(connection, numbers)):
            continue
        # A verdict follows its record to a correction. The links are read only when they matter.
        numbers = numbers[batches.get_stored_mask(connection, numbers)]
        latest_numbers = VersionLinks.read(connection).get_latest(numbers)
        if not _is_supported(state, _read_verdicts(connection, latest_numbers)):
            deletion = schema.cases.delete().where(IS_OPEN_WITH_BASIS, basis == _BASIS)
            closed_count += connection.execute(deletion).rowcount
    if closed_count:
        cases.advance_case_revision(connection)
    return closed_count


def _read_verdicts(connection: Connection, numbers: np.ndarray) -> list[str | None]:
    """Return the verdict, or None, of each of `numbers` that is stored."""
    stored_numbers = numbers[batches.get_stored_mask(connection, numbers)].tolist()
    states = cases.get_case_states(connection, stored_numbers)
    return [states[number].verdict if number in states else None for number in stored_numbers]


def _is_supported(basis: dict[str, Any], verdicts: list[str | None]) -> bool:
    if "confirmed" in basis:
        return verdicts.count(cases.ANOMALOUS) >= MIN_CASES
    if basis["verdict"] == cases.ANOMALOUS:
        return verdicts == [cases.ANOMALOUS]
    return bool(verdicts) and (verdicts != [cases.NORMAL] or basis["verdict"] == cases.NORMAL)
