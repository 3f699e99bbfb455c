"""The structured reason for a flag. `templates.render_reason` turns it into text."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

ERASED = "[erased]"
# The families of reasons that come from no signal source.
VERDICTS_FAMILY, CLASSIFIER_FAMILY, SELECTION_FAMILY = "verdicts", "classifier", "selection"
# The family of the reasons of rule hits, and of the feature that marks a record with one.
RULES_FAMILY = "rules"
_RENDERED_TEXT_KEYS = ("text", "description")


@dataclass(slots=True)
class Reason:
    """One piece of evidence for a flag.

    Attributes
    ----------
    code : str
        The kind of statement, which selects the template.
    family : str
        The signal family that it comes from, or one of the `*_FAMILY` constants.
    columns : list of str
        The input columns that it is about, the subject first.
    values : dict
        The JSON values that the template needs. Cell text that it quotes belongs in
        ``values["cells"]``, by column, so that erasure can find it. ``values["text"]``, present in
        reasons stored by version 0.2.0, is the rendered sentence and replaces the template.
    related_record_ids : list of str
        The ids of the other records that it names. An empty string is a record without an id.
    """

    code: str
    family: str
    columns: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    related_record_ids: list[str] = field(default_factory=list)

    def redact_identifiers(self, is_erased: Callable[[str | None, str], bool]) -> Self:
        """Return this reason with `ERASED` for each quoted cell or related id that is erased.

        `is_erased(column, text)` decides for each; `column` is None for a related record's id.
        """
        cells = self.values.get("cells", {})
        erased_cells = {column: text for column, text in cells.items() if is_erased(column, text)}
        erased_ids = [text for text in self.related_record_ids if text and is_erased(None, text)]
        if not (erased_cells or erased_ids):
            return self
        values = dict(self.values)
        if erased_cells:
            values["cells"] = cells | dict.fromkeys(erased_cells, ERASED)
        alternatives = "|".join(map(re.escape, [*erased_cells.values(), *erased_ids]))
        for key in values.keys() & _RENDERED_TEXT_KEYS:
            values[key] = re.sub(rf"(?<![^ ])(?:{alternatives})(?=,? |;|$)", ERASED, values[key])
        related_ids = [ERASED if text in erased_ids else text for text in self.related_record_ids]
        return replace(self, values=values, related_record_ids=related_ids)

    def to_state(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "family": self.family,
            "columns": self.columns,
            "values": self.values,
            "related_record_ids": self.related_record_ids,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            state["code"],
            state["family"],
            state["columns"],
            state["values"],
            state["related_record_ids"],
        )
