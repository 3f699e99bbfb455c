"""A greedy search for conditions that many confirmed cases and few other records meet."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from claimsift.feedback.pattern_table import (
    DAY_KEY,
    CodeCondition,
    Condition,
    PatternTable,
    RangeCondition,
    ValueKey,
)

MIN_CASES = 3
# Below this score, about 1 record in 5, a reason could not say that a signal is high.
MIN_SIGNAL_SCORE = 1.5
# A further condition must add this much evidence, in nats.
_MIN_GAIN = 1.0
_MAX_CONDITIONS, _BEAM_WIDTH = 4, 4
# The fraction of the records that meet a first, and a further, condition is measured on this many.
_ROOT_SAMPLE_ROWS, _SAMPLE_ROWS = 16_384, 2048
# These signals lag the start of a scheme. Findings measure the same over all stored lines.
_SKIPPED_KEYS = (DAY_KEY, "procedure share", "modifier share", "code mix")
# A set of codes is open-ended if more than this fraction of the cases have a code of their own.
_MAX_SINGLETON_FRACTION = 0.2


class Conjunction(NamedTuple):
    """Conditions, with the rows of the table and of the confirmed cases that meet them all.

    `cost` is the negative log probability of choosing such conditions by chance, and `evidence` is
    `compute_evidence` less that cost.
    """

    conditions: tuple[Condition, ...]
    rows: np.ndarray
    case_rows: np.ndarray
    cost: float
    evidence: float


class _Candidates(NamedTuple):
    """Conditions on one key, as arrays with an element for each."""

    arguments: list
    case_counts: np.ndarray
    sample_counts: np.ndarray
    # How many values were taken from the cases: such a value matches one case for certain.
    fitted_counts: np.ndarray


def compute_evidence(case_fractions: np.ndarray, fractions: np.ndarray, count: int) -> np.ndarray:
    """Return the log likelihood ratio that `count` cases favor sets of these `fractions`."""
    fractions = np.minimum(fractions, case_fractions)
    return count * (
        rel_entr(case_fractions, fractions) + rel_entr(1 - case_fractions, 1 - fractions)
    )


class ConditionSearch:
    def __init__(self, table: PatternTable) -> None:
        self._table, self._rows = table, np.arange(len(table))
        self._root_sample = _sample_rows(table, self._rows, _ROOT_SAMPLE_ROWS)
        self._key_cost = math.log(len(table.codes) + len(table.values) + 1)

    def find_conjunction(self, case_rows: np.ndarray) -> Conjunction | None:
        """Return the conjunction with the most evidence from the ascending `case_rows`, if any."""
        root = Conjunction((), self._rows, case_rows, 0.0, 0.0)
        conjunctions = []
        for current in self._extend_conjunction(root, len(case_rows), _BEAM_WIDTH):
            while len(current.conditions) < _MAX_CONDITIONS:
                extended = next(self._extend_conjunction(current, len(case_rows), 1), current)
                if extended.evidence <= current.evidence + _MIN_GAIN:
                    break
                current = extended
            conjunctions.append(current)
        return max(
            conjunctions, key=lambda c: c.evidence - _MIN_GAIN * len(c.conditions), default=None
        )

    def _extend_conjunction(
        self, parent: Conjunction, case_count: int, limit: int
    ) -> Iterator[Conjunction]:
        """Yield `parent` with each of the `limit` best further conditions, one for each key."""
        table, cases = self._table, self._table.take(parent.case_rows)
        is_root = not parent.conditions
        sample = self._root_sample if is_root else _sample_rows(table, parent.rows, _SAMPLE_ROWS)
        used_keys = {condition.key for condition in parent.conditions}
        ranked = []
        for key in (*table.codes, *table.values):
            if key in _SKIPPED_KEYS or (key in used_keys and key in table.values):
                continue
            is_code = isinstance(key, tuple)
            candidates = (
                _list_code_sets(cases.codes[key], sample.codes[key])
                if isinstance(key, tuple)
                else _list_ranges(key, cases.values[key], sample.values[key])
            )
            if not candidates.arguments:
                continue
            fractions = np.maximum(
                (candidates.sample_counts + 0.5) / (len(sample) + 0.5),
                candidates.case_counts / len(parent.rows),
            )
            fitted_counts = candidates.fitted_counts
            costs = self._key_cost - fitted_counts * np.log(
                fractions / (fitted_counts if is_code else 1)
            )
            evidence = compute_evidence(
                candidates.case_counts / case_count,
                fractions * len(parent.rows) / len(table),
                case_count,
            )
            gains = np.where(candidates.case_counts >= MIN_CASES, evidence - costs, -np.inf)
            if np.isfinite(gains[best := int(gains.argmax())]):
                ranked.append((gains[best], costs[best], key, candidates.arguments[best]))
        ranked.sort(key=lambda entry: -entry[0])
        for _, cost, key, arguments in ranked[:limit]:
            condition: Condition = (
                CodeCondition(key, arguments)
                if isinstance(key, tuple)
                else RangeCondition(key, *arguments)
            )
            rows = condition.filter_rows(table, parent.rows)
            case_rows = condition.filter_rows(table, parent.case_rows)
            evidence = compute_evidence(
                np.array(len(case_rows) / case_count), np.array(len(rows) / len(table)), case_count
            )
            cost += parent.cost
            conditions = (*parent.conditions, condition)
            yield Conjunction(conditions, rows, case_rows, cost, float(evidence - cost))


def _sample_rows(table: PatternTable, rows: np.ndarray, limit: int) -> PatternTable:
    if len(rows) > limit:
        rows = np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    return table.take(rows)


def _list_code_sets(case_codes: np.ndarray, sample_codes: np.ndarray) -> _Candidates:
    """List each code that several cases have and, for a single column, the set of all."""
    case_codes = np.sort(case_codes, axis=1)
    is_counted = np.diff(case_codes, axis=1, prepend=0) != 0
    codes, counts = np.unique(case_codes[is_counted], return_counts=True)
    if not len(codes) or counts.max() == 1:
        return _Candidates([], counts, counts, counts)
    sorted_codes = np.sort(sample_codes, axis=None)
    sample_counts = np.searchsorted(sorted_codes, codes, "right") - sorted_codes.searchsorted(codes)
    sample_counts = np.minimum(sample_counts, len(sample_codes))
    arguments, sizes = [(code,) for code in codes.tolist()], np.ones(len(codes))
    if case_codes.shape[1] == 1 and np.sum(counts == 1) <= _MAX_SINGLETON_FRACTION * counts.sum():
        arguments.append(tuple(codes.tolist()))
        counts, sample_counts, sizes = (
            np.append(array, array.sum()) for array in (counts, sample_counts, sizes)
        )
    return _Candidates(arguments, counts, sample_counts, sizes)


def _list_ranges(key: ValueKey, case_values: np.ndarray, sample_values: np.ndarray) -> _Candidates:
    """List lower bounds at the cases' values and, for a feature, upper bounds and intervals."""
    is_signal = isinstance(key, str)
    values = np.sort(
        case_values[case_values >= MIN_SIGNAL_SCORE if is_signal else ~np.isnan(case_values)]
    )
    if len(values) < MIN_CASES:
        return _Candidates([], values, values, values)
    infinities = np.full(len(values), np.inf, values.dtype)
    lows, highs = [values], [infinities]
    if not is_signal:
        widths = {max(len(values) * eighths // 8, MIN_CASES) for eighths in (1, 2, 4, 6, 8)}
        lows += [-infinities, *(values[: len(values) - width + 1] for width in widths)]
        highs += [values, *(values[width - 1 :] for width in widths)]
    low, high = np.concatenate(lows), np.concatenate(highs)
    case_counts, sample_counts = (
        array.searchsorted(high, "right") - array.searchsorted(low)
        for array in (values, np.sort(sample_values))
    )
    bound_counts = 1 + (np.isfinite(low) & np.isfinite(high) & (low < high))
    return _Candidates(
        np.column_stack([low, high]).tolist(), case_counts, sample_counts, bound_counts
    )
