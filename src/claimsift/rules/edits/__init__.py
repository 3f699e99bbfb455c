"""The standard claim edits: procedure pairs, unit limits, add-on codes and exclusions."""

from collections.abc import Mapping

import polars as pl

# Registers the sentences of the edits' reasons.
from claimsift.rules.edits import templates as templates
from claimsift.schema.reference_kinds import ReferenceKind
lazy from claimsift.rules.edits.add_on_codes import AddOnCheck
lazy from claimsift.rules.edits.base import EditCheck
lazy from claimsift.rules.edits.exclusions import ExclusionCheck
lazy from claimsift.rules.edits.procedure_pairs import ProcedurePairCheck
lazy from claimsift.rules.edits.unit_limits import UnitLimitCheck

EDIT_KINDS = (ReferenceKind.PTP, ReferenceKind.MUE, ReferenceKind.ADD_ON, ReferenceKind.EXCLUSIONS)


def build_edit_checks(tables: Mapping[str, pl.DataFrame | None]) -> list[EditCheck]:
    """Return a check for each of `EDIT_KINDS` that has a table.

    `tables` has the result of `store.reference_tables.read_reference_table` by kind. Each check's
    docstring lists the columns of its table.
    """
    classes = (ProcedurePairCheck, UnitLimitCheck, AddOnCheck, ExclusionCheck)
    return [cls(table) for cls in classes if (table := tables.get(cls.name)) is not None]
