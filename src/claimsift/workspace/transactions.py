"""The lock, transactions and checkpoints that keep the detector consistent with the store."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
from sqlalchemy import Connection

from claimsift.detector.detector import Detector
from claimsift.errors import WorkspaceError
from claimsift.records.lookup_table import LookupTable
from claimsift.runtime.memory import release_unused_memory
from claimsift.schema.roles import Roles
from claimsift.store import batch_writer, profiles, stored_settings
from claimsift.workspace import checkpoints, ingestion, profiling
from claimsift.workspace.directory import WorkspaceDirectory, write_private_file
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.role_file import replace_roles_file
from claimsift.workspace.rule_hits.groups import remove_obsolete_groups
from claimsift.workspace.rule_hits.results import RecordHits
from claimsift.workspace.stored_claims import StoredClaimLines
from claimsift.workspace.writer_state import WriterState
lazy from claimsift.workspace.outcomes import remove_orphaned_outcomes
lazy from claimsift.workspace.rescoring.case_bases import close_unsupported_cases

# Opening a workspace replays the records since the last checkpoint. This many replay quickly.
CHECKPOINT_RECORDS = 20_000
# A writer loads the whole detector only to save a checkpoint once this many events follow the last.
CHECKPOINT_EVENTS = 32


class TransactionManager:
    """The base of `Workspace`, which documents the parameters and adds the write operations."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        database_url: str | None = None,
        *,
        require_model: bool = True,
    ) -> None:
        self.directory = WorkspaceDirectory(path)
        self._state: WriterState | None = None
        self._connection: Connection | None = None
        with ExitStack() as stack:
            self.directory.acquire_lock()
            stack.callback(self.directory.release_lock)
            self.database = self.directory.open_database(database_url)
            stack.callback(self.database.close)
            state = self._load_state()
            if require_model and state.roles is not None:
                checkpoints.check_model_exists(self.directory, state.checkpoint_offset)
            if database_url is not None:
                self._save_database_url(database_url)
            self._exit_stack = stack.pop_all()
        self.reader = WorkspaceReader(self.directory, self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._exit_stack:
            if error_type is None and self.is_checkpoint_due:
                self.save_checkpoint()
            if error_type is None and self._state is not None:
                self.update_profiles()

    @property
    def roles(self) -> Roles | None:
        """The column roles, or None before the first fit."""
        return self._load_state().roles

    @property
    def next_number(self) -> int:
        """The number that the next record will get."""
        return self._load_state().record_count

    @property
    def is_checkpoint_due(self) -> bool:
        state = self._state
        if state is None or state.roles is None:
            return False
        is_checkpoint_optional = (
            state.detector is None and state.published_event == state.last_event
        )
        event_limit = CHECKPOINT_EVENTS if is_checkpoint_optional else 1
        return (
            state.record_count - state.checkpoint_offset.record_count >= CHECKPOINT_RECORDS
            or state.last_event - state.checkpoint_offset.event_count >= event_limit
        )

    @property
    def detector(self) -> Detector:
        """The detector, for reading only. To change it, use `modify_detector`."""
        with self._join_transaction() as (connection, state):
            return state.load_detector(connection)

    @property
    def lookup_tables(self) -> list[LookupTable]:
        if (joins := self._load_state().joins) is not None:
            return joins
        with self._join_transaction() as (connection, state):
            return state.load_lookup_tables(connection)

    def get_stored_claims(
        self, connection: Connection, source_name: str | None
    ) -> StoredClaimLines:
        """Return the source's claim lines, with the index that is kept between transactions."""
        return StoredClaimLines(connection, source_name, self._load_state().control_number_index)

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        """Group calls in one commit. On failure, neither the store nor the detector changes."""
        with self._join_transaction() as (connection, _):
            yield connection

    @contextmanager
    def modify_detector(self, kind: str, actor: str) -> Iterator[Detector]:
        """Yield the detector for a change that cannot be replayed, then save a checkpoint.

        `kind` is the kind of the logged event, such as "training". A refit would discard the
        change, so the workspace no longer refits itself.
        """
        with self._join_transaction() as (connection, state):
            detector = state.load_detector(connection)
            state.log_event(connection, kind, None, actor)
            state.growth.remaining_refit_count = 0
            state.growth.save(connection)
            yield detector
            self.save_checkpoint()

    @contextmanager
    def begin_removal(
        self, kind: str, detail: Any, actor: str
    ) -> Iterator[tuple[Connection, WriterState]]:
        """Open a transaction that deletes records, logged as an event of `kind` with `detail`.

        It ends with a checkpoint, because the log can no longer be replayed.
        """
        with self._join_transaction() as (connection, state):
            state.load_detector(connection)
            state.log_event(connection, kind, detail, actor)
            yield connection, state
            remove_orphaned_outcomes(connection, state.roles)
            close_unsupported_cases(connection)
            state.reset_indexes()
            if state.life_cycle.has_adjustments:
                state.update_all_cases(connection)
            _update_remaining_hits(connection, state)
            stored_settings.write_settings(connection, last_removal=state.last_event)
            self.save_checkpoint()
            self.update_profiles()

    @contextmanager
    def begin_refit(self) -> Iterator[tuple[Connection, WriterState]]:
        """Open a transaction for `refit.refit_workspace`, which ends with a checkpoint."""
        with self._join_transaction() as (connection, state):
            if state.detector is not None:
                # The refit may change the stored signals, on which pending verdicts train.
                state.load_detector(connection)
            yield connection, state
            remove_orphaned_outcomes(connection, state.roles)
            close_unsupported_cases(connection)
            state.reset_indexes()
            state.update_all_cases(connection)
            _update_remaining_hits(connection, state)
            # Readers discard their cached hashes and results when this setting changes.
            stored_settings.write_settings(connection, last_removal=state.last_event)
            self.save_checkpoint()
            self.update_profiles()

    def log_event(self, kind: str, detail: Any, actor: str) -> None:
        """Add an event that does not change the detector to the audit trail."""
        with self._join_transaction() as (connection, state):
            state.log_event(connection, kind, detail, actor)

    def publish_status(self) -> None:
        """Store the detector's status for readers, which load no model."""
        with self._join_transaction() as (connection, state):
            if state.detector is not None:
                state.publish_status(connection, self.detector)

    def release_state(self) -> None:
        """Outside a transaction, free the detector and the indexes, which reload on demand."""
        if self._connection is None:
            self._state = None
            release_unused_memory()

    def update_profiles(self) -> None:
        """Bring the profiles and findings up to date with the stored records."""
        with self._join_transaction() as (connection, _):
            if not profiling.are_profiles_current(connection):
                update = profiling.ProfileBuilder().compute_update(connection)
                profiling.store_update(connection, update)

    def reload_checks(self) -> None:
        """Apply the stored rules and reference tables, after a change, to every stored record."""
        with self._join_transaction() as (connection, state):
            state.update_all_hits(connection)

    def update_rule_hits(self) -> None:
        """Evaluate a backfill's partitions, which `ingest_records` leaves for one evaluation."""
        with self._join_transaction() as (connection, state):
            state.load_hit_tracker(connection).update_new_lines(connection, state.record_count)

    def prepare_checks(self) -> None:
        """Load the checks and the indexes, which the first new record would wait for."""
        with self._join_transaction() as (connection, state):
            state.load_indexes(connection)[0].index_new_hashes()
            state.load_hit_tracker(connection).load_index(connection)

    def get_record_hits(self, numbers: np.ndarray) -> RecordHits:
        """Return the hits of the stored records `numbers`, including uncommitted ones."""
        with self._join_transaction() as (connection, state):
            return state.load_hit_tracker(connection).read_hits(connection, numbers)

    def save_checkpoint(self) -> None:
        """Write the model file, so that opening has nothing to replay, and merge small batches."""
        with self._join_transaction() as (connection, state):
            if state.roles is None or state.offset == state.checkpoint_offset:
                return
            checkpoints.save_model(self.directory, self.detector, state.offset)
            batch_writer.merge_small_batches(connection, state.checkpoint_offset.record_count)
            stored_settings.write_settings(connection, checkpoint=state.offset.to_state())
            ingestion.write_detector_settings(connection, self.detector)
            self.publish_status()
            state.change_count += 1
            state.checkpoint_offset = state.offset

    def _save_database_url(self, url: str) -> None:
        """Save the database URL, unless that would disconnect the directory from its records."""
        url_path = self.directory.database_url_path
        if url_path.exists() and url_path.read_text() == url:
            return
        if self.roles is None and self.directory.has_model:
            raise WorkspaceError(
                f"{self.directory.path} keeps its records elsewhere than in {self.database.name}. "
                "Leave out --database, or give a new --workspace."
            )
        write_private_file(url_path, url)

    def _load_state(self) -> WriterState:
        if self._state is not None:
            return self._state
        with self._join_transaction() as (_, state):
            return state

    @contextmanager
    def _join_transaction(self) -> Iterator[tuple[Connection, WriterState]]:
        """Join the open transaction or begin one. A failure after a mutation discards the state."""
        change_count = self._state.change_count if self._state else 0
        try:
            if self._connection is not None:
                yield self._connection, self._require_state()
            else:
                yield from self._run_transaction()
        except BaseException:
            if self._state and self._state.change_count != change_count:
                self._state = None
            raise

    def _run_transaction(self) -> Iterator[tuple[Connection, WriterState]]:
        with self.database.begin_write() as connection:
            state = self._state = self._state or WriterState(self.directory, connection)
            checkpoint_offset = state.checkpoint_offset
            self._connection = connection
            try:
                yield connection, state
                # The fit cannot be replayed from the log, so it needs a checkpoint.
                if (
                    self._require_state().roles is not None
                    and not state.checkpoint_offset.event_count
                ):
                    self.save_checkpoint()
            finally:
                self._connection = None
        if state.checkpoint_offset != checkpoint_offset:
            checkpoints.remove_stale_models(self.directory, state.checkpoint_offset)
        if state.is_roles_file_stale:
            # This follows the commit. After a crash, the next writer repeats it.
            replace_roles_file(self.directory, state.roles)
            with self.database.begin_write() as connection:
                stored_settings.delete_settings(connection, "roles_file_stale")
            state.is_roles_file_stale = False

    def _require_state(self) -> WriterState:
        if self._state is None:
            raise WorkspaceError("An earlier step of this transaction failed, so all is undone.")
        return self._state


def _update_remaining_hits(connection: Connection, state: WriterState) -> None:
    # An erasure deletes an entity's cases. Their findings must go before any case key is reused.
    profiles.delete_findings(connection, [])
    state.update_all_hits(connection)
    remove_obsolete_groups(connection)
