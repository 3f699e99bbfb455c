"""Read-only access to a workspace. It takes no lock and loads no model, so a writer may run."""

import os
import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, Connection

from claimsift.errors import WorkspaceError
from claimsift.explanations.code_descriptions import CodeDescriptions
from claimsift.parsing.letter_case import CaseRule
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role, Roles
from claimsift.store import (
    batches,
    cases,
    events,
    hash_index,
    lookup_tables,
    rule_hits,
    stored_settings,
    submissions,
)
from claimsift.store.database import Database
from claimsift.store.hash_index import RecordHashIndex
from claimsift.store.subjects import resolve_finding_ids
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.deduplication import find_record_numbers
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.reason_text import render_case_reasons
lazy from claimsift.parsing.code_hashing import hash_column, hash_values
lazy from claimsift.records.table_parsing import to_records

_FOLDED_KEY = "folded key"


class EmptyWorkspaceError(WorkspaceError):
    def __init__(self, directory: WorkspaceDirectory) -> None:
        super().__init__(
            f"The workspace {directory.path} has no records yet. Start with: claimsift scan FILE"
        )


class WorkspaceReader:
    """Thread-safe. It caches the hash indexes that it has loaded, so reuse one instance."""

    def __init__(self, directory: WorkspaceDirectory, database: Database) -> None:
        self.directory = directory
        self.database = database
        self._indexes: dict[str, RecordHashIndex] = {}
        self._lock = threading.RLock()
        self._indexed_generation: int | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        directory = WorkspaceDirectory(path)
        directory.check_contents()
        if not directory.has_store:
            raise EmptyWorkspaceError(directory)
        return cls(directory, directory.open_database())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def get_settings(self) -> dict[str, Any]:
        with self.database.begin_read() as connection:
            return self._read_settings(connection)

    def get_roles(self) -> Roles:
        return Roles.from_state(self.get_settings()["roles"])

    def get_claim_schema(self) -> ClaimSchema:
        return ClaimSchema.from_state(self.get_settings()["claim_schema"])

    def get_code_descriptions(self) -> CodeDescriptions:
        with self.database.begin_read() as connection:
            return load_code_descriptions(connection)

    def get_status(self) -> dict[str, Any]:
        """Return the current counts and settings, and the detector's last published status."""
        with self.database.begin_read() as connection:
            settings = self._read_settings(connection)
            claim_schema = ClaimSchema.from_state(settings["claim_schema"])
            record_count, flagged_count = batches.count_records(connection)
            flagged_count -= rule_hits.count_suppressed_flags(connection)
            return {
                "workspace": str(self.directory.path),
                "database": self.database.name,
                "records": record_count,
                "corrections": len(self.get_replaced_numbers(connection)),
                "flagged": flagged_count,
                "flagged_rate": flagged_count / max(record_count, 1),
                **rule_hits.summarize_hits(connection, settings.get("active_rules", {})),
                "budget": settings["budget"],
                "min_amount": settings.get("min_amount"),
                "retention_days": settings.get("retention_days"),
                "cases": cases.count_by_verdict(connection),
                "files": submissions.list_submitted_files(connection),
                "joins": lookup_tables.get_lookup_table_names(connection),
                "roles": Roles.from_state(settings["roles"]).by_column,
                "fields": claim_schema.describe_fields(),
                "unscored_columns": settings.get("unscored_columns", []),
                "amount_column": claim_schema.paid_amount,
                "entity_columns": claim_schema.entities,
                "model": events.get_last_event_number(connection),
                "detector": settings["detector"],
            }

    def get_cases(self, *conditions: ColumnElement[bool], **paging: Any) -> pl.DataFrame:
        """Return `store.cases.find_cases` for these arguments, with reasons as sentences."""
        with self.database.begin_read() as connection:
            stored_cases = cases.find_cases(connection, *conditions, **paging)
            return render_case_reasons(stored_cases, load_code_descriptions(connection))

    def get_records(self, numbers: np.ndarray, columns: list[str] | None = None) -> pl.DataFrame:
        """Return the records `numbers`, in that order. Selecting few `columns` is faster."""
        if not len(numbers):
            return pl.DataFrame(schema=dict.fromkeys(self.get_roles().by_column, pl.String))
        with self.database.begin_read() as connection:
            return batches.fetch_records(connection, numbers, ("records",), columns)["records"]

    def get_raw_cells(self, numbers: np.ndarray) -> pl.DataFrame:
        """Return these records (at least one) as the text that was received."""
        with self.database.begin_read() as connection:
            return batches.fetch_raw_cells(connection, numbers)

    def find_numbers(self, ids: Sequence[str]) -> np.ndarray:
        """Return the record number of the latest version of each id, or -1."""
        with self.database.begin_read() as connection, self._lock:
            key_index = self._load_index(connection, hash_index.KEY)
            roles_state = stored_settings.read_setting(connection, "roles")
            roles = Roles.from_state(roles_state) if roles_state else None
            return batches.mask_deleted(connection, find_record_numbers(ids, key_index, roles))

    def find_subject_numbers(self, ids: Sequence[str]) -> np.ndarray:
        """Return the subject number of the record, or else the finding, with each id, or -1."""
        record_numbers = self.find_numbers(ids)
        with self.database.begin_read() as connection:
            return resolve_finding_ids(connection, ids, record_numbers)

    def search_number(self, record_id: str) -> int:
        """Return `find_numbers` of one id, or else of the only id that differs in letter case."""
        if (number := int(self.find_numbers([record_id])[0])) >= 0:
            return number
        folded_hashes = hash_values([record_id], CaseRule.INSENSITIVE)
        with self.database.begin_read() as connection, self._lock:
            index = self._load_folded_keys(connection)
            if (number := int(index.find_latest(folded_hashes)[0])) < 0:
                return number
            keys = self._load_index(connection, hash_index.KEY).hashes
            matches = keys[np.flatnonzero(index.hashes == folded_hashes[0])]
            return number if (matches == matches[0]).all() else -1

    def get_keys(self, numbers: np.ndarray) -> np.ndarray:
        """Return the hash of each of these records' ids, or 0 for none."""
        with self.database.begin_read() as connection:
            return self._get_hashes(connection, hash_index.KEY)[numbers]

    def get_versions(self, number: int) -> list[int]:
        """Return the numbers of all versions of the record `number`, oldest first."""
        with self.database.begin_read() as connection:
            keys = self._get_hashes(connection, hash_index.KEY)
        return np.flatnonzero(keys == keys[number]).tolist() if keys[number] else [number]

    def get_verdict_history(self, number: int) -> list[dict[str, Any]]:
        """Return the verdicts on that member's versions of the record `number`, oldest first."""
        versions = self.get_versions(number)
        if len(versions) > 1 and (member_column := self.get_claim_schema().member):
            with self.database.begin_read() as connection:
                members = self.get_column_hashes(connection, member_column)
            versions = [other for other in versions if members[other] in (0, members[number])]
        with self.database.begin_read() as connection:
            return cases.get_subject_verdicts(connection, versions)

    def find_entity_records(self, column: str, value: object) -> np.ndarray:
        """Return the ascending numbers of the latest versions in which `column` equals `value`."""
        value_hash = hash_values([value], self.get_roles().get_lookup_rule(column))[0]
        with self.database.begin_read() as connection:
            numbers = np.flatnonzero(self.get_column_hashes(connection, column) == value_hash)
            if not value_hash:
                return numbers[:0]
            return np.setdiff1d(numbers, self.get_replaced_numbers(connection))

    def get_column_hashes(
        self, connection: Connection, column: str, case_rule: CaseRule | None = None
    ) -> np.ndarray:
        """Return the hash of `column` for each record number. Only entity hashes are cached.

        `case_rule` applies to other columns, and defaults to `Roles.get_lookup_rule(column)`.
        """
        roles = Roles.from_state(self._read_settings(connection)["roles"])
        stop, lookup_rule = (
            batches.get_next_record_number(connection),
            roles.get_lookup_rule(column),
        )
        if roles.by_column[column] is not Role.ENTITY:
            case_rule = lookup_rule if case_rule is None else case_rule
            return _hash_stored_cells(connection, column, case_rule, 0, stop)
        field = hash_index.get_entity_field(column)
        if lookup_rule is roles.get_case_rule(column):
            return self._get_hashes(connection, field)
        # The stored hashes ignore letter case, so they could merge two members.
        with self._lock:
            index = self._get_index(connection, field)
            if (start := len(index.hashes)) < stop:
                index.append_hashes(
                    _hash_stored_cells(connection, column, lookup_rule, start, stop)
                )
            return index.hashes[:stop]

    def get_replaced_numbers(self, connection: Connection) -> np.ndarray:
        """Return the numbers of the versions that corrections have replaced."""
        return hash_index.decode_replaced_numbers(self._get_hashes(connection, hash_index.REPLACES))

    def _load_folded_keys(self, connection: Connection) -> RecordHashIndex:
        """Return an index of the stored ids that ignores letter case."""
        index = self._get_index(connection, _FOLDED_KEY)
        start, stop = len(index.hashes), batches.get_next_record_number(connection)
        if start < stop and (
            names := Roles.from_state(self._read_settings(connection)["roles"]).id_columns
        ):
            id_roles, hashes = (
                Roles(dict.fromkeys(names, Role.ID)),
                np.zeros(stop - start, np.uint64),
            )
            for numbers, frames in batches.iter_numbered_batches(
                connection, start, stop, ("records",)
            ):
                ids = to_records(frames["records"], id_roles).get_ids()
                hashes[numbers - start] = hash_values(ids, CaseRule.INSENSITIVE)
            index.append_hashes(hashes)
        return index

    def _get_hashes(self, connection: Connection, field: str) -> np.ndarray:
        # Another thread may have loaded records that this transaction cannot see.
        with self._lock:
            return self._load_index(connection, field).hashes[
                : batches.get_next_record_number(connection)
            ]

    def _load_index(self, connection: Connection, field: str) -> RecordHashIndex:
        index = self._get_index(connection, field)
        index.load_new_hashes(connection, batches.get_next_record_number(connection))
        return index

    def _get_index(self, connection: Connection, field: str) -> RecordHashIndex:
        generation = stored_settings.read_setting(connection, "last_removal")
        if generation != self._indexed_generation:
            self._indexes, self._indexed_generation = {}, generation
        return self._indexes.setdefault(field, RecordHashIndex(field))

    def _read_settings(self, connection: Connection) -> dict[str, Any]:
        settings = stored_settings.read_settings(connection)
        if "roles" not in settings:
            raise EmptyWorkspaceError(self.directory)
        return settings


def _hash_stored_cells(
    connection: Connection, column: str, case_rule: CaseRule, start: int, stop: int
) -> np.ndarray:
    """Return the hashes of `column` for the record numbers in [`start`, `stop`); 0 where absent."""
    hashes = np.zeros(stop - start, np.uint64)
    for numbers, frames in batches.iter_numbered_batches(connection, start, stop, ("records",)):
        if column in (frame := frames["records"]):
            hashes[numbers - start] = hash_column(frame[column], case_rule)
    return hashes
