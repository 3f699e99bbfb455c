"""Ranking of providers or members by all the evidence, by excess amount or by case rate."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
lazy from scipy.special import gammaincinv

from claimsift.errors import InputError
from claimsift.explanations.code_descriptions import NO_DESCRIPTIONS, CodeDescriptions
from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import render_reason
from claimsift.feedback.outcome_model import OutcomeFit
from claimsift.parsing.letter_case import CaseRule
from claimsift.profiles.results import ColumnProfiles
from claimsift.queries.entity_scores import (
    RankedFinding,
    build_profile_frame,
    compute_scores,
    read_cleared_folded_numbers,
    read_entity_findings,
    read_outcome_frame,
    select_uncleared,
)
from claimsift.queries.finding_amounts import AmountReader, sum_entity_excess
from claimsift.schema.roles import Role, Roles, find_column
from claimsift.store import batches, cases
from claimsift.store.subjects import match_subjects
from claimsift.workspace.profiling import load_profiles
from claimsift.workspace.reader import WorkspaceReader

# The quantile of the posterior that is its one-sided 95% lower bound.
_LOWER_QUANTILE = 0.05
# The gamma prior's shape and rate. Fitting them to the data did not improve the ranking.
_PRIOR_CASE_COUNT = 1.0
_MAX_SUMMARIZED_CASES = 50
_MAX_REASONS = 3
_AMOUNT_COLUMNS = ("at_stake", "excess_amount")
_SORT_COLUMNS = {
    "score": ["score", "evidence", "at_stake"],
    "excess": ["excess_amount", "at_stake", "score"],
    "cases": ["evidence", "at_stake"],
}

RankOrder = Literal["score", "excess", "cases"]


class ValueCounts(NamedTuple):
    """A column's distinct value hashes, ascending, and the number of current records of each."""

    hashes: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class EntityRanking:
    """The ordered values of `column`. `describe_rows` gives the output for some of `rows`."""

    reader: WorkspaceReader
    column: str
    rows: pl.DataFrame
    uncleared_cases: pl.DataFrame
    findings: dict[int, list[RankedFinding]]
    # None if the column has no profiles.
    outcome_fit: OutcomeFit | None

    def describe_rows(self, row_slice: slice) -> pl.DataFrame:
        """Return the output columns, adding each value's text, findings and reasons."""
        rows = self.rows[row_slice]
        values = rows["value"].fill_null(rows["outcome_value"])
        if len(indices := values.is_null().arg_true()):
            numbers = rows["first_case_number"].gather(indices).to_numpy()
            records = self.reader.get_records(numbers, [self.column])
            values = values.scatter(indices, records[self.column].cast(pl.String))
        findings = [
            select_uncleared(self.findings.get(value_hash, []), cleared_count)
            for value_hash, cleared_count in rows.select("value_hash", "cleared_count").iter_rows()
        ]
        descriptions = self.reader.get_code_descriptions()
        sentences = [
            [render_reason(r.finding.reasons[0], descriptions) for r in row] for row in findings
        ]
        return rows.select(
            values,
            *("evidence", "records", "cases", "expected", "confirmed", "at_stake"),
            _read_leading_reasons(self.reader, self.uncleared_cases, rows["value_hash"]),
            *("score", "excess_amount"),
            pl.Series("findings", sentences, pl.List(pl.String)),
            pl.Series("finding_ids", [[r.id for r in row] for row in findings], pl.List(pl.String)),
            "outcome",
        )

    def describe_outcomes(self) -> str | None:
        """Return a sentence on how outcomes affect the scores, or None if there are none."""
        if self.outcome_fit is None or not (count := self.outcome_fit.outcome_count):
            return None
        if weight := self.outcome_fit.weight:
            return (
                f"Outcomes shape the scores: a model of {count:,} outcomes counts with weight "
                f"{weight:.2f}, which is set by how well it predicts outcomes that it has not seen."
            )
        return (
            f"The outcomes so far ({count:,}) affect only their own {self.column}: they are too "
            "few, or predict no more than the evidence does."
        )


def rank_entities(
    reader: WorkspaceReader, column: str, top: int = 20, by: RankOrder = "score"
) -> pl.DataFrame:
    """Return the output rows of the `top` values of `column`. See `build_ranking`."""
    return load_ranking(reader, column, by).describe_rows(slice(top))


def load_ranking(reader: WorkspaceReader, column: str, by: RankOrder = "score") -> EntityRanking:
    """Return `build_ranking` of any column, from the store and with current profiles."""
    roles = reader.get_roles()
    column = find_column(column, list(roles.by_column))
    with reader.database.begin_read() as connection:
        all_cases = cases.get_case_summaries(connection)
        hashes = reader.get_column_hashes(connection, column, _get_case_rule(roles, column))
        value_counts = count_values(hashes, reader.get_replaced_numbers(connection))
        profiles = load_profiles(connection, column)
    read_amounts = partial(_read_paid_amounts, reader)
    return build_ranking(
        reader, column, all_cases, hashes, read_amounts, value_counts, profiles, by
    )


def build_ranking(
    reader: WorkspaceReader,
    column: str,
    all_cases: pl.DataFrame,
    value_hashes: np.ndarray,
    read_amounts: AmountReader,
    value_counts: ValueCounts,
    profiles: ColumnProfiles | None,
    by: RankOrder,
) -> EntityRanking:
    """Rank the values of `column` that have a profile, an outcome or an uncleared case.

    A case is cleared by the verdict normal, on it, on the finding that it is folded into, or later
    on its entity. `evidence` is the lower bound of a gamma-Poisson estimate of the ratio of a
    value's case rate to the overall rate. It is low for one case in one record, and for many cases
    if the record count predicts them. Without `profiles` it is also the `score`. The order "cases"
    has only values with an uncleared case.

    `all_cases` has the `record_number`, `amount` and `verdict` of each record's case, and
    `value_hashes` the hash of each record's value.
    """
    if by not in _SORT_COLUMNS:
        raise InputError(f"`by` must be one of {', '.join(_SORT_COLUMNS)}, got {by!r}.")
    claim_schema = reader.get_claim_schema()
    case_rule = _get_case_rule(claim_schema.roles, column)
    with reader.database.begin_read() as connection:
        outcomes = read_outcome_frame(connection, column, case_rule)
        findings = read_entity_findings(connection, column, profiles, case_rule) if profiles else {}
        cleared_numbers = read_cleared_folded_numbers(connection)
    verdict = pl.col("verdict")
    all_cases = (
        all_cases.with_columns(value_hash=value_hashes[all_cases["record_number"].to_numpy()])
        .filter(pl.col("value_hash") != 0)
        .join(outcomes, "value_hash", "left")
        .select(
            *("record_number", "amount", "verdict", "value_hash"),
            is_uncleared=verdict.eq_missing(cases.ANOMALOUS)
            | verdict.ne_missing(cases.NORMAL)
            & (verdict.is_not_null() | ~pl.col("record_number").is_in(cleared_numbers))
            & (pl.col("record_number") >= pl.col("cleared_count").fill_null(0)),
        )
    )
    rows = _count_cases(all_cases, value_counts).join(outcomes, "value_hash", "left")
    rows = rows.with_columns(pl.col("cleared_count").fill_null(0))
    is_listed = (pl.col("cases") > 0) | pl.col("outcome").is_not_null()
    if profiles:
        rows = rows.join(build_profile_frame(profiles), "value_hash", "left")
        rows = rows.filter(is_listed | pl.col("value").is_not_null()).sort("value_hash")
        rows, outcome_fit = compute_scores(rows, findings, column == claim_schema.member)
        rows = rows.with_columns(_compute_excess(rows, findings, value_hashes, read_amounts))
    else:
        outcome_fit = None
        rows = rows.filter(is_listed).with_columns(
            value=pl.lit(None, pl.String), score="evidence", excess_amount=pl.lit(None, pl.Float64)
        )
    if claim_schema.paid_amount is None:
        rows = rows.with_columns(pl.lit(None, pl.Float64).alias(name) for name in _AMOUNT_COLUMNS)
    if by == "cases":
        rows = rows.filter(pl.col("cases") > 0)
    keys = _SORT_COLUMNS[by]
    rows = rows.sort(
        *(*keys, "first_case_number", "value_hash"),
        descending=[True] * len(keys) + [False, False],
        nulls_last=True,
    )
    uncleared_cases = all_cases.filter("is_uncleared")
    return EntityRanking(reader, column, rows, uncleared_cases, findings, outcome_fit)


def compute_ratio_lower_bound(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return a lower bound on each ratio of observed to expected counts, shrunk towards 1."""
    # The quantile is solved iteratively, and most entities have one of a few small counts.
    shapes, indices = np.unique(observed + _PRIOR_CASE_COUNT, return_inverse=True)
    return gammaincinv(shapes, _LOWER_QUANTILE)[indices] / (expected + _PRIOR_CASE_COUNT)


def get_reason_topic(reason: Reason) -> tuple[str, ...]:
    """Return a key that is equal for reasons that make the same statement about other values."""
    return reason.code, *reason.columns


def summarize_reasons(
    reasons: list[Reason], descriptions: CodeDescriptions = NO_DESCRIPTIONS
) -> list[str]:
    """Return the sentence of the first reason of each of the most frequent topics."""
    topics = list(map(get_reason_topic, reasons))
    return [
        render_reason(reasons[topics.index(topic)], descriptions)
        + (f" (and {count - 1} like it)" if count > 1 else "")
        for topic, count in Counter(topics).most_common(_MAX_REASONS)
    ]


def count_values(hashes: np.ndarray, excluded_indices: np.ndarray) -> ValueCounts:
    """Count `hashes`, except those at `excluded_indices` and 0, which is a missing value."""
    sorted_hashes = hashes.copy()
    sorted_hashes[excluded_indices] = 0
    sorted_hashes.sort()
    is_run_start = np.concatenate([sorted_hashes[:1] != 0, sorted_hashes[1:] != sorted_hashes[:-1]])
    starts = np.flatnonzero(is_run_start)
    return ValueCounts(sorted_hashes[starts], np.diff(starts, append=len(sorted_hashes)))


def _compute_excess(
    rows: pl.DataFrame,
    findings: dict[int, list[RankedFinding]],
    value_hashes: np.ndarray,
    read_amounts: AmountReader,
) -> pl.Series:
    """Return the `excess_amount` of the uncleared findings of each of `rows`."""
    is_named = rows["value_hash"].is_in(pl.Series([[*findings]], dtype=pl.List(pl.UInt64)))
    uncleared = {
        value_hash: [r.finding for r in select_uncleared(findings[value_hash], cleared_count)]
        for value_hash, cleared_count in rows.filter(is_named)["value_hash", "cleared_count"].rows()
    }
    totals = sum_entity_excess(uncleared, value_hashes, read_amounts)
    amounts = np.zeros(len(rows))
    amounts[is_named.to_numpy()] = [totals[value_hash] for value_hash in uncleared]
    return pl.Series("excess_amount", amounts.round(2))


def _read_paid_amounts(reader: WorkspaceReader, numbers: np.ndarray) -> np.ndarray:
    """The `AmountReader` of the store."""
    column, amounts = reader.get_claim_schema().paid_amount, np.zeros(len(numbers))
    with reader.database.begin_read() as connection:
        is_current = batches.get_stored_mask(connection, numbers)
        is_current &= ~np.isin(numbers, reader.get_replaced_numbers(connection))
        if column and is_current.any():
            stored = batches.fetch_records(connection, numbers[is_current], ("records",), [column])
            amounts[is_current] = stored["records"][column].to_numpy()
    return amounts


def _get_case_rule(roles: Roles, column: str) -> CaseRule:
    is_code = roles.by_column[column] is Role.CODE
    return CaseRule.INSENSITIVE if is_code else roles.get_lookup_rule(column)


def _count_cases(all_cases: pl.DataFrame, value_counts: ValueCounts) -> pl.DataFrame:
    """Return each `value_hash` that has a current record, with its counts and its `evidence`."""
    is_uncleared = pl.col("is_uncleared")
    totals = all_cases.group_by("value_hash").agg(
        all_cases=pl.len(),
        cases=is_uncleared.sum(),
        confirmed=(pl.col("verdict") == cases.ANOMALOUS).sum(),
        # Sorted, so that rounding does not depend on the order in which the store returns rows.
        at_stake=pl.col("amount").abs().filter(is_uncleared).sort().sum(),
        first_case_number=pl.col("record_number").filter(is_uncleared).min(),
    )
    rows = (
        pl.DataFrame({"value_hash": value_counts.hashes, "records": value_counts.counts})
        .filter(pl.col("records") > 0)
        .join(totals, "value_hash", "left")
        .with_columns(pl.col("all_cases", "cases", "confirmed", "at_stake").fill_null(0))
    )
    observed, record_counts = rows["cases"].to_numpy(), rows["records"].to_numpy()
    expected = record_counts * (observed.sum() / max(record_counts.sum(), 1))
    evidence = np.where(observed > 0, compute_ratio_lower_bound(observed, expected), 0)
    return rows.with_columns(expected=expected, evidence=evidence)


def _read_leading_reasons(
    reader: WorkspaceReader, uncleared_cases: pl.DataFrame, value_hashes: pl.Series
) -> pl.Series:
    """Summarize, for each value, the first reasons of its highest-priority cases."""
    selected = uncleared_cases.filter(pl.col("value_hash").is_in(value_hashes.implode()))
    with reader.database.begin_read() as connection:
        is_selected = match_subjects(selected["record_number"].to_list())
        priorities = cases.get_case_summaries(connection, is_selected)["record_number", "priority"]
        top_cases = (
            selected.join(priorities, "record_number")
            .sort("priority", "record_number", descending=[True, False])
            .filter(pl.int_range(pl.len()).over("value_hash") < _MAX_SUMMARIZED_CASES)
        )
        stored_cases = cases.find_cases_by_record(connection, top_cases["record_number"].to_list())
    case_reasons = zip(
        stored_cases["record_number"], cases.decode_case_reasons(stored_cases), strict=True
    )
    first_reasons = {number: reasons[0] for number, reasons in case_reasons if reasons}
    by_hash: dict[int, list[Reason]] = {value_hash: [] for value_hash in value_hashes}
    for value_hash, number in top_cases.select("value_hash", "record_number").iter_rows():
        if number in first_reasons:
            by_hash[value_hash].append(first_reasons[number])
    descriptions = reader.get_code_descriptions()
    summaries = [summarize_reasons(reasons, descriptions) for reasons in by_hash.values()]
    return pl.Series("reasons", summaries, pl.List(pl.String))
