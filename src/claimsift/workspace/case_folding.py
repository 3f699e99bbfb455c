"""Folding the line cases that only repeat a finding into it, so that one scheme is one case."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.reason import VERDICTS_FAMILY, Reason
from claimsift.profiles.results import Finding
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import cases, profiles, schema, stored_settings
from claimsift.store.results import decode_reasons
from claimsift.store.subjects import IS_QUEUED_FINDING

# The codes of a line's reasons about an entity's volume, and of the findings that they repeat.
_ACTIVITY_CODES = {"activity_burst", "high_activity", "many_counterparts"}
_VOLUME_FINDING_CODES = {
    *("busy_day_visits", "busy_day_hours", "visit_growth", "new_provider", "providers_per_code"),
    *("visits_per_member", "monthly_visits_per_member"),
}


def fold_cases(connection: Connection) -> None:
    """Assign each open line case that repeats a finding to the strongest such finding."""
    folded: dict[int, int] = {}
    if findings := profiles.read_findings(connection, IS_QUEUED_FINDING, profiles.IS_FROM_PROFILE):
        claim_schema = ClaimSchema.from_state(
            stored_settings.read_setting(connection, "claim_schema")
        )
        is_scored = schema.cases.c.origin == cases.CaseOrigin.SCORE
        scored_numbers = cases.get_case_summaries(connection, is_scored)["record_number"]
        finding_numbers = pl.Series(np.concatenate([s.finding.record_numbers for s in findings]))
        numbers = scored_numbers.filter(scored_numbers.is_in(finding_numbers.implode()))
        line_cases = cases.find_cases_by_record(connection, numbers.to_list())
        encoded_reasons = dict(line_cases.select("record_number", "reasons").iter_rows())
        decision_points = profiles.get_decision_points(connection)
        for stored in reversed(findings):
            # A verdict does not cover the lines that arrived after it.
            stop = decision_points.get(stored.number, np.inf)
            for number in encoded_reasons.keys() & stored.finding.record_numbers.tolist():
                reasons = decode_reasons(encoded_reasons[number])
                if number < stop and is_repeat(reasons, stored.finding, claim_schema):
                    folded[number] = stored.number
    cases.set_folded_cases(connection, folded)


def is_repeat(line_reasons: Sequence[Reason], finding: Finding, claim_schema: ClaimSchema) -> bool:
    """Whether `finding` states everything that the reasons of one of its lines do."""
    finding_codes = {reason.code for reason in finding.reasons}

    def is_stated(reason: Reason) -> bool:
        column = reason.columns[0] if reason.columns else None
        if reason.code in _ACTIVITY_CODES:
            # A line's billing and rendering provider are busy together.
            is_same_party = (column == claim_schema.member) == (
                finding.column == claim_schema.member
            )
            return is_same_party and not finding_codes.isdisjoint(_VOLUME_FINDING_CODES)
        if reason.code == "overused_code":
            cells = reason.values.get("cells", {})
            codes = {code for stated in finding.reasons for code in stated.values.get("codes", ())}
            return cells.get(finding.column) == finding.value and not codes.isdisjoint(
                cells.values()
            )
        if reason.code == "above_peers" and column == claim_schema.units:
            return not finding_codes.isdisjoint(("units_per_line", "relative_units"))
        return False

    signal_reasons = [reason for reason in line_reasons if reason.family != VERDICTS_FAMILY]
    return bool(signal_reasons) and all(map(is_stated, signal_reasons))
