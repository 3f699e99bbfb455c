"""The exclusion edit: a line with the id of a provider who was excluded on its service date."""

import numpy as np
import polars as pl

from claimsift.rules.edits._kernels import MISSING, find_entries
from claimsift.rules.edits.base import EditCheck, Matches
from claimsift.rules.edits.line_fields import find_columns
from claimsift.rules.service_days import read_days
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import CareSetting, ReferenceKind

_SETTING_NUMBER = list(CareSetting).index(CareSetting.ALL)


class ExclusionCheck(EditCheck):
    """Tests the billing provider, the rendering provider and every other column of NPIs.

    The table has `code` (the provider's id) and `exclusion_type`.
    """

    name = ReferenceKind.EXCLUSIONS.value
    reason_code = "excluded_provider"
    entry_columns = ("exclusion_type", "start", "end")
    needs_related_lines = False

    def list_reason_columns(self, schema: ClaimSchema) -> list[str]:
        return _list_id_columns(schema)

    def _list_key_columns(self, schema: ClaimSchema) -> list[str | None]:
        return [*_list_id_columns(schema)]

    def _mark_listed_lines(self, lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
        if (matches := self._match_lines(lines, schema)) is None:
            return np.zeros(len(lines), bool)
        return matches.entries != MISSING

    def _match_lines(self, lines: pl.DataFrame, schema: ClaimSchema) -> Matches | None:
        index, matches = self._index, None
        # An earlier column overwrites a later one.
        for column in reversed(_list_id_columns(schema)):
            codes = index.encode_codes(lines.get_column(column))
            if codes.max(initial=MISSING) == MISSING:
                continue
            keys = index.build_keys(_SETTING_NUMBER, codes)
            entries = find_entries(index.arrays, keys, read_days(lines, schema, len(lines)))
            matches = matches or Matches(entries, np.empty(len(lines), object), {})
            rows = np.flatnonzero(entries != MISSING)
            matches.entries[rows] = entries[rows]
            np.put(np.asarray(matches.column), rows, column)
        return matches


def _list_id_columns(schema: ClaimSchema) -> list[str]:
    npi_columns = find_columns(schema, r"npi\d*|.*npi(num|number|nbr|id)?\d*")
    columns = [schema.provider, schema.rendering_provider, *npi_columns]
    return [column for column in dict.fromkeys(columns) if column]
