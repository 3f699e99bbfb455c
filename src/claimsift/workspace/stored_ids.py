"""The ids of stored records and the numbers of findings, which share one namespace."""

from collections.abc import Iterator
from itertools import batched, compress, count, islice

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.schema.roles import Role, Roles
from claimsift.store import batches, hash_index, stored_settings
from claimsift.store.hash_index import RecordHashIndex
from claimsift.store.subjects import format_finding_id
from claimsift.workspace.deduplication import fill_generated_ids, find_record_numbers
lazy from claimsift.parsing.code_hashing import hash_values
lazy from claimsift.records.table_parsing import MAX_DICT_ROWS, to_records


def fetch_record_ids(connection: Connection, roles: Roles, numbers: np.ndarray) -> list[str]:
    """Return the id, natural or generated, of each of the records `numbers` (at least one)."""
    start, names = int(numbers.min()), roles.id_columns or list(roles.by_column)[:1]
    keys = batches.read_hashes(connection, hash_index.KEY, start, int(numbers.max()) + 1)
    cells = batches.fetch_records(connection, numbers, ("records",), names)["records"]
    return complete_record_ids(connection, roles, numbers, cells, keys[numbers - start])


def complete_record_ids(
    connection: Connection, roles: Roles, numbers: np.ndarray, cells: pl.DataFrame, keys: np.ndarray
) -> list[str]:
    """Like `fetch_record_ids`, given the records' id columns in `cells`, and their `keys`."""
    if not (names := roles.id_columns):
        return fill_generated_ids([None] * len(numbers), numbers)
    id_roles = Roles(dict.fromkeys(names, Role.ID))
    table = cells[names].to_dicts() if len(cells) <= MAX_DICT_ROWS else cells[names]
    ids = np.array(to_records(table, id_roles).get_ids(), object)
    # A suffix is in a column that few batches have, so it is read only where one is missing.
    if len(rows := np.flatnonzero(hash_values(ids.tolist(), roles.key_case_rule) != keys)):
        records = batches.fetch_records(connection, numbers[rows], ("records",))["records"]
        ids[rows] = to_records(records, id_roles).get_ids()
    return fill_generated_ids(ids.tolist(), numbers)


def allocate_finding_numbers(
    connection: Connection, number_count: int, key_index: RecordHashIndex | None = None
) -> list[int]:
    """Return finding numbers that were never used, and whose id no stored record has."""
    if not number_count:
        return []
    if key_index is None:
        key_index = RecordHashIndex(hash_index.KEY)
        key_index.load_new_hashes(connection, batches.get_next_record_number(connection))
    roles = Roles.from_state(stored_settings.read_setting(connection, "roles"))
    start = (stored_settings.read_setting(connection, "finding_count") or 0) + 1

    def iter_free_numbers() -> Iterator[int]:
        for numbers in batched(count(start), number_count, strict=True):
            ids = list(map(format_finding_id, numbers))
            yield from compress(numbers, find_record_numbers(ids, key_index, roles) < 0)

    numbers = list(islice(iter_free_numbers(), number_count))
    stored_settings.write_settings(connection, finding_count=numbers[-1])
    return numbers
