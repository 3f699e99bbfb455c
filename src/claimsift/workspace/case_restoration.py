"""Restoring the cases and verdicts of records from which some versions are removed."""

from itertools import pairwise
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam

from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, cases, hash_index, schema, stored_settings
from claimsift.store.results import RecordResults
from claimsift.store.versions import VersionLinks
from claimsift.workspace.record_writer import build_cases

_CASES, _VERDICTS = schema.cases, schema.verdicts


def plan_verdict_moves(
    connection: Connection, links: VersionLinks, removed_numbers: np.ndarray
) -> list[dict[str, Any]]:
    """Return the history of `removed_numbers`, each entry with a `new_record_number` or None.

    A verdict survives if a remaining correction inherited it. It moves to the next such version.
    """
    is_removed = np.zeros(len(links.next), bool)
    is_removed[removed_numbers] = True
    history = cases.get_verdict_history(connection)
    was_reviewed = np.isin([entry["record_number"] for entry in history], removed_numbers)
    entries = [history[index] for index in np.flatnonzero(was_reviewed)]
    chains = [links.get_chain(entry["record_number"]) for entry in entries]
    states = cases.get_case_states(connection, [c[-1] for c in chains if not is_removed[c[-1]]])
    for entry, chain in zip(entries, chains, strict=True):
        case = states.get(chain[-1])
        # Revision 0001 did not record the case of a verdict on a replaced version.
        is_inherited = case and case.verdict and entry["case_key"] in (case.case_key, None)
        remaining = (number for number in chain if not is_removed[number])
        entry["new_record_number"] = next(remaining) if is_inherited else None
    return entries


def move_verdicts(connection: Connection, entries: list[dict[str, Any]]) -> None:
    """Apply `plan_verdict_moves`. A verdict that does not move is detached from its case."""
    rows = [
        {
            "old_event": entry["event"],
            "old_position": entry["position"],
            "record_number": entry["new_record_number"] or entry["record_number"],
            "case_key": entry["new_record_number"] and entry["case_key"],
        }
        for entry in entries
    ]
    is_entry = (
        _VERDICTS.c.event == bindparam("old_event"),
        _VERDICTS.c.position == bindparam("old_position"),
    )
    if rows:
        connection.execute(_VERDICTS.update().where(*is_entry), rows)


def restore_cases(connection: Connection, links: VersionLinks, numbers: np.ndarray) -> None:
    """Give the latest version of each of `numbers` the case that its remaining versions imply."""
    if not len(numbers):
        return
    claim_schema = ClaimSchema.from_state(stored_settings.read_setting(connection, "claim_schema"))
    latest_numbers = np.unique(links.get_latest(numbers))
    verdicts = _find_inherited_verdicts(connection, links, latest_numbers, claim_schema)
    states = cases.get_case_states(connection, latest_numbers.tolist())
    for number, state in states.items():
        if number in verdicts and state.verdict is None:
            update = _CASES.update().where(_CASES.c.case_key == state.case_key)
            connection.execute(update.values(verdict=verdicts[number]["verdict"]))

    is_case = _fetch_flags(connection, latest_numbers) | np.isin(latest_numbers, list(verdicts))
    if not len(missing := np.setdiff1d(latest_numbers[is_case], list(states))):
        return
    stored = batches.fetch_records(connection, missing, ("records", "results"))
    records = to_records(stored["records"], claim_schema.roles)
    results = RecordResults.from_frame(stored["results"])
    new_cases = build_cases(missing, records, results, claim_schema)
    for index, number in enumerate(missing.tolist()):
        if entry := verdicts.get(number):
            new_cases[index] = new_cases[index]._replace(
                case_key=entry["case_key"], verdict=entry["verdict"]
            )
    cases.add_cases(connection, new_cases)


def _find_inherited_verdicts(
    connection: Connection,
    links: VersionLinks,
    latest_numbers: np.ndarray,
    claim_schema: ClaimSchema,
) -> dict[int, dict[str, Any]]:
    """Return the history entry that stands on each of `latest_numbers`, for those with one.

    As on ingestion, a correction drops the verdict if it changes the member, or if it is flagged
    and the verdict is not anomalous.
    """
    requested = set(latest_numbers.tolist())
    last_entries = {
        chain[-1]: (chain, entry)
        for entry in cases.get_verdict_history(connection)
        if 0 <= entry["record_number"] < len(links.next)
        and (chain := links.get_chain(entry["record_number"]))[-1] in requested
    }
    if not last_entries:
        return {}
    versions = np.concatenate([chain for chain, _ in last_entries.values()])
    flagged = set(versions[_fetch_flags(connection, versions)].tolist())
    member_field = hash_index.get_entity_field(claim_schema.member or "")
    members = batches.read_hashes(connection, member_field, 0, len(links.next))
    return {
        number: entry
        for number, (chain, entry) in last_entries.items()
        if entry["verdict"]
        and all(
            members[old] in (0, members[new])
            and (new not in flagged or entry["verdict"] == cases.ANOMALOUS)
            for old, new in pairwise(chain)
        )
    }


def _fetch_flags(connection: Connection, numbers: np.ndarray) -> np.ndarray:
    frames = batches.fetch_records(connection, numbers, ("results",), ["flagged"])
    return frames["results"]["flagged"].to_numpy()
