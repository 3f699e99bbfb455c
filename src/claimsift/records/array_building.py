"""Building the `numeric_values` and `codes` arrays of `Records` from columns."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column, parse_code_columns
from claimsift.records.dataframe_adapters import check_record, convert_keys
from claimsift.records.raw_cells import mask_lossless_cells
from claimsift.runtime.parallel import run_parallel
from claimsift.schema import cell_parsing
from claimsift.schema.code_formats import normalize_code_columns
from claimsift.schema.column_names import match_columns
from claimsift.schema.roles import Roles

_CHUNK_ROWS = 65_536


def build_arrays_from_columns(
    numeric_columns: Sequence[np.ndarray],
    raw_code_columns: Sequence[pl.Series],
    roles: Roles,
    row_count: int,
) -> tuple[np.ndarray, np.ndarray, list[pl.Series], pl.DataFrame | None]:
    """Return `numeric_values`, `codes`, the normalized code columns, and their lossy cells."""
    numeric_values = np.empty((row_count, len(numeric_columns)))
    codes = np.zeros((row_count, len(raw_code_columns)), np.uint64)

    def fill_chunk(rows: slice) -> list[tuple[pl.Series, bool]]:
        for index, column in enumerate(numeric_columns):
            name = roles.numeric_columns[index]
            numeric_values[rows, index] = cell_parsing.mask_placeholders(column[rows], name, roles)
        raw = [column[rows] for column in raw_code_columns]
        normalized = parse_code_columns(raw, codes[rows], roles.case_rules)
        for texts in normalize_code_columns(normalized, roles):
            index = roles.column_indices[texts.name]
            normalized[index] = texts
            codes[rows, index] = hash_column(texts, roles.case_rules[index])
        return [(after, after is before) for before, after in zip(raw, normalized, strict=True)]

    starts = range(0, row_count, _CHUNK_ROWS)
    results = run_parallel(
        [partial(fill_chunk, slice(start, start + _CHUNK_ROWS)) for start in starts]
    )
    code_columns, lossy_columns = list(raw_code_columns), []
    for index, chunks in enumerate(zip(*results, strict=True)):
        if not all(is_unchanged for _, is_unchanged in chunks):
            code_columns[index] = pl.concat([chunk for chunk, _ in chunks], rechunk=True)
            lossy_columns.append(mask_lossless_cells(raw_code_columns[index], code_columns[index]))
    lossy_cells = pl.DataFrame(lossy_columns) if lossy_columns else None
    return numeric_values, codes, code_columns, lossy_cells


def normalize_dict_keys(rows: Iterable[Mapping[Any, Any]], roles: Roles) -> list[dict[str, Any]]:
    """Return copies of `rows`, with each key renamed to the column of `roles` that it matches."""
    normalized, column_names = [], roles.by_column.keys()
    for index, row in enumerate(rows):
        if type(row) is not dict:
            check_record(row, index)
        if row.keys() <= column_names:
            normalized.append(dict(row))
        else:
            keys = convert_keys(row)
            names = match_columns(column_names, keys)
            cells = zip(keys, row.values(), strict=True)
            normalized.append({names.get(key, key): value for key, value in cells})
    return normalized
