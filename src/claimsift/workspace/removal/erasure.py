"""Erasing a member from the records, cases, lookup tables, other records' reasons and models.

A model cannot be relied on to unlearn, so the detector is refitted on the remaining records.
"""

import shutil
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.detector.detector import Detector
from claimsift.errors import InputError, WorkspaceError
from claimsift.records.lookup_table import LookupTable
from claimsift.store import batches, cases, events, stored_settings
from claimsift.store.lookup_tables import read_replaced_tables
from claimsift.workspace import checkpoints
from claimsift.workspace.backfill_scratch import remove_scratch_roots
from claimsift.workspace.refit.replay import StoreReplay
from claimsift.workspace.removal import purging, retention
from claimsift.workspace.removal.erasure_redaction import ErasureRedactor
from claimsift.workspace.removal.erasure_scope import ErasureScope, find_erasure_scope
from claimsift.workspace.writer import WorkspaceWriter
from claimsift.workspace.writer_state import WriterState


class ErasureResult(NamedTuple):
    record_count: int
    joined_row_count: int


def erase_records(
    workspace: WorkspaceWriter, column: str, values: Sequence[str], actor: str
) -> ErasureResult:
    """Permanently erase the records and lookup rows in which `column` is one of `values`."""
    return erase_scope(workspace, find_erasure_scope(workspace.reader, column, values), actor)


def erase_scope(workspace: WorkspaceWriter, scope: ErasureScope, actor: str) -> ErasureResult:
    """Like `erase_records`, for a `scope` that was found after the workspace's last write.

    Raises
    ------
    WorkspaceError
        If the records are deleted but a copy may remain on disk. A second call completes it.
    """
    with workspace.begin_transaction() as connection:
        replaced_tables = [
            LookupTable.from_stored(*table) for table in read_replaced_tables(connection).values()
        ]
        all_tables = [*workspace.lookup_tables, *replaced_tables]
        redactor = ErasureRedactor(connection, scope, all_tables)
        joins = list(map(redactor.redact_lookup_table, workspace.lookup_tables))
        rows_before = sum(len(join.frame) for join in workspace.lookup_tables)
        erased = ErasureResult(
            len(scope.record_numbers), rows_before - sum(len(join.frame) for join in joins)
        )
        logged_kinds = {event.kind for event in events.get_events_after(connection, 0)}
        # The models still contain data from expired records.
        has_expired_records = retention.EXPIRY_EVENT in logged_kinds
        retained_count = batches.count_records(connection)[0] - erased.record_count
        if erased.record_count and not (retained_count or has_expired_records):
            raise InputError("No record would be left. Delete the whole workspace instead.")
        is_found = (
            any(erased)
            or has_expired_records
            or any(
                len(redactor.redact_lookup_table(t).frame) < len(t.frame) for t in replaced_tables
            )
            or redactor.has_references(connection, all_tables)
        )
        # Only verdicts, training and backfills make a case's priority depend on the detector.
        has_feedback = not logged_kinds.isdisjoint(
            [checkpoints.VERDICTS_EVENT, "training", "backfill"]
        )
        is_purge_pending = purging.is_purge_pending(connection)
    if is_found:
        detail = {
            "column": scope.column,
            "records": erased.record_count,
            "joined_rows": erased.joined_row_count,
        }
        with workspace.begin_refit() as (connection, state):
            state.log_event(connection, "erasure", detail, actor)
            redactor.redact_store(connection)
            workspace.set_lookup_tables(joins, keep_replaced=False)
            if retained_count:
                _refit_detector(connection, state)
                if has_feedback:
                    workspace.rerank_cases()
            elif state.roles is not None:
                # This makes the roles file outlive the fit.
                stored_settings.write_settings(
                    connection, explicit_columns=[*state.roles.by_column]
                )
                state.discard_fit(connection)
            purging.request_purge(connection)
    # A pending upload is not searched, because its format and columns are still unconfirmed.
    had_uploads = any(path.is_file() for path in workspace.directory.uploads_path.rglob("*"))
    shutil.rmtree(workspace.directory.uploads_path, ignore_errors=True)
    try:
        scratch_count = remove_scratch_roots(workspace.directory)
        if not (is_found or is_purge_pending or had_uploads or scratch_count):
            raise InputError(
                f"No record or joined row has that {scope.column}. Nothing was erased."
            )
        purging.purge_workspace(workspace)
    except WorkspaceError as error:
        raise WorkspaceError(f"The erasure is not complete. {error} Then erase again.") from error
    return erased


def _refit_detector(connection: Connection, state: WriterState) -> None:
    roles = state.fitted_roles
    detector = Detector(stored_settings.read_setting(connection, "budget"), roles=roles)
    detector.min_amount = stored_settings.read_setting(connection, "min_amount")
    is_stored = batches.get_stored_mask(connection, np.arange(state.record_count))
    # Unlike a refit, an erasure changes no other member's stored results.
    for _ in StoreReplay(connection, detector, roles, is_stored).fit_records():
        pass
    decided = cases.get_case_summaries(connection, ~cases.OPEN).sort("record_number")
    checkpoints.learn_verdicts(connection, detector, decided.with_columns(previous=None).to_dicts())
    state.detector = detector
