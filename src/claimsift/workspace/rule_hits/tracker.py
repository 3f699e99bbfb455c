"""Keeping the stored hits equal to those of one evaluation of all the lines in force."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.records.records import Records
from claimsift.rules.check import Check
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import rule_hits, stored_settings
from claimsift.store.hash_index import RecordHashIndex
from claimsift.store.rule_hits import Hit
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.rule_hits import groups
from claimsift.workspace.rule_hits.evaluation import (
    Match,
    build_hits,
    find_matches,
    list_check_columns,
)
from claimsift.workspace.rule_hits.line_index import LineIndex
from claimsift.workspace.rule_hits.results import NO_HITS, RecordHits
from claimsift.workspace.stored_ids import allocate_finding_numbers, complete_record_ids
from claimsift.workspace.stored_lines import StoredLines, load_lines_in_force

_MAX_LOOKUP_COUNT = 1000


class HitTracker:
    """Evaluates the lines that new records affect. Its state can be reloaded from the store.

    Parameters
    ----------
    checks : sequence of Check
    schema : ClaimSchema
    record_count : int
        The stored hits cover the records numbered below it.
    load_key_index : callable
        Given a connection, it returns the writer's index of the records' ids.
    """

    def __init__(
        self,
        checks: Sequence[Check],
        schema: ClaimSchema,
        record_count: int,
        load_key_index: Callable[[Connection], RecordHashIndex],
    ) -> None:
        self.checks, self.schema, self._load_key_index = checks, schema, load_key_index
        self.columns = list_check_columns(checks, schema)
        self._actions = {check.name: str(check.action) for check in checks}
        self._evaluated_count = record_count
        self._index = LineIndex(schema, self.columns)
        # The fingerprint of each stored hit, or None if unknown, by rule and record number.
        self._fingerprints: dict[str, dict[int, int | None]] = {}

    def load_index(self, connection: Connection) -> None:
        """Load what evaluating new records needs, unless it is loaded."""
        if self.checks and not self._fingerprints:
            self._index.load_lines(connection, self._evaluated_count)
            self._index.resolve_changes(connection)
            for check in self.checks:
                numbers = rule_hits.list_hit_numbers(connection, check.name)
                self._fingerprints[check.name] = dict.fromkeys(numbers.tolist())

    def observe_records(self, first_number: int, records: Records, replaced: np.ndarray) -> None:
        """Index new records, to save reading them back. Each corrects `replaced`, or has -1."""
        if self._fingerprints and first_number == self._index.record_count:
            self._index.add_records(records, replaced[replaced >= 0])

    def update_new_lines(self, connection: Connection, stop: int) -> None:
        """Evaluate the records added since the last update, and the lines that they bear on."""
        if not self.checks or self._evaluated_count >= stop:
            return
        self.load_index(connection)
        index, self._evaluated_count = self._index, stop
        index.load_lines(connection, stop)
        changed, owner_numbers = index.resolve_changes(connection)
        changed_cells, checks_by_scope = index.get_cells(connection, changed), defaultdict(list)
        for check in self.checks:
            # Only a candidate can be a hit, or cause or cure one.
            if check.select_candidates(changed_cells, self.schema).any():
                checks_by_scope[check.needs_related_lines, check.is_within_day].append(check)
        for (needs_related_lines, is_within_day), checks in checks_by_scope.items():
            numbers = owner_numbers if needs_related_lines else changed
            if needs_related_lines and is_within_day:
                numbers = index.select_same_days(numbers, changed)
            lines = index.get_lines_in_force(connection, numbers)
            self._update_lines(connection, checks, lines, {*numbers.tolist(), *changed.tolist()})

    def update_all_lines(self, connection: Connection, lines: StoredLines | None = None) -> None:
        """Evaluate every stored record. Call it only on a new tracker, which has no state yet.

        `lines` are all those in force, with at least `columns`, if the caller has them.
        """
        if not (self.checks or rule_hits.read_rule_actions(connection)):
            return
        if not self.checks:
            lines = StoredLines(pl.DataFrame(), np.zeros(0, np.int64))
        lines = lines or load_lines_in_force(connection, self.schema, self.columns)
        matches = [m for check in self.checks for m in find_matches(check, lines, self.schema)]
        self._store_matches(connection, rule_hits.read_hits(connection), matches, lines)
        stored_settings.write_settings(connection, active_rules=self._actions)

    def read_hits(self, connection: Connection, numbers: np.ndarray) -> RecordHits:
        """Return the hits of the records `numbers`. For a few that have none, it needs no query."""
        if not self.checks:
            return NO_HITS
        if self._fingerprints and len(numbers) <= _MAX_LOOKUP_COUNT:
            requested = numbers.tolist()
            if all(known.keys().isdisjoint(requested) for known in self._fingerprints.values()):
                return RecordHits(self._actions, {})
        hits = rule_hits.read_hits(connection, numbers)
        return RecordHits.from_hits(self._actions, hits, load_code_descriptions(connection))

    def _update_lines(
        self, connection: Connection, checks: Iterable[Check], lines: StoredLines, numbers: set[int]
    ) -> None:
        """Replace the hits of `checks` on the records `numbers` with those in `lines`."""
        changed_matches, stale_keys = [], set()
        for check in checks:
            fingerprints = self._fingerprints[check.name]
            previous = {n: fingerprints.pop(n) for n in fingerprints.keys() & numbers}
            for match in find_matches(check, lines, self.schema):
                number = match.record_number
                fingerprints[number] = match.compute_fingerprint()
                if previous.get(number) == fingerprints[number]:
                    del previous[number]
                else:
                    changed_matches.append(match)
            stale_keys |= {(number, check.name) for number in previous}
        if changed_matches or stale_keys:
            stale_numbers = sorted({number for number, _ in stale_keys})
            stored = rule_hits.read_hits(connection, stale_numbers) if stale_numbers else []
            stale_hits = [hit for hit in stored if (hit.record_number, hit.rule) in stale_keys]
            self._store_matches(connection, stale_hits, changed_matches, lines)

    def _store_matches(
        self, connection: Connection, old_hits: list[Hit], matches: list[Match], lines: StoredLines
    ) -> None:
        def get_ids(numbers: np.ndarray) -> list[str]:
            cells = lines.frame[lines.numbers.searchsorted(numbers)]
            keys = self._load_key_index(connection).hashes[numbers]
            return complete_record_ids(connection, self.schema.roles, numbers, cells, keys)

        def allocate_numbers(count: int) -> list[int]:
            return allocate_finding_numbers(connection, count, self._load_key_index(connection))

        hits, providers = build_hits(matches, get_ids), [match.provider for match in matches]
        groups.store_hits(connection, self.schema, old_hits, hits, providers, allocate_numbers)
