"""Recording the outcomes of providers and members, and deleting them with their last record."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.schema.column_names import format_names, quote_text
from claimsift.schema.roles import Role, Roles, find_column
from claimsift.store import batches, cases, outcomes, removal
from claimsift.workspace.verdicts import Verdict

OUTCOMES_EVENT = "outcomes"


def find_entity_column(roles: Roles, name: str) -> str:
    """Return the column `name`, or raise an `InputError` unless it is an entity column."""
    column = find_column(name, list(roles.by_column))
    if roles.by_column[column] is not Role.ENTITY:
        names = format_names(roles.get_columns(Role.ENTITY)) or "none"
        raise InputError(
            f"{quote_text(column)} is not a column of providers or members. Those are: {names}."
        )
    return column


def find_stored_values(
    connection: Connection, roles: Roles, column: str, values: Sequence[str]
) -> list[str | None]:
    """Return each of `values` as the records spell it in `column`, or None if none has it."""
    if not values:
        return []
    stop, case_rule = batches.get_next_record_number(connection), roles.get_lookup_rule(column)
    hashes = hash_values(values, case_rule).tolist()
    spellings, missing = {}, set(hashes) - {0}
    for _, batch in batches.iter_numbered_batches(connection, 0, stop, ("records",), [column]):
        texts = batch["records"][column].cast(pl.String).unique(maintain_order=True)
        for value_hash, text in zip(hash_column(texts, case_rule).tolist(), texts, strict=True):
            if value_hash in missing:
                missing.remove(value_hash)
                spellings[value_hash] = text
        if not missing:
            break
    return list(map(spellings.get, hashes))


def filter_changed_outcomes(
    connection: Connection, roles: Roles, column: str, verdicts: Sequence[Verdict]
) -> list[dict[str, Any]]:
    """Return a history entry for the last verdict on each entity, unless it changes nothing."""
    stored_outcomes = outcomes.read_outcomes(connection, column)
    all_values = [verdict.id for verdict in verdicts] + [entry.value for entry in stored_outcomes]
    spellings = find_stored_values(connection, roles, column, all_values)
    latest = dict(zip(spellings[: len(verdicts)], verdicts, strict=True))
    if None in latest:
        raise InputError(f"No record has the {column} {quote_text(latest[None].id)}.")
    stored_by_value = dict(zip(spellings[len(verdicts) :], stored_outcomes, strict=True))
    notes, entries = outcomes.read_notes(connection, column), []
    for value, (_, verdict, note, *_) in latest.items():
        if verdict is not None and verdict not in cases.VERDICTS:
            raise InputError(f"A verdict is anomalous, normal or unsure, not {verdict!r}.")
        stored = stored_by_value.get(value)
        previous = stored and stored.verdict
        if verdict != previous or (stored and note and note != notes.get(stored.case_key)):
            subject = {"case_key": stored and stored.case_key, "record_number": None, "id": value}
            entries.append(subject | {"verdict": verdict, "note": note, "previous": previous})
    return entries


def remove_orphaned_outcomes(connection: Connection, roles: Roles | None) -> None:
    """Delete the outcomes of the entities that no longer have a record."""
    for column in outcomes.list_outcome_columns(connection):
        stored = outcomes.read_outcomes(connection, column)
        if roles is not None:
            # A refit may stop reading the column, and a later one may read it again.
            if column not in roles.hashed_columns:
                continue
            spellings = find_stored_values(connection, roles, column, [s.value for s in stored])
            stored = [entry for entry, text in zip(stored, spellings, strict=True) if text is None]
        removal.remove_cases(connection, [entry.case_key for entry in stored])
