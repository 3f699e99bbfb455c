"""Telling a correction from an unrelated record that has the same id."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from claimsift.errors import IdConflictError, InputError
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.raw_cells import restore_raw_cells
from claimsift.records.record_columns import get_comparable_values
from claimsift.records.records import Records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.column_names import format_names, quote_text
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name
from claimsift.schema.roles import Role

# Scientific notation, or the digits of a number that was saved in it.
_ROUNDED_ID_PATTERN = r"(?i)\d[.,]?\d{0,15}E\+\d\d\b|\b[1-9]\d{5}0{6,}\b"
_KEY_CATEGORIES = (ColumnNameCategory.RECORD, ColumnNameCategory.KEY)


class VersionComparison(NamedTuple):
    """Masks over pairs of records with equal ids."""

    is_reassigned: np.ndarray  # the earlier record has a member, and the later one another or none
    is_unrelated: np.ndarray


def compare_versions(earlier: Records, later: Records, schema: ClaimSchema) -> VersionComparison:
    """Compare each of `later` with the record of `earlier` that it would replace.

    A record is unrelated if it names another member, or if its amount and two of its provider,
    date and procedure differ. Without a member column, it is also unrelated if most non-amount
    columns differ.
    """

    def count_changes(columns: Iterable[str | None]) -> np.ndarray:
        counts = np.zeros(len(later), np.int64)
        for column in filter(None, columns):
            before = get_comparable_values(earlier, column)
            counts += (before != 0) & (before != get_comparable_values(later, column))
        return counts

    is_reassigned = count_changes([schema.member]) > 0
    is_unrelated = count_changes([schema.provider, schema.start_date, schema.procedure]) >= 2
    if schema.paid_amount is not None:
        is_unrelated &= count_changes([schema.paid_amount]) > 0
    if schema.member is None:
        roles = later.roles
        columns = roles.get_columns(Role.TIME, Role.DATE, Role.CODE, Role.NUMBER, Role.ENTITY)
        columns = [name for name in columns if name not in roles.joined_columns]
        is_unrelated &= schema.provider is not None
        is_unrelated |= count_changes(columns) > max(1, len(columns) / 2)
    is_unrelated |= is_reassigned & (get_comparable_values(later, schema.member) != 0)
    # An 837 takes over the lines of its 835, which may differ in order and in a dependant's id.
    is_payment = find_source_types(earlier, ["835"]) & find_source_types(later, ["837"])
    if is_payment.any():
        subscribers = [
            to_text_column(each.get_column("subscriber_id")) for each in (earlier, later)
        ]
        is_payment &= (subscribers[0] == subscribers[1]).fill_null(True).to_numpy()
    return VersionComparison(is_reassigned & ~is_payment, is_unrelated & ~is_payment)


def find_source_types(records: Records, source_types: Collection[str]) -> np.ndarray:
    """Return a mask of the rows of the claim-line table that have one of `source_types`."""
    if "source_type" not in records.roles.by_column:
        return np.zeros(len(records), bool)
    cells = to_text_column(records.get_column("source_type"))
    return cells.is_in(source_types).fill_null(False).to_numpy()


def build_conflict_error(
    schema: ClaimSchema, stored_count: int, input_count: int, example_id: str
) -> IdConflictError:
    """Describe the rows that conflict with stored records, and with earlier rows of the input."""
    columns = format_names(schema.roles.id_columns)
    difference = f"another {schema.member} or service" if schema.member else "mostly other values"
    count = stored_count + input_count
    target = "a stored record" if stored_count else "an earlier row"
    if stored_count and input_count:
        target += " or an earlier row"
    problem = (
        f"{count:,} {'row has' if count == 1 else 'rows have'} the same {columns} as {target} "
        f"with {difference}, such as {quote_text(example_id)}."
    )
    if re.search(_ROUNDED_ID_PATTERN, example_id):
        problem += f" {_describe_rounding(columns)}"
    elif input_count:
        problem += f" An id must identify one record, so check that {columns} is the right one."
    return IdConflictError(problem, has_stored_conflicts=stored_count > 0)


def check_rounded_ids(records: Records, explicit_columns: Collection[str]) -> None:
    """Raise if `records` have no id because a spreadsheet rounded theirs to equal values."""
    names = [
        name
        for name in records.roles.by_column
        if name not in explicit_columns and categorize_name(name) in _KEY_CATEGORIES
    ]
    if not names:
        return
    for cells in restore_raw_cells(records.to_frame(), records.get_lossy_cells()).select(names):
        rounded = cells.filter(cells.str.contains(_ROUNDED_ID_PATTERN))
        if len(shared := rounded.filter(rounded.is_duplicated())) > len(cells) / 100:
            column = quote_text(cells.name)
            raise InputError(
                f"Many rows have the same {column}, such as {quote_text(shared[0])}. "
                f"{_describe_rounding(column)} To scan without it, give it the role ignored."
            )


def _describe_rounding(columns: str) -> str:
    return (
        "A spreadsheet has rounded these ids to scientific notation. Export the file again with "
        f"{columns} as text."
    )
