"""Keeping the stored profiles and findings in step with the stored records.

Profiles depend only on the set of lines in force, so a scan, requests and a backfill of the same
records give the same findings.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.profiles.results import ColumnProfiles, Finding
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.store import batches, cases, reference_tables, stored_settings
from claimsift.store import profiles as stored_profiles
from claimsift.store.profiles import IS_FROM_PROFILE, StoredFinding
from claimsift.store.schema import get_utc_now
from claimsift.store.subjects import IS_QUEUED_FINDING
from claimsift.workspace.case_folding import fold_cases
from claimsift.workspace.stored_ids import allocate_finding_numbers
from claimsift.workspace.stored_lines import StoredLines, list_line_columns, read_current_lines
lazy from claimsift.profiles.line_table import LineTable, encode_lines, list_profile_columns
lazy from claimsift.profiles.profiler import compute_profiles

_MAX_RETAINED_LINES = 2_000_000
_MAX_UNREVIEWED_FRACTION = 0.6
_MINUTES_KIND = ReferenceKind.PROCEDURE_MINUTES


class StoreVersion(NamedTuple):
    """Identifies the inputs of profiles. Between two removals or refits, records are appended."""

    record_count: int
    last_removal: int | None
    minutes_version: int | None

    @classmethod
    def read_current(cls, connection: Connection) -> StoreVersion:
        last_removal = stored_settings.read_setting(connection, "last_removal")
        minutes_version = reference_tables.get_reference_version(connection, _MINUTES_KIND)
        return cls(batches.get_next_record_number(connection), last_removal, minutes_version)


_EMPTY_VERSION = StoreVersion(0, None, None)


class ProfileUpdate(NamedTuple):
    version: StoreVersion
    profiles: dict[str, ColumnProfiles]


class ProfileBuilder:
    """Computes profiles from the store. It keeps the lines, and reads only those added since."""

    def __init__(self) -> None:
        self._version = _EMPTY_VERSION
        # The current version of each record read so far.
        self._lines: StoredLines | None = None

    def compute_update(self, connection: Connection) -> ProfileUpdate:
        version = StoreVersion.read_current(connection)
        state = stored_settings.read_setting(connection, "claim_schema")
        schema = state and ClaimSchema.from_state(state)
        if not (schema and has_profile_fields(schema)):
            return ProfileUpdate(version, {})
        table = self._load_table(connection, schema, version)
        return ProfileUpdate(version, compute_profiles(table, read_procedure_minutes(connection)))

    def _load_table(
        self, connection: Connection, schema: ClaimSchema, version: StoreVersion
    ) -> LineTable:
        start, stop, earlier = self._version.record_count, version.record_count, self._lines
        if version.last_removal != self._version.last_removal or stop < start:
            start, earlier = 0, None
        columns = list_line_columns(schema, list_profile_columns(schema))
        lines = read_current_lines(connection, columns, start, stop, earlier)
        self._lines, self._version = None, _EMPTY_VERSION
        if can_retain_lines(len(lines.numbers)):
            self._lines, self._version = lines, version
        lines = lines.select_in_force(schema)
        return encode_lines(lines.frame, lines.numbers, schema)


def can_retain_lines(line_count: int) -> bool:
    """Whether this many lines may stay in memory as text, beside the detector and the profiles."""
    return line_count <= _MAX_RETAINED_LINES


def has_profile_fields(schema: ClaimSchema) -> bool:
    return bool(schema.provider and schema.member and schema.start_date)


def read_procedure_minutes(connection: Connection) -> dict[str, float] | None:
    table = reference_tables.read_reference_table(connection, _MINUTES_KIND)
    return None if table is None else dict(table.iter_rows())


def are_profiles_current(connection: Connection) -> bool:
    state = stored_settings.read_setting(connection, "profiles") or {}
    stored_version = StoreVersion(
        state.get("record_count", 0), state.get("last_removal"), state.get("minutes_version")
    )
    return stored_version == StoreVersion.read_current(connection)


def load_profiles(connection: Connection, column: str) -> ColumnProfiles | None:
    """Return the profiles of `column` for a reader, computing them if the stored ones are stale."""
    if are_profiles_current(connection):
        return stored_profiles.read_profiles(connection, column)
    return ProfileBuilder().compute_update(connection).profiles.get(column)


def store_update(connection: Connection, update: ProfileUpdate) -> None:
    """Store profiles and findings, unless records were removed while they were being computed."""
    if update.version.last_removal != StoreVersion.read_current(connection).last_removal:
        return
    state = stored_settings.read_setting(connection, "profiles") or {}
    findings = [finding for profiles in update.profiles.values() for finding in profiles.findings]
    stored_findings = stored_profiles.read_findings(connection, IS_FROM_PROFILE)
    matches = match_findings(connection, findings, stored_findings)
    matched_numbers = {stored.number for stored in matches if stored}
    lapsed = [stored for stored in stored_findings if stored.number not in matched_numbers]
    stored_profiles.retire_findings(connection, lapsed)
    # A verdict on a lapsed finding may still arrive, but no figure may outlive its records.
    if state.get("last_removal") != update.version.last_removal:
        unqueued = stored_profiles.read_findings(connection, ~IS_QUEUED_FINDING)
        unqueued_numbers = {stored.number for stored in unqueued}
        obsolete = [
            stored
            for stored in lapsed
            if stored.number in unqueued_numbers
            or not _has_entities(update.profiles, stored.finding)
        ]
        stored_profiles.delete_findings(connection, obsolete)
    pairs = list(zip(findings, matches, strict=True))
    continued = [stored._replace(finding=new, is_current=True) for new, stored in pairs if stored]
    stored_profiles.update_findings(connection, continued)
    new_findings = [finding for finding, stored in pairs if not stored]
    numbers = allocate_finding_numbers(connection, len(new_findings))
    for number, finding in zip(numbers, new_findings, strict=True):
        stored_profiles.add_finding(connection, number, finding)
    fold_cases(connection)
    stored_profiles.write_profiles(connection, update.profiles)
    state = {
        "record_count": update.version.record_count,
        "last_removal": update.version.last_removal,
        "minutes_version": update.version.minutes_version,
        "at": get_utc_now().isoformat(timespec="seconds"),
    }
    stored_settings.write_settings(connection, profiles=state)


def match_findings(
    connection: Connection, findings: Sequence[Finding], stored_findings: Sequence[StoredFinding]
) -> list[StoredFinding | None]:
    """Return the stored finding that each of `findings` continues, preferring decided ones.

    A cleared finding is not continued by one whose lines mostly arrived after the verdict.
    """
    decision_points = stored_profiles.get_decision_points(connection)

    def is_outgrown(stored: StoredFinding, finding: Finding) -> bool:
        is_later = finding.record_numbers >= decision_points.get(stored.number, np.inf)
        return stored.verdict == cases.NORMAL and float(is_later.mean()) > _MAX_UNREVIEWED_FRACTION

    by_subject = defaultdict(list)
    for stored in stored_findings:
        for subject in stored.finding.list_subjects():
            by_subject[subject].append(stored)
    matches, matched_numbers = [], set()
    for finding in findings:
        candidates = [stored for s in finding.list_subjects() for stored in by_subject[s]]
        candidates = [
            stored
            for stored in candidates
            if stored.number not in matched_numbers and not is_outgrown(stored, finding)
        ]
        matches.append(match := min(candidates, key=lambda s: s.verdict is None, default=None))
        matched_numbers.add(match and match.number)
    return matches


def _has_entities(profiles: Mapping[str, ColumnProfiles], finding: Finding) -> bool:
    """False if the records of an entity that `finding` names were erased or have expired."""
    return finding.column in profiles and all(
        value in profiles[finding.column].entities["value"]
        for value in (finding.value, *finding.partner_values)
    )
