"""Parsing a few dicts, cell by cell, into the arrays that the kernels read."""

from datetime import date
from math import nan
from typing import Any

import numpy as np

from claimsift.parsing.code_hashing import hash_texts
from claimsift.parsing.string_conversion import to_text
from claimsift.schema import cell_parsing
from claimsift.schema.format_resolution import parse_cell
from claimsift.schema.roles import Role, Roles

# A cell of these types needs no parsing, unless it is negative or too large to convert exactly.
_NUMBER_TYPES, _MAX_EXACT_NUMBER = frozenset([float, int]), 2.0**53
# Not `datetime`: two times in different zones can be equal, and have different local dates.
_CACHED_DATE_TYPES = frozenset([str, date])


class DictParser:
    """Looks up each column's rules once. `Roles.dict_parser` caches it."""

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._numeric_columns = [
            (name, name in roles.date_columns, roles.by_column[name], roles.formats.get(name))
            for name in roles.numeric_columns
        ]
        self._birth_columns = list(filter(cell_parsing.is_birth_name, roles.date_columns))
        self._time_indices = [roles.column_indices[name] for name in roles.get_columns(Role.TIME)]
        # An id has no rule.
        self._code_columns = [(name, roles.code_rules.get(name)) for name in roles.hashed_columns]
        self._case_rules = bytes(roles.case_rules)

    def parse_numbers(self, rows: list[dict[str, Any]]) -> tuple[np.ndarray, bool]:
        """Return `Records.numeric_values`, and whether a non-blank cell failed to parse."""
        roles, parsed_rows, has_bad_cells = self._roles, [], False
        for index, row in enumerate(rows):
            values = []
            for name, is_date, role, column_format in self._numeric_columns:
                cell: Any = row.get(name)
                value = nan
                if is_date:
                    if type(cell) in _CACHED_DATE_TYPES:
                        value = cell_parsing.parse_plain_date(cell, role, column_format)
                elif type(cell) in _NUMBER_TYPES and 0 <= cell < _MAX_EXACT_NUMBER:
                    value = cell
                if value != value and cell is not None:
                    value = parse_cell(cell, index, name, roles)
                    if value != value:
                        is_missing = cell_parsing.is_missing_cell(to_text(cell), name, roles)
                        has_bad_cells |= not is_missing
                    elif cell_parsing.is_placeholder_value(value, name, roles):
                        value = nan
                values.append(value)
            for name in self._birth_columns:
                self._correct_birth_date(values, row, name)
            parsed_rows.append(values)
        if not rows:
            return np.empty((0, len(self._numeric_columns))), False
        return np.array(parsed_rows, np.float64), has_bad_cells

    def hash_codes(self, rows: list[dict[str, Any]]) -> np.ndarray:
        """Return `Records.codes`."""
        texts = [
            ""
            if (cell := row.get(name)) is None
            else to_text(cell)
            if rule is None
            else rule.normalize_text((cell if type(cell) is str else to_text(cell)).strip()) or ""
            for row in rows
            for name, rule in self._code_columns
        ]
        return hash_texts(texts, self._case_rules).reshape(len(rows), len(self._code_columns))

    def _correct_birth_date(self, values: list[float], row: dict[str, Any], name: str) -> None:
        index = self._roles.column_indices[name]
        time = values[self._time_indices[0]] if self._time_indices else nan
        values[index] = cell_parsing.correct_birth_century(values[index], row.get(name), time)
