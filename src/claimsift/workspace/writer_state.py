"""The writer's in-memory state, all of which can be reloaded from the store."""

from typing import Any

import numpy as np
from sqlalchemy import Connection

from claimsift.detector.detector import Detector
from claimsift.detector.ranking_model import RankingModel
from claimsift.io.formats.claim_lines import CONTROL_NUMBER
from claimsift.records.lookup_table import LookupTable
from claimsift.records.records import Records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Roles
from claimsift.store import batches, events, hash_index, lookup_tables, rule_hits, stored_settings
from claimsift.store.events import LogOffset
from claimsift.store.hash_index import RecordHashIndex
from claimsift.workspace import checkpoints
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.growth import GrowthState
from claimsift.workspace.life_cycle import LifeCycleTracker
from claimsift.workspace.reader import EmptyWorkspaceError
from claimsift.workspace.rule_hits.active_checks import CheckLoader
from claimsift.workspace.rule_hits.tracker import HitTracker
from claimsift.workspace.stored_lines import StoredLines

_FIT_SETTINGS = ("roles", "explicit_columns", "claim_schema", "peer_groups", "detector", "software")


class WriterState:
    """The detector, lookup tables and indexes load lazily: a repeated file needs no detector."""

    def __init__(self, directory: WorkspaceDirectory, connection: Connection) -> None:
        self._directory = directory
        settings = stored_settings.read_settings(connection)
        self.roles = Roles.from_state(settings["roles"]) if "roles" in settings else None
        self.budget: float | None = settings.get("budget")
        self.software_version: str | None = settings.get("software")
        self.checkpoint_offset = checkpoints.read_offset(connection)
        self.record_count = max(
            batches.get_next_record_number(connection), self.checkpoint_offset.record_count
        )
        self.last_event = events.get_last_event_number(connection)
        # The last event that the stored status of the detector reflects.
        self.published_event = self.last_event
        self.detector: Detector | None = None
        # The first event whose verdicts `detector` has yet to learn, if there is one.
        self._unlearned_event: int | None = None
        self.joins: list[LookupTable] | None = None
        # Incremented before each mutation, so that a rollback can tell if this state is stale.
        self.change_count = 0
        self.life_cycle = LifeCycleTracker(settings.get("has_adjustments", False))
        self.reset_indexes()
        self._check_loader = CheckLoader()
        self._hit_tracker: HitTracker | None = None
        # The stored hits cover at least the records numbered below this.
        self._evaluated_count = self.record_count
        self.growth = GrowthState.from_settings(settings)
        self.is_roles_file_stale: bool = settings.get("roles_file_stale", False)

    @property
    def offset(self) -> LogOffset:
        return LogOffset(self.record_count, self.last_event)

    @property
    def fitted_roles(self) -> Roles:
        if self.roles is None:
            raise EmptyWorkspaceError(self._directory)
        return self.roles

    def log_event(self, connection: Connection, kind: str, detail: Any, actor: str) -> None:
        self.change_count += 1
        self.last_event += 1
        events.add_event(
            connection, events.Event(self.last_event, self.record_count, kind, detail), actor
        )

    def log_verdicts(self, connection: Connection, count: int, actor: str) -> None:
        """Log an event for `count` verdicts, which the next `load_detector` will learn."""
        self.log_event(connection, checkpoints.VERDICTS_EVENT, count, actor)
        if self.detector is not None and self._unlearned_event is None:
            self._unlearned_event = self.last_event

    def load_detector(self, connection: Connection) -> Detector:
        if self.roles is None:
            raise EmptyWorkspaceError(self._directory)
        if self.detector is None:
            self.detector = checkpoints.restore_detector(
                self._directory, connection, self.checkpoint_offset, self.record_count
            )
        elif self._unlearned_event is not None:
            self.change_count += 1
            checkpoints.replay_verdicts(
                connection, self.detector, self._unlearned_event, self.last_event
            )
        self._unlearned_event = None
        return self.detector

    def load_ranking_model(self, connection: Connection) -> RankingModel:
        """Return the detector if it is loaded or has records to replay, else only this part."""
        offset = self.checkpoint_offset
        if self.detector is not None or self.record_count > offset.record_count:
            return self.load_detector(connection)
        return checkpoints.restore_ranking_model(self._directory, connection, offset)

    def publish_status(self, connection: Connection, detector: RankingModel) -> None:
        stored_settings.write_settings(connection, detector=detector.status())
        self.published_event = self.last_event

    def replace_fit(self, connection: Connection, detector: Detector) -> None:
        """Continue with `detector`, which was rebuilt from all the stored records."""
        roles = detector.roles_
        if roles.to_state() != self.fitted_roles.to_state():
            self._invalidate_roles_file(connection)
        self.detector, self.roles, self._unlearned_event = detector, roles, None
        stored_settings.write_settings(connection, roles=roles.to_state())

    def discard_fit(self, connection: Connection) -> None:
        """Become unfitted. The roles file stays for the next fit only if a user chose a role."""
        if not stored_settings.read_setting(connection, "explicit_columns"):
            self._invalidate_roles_file(connection)
        self.detector = self.roles = self.software_version = None
        self.checkpoint_offset = LogOffset(self.record_count, 0)
        stored_settings.delete_settings(connection, *_FIT_SETTINGS)
        stored_settings.write_settings(connection, checkpoint=self.checkpoint_offset.to_state())

    def _invalidate_roles_file(self, connection: Connection) -> None:
        self.is_roles_file_stale = True
        stored_settings.write_settings(connection, roles_file_stale=True)

    def load_lookup_tables(self, connection: Connection) -> list[LookupTable]:
        if self.joins is None:
            self.joins = [
                LookupTable.from_stored(*table)
                for table in lookup_tables.read_lookup_tables(connection)
            ]
        return self.joins

    def allocate_numbers(self, keys: np.ndarray, version_hashes: np.ndarray) -> int:
        """Add new records to the loaded indexes, and return the first one's number."""
        self._key_index.append_hashes(keys)
        self._version_index.append_hashes(version_hashes)
        self.record_count += len(keys)
        return self.record_count - len(keys)

    def reset_indexes(self) -> None:
        self._key_index = RecordHashIndex(hash_index.KEY)
        self._version_index = RecordHashIndex(hash_index.CONTENT)
        self.control_number_index = RecordHashIndex(CONTROL_NUMBER)
        self.total_index = RecordHashIndex("claim total")
        self.life_cycle = LifeCycleTracker(self.life_cycle.has_adjustments)

    def update_all_cases(self, connection: Connection) -> None:
        """Bring every case in line with the life cycle of the claims that are now stored."""
        if self.roles is not None:
            schema = self.load_detector(connection).schema_
            self.life_cycle.update_all_cases(connection, schema, self.record_count)

    def load_hit_tracker(self, connection: Connection) -> HitTracker:
        """Return the tracker of the active checks. The workspace must be fitted."""
        if self._hit_tracker is None:
            schema = self.read_schema(connection)
            self._hit_tracker = HitTracker(
                self._check_loader.load_checks(connection, schema),
                schema,
                self._evaluated_count,
                lambda connection: self.load_indexes(connection)[0],
            )
        return self._hit_tracker

    def observe_lines(self, records: Records, replaced_numbers: np.ndarray) -> None:
        """Pass the next records to the hit tracker, if it is loaded."""
        if self._hit_tracker is not None:
            self._hit_tracker.observe_records(self.record_count, records, replaced_numbers)

    def update_all_hits(self, connection: Connection, lines: StoredLines | None = None) -> None:
        """Load the checks again, and evaluate them on all `lines` in force, or on the store's."""
        self.change_count += 1
        self._hit_tracker, self._evaluated_count = None, self.record_count
        if self.roles is None:
            rule_hits.delete_all_hits(connection)
        else:
            self.load_hit_tracker(connection).update_all_lines(connection, lines)

    def read_schema(self, connection: Connection) -> ClaimSchema:
        if self.detector is not None:
            return self.detector.schema_
        return ClaimSchema.from_state(stored_settings.read_setting(connection, "claim_schema"))

    def load_indexes(self, connection: Connection) -> tuple[RecordHashIndex, RecordHashIndex]:
        """Return the indexes of the records by key and by version hash."""
        self._version_index.load_new_hashes(connection, self.record_count)
        return self.load_key_index(connection), self._version_index

    def load_key_index(self, connection: Connection) -> RecordHashIndex:
        self._key_index.load_new_hashes(connection, self.record_count)
        return self._key_index
