"""Loading a workspace's code descriptions, which are cached until they or the roles change."""

from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine

from claimsift.explanations.code_descriptions import NO_DESCRIPTIONS, CodeDescriptions
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.store import reference_tables, stored_settings
lazy from claimsift.workspace.writer import WorkspaceWriter

_KIND = ReferenceKind.CODE_DESCRIPTIONS
_CACHE: WeakKeyDictionary[Engine, tuple[object, CodeDescriptions]] = WeakKeyDictionary()


def load_code_descriptions(connection: Connection) -> CodeDescriptions:
    version = reference_tables.get_reference_version(connection, _KIND)
    if not (state := version and stored_settings.read_setting(connection, "claim_schema")):
        return NO_DESCRIPTIONS
    key, descriptions = _CACHE.get(connection.engine, (None, NO_DESCRIPTIONS))
    if key != (version, state):
        table = reference_tables.read_reference_table(connection, _KIND)
        descriptions = CodeDescriptions(table, ClaimSchema.from_state(state))
        _CACHE[connection.engine] = (version, state), descriptions
    return descriptions


def load_writer_descriptions(workspace: WorkspaceWriter) -> CodeDescriptions:
    """Unlike the reader's method, this sees the roles of a first fit that is not yet committed."""
    with workspace.begin_transaction() as connection:
        return load_code_descriptions(connection)
