"""Reading the overpayments of a verdict file."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.read import LoadedTable
from claimsift.parsing.amounts import parse_amounts
from claimsift.schema.column_names import quote_text
from claimsift.workspace.overpayment_limits import ExcessOverpaymentError, check_overpayments
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.verdicts import Verdict, filter_changed_verdicts, validate_details

OVERPAYMENT_NAMES: tuple[str, ...] = (
    *("overpayment", "overpayment amount", "overpayment usd", "overpaid amount"),
    *("amount overpaid", "多付金额", "违规金额"),
)
SCHEME_NAMES: tuple[str, ...] = ("scheme label", "scheme", "违规类型")


def parse_overpayments(table: LoadedTable, column: str | None) -> pl.Series:
    """Return the amount of each row, or raise an `InputError` that names the first invalid one."""
    if column is None:
        return pl.repeat(None, len(table.frame), dtype=pl.Float64, eager=True)
    amounts, is_invalid = parse_amounts(table.frame[column])
    for row in np.flatnonzero(is_invalid).tolist():
        raise InputError(
            f"row {table.line_numbers[row]}, column {quote_text(column)}: "
            f"{quote_text(str(table.frame[column][row]))} is not an amount. Write one such as "
            "1,234.50, or (12.00) for an underpayment."
        )
    return pl.Series(column, amounts, pl.Float64)


def check_amounts_have_verdicts(
    amounts: pl.Series, has_verdict: np.ndarray, line_numbers: np.ndarray
) -> None:
    for line_number in line_numbers[(amounts.fill_null(0) != 0).to_numpy() & ~has_verdict]:
        raise InputError(f"row {line_number} has an overpayment but no verdict.")


def validate_rows(
    reader: WorkspaceReader, verdicts: Sequence[Verdict], line_numbers: np.ndarray
) -> None:
    for verdict, line_number in zip(verdicts, line_numbers, strict=True):
        try:
            validate_details(verdict)
        except InputError as error:
            raise InputError(f"row {line_number}: {error}") from error
    if not any(verdict.overpayment for verdict in verdicts):
        return
    numbers = reader.find_subject_numbers([verdict.id for verdict in verdicts])
    try:
        with reader.database.begin_read() as connection:
            check_overpayments(connection, filter_changed_verdicts(connection, verdicts, numbers))
    except ExcessOverpaymentError as error:
        line_number = line_numbers[numbers == error.subject_number][-1]
        raise InputError(f"row {line_number}: {error}") from error
