"""Writing scored records to the store: their batches, their hashes and their cases."""

from math import isfinite

import numpy as np
from sqlalchemy import Connection

from claimsift.records.records import Records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role
from claimsift.scoring.signal_vector import SignalVector
from claimsift.store import batch_writer, cases, hash_index, schema
from claimsift.store.cases import CaseOrigin, NewCase
from claimsift.store.results import RecordResults
from claimsift.workspace.deduplication import fill_generated_ids


def write_records(
    connection: Connection,
    first_number: int,
    records: Records,
    results: RecordResults,
    signals: SignalVector,
    version_hashes: np.ndarray,
    replaced_numbers: np.ndarray,
    actor: str,
    last_event: int,
    claim_schema: ClaimSchema,
    is_reassigned: np.ndarray,
) -> None:
    """Store `records` under the numbers from `first_number`.

    `replaced_numbers` has the version that each record corrects, or -1. `last_event` and a
    record's number together determine the state of the models that scored it.
    `is_reassigned` marks the corrections that change the member, which inherit no case.
    """
    hashes = {
        hash_index.KEY: records.keys,
        hash_index.CONTENT: version_hashes,
        hash_index.REPLACES: replaced_numbers + 1,
    }
    for column in records.roles.get_columns(Role.ENTITY):
        index = records.roles.column_indices[column]
        hashes[hash_index.get_entity_field(column)] = records.codes[:, index]
    provenance = {"received": schema.get_utc_now(), "actor": actor, "model": last_event}
    batch_writer.append_records(
        connection, first_number, records, hashes, results, signals, provenance
    )

    is_case, inherited = results.flagged, {}
    if np.count_nonzero(hashes[hash_index.REPLACES]):
        inherited = _transfer_cases(
            connection, first_number, results.flagged, replaced_numbers, is_reassigned
        )
        is_case = is_case.copy()
        is_case[[number - first_number for number in inherited]] = True
        is_case[replaced_numbers[replaced_numbers >= first_number] - first_number] = False
    if len(rows := is_case.nonzero()[0]):
        numbers = first_number + rows
        new_cases = build_cases(numbers, records.take(rows), results.take(rows), claim_schema)
        for index, number in enumerate(numbers.tolist() if inherited else ()):
            case_key, verdict = inherited.get(number, (None, None))
            new_cases[index] = new_cases[index]._replace(case_key=case_key, verdict=verdict)
        cases.add_cases(connection, new_cases)


def build_cases(
    numbers: np.ndarray, records: Records, results: RecordResults, claim_schema: ClaimSchema
) -> list[NewCase]:
    """Return an open case for each record. An unflagged record's case has the origin REVIEWER."""
    amounts = np.full(len(records), np.nan)
    if claim_schema.paid_amount is not None:
        amounts = records.numeric_values[:, records.roles.column_indices[claim_schema.paid_amount]]
    flags = results.flagged.tolist()
    return list(
        map(
            NewCase,
            fill_generated_ids(records.get_ids(), numbers),
            [CaseOrigin.SCORE if is_flagged else CaseOrigin.REVIEWER for is_flagged in flags],
            results.scores.tolist(),
            flags,
            [amount if isfinite(amount) else None for amount in amounts.tolist()],
            results.encoded_reasons.tolist(),
            numbers.tolist(),
            strict=True,
        )
    )


def _transfer_cases(
    connection: Connection,
    first_number: int,
    flagged: np.ndarray,
    replaced_numbers: np.ndarray,
    is_reassigned: np.ndarray,
) -> dict[int, tuple[int, str | None]]:
    """Delete the replaced versions' cases; return the key and verdict that corrections inherit."""
    rows = np.flatnonzero(replaced_numbers >= 0)
    replaced = replaced_numbers[rows].tolist()
    states = cases.get_case_states(connection, replaced)
    cases.delete_cases(connection, list(states))
    inherited = {number: (state.case_key, state.verdict) for number, state in states.items()}
    for row, number in zip(rows.tolist(), replaced, strict=True):
        if number not in inherited:
            continue
        case_key, verdict = inherited.pop(number)
        if is_reassigned[row]:
            continue
        # Reopen it, or a cleared claim could be corrected to anything and escape review.
        if flagged[row] and verdict != cases.ANOMALOUS:
            verdict = None
        if flagged[row] or verdict:
            inherited[first_number + row] = case_key, verdict
    return inherited
