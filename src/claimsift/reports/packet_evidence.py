"""What the store holds today about an investigation's lines: findings, rule hits and verdicts."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.code_descriptions import CodeDescriptions
from claimsift.store import cases, profiles, rule_hits
from claimsift.store.profiles import StoredFinding
from claimsift.store.subjects import IS_QUEUED_FINDING
from claimsift.store.versions import VersionLinks
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.investigations.frames import list_unit_lines
from claimsift.workspace.investigations.investigation import Investigation, SourceKind
from claimsift.workspace.reason_text import render_encoded_reasons

_HIT_TYPES = {
    "record_number": pl.Int64,
    "rule": pl.String,
    "amount": pl.Float64,
    "reason": pl.String,
}
_VERDICT_TYPES: dict[str, Any] = {
    "at": pl.Datetime("us"),
    "actor": pl.String,
    "id": pl.String,
    "verdict": pl.String,
    "previous": pl.String,
    "overpayment": pl.Float64,
    "scheme": pl.String,
    "note": pl.String,
}


class RelatedFinding(NamedTuple):
    stored: StoredFinding
    shared_line_count: int  # its lines that are in the frame


class Evidence(NamedTuple):
    """`findings` has the investigation's source first, then the others by their shared lines."""

    findings: list[RelatedFinding]
    # The `unit`, `claim`, `rule`, `amount` and `reason` of each hit on a line of the frame.
    hits: pl.DataFrame
    # The history of the queue's verdicts on those findings and lines, oldest first.
    verdicts: pl.DataFrame
    descriptions: CodeDescriptions

    def summarize_rules(self) -> list[dict[str, Any]]:
        """Return each rule's counts, amount and first hit, the most frequent rule first."""
        summaries = self.hits.group_by("rule").agg(
            pl.col("claim", "reason").first(),
            line_count=pl.len(),
            claim_count=pl.col("unit").n_unique(),
            amount=pl.when(pl.col("amount").count() > 0).then(pl.col("amount").sum()),
        )
        return summaries.sort("line_count", "rule", descending=[True, False]).to_dicts()


def read_evidence(connection: Connection, investigation: Investigation) -> Evidence:
    links, lines = VersionLinks.read(connection), list_unit_lines(investigation.frame)
    numbers = links.get_latest(lines["record_number"].to_numpy())
    claims = investigation.frame.select("unit", "claim")
    lines = lines.with_columns(record_number=numbers).join(claims, "unit", maintain_order="left")

    source_id = investigation.source_kind is SourceKind.FINDING and investigation.source_id
    findings = [
        RelatedFinding(stored, count)
        for stored in profiles.read_findings(connection, IS_QUEUED_FINDING)
        if (count := int(np.isin(stored.finding.record_numbers, numbers).sum()))
        or stored.id == source_id
    ]
    findings.sort(key=lambda item: (item.stored.id != source_id, -item.shared_line_count))

    descriptions = load_code_descriptions(connection)
    hit_rows = [
        (
            hit.record_number,
            hit.rule,
            hit.amount,
            " ".join(render_encoded_reasons(hit.reasons, descriptions)),
        )
        for hit in (rule_hits.read_hits(connection, numbers) if len(numbers) else ())
        if not hit.is_suppression
    ]
    hits = pl.DataFrame(hit_rows, _HIT_TYPES, orient="row")
    hits = lines.join(hits, "record_number", maintain_order="left_right").drop("record_number")

    subjects = [*numbers.tolist(), *(item.stored.subject_number for item in findings)]
    case_keys = {state.case_key for state in cases.get_case_states(connection, subjects).values()}
    entries = [entry for entry in cases.read_verdicts(connection) if entry["case_key"] in case_keys]
    # A rule's finding only groups its hits.
    findings = [item for item in findings if not item.stored.rule]
    return Evidence(findings, hits, pl.DataFrame(entries, _VERDICT_TYPES), descriptions)
