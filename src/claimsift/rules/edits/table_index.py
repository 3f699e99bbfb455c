"""The index of a reference table whose entries have a care setting, codes and dates."""

import re
from functools import lru_cache

import numpy as np
import polars as pl

from claimsift.parsing.code_spelling import normalize_table_code
from claimsift.rules.edits._kernels import MISSING, EntryArrays
from claimsift.rules.edits.line_fields import find_columns, map_cells
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import CareSetting

CLAIM_TYPE_PATTERN = r"(claim|clm)type(code|cd)?"
# A claim type that matches none of these, or is empty, says nothing about the setting.
_SETTING_PATTERNS = {
    CareSetting.ALL: r"inpatient|pharmacy|dental|oral",
    CareSetting.DME: r"\bdme|durable",
    CareSetting.HOSPITAL: r"institutional|outpatient|facility|hospital|837 ?i|\bub|^i$",
    CareSetting.PRACTITIONER: r"professional|practitioner|physician|carrier|837 ?p|1500|^p$",
}
_SETTINGS = pl.Enum(CareSetting)
_DAY_RANGE = np.iinfo(np.int32)


class TableIndex:
    """Finds the entries of a line's setting and code. It is built once for each table.

    Parameters
    ----------
    table : polars.DataFrame
        The entries, with `setting`, `code`, the inclusive dates `start` and `end` (null for no
        limit) and optionally `second_code`.

    Attributes
    ----------
    entries : polars.DataFrame
        `table` in the order of `arrays`.
    arrays : EntryArrays
        A key stands for a setting and a code.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        columns = [table[name] for name in ("code", "second_code") if name in table]
        codes = pl.concat([column.unique().cast(pl.String) for column in columns]).unique().sort()
        self._code_numbers = {code: number for number, code in enumerate(codes)}
        self._code_count = len(codes)
        first_codes, *rest = (_encode_texts(column, pl.Enum(codes)) for column in columns)
        second_codes = rest[0] if rest else np.zeros_like(first_codes)
        settings = _encode_texts(table["setting"], _SETTINGS)
        first_days = table["start"].to_physical().fill_null(_DAY_RANGE.min).to_numpy()
        last_days = table["end"].to_physical().fill_null(_DAY_RANGE.max).to_numpy()
        keys = settings * len(codes) + first_codes
        pairs = keys.astype(np.int64) * len(codes) + second_codes
        # Stored tables are sorted, which makes this check the whole cost.
        order: np.ndarray | slice = slice(None)
        steps = np.diff(pairs)
        if ((steps < 0) | ((steps == 0) & (first_days[1:] < first_days[:-1]))).any():
            order = np.lexsort((first_days, pairs))
        counts = np.bincount(keys, minlength=len(CareSetting) * len(codes))
        self.entries = table[order]
        self.arrays = EntryArrays(
            np.append(0, counts.cumsum()),
            *(np.array(values[order]) for values in (second_codes, first_days, last_days)),
        )
        setting_counts = counts.reshape(len(CareSetting), len(codes)).sum(axis=1)
        self._setting_numbers = {
            setting: number for number, setting in enumerate(CareSetting) if setting_counts[number]
        }

    def encode_codes(self, cells: pl.Series) -> np.ndarray:
        """Return the number of each cell's code, or `MISSING` if the table lacks it."""
        numbers = self._code_numbers
        return map_cells(cells, lambda text: numbers.get(normalize_table_code(text), MISSING))

    def encode_settings(self, lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
        """Return the number of the setting whose entries each line meets, or `MISSING`."""
        for column in find_columns(schema, CLAIM_TYPE_PATTERN):
            if column in lines:
                return map_cells(lines.get_column(column), self._select_setting)
        return np.full(len(lines), self._select_setting(""))

    def build_keys(self, settings: np.ndarray | int, codes: np.ndarray) -> np.ndarray:
        keys = settings * self._code_count + codes
        keys[np.minimum(settings, codes) == MISSING] = MISSING
        return keys

    def _select_setting(self, claim_type: str) -> int:
        numbers = self._setting_numbers
        if setting := _parse_claim_type(claim_type):
            return numbers.get(setting, numbers.get(CareSetting.ALL, MISSING))
        return min(numbers.values(), default=MISSING)


@lru_cache(256)
def _parse_claim_type(text: str) -> CareSetting | None:
    matches = (s for s, pattern in _SETTING_PATTERNS.items() if re.search(pattern, text, re.I))
    return next(matches, None)


def _encode_texts(texts: pl.Series, dtype: pl.Enum) -> np.ndarray:
    return texts.cast(dtype).to_physical().cast(pl.Int32).to_numpy()
