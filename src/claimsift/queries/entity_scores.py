"""An entity's score: its profile's evidence, its case rate, and what outcomes have taught."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
from sqlalchemy import Connection
lazy from scipy.special import betainc, betaln

from claimsift.feedback.outcome_model import OutcomeFit, fit_outcomes
from claimsift.parsing.letter_case import CaseRule
from claimsift.profiles.results import ColumnProfiles, Finding
from claimsift.store import cases, outcomes, schema
from claimsift.store import profiles as stored_profiles
from claimsift.store.subjects import IS_SUPPRESSED
from claimsift.workspace.profiling import match_findings
lazy from claimsift.parsing.code_hashing import hash_values

# The factor on the reciprocal of the case rate's p-value. A provider's profile has many topics, and
# honest providers' case rates have a heavier tail than the fitted one.
_PROVIDER_CASE_RATE_WEIGHT = 0.01
# The candidate shapes of the gamma distribution of the entities' true case rates.
_GAMMA_SHAPES = 2.0 ** np.arange(-2, 5.5, 0.5)
# A confirmed entity has at least the evidence of a finding.
_CONFIRMED_EVIDENCE = 2.0
_LOG_10 = np.log(10)


class RankedFinding(NamedTuple):
    """`id` is None for a finding that is not stored yet."""

    id: str | None
    verdict: str | None
    finding: Finding


def read_outcome_frame(connection: Connection, column: str, case_rule: CaseRule) -> pl.DataFrame:
    """Return each `value_hash` with an `outcome`. Records below `cleared_count` are cleared."""
    stored = outcomes.read_outcomes(connection, column)
    values = [entry.value for entry in stored]
    return pl.DataFrame(
        {
            "value_hash": hash_values(values, case_rule) if values else [],
            "outcome_key": [entry.case_key for entry in stored],
            "outcome_value": values,
            "outcome": [entry.verdict for entry in stored],
            "cleared_count": [e.record_count * (e.verdict == cases.NORMAL) for e in stored],
        },
        {
            "value_hash": pl.UInt64,
            "outcome_key": pl.Int64,
            "outcome_value": pl.String,
            "outcome": pl.String,
            "cleared_count": pl.Int64,
        },
    ).unique("value_hash", keep="last")


def read_entity_findings(
    connection: Connection, column: str, profiles: ColumnProfiles, case_rule: CaseRule
) -> dict[int, list[RankedFinding]]:
    """Return the findings that name each value hash: current ones, and lapsed confirmed ones."""
    all_stored = stored_profiles.read_findings(
        connection, schema.cases.c.entity_column == column, stored_profiles.IS_FROM_PROFILE
    )
    matches = match_findings(connection, profiles.findings, all_stored)
    findings = [
        RankedFinding(stored and stored.id, stored and stored.verdict, finding)
        for finding, stored in zip(profiles.findings, matches, strict=True)
    ]
    current_ids = {ranked.id for ranked in findings}
    findings += [
        RankedFinding(stored.id, stored.verdict, stored.finding)
        for stored in all_stored
        if stored.verdict == cases.ANOMALOUS and stored.id not in current_ids
    ]
    hashes = dict(profiles.entities.select("value", "value_hash").iter_rows()) if findings else {}
    by_hash = defaultdict(list)
    for ranked in findings:
        values = [ranked.finding.value, *ranked.finding.partner_values]
        # A lapsed finding may name a value that the profiles no longer have.
        for value_hash in {hashes.get(v) or hash_values([v], case_rule).item() for v in values}:
            by_hash[value_hash].append(ranked)
    return by_hash


def read_cleared_folded_numbers(connection: Connection) -> list[int]:
    """Return the record numbers of the cases that a normal finding or a suppression covers."""
    cleared = stored_profiles.read_findings(connection, schema.cases.c.verdict == cases.NORMAL)
    finding_numbers = {stored.number for stored in cleared}
    folded = cases.get_folded_cases(connection)
    suppressed = cases.get_case_summaries(connection, cases.OPEN, IS_SUPPRESSED)["record_number"]
    return sorted({*suppressed, *(n for n in folded if folded[n] in finding_numbers)})


def select_uncleared(findings: list[RankedFinding], cleared_count: int) -> list[RankedFinding]:
    """Drop the cleared findings, and the open ones whose lines mostly precede `cleared_count`."""
    return [
        ranked
        for ranked in findings
        if ranked.verdict == cases.ANOMALOUS
        or (
            ranked.verdict != cases.NORMAL
            and np.median(ranked.finding.record_numbers) >= cleared_count
        )
    ]


def build_profile_frame(profiles: ColumnProfiles) -> pl.DataFrame:
    """Return each `value_hash` with its `value`, and its features prefixed with `profile_`."""
    entities = profiles.entities
    features = entities.select(
        cs.numeric() - cs.starts_with("peer_") - cs.by_name("value_hash"),
        paid_per_visit=pl.col("paid_amount") / pl.col("visit_count"),
        paid_per_counterpart=pl.col("paid_amount") / pl.col("counterpart_count"),
        visits_per_counterpart=pl.col("visit_count") / pl.col("counterpart_count"),
        lines_per_visit=pl.col("line_count") / pl.col("visit_count"),
    )
    return features.select(
        pl.all().name.prefix("profile_"),
        value=entities["value"],
        value_hash=entities["value_hash"],
    ).unique("value_hash", keep="first", maintain_order=True)


def compute_scores(
    entities: pl.DataFrame, findings: dict[int, list[RankedFinding]], is_member: bool
) -> tuple[pl.DataFrame, OutcomeFit]:
    """Add `score` to the rows of a column that has profiles.

    `entities` has the columns of `build_profile_frame` and `read_outcome_frame`, and the counts
    `records`, `cases` (uncleared) and `all_cases`.
    """
    profile_evidence = entities["profile_evidence"].fill_null(0).to_numpy(writable=True)
    cleared_counts = entities["cleared_count"].to_numpy()
    is_cleared = cleared_counts > 0
    uncleared_evidence = np.where(is_cleared, 0, profile_evidence)
    known = entities["outcome"].replace_strict(
        cases.VERDICT_LABELS, default=None, return_dtype=pl.Float64
    )
    labels = known.to_numpy(writable=True)
    for row in (
        entities["value_hash"].is_in(pl.Series([[*findings]], dtype=pl.List(pl.UInt64))).arg_true()
    ):
        named = findings[entities["value_hash"][row]]
        uncleared = select_uncleared(named, cleared_counts[row])
        profile_evidence[row] = max(profile_evidence[row], *(r.finding.evidence for r in named))
        uncleared_evidence[row] = profile_evidence[row]
        if len(uncleared) < len(named):
            uncleared_evidence[row] = max((r.finding.evidence for r in uncleared), default=0)
        is_cleared[row] &= not uncleared
        if np.isnan(labels[row]) and any(r.verdict == cases.ANOMALOUS for r in named):
            labels[row] = 1

    # The lines of one visit are often flagged together, so counts are scaled to visits.
    lines_per_visit = pl.col("profile_lines_per_visit").fill_null(1)
    counts = entities.select((pl.col("cases", "all_cases", "records") / lines_per_visit).ceil())
    case_counts, all_case_counts, record_counts = counts.to_numpy().T
    weight = 1.0 if is_member else _PROVIDER_CASE_RATE_WEIGHT
    case_evidence, all_case_evidence = (
        compute_rate_evidence(observed_counts, all_case_counts, record_counts)
        for observed_counts in (case_counts, all_case_counts)
    )
    # The features ignore verdicts, which would leak the outcomes into them.
    features = entities.select(
        cs.starts_with("profile_"),
        case_rate=pl.col("all_cases") / pl.col("records"),
        case_evidence=all_case_evidence,
    ).to_numpy()
    fit = fit_outcomes(features, _add_evidence(profile_evidence, all_case_evidence, weight), labels)
    scores = _add_evidence(uncleared_evidence, case_evidence, weight)
    scores = np.where(labels == 1, scores.clip(_CONFIRMED_EVIDENCE), scores)
    scores += np.where(is_cleared, 0, fit.adjustments)
    return entities.with_columns(score=scores.round(6)), fit


def compute_rate_evidence(
    case_counts: np.ndarray, reference_counts: np.ndarray, record_counts: np.ndarray
) -> np.ndarray:
    """Return -log10 of the chance of at least `case_counts` cases in `record_counts` records.

    The distribution is the negative binomial that best fits `reference_counts`, so it includes the
    variation of the true rate between entities.
    """
    if not reference_counts.any():
        return np.zeros(len(case_counts))
    rate = reference_counts.sum() / record_counts.sum()
    # Most members share one of a few pairs of counts.
    pairs = pl.DataFrame({"cases": reference_counts, "records": record_counts}).group_by(pl.all())
    counts, sizes, frequencies = pairs.len().sort(pl.all()).to_numpy().T.astype(float)
    shapes, means = _GAMMA_SHAPES[:, None], rate * sizes
    log_likelihoods = (
        -betaln(shapes, counts + 1)
        - np.log(shapes + counts)
        - shapes * np.log1p(means / shapes)
        - counts * np.log1p(shapes / means)
    )
    shape = _GAMMA_SHAPES[(log_likelihoods * frequencies).sum(axis=1).argmax()]
    means = rate * record_counts
    tails = np.where(case_counts > 0, betainc(case_counts, shape, means / (means + shape)), 1)
    return np.abs(np.log10(tails.clip(np.finfo(float).tiny)))


def _add_evidence(evidence: np.ndarray, case_evidence: np.ndarray, weight: float) -> np.ndarray:
    """Return `log10(10**evidence + weight * (10**case_evidence - 1))` without overflow."""
    with np.errstate(divide="ignore"):
        case_term = np.log(weight) + np.log(np.expm1(case_evidence * _LOG_10))
    return np.logaddexp(evidence * _LOG_10, case_term) / _LOG_10
