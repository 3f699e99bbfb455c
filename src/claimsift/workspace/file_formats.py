"""The date orders and decimal marks that each file replaced, which reverting it restores."""

from collections.abc import Mapping

import numpy as np
from sqlalchemy import Connection

from claimsift.schema.format_resolution import detect_formats
from claimsift.schema.roles import DATE_ORDERS, DECIMAL_MARKS, Roles
from claimsift.store import batches, stored_settings, submitted_files

_SAMPLE_ROWS = 20_000


def save_replaced_formats(
    connection: Connection, old: Mapping[str, str], new: Mapping[str, str]
) -> None:
    """Store the `old` formats of the columns that the latest file changed, None if it had none."""
    replaced = {
        name: old.get(name)
        for name, column_format in new.items()
        if column_format in (*DATE_ORDERS, *DECIMAL_MARKS) and column_format != old.get(name)
    }
    if replaced and (files := submitted_files.list_files(connection)):
        by_file = stored_settings.read_setting(connection, "replaced_formats") or {}
        by_file.setdefault(str(files[-1].id), replaced)
        stored_settings.write_settings(connection, replaced_formats=by_file)


def restore_formats(
    connection: Connection, roles: Roles, file_id: int, start: int
) -> dict[str, str]:
    """Return `roles.formats` as if the file `file_id` had not been scanned.

    Its records, of which the first had the number `start`, must be deleted already.
    """
    by_file = stored_settings.read_setting(connection, "replaced_formats") or {}
    restored: dict[str, str | None] = {}
    for name, old_format in by_file.pop(str(file_id), {}).items():
        later_ids = [
            key for key, replaced in by_file.items() if int(key) > file_id and name in replaced
        ]
        if later_ids:
            by_file[min(later_ids, key=int)][name] = old_format
        else:
            restored[name] = old_format
    stored_settings.write_settings(connection, replaced_formats=by_file)
    # A later file may have had the same format as the reverted one.
    numbers = np.arange(start, batches.get_next_record_number(connection))
    if restored and len(numbers := numbers[batches.get_stored_mask(connection, numbers)]):
        cells = batches.fetch_raw_cells(connection, numbers[-_SAMPLE_ROWS:])
        names = restored.keys() & cells.columns & set(roles.numeric_columns)
        # `detect_formats` returns a known format for each column whose cells determine none.
        known_formats = {name: text for name, text in roles.formats.items() if name not in restored}
        restored |= detect_formats(
            {name: cells[name] for name in names}, roles.replace(formats=known_formats)
        )
    return {name: value for name, value in (roles.formats | restored).items() if value}
