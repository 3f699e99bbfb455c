"""Listing the files that a workspace holds, and reverting one."""

from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.schema.column_names import normalize_name
from claimsift.store import (
    batches,
    cases,
    lookup_tables,
    removal,
    stored_settings,
    submitted_files,
    transfers,
)
from claimsift.store.submitted_files import SubmittedFile
from claimsift.store.transfers import TransferKind
from claimsift.store.versions import VersionLinks
from claimsift.workspace import case_restoration
from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.records.lookup_table import LookupTable
lazy from claimsift.workspace.file_formats import restore_formats
lazy from claimsift.workspace.investigations import removal as investigation_removal
lazy from claimsift.workspace.refit import refit_workspace
lazy from claimsift.workspace.writer import WorkspaceWriter
lazy from claimsift.workspace.writer_state import WriterState

REVERT_EVENT = "revert"


class RevertSummary(NamedTuple):
    """What reverting `file` changes."""

    file: SubmittedFile
    removed_count: int  # records that only this file sent
    restored_count: int  # earlier versions that become current again
    retained_count: int  # records that it added, and that another submission repeated
    case_count: int  # cases of the removed records
    verdict_count: int  # removed records that have a verdict
    empties_workspace: bool
    restored_tables: dict[int, LookupTable]  # the lookup tables that its scan replaced, by position
    closed_count: int = 0  # other open cases that the refit closed; unknown in a preview


class _RevertPlan(NamedTuple):
    summary: RevertSummary
    removed_numbers: np.ndarray
    retained_numbers: np.ndarray
    links: VersionLinks  # without the removed versions
    affected_numbers: np.ndarray  # the remaining versions next to a removed one
    verdicts: list[dict[str, Any]]  # on removed versions, each with its `new_record_number`


def list_files(reader: WorkspaceReader) -> list[SubmittedFile]:
    """Return the scanned files that have not expired or been reverted, oldest first."""
    with reader.database.begin_read() as connection:
        return submitted_files.list_files(connection)


def preview_revert(reader: WorkspaceReader, file_id: int) -> RevertSummary:
    """Return what `revert_file` would do, and change nothing."""
    with reader.database.begin_read() as connection:
        return _plan_revert(connection, file_id).summary


def revert_file(workspace: WorkspaceWriter, file_id: int, actor: str) -> RevertSummary:
    """Delete the records that only this file sent, restore what they replaced, and refit.

    It is one transaction. If no record remains, the workspace returns to its unfitted state.
    """
    with workspace.begin_refit() as (connection, state):
        plan = _plan_revert(connection, file_id)
        summary = plan.summary
        open_numbers = np.setdiff1d(_get_open_numbers(connection), plan.removed_numbers)
        detail = {
            "submission": file_id,
            "records": summary.removed_count,
            "restored": summary.restored_count,
            "verdicts": summary.verdict_count,
        }
        state.log_event(connection, REVERT_EVENT, detail, actor)
        submitted_files.delete_file(connection, file_id, plan.retained_numbers)
        case_restoration.move_verdicts(connection, plan.verdicts)
        removal.remove_records(connection, plan.removed_numbers)
        investigation_removal.redact_deleted_claims(connection)
        case_restoration.restore_cases(connection, plan.links, plan.affected_numbers)
        if summary.restored_tables:
            tables = dict(enumerate(workspace.lookup_tables)) | summary.restored_tables
            workspace.set_lookup_tables(list(tables.values()), keep_replaced=False)
        if summary.empties_workspace:
            # The next file need not have the columns that these refer to.
            workspace.set_lookup_tables([])
            stored_settings.delete_settings(connection, "explicit_columns", "replaced_formats")
        if not summary.removed_count:
            return summary
        start = int(plan.removed_numbers[0])
        workspace.set_formats(restore_formats(connection, state.fitted_roles, file_id, start))
        # Only later records can have been joined with the file's tables.
        has_later_records = batches.get_next_record_number(connection) > start
        # This also stores the links between the remaining versions.
        refit_workspace(
            workspace,
            actor,
            joins=list(summary.restored_tables.values()) if has_later_records else (),
            dropped_columns=_forget_empty_columns(connection, state),
        )
        closed_numbers = np.setdiff1d(open_numbers, _get_open_numbers(connection))
        return summary._replace(closed_count=len(closed_numbers))


def _get_open_numbers(connection: Connection) -> np.ndarray:
    return cases.get_case_summaries(connection, cases.OPEN)["record_number"].to_numpy()


def _find_replaced_tables(connection: Connection, file_id: int) -> dict[int, LookupTable]:
    """Return the replaced tables if the file's transfer directly follows the latest table's."""
    kinds = [transfer["kind"] for transfer in transfers.list_transfers(connection)]
    # A file's id is the number of its transfer, and these count from 1.
    if (
        file_id < 2
        or kinds[file_id - 2] != TransferKind.LOOKUP_TABLE
        or TransferKind.LOOKUP_TABLE in kinds[file_id:]
    ):
        return {}
    replaced = lookup_tables.read_replaced_tables(connection)
    return {position: LookupTable.from_stored(*table) for position, table in replaced.items()}


def _forget_empty_columns(connection: Connection, state: WriterState) -> list[str]:
    """Stop tracking the late columns that no record fills. Return those with an inferred role."""
    growth, optional_names = state.growth, state.fitted_roles.optional_columns
    if not (empty_names := {*optional_names, *growth.value_counts, *growth.unscored_columns}):
        return []
    for _, frames in batches.iter_numbered_batches(connection, 0, state.record_count, ("records",)):
        filled_names = {normalize_name(cells.name) for cells in frames["records"] if cells.count()}
        empty_names = {name for name in empty_names if normalize_name(name) not in filled_names}
    for name in empty_names:
        growth.value_counts.pop(name, None)
    growth.unscored_columns = [name for name in growth.unscored_columns if name not in empty_names]
    explicit_names = stored_settings.read_setting(connection, "explicit_columns") or []
    return sorted(empty_names.intersection(optional_names).difference(explicit_names))


def _plan_revert(connection: Connection, file_id: int) -> _RevertPlan:
    files_by_id = {file.id: file for file in submitted_files.list_files(connection)}
    if file_id not in files_by_id:
        raise InputError(f"No file has the ID {file_id}. See: claimsift submissions list")
    added = submitted_files.get_added_numbers(connection, file_id)
    is_repeated = submitted_files.get_repeated_mask(connection, file_id, added)
    removed, retained = added[~is_repeated], added[is_repeated]
    investigation_removal.check_not_investigated(connection, removed)

    old_links = VersionLinks.read(connection)
    links = old_links.drop_versions(removed)
    neighbors = np.append(old_links.previous[removed], old_links.next[removed])
    affected = np.setdiff1d(neighbors[neighbors >= 0], removed)
    is_restored = (old_links.next[affected] >= 0) & (links.next[affected] < 0)
    verdicts = case_restoration.plan_verdict_moves(connection, old_links, removed)
    lost_verdicts = {
        entry["record_number"]: entry["verdict"]
        for entry in verdicts
        if entry["new_record_number"] is None
    }
    case_numbers = cases.get_case_summaries(connection)["record_number"].to_numpy()
    summary = RevertSummary(
        files_by_id[file_id],
        removed_count=len(removed),
        restored_count=int(is_restored.sum()),
        retained_count=len(retained),
        case_count=int(np.isin(case_numbers, removed).sum()),
        verdict_count=sum(map(bool, lost_verdicts.values())),
        empties_workspace=0 < len(removed) == batches.count_records(connection)[0],
        restored_tables=_find_replaced_tables(connection, file_id),
    )
    return _RevertPlan(summary, removed, retained, links, affected, verdicts)
