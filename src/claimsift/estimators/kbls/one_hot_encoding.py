"""Converts a mixed-type table to floats: parses numeric text and one-hot encodes categories."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from claimsift.serialization.state import State

_MAX_CATEGORIES_PER_COLUMN = 30
_MISSING_MARKERS = {"", "na", "n/a", "nan", "null", "none", "?"}


@dataclass(frozen=True)
class CategoricalEncoder:
    """Appends one indicator column for each pair `(columns[i], categories[i])`."""

    columns: list[int]
    categories: list[str]

    @classmethod
    def fit(cls, table: np.ndarray) -> Self:
        columns, categories = [], []
        for column in _find_text_columns(table):
            cells = table[:, column]
            counts = Counter(filter(None, map(_parse_category, cells)))
            # Text in a mostly numeric column is invalid; text that occurs once is an identifier.
            if counts.total() > np.isfinite(_parse_numbers(cells)).sum():
                ranked = sorted(counts, key=lambda category: (-counts[category], category))
                frequent = ranked[:_MAX_CATEGORIES_PER_COLUMN]
                repeated = [category for category in frequent if counts[category] > 1]
                columns += [column] * len(repeated)
                categories += repeated
        return cls(columns, categories)

    def transform(self, table: np.ndarray) -> np.ndarray:
        if table.dtype.kind not in "OU" and not self.categories:
            return np.asarray(table, np.float64)
        parsed = {
            column: np.array([_parse_category(cell) for cell in table[:, column]])
            for column in set(self.columns)
        }
        indicators = [
            parsed[column] == category
            for column, category in zip(self.columns, self.categories, strict=True)
        ]
        return np.column_stack([*map(_parse_numbers, table.T), *indicators])

    def get_source_columns(self, column_count: int) -> np.ndarray:
        """Return, for each output column, the index of the input column that it came from."""
        return np.array([*range(column_count), *self.columns])

    def to_state(self) -> State:
        return {"columns": self.columns, "categories": self.categories}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(columns=state["columns"], categories=state["categories"])


def _find_text_columns(table: np.ndarray) -> list[int]:
    if table.dtype.kind not in "OU":
        return []
    return [column for column, cells in enumerate(table.T) if np.isnan(_parse_numbers(cells)).any()]


def _parse_numbers(cells: np.ndarray) -> np.ndarray:
    try:
        return cells.astype(np.float64)
    except TypeError, ValueError:
        return np.array([_parse_number(cell) for cell in cells])


def _parse_number(cell: Any) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan
    except TypeError:
        # Polars represents a missing value as None, and pandas as NA or NaT.
        if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
            return np.nan
        raise


def _parse_category(cell: object) -> str:
    """Return the normalized text of `cell`, or "" for a number or a missing value."""
    text = (
        cell.strip().casefold() if isinstance(cell, str) and np.isnan(_parse_number(cell)) else ""
    )
    return "" if text in _MISSING_MARKERS else text
