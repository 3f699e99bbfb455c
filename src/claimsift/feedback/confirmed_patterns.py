"""Patterns: what confirmed cases have in common, judged against all the stored records."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from claimsift.feedback.condition_search import (
    MIN_CASES,
    MIN_SIGNAL_SCORE,
    ConditionSearch,
    compute_evidence,
)
from claimsift.feedback.pattern_table import (
    DAY_KEY,
    CodeCondition,
    Condition,
    FindingCondition,
    PatternTable,
    RangeCondition,
)

_MAX_SEARCHED_CASES, _MAX_SEARCHES = 1024, 40
# In nats, over the cost of the conditions.
_MIN_EVIDENCE, _MIN_PERIOD_EVIDENCE = 5.0, 12.0
_MIN_AGREEMENT, _MAX_CHANCE = 0.75, 0.001
# Each confirmed case vouches for this many records, or this fraction of a large store. A provider's
# or member's change of behavior is evidence in itself, which multiplies the limit.
_ROWS_PER_CASE, _FRACTION_PER_CASE, _CHANGE_FACTOR, _ENTITY_FACTOR = 20, 0.0002, 8, 2
# With k cases, a bound that they set is relaxed until it admits this many kths more records.
_RELAXATION = 1.0
_PERIOD_GRID_SIZE = 96


class Pattern(NamedTuple):
    """The ascending `rows` of a table that meet `conditions`, and those of the confirmed cases."""

    conditions: tuple[Condition, ...]
    rows: np.ndarray
    case_rows: np.ndarray


def find_patterns(
    table: PatternTable,
    findings: Sequence[FindingCondition],
    confirmed_rows: np.ndarray,
    cleared_rows: np.ndarray,
) -> list[Pattern]:
    """Return the patterns that the ascending `confirmed_rows` show and `cleared_rows` allow."""
    if len(confirmed_rows) < MIN_CASES:
        return []

    def is_agreed(pattern: Pattern) -> bool:
        confirmed_count = np.isin(confirmed_rows, pattern.rows).sum()
        cleared_count = np.isin(cleared_rows, pattern.rows).sum()
        return bool(confirmed_count >= _MIN_AGREEMENT * (confirmed_count + cleared_count))

    patterns = list(filter(is_agreed, _iter_finding_patterns(table, findings, confirmed_rows)))
    # Cases are reviewed for their signals, so signals may narrow a provider's scheme by selection
    # alone: codes are searched first. A scheme is seldom one member's, so members come last.
    shared_codes = {key: c for key, c in table.codes.items() if key != (table.schema.member,)}
    for searched_table in (
        replace(table, codes=shared_codes, values={}),
        replace(table, codes=shared_codes),
        replace(table, values={}),
    ):
        explained_rows = np.concatenate([confirmed_rows[:0], *(p.case_rows for p in patterns)])
        case_rows = np.setdiff1d(confirmed_rows, explained_rows)[-_MAX_SEARCHED_CASES:]
        patterns += [
            pattern._replace(case_rows=np.intersect1d(confirmed_rows, pattern.rows))
            for pattern in _iter_searched_patterns(table, searched_table, case_rows)
            if is_agreed(pattern)
        ]
    return patterns


def _iter_finding_patterns(
    table: PatternTable, findings: Sequence[FindingCondition], confirmed_rows: np.ndarray
) -> Iterator[Pattern]:
    """Yield each finding of a kind whose lines are confirmed more often than chance allows."""
    rows_by_finding = [np.unique(table.find_rows(finding.record_numbers)) for finding in findings]
    cases_by_finding = [np.intersect1d(rows, confirmed_rows) for rows in rows_by_finding]
    reviewed = [index for index, case_rows in enumerate(cases_by_finding) if len(case_rows)]
    for finding, rows in zip(findings, rows_by_finding, strict=True):
        peers = [index for index in reviewed if finding.has_same_kind(findings[index])]
        if not peers:
            continue
        case_rows = np.unique(np.concatenate([cases_by_finding[index] for index in peers]))
        evidence = compute_evidence(
            np.array(len(case_rows) / len(confirmed_rows)),
            np.array(sum(len(rows_by_finding[index]) for index in peers) / len(table)),
            len(confirmed_rows),
        )
        cost = len(peers) * math.log(len(findings))
        if len(case_rows) >= MIN_CASES and evidence - cost >= _MIN_EVIDENCE:
            yield _narrow_to_procedure(table, Pattern((finding,), rows, case_rows))


def _narrow_to_procedure(table: PatternTable, pattern: Pattern) -> Pattern:
    """Keep only the procedure that all the cases have, if that is too unlikely to be chance."""
    key = (table.schema.procedure or "",)
    if key not in table.codes or len(codes := np.unique(table.codes[key][pattern.case_rows])) > 1:
        return pattern
    condition = CodeCondition(key, tuple(codes.tolist()))
    rows = condition.filter_rows(table, pattern.rows)
    if not len(rows) or (len(rows) / len(pattern.rows)) ** len(pattern.case_rows) > _MAX_CHANCE:
        return pattern
    return Pattern((*pattern.conditions, condition), rows, pattern.case_rows)


def _iter_searched_patterns(
    table: PatternTable, searched_table: PatternTable, case_rows: np.ndarray
) -> Iterator[Pattern]:
    """Yield the specific ones among the conjunctions that cover `case_rows` in turn.

    `searched_table` has some of the keys of `table`. With codes alone, a pattern needs a period.
    """
    search = ConditionSearch(searched_table)
    for _ in range(_MAX_SEARCHES):
        found = search.find_conjunction(case_rows) if len(case_rows) >= MIN_CASES else None
        if found is None or found.evidence < _MIN_EVIDENCE:
            return
        case_rows = np.setdiff1d(case_rows, found.case_rows)
        conditions = _relax_ranges(table, found.conditions, len(found.case_rows))
        max_rows = len(found.case_rows) * max(_ROWS_PER_CASE, _FRACTION_PER_CASE * len(table))
        rows = table.select_rows(conditions)
        if has_entity(table, conditions) and (period := _find_period(table, rows, found.case_rows)):
            conditions, rows = (*conditions, period), period.filter_rows(table, rows)
            max_rows *= _CHANGE_FACTOR
        elif not searched_table.values:
            continue
        elif has_entity(table, conditions) and len(conditions) > 1:
            max_rows *= _ENTITY_FACTOR
        if len(rows) <= max_rows:
            yield Pattern(conditions, rows, found.case_rows)


def has_entity(table: PatternTable, conditions: Sequence[Condition]) -> bool:
    return any(
        isinstance(condition, CodeCondition) and condition.key[0] in table.schema.entities
        for condition in conditions
    )


def _relax_ranges(
    table: PatternTable, conditions: tuple[Condition, ...], case_count: int
) -> tuple[Condition, ...]:
    """Widen each range, as a few cases are unlikely to include their scheme's extremes."""
    relaxed = list(conditions)
    for index, condition in enumerate(conditions):
        if isinstance(condition, RangeCondition) and condition.low < condition.high:
            rows = table.select_rows(conditions[:index] + conditions[index + 1 :])
            values = table.values[condition.key][rows]
            floor = MIN_SIGNAL_SCORE if isinstance(condition.key, str) else -np.inf
            below = np.sort(values[(values >= floor) & (values < condition.low)])
            above = np.sort(values[values > condition.high])
            inside_count = len(condition.filter_rows(table, rows))
            margin = int(_RELAXATION * inside_count / case_count)
            # Equal values enter together or not at all.
            below = below[below > below[-margin - 1]] if len(below) > margin else below
            above = above[above < above[margin]] if len(above) > margin else above
            relaxed[index] = condition._replace(
                low=float(below.min(initial=condition.low)),
                high=float(above.max(initial=condition.high)),
            )
    return tuple(relaxed)


def _find_period(
    table: PatternTable, rows: np.ndarray, case_rows: np.ndarray
) -> RangeCondition | None:
    """Return the days around `case_rows` in which `rows` are overrepresented, if any."""
    if (all_days := table.values.get(DAY_KEY)) is None or np.isnan(all_days[case_rows]).any():
        return None
    days, case_days = np.sort(all_days[rows]), all_days[case_rows]
    days, all_days = days[~np.isnan(days)], np.sort(all_days)
    grid = np.quantile(days, np.linspace(0, 1, _PERIOD_GRID_SIZE), method="nearest")
    first = np.unique(np.minimum(grid, case_days.min()))[:, None]
    last = np.unique(np.maximum(grid, case_days.max()))
    fractions, table_fractions = (
        (array.searchsorted(last, "right") - array.searchsorted(first)) / len(array)
        for array in (days, all_days)
    )
    evidence = compute_evidence(fractions, table_fractions, len(days))
    first_index, last_index = np.unravel_index(evidence.argmax(), evidence.shape)
    if evidence.max() < _MIN_PERIOD_EVIDENCE:
        return None
    return RangeCondition(DAY_KEY, first[first_index].item(), last[last_index].item())
