"""Comparing and replacing single columns of parsed records."""

import numpy as np
import polars as pl

from claimsift.records.records import UNPARSED_COLUMN, Records
from claimsift.records.table_parsing import to_records


def get_comparable_values(records: Records, column: str | None) -> np.ndarray:
    """Return a uint64 for each cell of `column`: equal for equal values, and 0 if it is missing."""
    if column is None:
        return np.zeros(len(records), np.uint64)
    index = records.roles.column_indices[column]
    if column in records.roles.hashed_columns:
        return records.codes[:, index]
    # Adding 0.0 converts -0.0 to 0.0.
    values = records.numeric_values[:, index] + 0.0
    return np.where(np.isnan(values), np.uint64(0), ~values.view(np.uint64))


def replace_column(records: Records, column: pl.Series) -> Records:
    """Return `records` parsed again with `column` in place of the one of its name."""
    if (rows := records.get_dicts()) is not None:
        cells = zip(rows, column, strict=True)
        return to_records([row | {column.name: cell} for row, cell in cells], records.roles)
    frame, lossy_cells = records.to_frame().with_columns(column), records.get_lossy_cells()
    if column.name in lossy_cells:
        lossy_cells = lossy_cells.with_columns(column.clear(len(column)))
    if records.unparsed_cells and UNPARSED_COLUMN not in records.roles.column_indices:
        frame = frame.drop(UNPARSED_COLUMN)
    result = to_records(frame, records.roles).attach_lossy_cells(lossy_cells)
    result.unparsed_cells = records.unparsed_cells
    return result
