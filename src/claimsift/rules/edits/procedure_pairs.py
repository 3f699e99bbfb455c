"""The procedure-to-procedure edit: a code that another code of the same visit includes."""

import re
from functools import lru_cache

import numpy as np
import polars as pl

from claimsift.rules.edits._kernels import (
    ANATOMIC_BITS,
    DISTINCT_BIT,
    MISSING,
    OTHER_BIT,
    find_pair_hits,
)
from claimsift.rules.edits.base import EditCheck, Matches
from claimsift.rules.edits.line_fields import map_cells, number_visits
from claimsift.rules.service_days import read_days
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import ReferenceKind

_ANATOMIC_MODIFIERS = [
    *(f"E{digit}" for digit in "1234"),
    *(limb + digit for limb in "FT" for digit in "A123456789"),
    *("LT", "RT", "LC", "LD", "RC", "LM", "RI"),
]
# The bit of each NCCI-associated modifier.
_MODIFIER_BITS = {
    **{modifier: 1 << index for index, modifier in enumerate(_ANATOMIC_MODIFIERS)},
    **dict.fromkeys(["58", "59", "78", "79", "XE", "XP", "XS", "XU"], DISTINCT_BIT),
    **dict.fromkeys(["24", "25", "27", "57", "91"], OTHER_BIT),
}
# A cell may hold several modifiers, with or without separators.
_MODIFIER_RUN = re.compile(r"\b(?:\w\w)+\b")


class ProcedurePairCheck(EditCheck):
    """Hits the column 2 line, unless the pair allows a modifier and the lines' modifiers bypass it.

    The table has `code` (column 1), `second_code` (column 2), `indicator` (0 or 1) and `rationale`.
    """

    name = ReferenceKind.PTP.value
    reason_code = "procedure_pair"
    entry_columns = ("code", "indicator", "rationale", "setting", "start")

    def __init__(self, table: pl.DataFrame) -> None:
        super().__init__(table)
        self._allows_modifier = self._index.entries["indicator"].to_numpy() == 1

    def _list_key_columns(self, schema: ClaimSchema) -> list[str | None]:
        return [*super()._list_key_columns(schema), *schema.modifiers]

    def _match_lines(self, lines: pl.DataFrame, schema: ClaimSchema) -> Matches | None:
        if len(lines) < 2:
            return None
        codes = self._encode_procedures(lines, schema)
        settings = self._index.encode_settings(lines, schema)
        keys, days = self._index.build_keys(settings, codes), read_days(lines, schema, len(lines))
        visits = number_visits(lines, schema, days, np.where(keys == MISSING, MISSING, settings))
        modifiers = np.zeros(len(lines), np.int64)
        for column in schema.modifiers:
            modifiers |= map_cells(lines.get_column(column), _encode_modifiers)
        entries, related_rows = find_pair_hits(
            self._index.arrays, self._allows_modifier, keys, codes, days, visits, modifiers
        )
        # Where a modifier is allowed, a hit has an anatomic one only if both lines have the same.
        values = {"has_anatomic_modifier": modifiers & ANATOMIC_BITS != 0}
        return Matches(entries, schema.procedure or "", values, related_rows)


@lru_cache(1024)
def _encode_modifiers(text: str) -> int:
    modifiers = re.findall("..", "".join(_MODIFIER_RUN.findall(text.upper())))
    return sum({_MODIFIER_BITS.get(modifier, 0) for modifier in modifiers})
