"""The checks that a workspace's reference tables and analysts' rules define."""

from sqlalchemy import Connection

from claimsift.rules.check import Check
from claimsift.rules.edits import EDIT_KINDS, build_edit_checks
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import reference_tables
from claimsift.workspace.active_rules import load_rule_checks


class CheckLoader:
    """Keeps each edit until its table changes, as indexing millions of entries takes seconds."""

    def __init__(self) -> None:
        self._edits: dict[str, tuple[int, list[Check]]] = {}

    def load_checks(self, connection: Connection, schema: ClaimSchema) -> list[Check]:
        """Return the active checks. After a change to them, call `Workspace.reload_checks`."""
        edits = [check for kind in EDIT_KINDS for check in self._load_edit(connection, kind)]
        return [*edits, *load_rule_checks(connection, schema)]

    def _load_edit(self, connection: Connection, kind: str) -> list[Check]:
        if (version := reference_tables.get_reference_version(connection, kind)) is None:
            return []
        if kind not in self._edits or self._edits[kind][0] != version:
            table = reference_tables.read_reference_table(connection, kind)
            self._edits[kind] = version, [*build_edit_checks({kind: table})]
        return self._edits[kind][1]
