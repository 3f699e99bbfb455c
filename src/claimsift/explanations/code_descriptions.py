"""The descriptions that output shows beside codes. Stored reasons hold only the codes."""

from dataclasses import replace

import polars as pl

from claimsift.explanations.reason import Reason
from claimsift.parsing.code_spelling import normalize_table_code
from claimsift.parsing.string_conversion import to_text
lazy from claimsift.schema.claim_schema import ClaimSchema

# A longer list of codes would bury the rest of its sentence.
_MAX_DESCRIBED_CODES = 2


class CodeDescriptions:
    """Describes the cells of the procedure, modifier and diagnosis columns of `schema`.

    `table` has `field` ("procedure", "diagnosis" or "" for any), `code` and `description`.
    """

    def __init__(self, table: pl.DataFrame | None = None, schema: ClaimSchema | None = None):
        self._descriptions: dict[tuple[str, str], str] = {}
        self._fields: dict[str | None, str] = {}
        self._procedure_column = schema.procedure if schema else None
        if table is not None and schema is not None:
            keys = zip(table["field"], table["code"], strict=True)
            self._descriptions = dict(zip(keys, table["description"], strict=True))
            self._fields |= dict.fromkeys(schema.diagnoses, "diagnosis")
            self._fields |= dict.fromkeys(schema.modifiers, "procedure")
            self._fields[schema.procedure] = "procedure" if schema.has_procedure_codes else ""

    def get_description(self, column: str | None, cell: object) -> str | None:
        if (field := self._fields.get(column)) is None:
            return None
        code = normalize_table_code(to_text(cell).replace(".", ""))
        return self._descriptions.get((field, code)) or self._descriptions.get(("", code))

    def annotate_reason(self, reason: Reason) -> Reason:
        """Return `reason` with a description after each code that it quotes, for rendering."""
        if not self._descriptions:
            return reason
        values, column = dict(reason.values), self._procedure_column
        if cells := values.get("cells"):
            values["cells"] = {
                name: self._annotate_code(name, text) for name, text in cells.items()
            }
        if 0 < len(codes := values.get("codes") or ()) <= _MAX_DESCRIBED_CODES:
            values["codes"] = [self._annotate_code(column, code) for code in codes]
        for key in values.keys() & {"code", "second_code"}:
            values[key] = self._annotate_code(column, values[key])
        return replace(reason, values=values)

    def _annotate_code(self, column: str | None, code: str) -> str:
        description = self.get_description(column, code)
        return f"{code} ({description})" if description else code


NO_DESCRIPTIONS = CodeDescriptions()
