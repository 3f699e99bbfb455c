"""The refit that a young workspace runs by itself."""

from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.schema.format_resolution import AmbiguousCellError
from claimsift.store import stored_settings
from claimsift.workspace.growth import GrowthState
from claimsift.workspace.refit.rebuild import AutomaticRefit, refit_workspace
from claimsift.workspace.refit.role_selection import find_new_columns
lazy from claimsift.workspace.writer import WorkspaceWriter

_ACTOR = "automatic refit"


def refit_young_workspace(
    workspace: WorkspaceWriter,
    connection: Connection,
    growth: GrowthState,
    first_number: int,
    stop: int,
) -> bool:
    """Refit as of the record number `stop`, with the roles that no user chose inferred again.

    The records from `first_number` on were stored by the current call. A column whose cells are
    ambiguous keeps its role, or stays unscored. Return whether the refit was possible.
    """
    explicit_names = stored_settings.read_setting(connection, "explicit_columns") or []
    candidates = dict.fromkeys([*growth.inferred_columns, *growth.get_counted_columns()])
    names = find_new_columns(candidates, explicit_names)
    while True:
        try:
            with connection.begin_nested():
                refit_workspace(
                    workspace, _ACTOR, automatic=AutomaticRefit(stop, first_number, names)
                )
        except AmbiguousCellError as error:
            if error.column not in names:
                return False
            names.remove(error.column)
        except InputError:
            # The inferred roles are unusable. Failing here would reject every further record.
            return False
        else:
            # The cases that are no longer flagged stay open, so they need current priorities.
            workspace.rerank_cases()
            return True
