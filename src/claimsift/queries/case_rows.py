"""Summary rows for the tables of cases and records."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_values
from claimsift.queries.read_model import OPEN, ReadModel
from claimsift.records.table_parsing import to_records
from claimsift.schema.roles import Role, Roles
from claimsift.store import cases
from claimsift.store.subjects import is_finding, select_record_numbers
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.deduplication import fill_generated_ids
from claimsift.workspace.finding_cases import read_case_results
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.reason_text import render_case_reasons


class CaseRow(NamedTuple):
    record_number: int
    id: str
    # The start date, paid amount, procedure, member and provider, by column name.
    cells: dict[str, Any]
    # None, None and empty for a record that is not a case.
    state: str | None
    priority: float | None
    reasons: list[str]
    note: str | None
    # When a rescore opened its case.
    rescored_at: datetime | None = None

    @property
    def subject_number(self) -> int:
        return self.record_number


class FindingRow(NamedTuple):
    """The counterpart of `CaseRow`. `cells` has the entity and the excess amount, by column."""

    subject_number: int
    id: str
    cells: dict[Any, Any]
    state: str
    priority: float
    reasons: list[str]
    note: str | None
    finding: dict[str, Any]


def get_subject_rows(
    reader: WorkspaceReader, read_model: ReadModel, subject_numbers: Sequence[int]
) -> list[CaseRow | FindingRow]:
    """Return a row for each record and each stored finding of `subject_numbers`, in that order."""
    rows: dict[int, CaseRow | FindingRow] = {
        row.record_number: row
        for row in get_case_rows(reader, read_model, select_record_numbers(subject_numbers))
    }
    finding_numbers = list(filter(is_finding, subject_numbers))
    for case in get_case_results(reader, finding_numbers) if finding_numbers else ():
        number, finding = case["subject_number"], case["finding"]
        cells = dict.fromkeys([read_model.schema.start_date, *read_model.schema.parties])
        cells |= {
            finding["column"]: finding["value"],
            read_model.schema.paid_amount: case["amount"],
        }
        state = case["verdict"] or OPEN
        rows[number] = FindingRow(
            number,
            case["id"],
            cells,
            state,
            case["priority"],
            case["reasons"],
            case["note"],
            finding,
        )
    return [rows[number] for number in subject_numbers if number in rows]


def get_case_rows(
    reader: WorkspaceReader,
    read_model: ReadModel,
    record_numbers: Sequence[int] | np.ndarray,
    extra_columns: Sequence[str] = (),
) -> list[CaseRow]:
    """Return one row for each of `record_numbers`, in that order, whether or not it is a case."""
    numbers = np.array(record_numbers, np.int64)
    if not len(numbers):
        return []
    schema, roles = read_model.schema, read_model.roles
    displayed_columns = [schema.start_date, schema.paid_amount, schema.procedure, *schema.parties]
    names = (*roles.id_columns, *displayed_columns, *extra_columns)
    columns = list(dict.fromkeys(filter(None, names)))
    records = reader.get_records(numbers, columns or list(roles.column_indices)[:1])
    with reader.database.begin_read() as connection:
        stored_cases = cases.find_cases_by_record(connection, numbers.tolist())
        stored_cases = render_case_reasons(stored_cases, load_code_descriptions(connection))
        notes = cases.get_notes(connection, numbers.tolist())
    case_fields = {
        case["record_number"]: (case["verdict"] or OPEN, case["priority"], case["reasons"])
        for case in stored_cases.iter_rows(named=True)
    }
    rescore_times = dict(stored_cases.select("record_number", "rescored_at").iter_rows())
    ids = get_record_ids(reader, read_model, records, numbers)
    rows = []
    for number, record_id, cells in zip(numbers.tolist(), ids, records.to_dicts(), strict=True):
        state, priority, reasons = case_fields.get(number, (None, None, []))
        note, rescored_at = notes.get(number), rescore_times.get(number)
        rows.append(CaseRow(number, record_id, cells, state, priority, reasons, note, rescored_at))
    return rows


def get_case_results(reader: WorkspaceReader, subject_numbers: list[int]) -> list[dict[str, Any]]:
    with reader.database.begin_read() as connection:
        return read_case_results(connection, subject_numbers)


def get_record_ids(
    reader: WorkspaceReader,
    read_model: ReadModel,
    records: pl.DataFrame,
    record_numbers: np.ndarray,
) -> list[str]:
    """Return each record's id from its id columns, or its generated id if it has none."""
    input_ids: Sequence[str | None] = [None] * len(record_numbers)
    if id_columns := read_model.roles.id_columns:
        id_roles = Roles(dict.fromkeys(id_columns, Role.ID))
        input_ids = to_records(records[id_columns], id_roles).get_ids()
        keys = hash_values(input_ids, read_model.roles.key_case_rule)
        # A suffix is in a column that few batches have, so it is read only when one is missing.
        if (keys != reader.get_keys(record_numbers)).any():
            input_ids = to_records(reader.get_records(record_numbers), id_roles).get_ids()
    return fill_generated_ids(input_ids, record_numbers)
