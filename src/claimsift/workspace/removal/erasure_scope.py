"""Finding what an erasure covers: the records, and the key values that identify their subject."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.code_spelling import respell_code
from claimsift.parsing.letter_case import CaseRule
from claimsift.schema.column_names import match_columns
from claimsift.schema.roles import Role, Roles, find_column
from claimsift.store import batches, hash_index, lookup_tables
from claimsift.store.versions import VersionLinks
from claimsift.workspace.reader import EmptyWorkspaceError, WorkspaceReader

_SSN_PATTERN = re.compile(r"(\d{3})-?(\d{2})-?(\d{4})")


class ErasureScope(NamedTuple):
    """What to erase.

    Attributes
    ----------
    roles : Roles
        The workspace's roles, which are empty if it has discarded its fit.
    member_column : str or None
        The column of the claim schema's member.
    column : str
        The stored name of the requested column.
    values_by_column : dict of str to list of str
        The requested values, and the member ids that they resolve to if `column` is not scored.
    record_numbers : ndarray
        The matching records with their earlier versions of the same or no member, ascending.
    case_rule : CaseRule
        The rule with which the values are hashed.
    retained_keys, retained_values : ndarray
        The sorted hashes of the other records' ids, and of their cells in the key columns.
    """

    roles: Roles
    member_column: str | None
    column: str
    values_by_column: dict[str, list[str]]
    record_numbers: np.ndarray
    case_rule: CaseRule
    retained_keys: np.ndarray
    retained_values: np.ndarray

    def is_retained(self, text: str) -> bool:
        """Whether `text` is the id or the key value of a record that is not erased."""
        for hashes, case_rule in (
            (self.retained_keys, self.roles.key_case_rule),
            (self.retained_values, self.case_rule),
        ):
            [text_hash] = hash_values([text], case_rule)
            if text_hash in hashes[hashes.searchsorted(text_hash) :][:1]:
                return True
        return False


def find_erasure_scope(reader: WorkspaceReader, column: str, values: Sequence[str]) -> ErasureScope:
    """Return the scope of erasing the records in which `column` is one of `values`."""
    roles, member_column = Roles({}), None
    try:
        roles, member_column = reader.get_roles(), reader.get_claim_schema().member
    except EmptyWorkspaceError:
        # A workspace that has discarded its fit may still have lookup tables.
        if not reader.database.has_events():
            raise
    values = [value.strip() for value in values]
    with reader.database.begin_read() as connection:
        column = _resolve_column(connection, roles, column)
        if not hash_values(values).all():
            raise InputError(f"An empty {column} would match every record that lacks one.")
        is_scored = column in roles.hashed_columns
        rule_column = column if is_scored else member_column
        case_rule = roles.get_lookup_rule(rule_column) if rule_column else CaseRule.MIXED_ONLY
        if is_scored:
            hashes = reader.get_column_hashes(connection, column)
            # An id that arrived without its leading zeros is stored with them.
            stored_values = [respell_code(value, roles.formats.get(column)) for value in values]
            values = list(dict.fromkeys(values + stored_values))
        else:
            hashes = _hash_unscored_column(connection, column, case_rule)
            values += _list_ssn_formats(values)
        values_by_column, value_hashes = {column: values}, [hashes]
        matches = np.isin(hashes, hash_values(values, case_rule))
        members = np.zeros(len(matches), np.uint64)
        if member_column:
            members = reader.get_column_hashes(connection, member_column)
        if member_column and not is_scored:
            # A member who also has another value may be a different person with a mistyped one.
            is_identified = matches & (members != 0)
            is_identified &= ~np.isin(members, members[(hashes != 0) & ~matches])
            values_by_column[member_column] = _fetch_values(
                connection, member_column, is_identified
            )
            matches |= np.isin(members, members[is_identified])
            value_hashes.append(members)
        _add_earlier_versions(connection, matches, members)
        keys = batches.read_hashes(connection, hash_index.KEY, 0, len(matches))
        numbers = np.flatnonzero(matches)
        numbers = numbers[batches.get_stored_mask(connection, numbers)]
    retained_values = np.sort(np.concatenate([hashes[~matches] for hashes in value_hashes]))
    return ErasureScope(
        roles,
        member_column,
        column,
        values_by_column,
        numbers,
        case_rule,
        np.sort(keys[~matches]),
        retained_values,
    )


def _resolve_column(connection: Connection, roles: Roles, name: str) -> str:
    """Return the stored column that matches `name`. One that came after the fit has no role."""
    columns = dict.fromkeys(roles.by_column)
    if not match_columns([name], list(columns)):
        stop = batches.get_next_record_number(connection)
        for _, frames in batches.iter_numbered_batches(connection, 0, stop, ("records",)):
            columns |= dict.fromkeys(frames["records"].columns)
        for _, frame, _ in lookup_tables.read_lookup_tables(connection):
            columns |= dict.fromkeys(frame.columns)
    if not columns:
        return name
    column = find_column(name, columns)
    is_key = column in roles.hashed_columns and column not in roles.joined_columns
    if not is_key and roles.by_column.get(column, Role.IGNORED) is not Role.IGNORED:
        raise InputError(f"Erasing goes by a member's or a record's id, and {column} is neither.")
    return column


def _hash_unscored_column(connection: Connection, column: str, case_rule: CaseRule) -> np.ndarray:
    hashes = np.zeros(batches.get_next_record_number(connection), np.uint64)
    for numbers, frames in batches.iter_numbered_batches(connection, 0, len(hashes), ("records",)):
        # Each input may have spelled the name of a column without a role differently.
        for name in match_columns([column], frames["records"].columns):
            hashes[numbers] = hash_column(frames["records"][name], case_rule)
    return hashes


def _list_ssn_formats(values: Sequence[str]) -> list[str]:
    """Return each value that has the form of a social security number, with and without hyphens."""
    matches = filter(None, map(_SSN_PATTERN.fullmatch, values))
    return [separator.join(match.groups()) for match in matches for separator in ("", "-")]


def _fetch_values(connection: Connection, column: str, mask: np.ndarray) -> list[str]:
    if not mask.any():
        return []
    records = batches.fetch_records(connection, np.flatnonzero(mask), ("records",))["records"]
    return records[column].unique(maintain_order=True).to_list()


def _add_earlier_versions(connection: Connection, matches: np.ndarray, members: np.ndarray) -> None:
    """Extend `matches` along each chain of versions, up to a version of another member."""
    previous = VersionLinks.read(connection).previous
    versions = np.flatnonzero(matches)
    while len(versions := versions[previous[versions] >= 0]):
        earlier = previous[versions]
        versions = earlier[(members[earlier] == 0) | (members[earlier] == members[versions])]
        matches[versions] = True
