"""Finding which line of a claim a verdict is about, in a table without the lines' id suffixes."""

from itertools import count, takewhile

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.records.record_columns import get_comparable_values
from claimsift.records.records import ID_SEPARATOR, ID_SUFFIX_COLUMN
from claimsift.records.table_parsing import to_records
from claimsift.schema.column_names import match_columns, quote_text
from claimsift.schema.roles import Role
from claimsift.store import batches
from claimsift.workspace.reader import WorkspaceReader

_COMPARED_ROLES = (Role.TIME, Role.DATE, Role.ENTITY, Role.CODE, Role.AMOUNT, Role.NUMBER)


def resolve_line_ids(
    reader: WorkspaceReader, frame: pl.DataFrame, ids: list[str], line_numbers: np.ndarray
) -> list[str]:
    """Replace each id of a multi-line claim with that of the first line that equals its row.

    Only the scored columns that `frame` has are compared. Raises `InputError` if no line matches.
    """
    roles = reader.get_roles()
    scored_columns = roles.get_columns(*_COMPARED_ROLES)
    columns = match_columns(
        [name for name in scored_columns if name not in roles.joined_columns], frame.columns
    )
    if not columns or ID_SUFFIX_COLUMN in frame:
        return ids
    second_lines = reader.find_numbers([f"{record_id}{ID_SEPARATOR}2" for record_id in ids])
    resolved_ids = list(ids)
    for row in np.flatnonzero(second_lines >= 0).tolist():
        line_ids = _list_line_ids(reader, ids[row])
        numbers = reader.find_numbers(line_ids)
        with reader.database.begin_read() as connection:
            stored = batches.fetch_records(connection, numbers, ("records",))["records"]
        lines = to_records(stored, roles)
        record = to_records(frame[row].select(list(columns)).rename(columns).to_dicts(), roles)
        is_match = np.ones(len(lines), bool)
        for name in columns.values():
            is_match &= get_comparable_values(lines, name) == get_comparable_values(record, name)
        if not is_match.any():
            raise InputError(
                f"row {line_numbers[row]}: the claim {quote_text(ids[row])} has {len(lines)} "
                "lines, and none has this row's values. Give the verdict in a file from "
                f"`claimsift export --all`, whose column {ID_SUFFIX_COLUMN} identifies the line."
            )
        resolved_ids[row] = line_ids[is_match.argmax()]
    return resolved_ids


def _list_line_ids(reader: WorkspaceReader, claim_id: str) -> list[str]:
    further_ids = (f"{claim_id}{ID_SEPARATOR}{number}" for number in count(2))
    return [claim_id, *takewhile(lambda text: reader.find_numbers([text])[0] >= 0, further_ids)]
