"""The findings of a read model, and the line cases that are folded into them."""

from typing import Any, NamedTuple

import polars as pl
from sqlalchemy import Connection

from claimsift.store import audit_log, cases, profiles, rule_hits
from claimsift.store.profiles import StoredFinding
from claimsift.store.subjects import IS_QUEUED_FINDING

# The value of the signal filter that selects findings.
FINDING_FAMILY = "finding"


class FindingIndex(NamedTuple):
    """`by_subject` has the strongest finding first. See `cases.get_folded_cases` for `folded`.

    `suppressed` has the numbers of the records that a rule suppresses.
    """

    version: Any
    by_subject: dict[int, StoredFinding]
    folded: dict[int, int]
    suppressed: frozenset[int]

    def find_by_record(self, record_number: int) -> list[StoredFinding]:
        """Return the findings that have this record among their lines."""
        return [s for s in self.by_subject.values() if record_number in s.finding.record_numbers]

    def to_frame(self) -> pl.DataFrame:
        """Return the `subject_number`, `amount` and `verdict` of each finding, oldest first."""
        rows = [(n, s.finding.excess_amount, s.verdict) for n, s in sorted(self.by_subject.items())]
        types = {"subject_number": pl.Int64, "amount": pl.Float64, "verdict": pl.String}
        return pl.DataFrame(rows, types, orient="row")


EMPTY_FINDING_INDEX = FindingIndex(None, {}, {}, frozenset())


def update_finding_index(
    connection: Connection, previous: FindingIndex, settings: dict[str, Any]
) -> FindingIndex:
    """Return `previous`, unless profiles or hits were stored or a finding got a verdict since."""
    last_event = audit_log.get_last_entity_verdict_event(connection)
    version = settings.get("profiles"), settings.get("hit_revision"), last_event
    if version == previous.version:
        return previous
    findings = profiles.read_findings(connection, IS_QUEUED_FINDING)
    by_subject = {stored.subject_number: stored for stored in findings}
    suppressed = frozenset(rule_hits.list_suppressed_numbers(connection).tolist())
    return FindingIndex(version, by_subject, cases.get_folded_cases(connection), suppressed)
