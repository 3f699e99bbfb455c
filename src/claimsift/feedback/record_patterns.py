"""The pattern of one record, for finding similar records when verdicts show no pattern."""

from collections.abc import Iterator, Sequence

import numpy as np

from claimsift.feedback.condition_search import MIN_SIGNAL_SCORE
from claimsift.feedback.pattern_table import (
    CodeCondition,
    Condition,
    FindingCondition,
    PatternTable,
    RangeCondition,
)

# These say too little, or speak of one provider, whose own billing is the better comparison.
_VAGUE_FAMILIES = ("combination", "burst", "provider activity", "code mix")
# A record has these defects or not: a claim a week after death is like one a year after it.
_BINARY_FAMILIES = ("dates", "coverage")
# A signal is strong from this log rarity, 1 record in 150, and another is alike from this fraction.
_MIN_STRONG_SCORE, _SIMILAR_SCORE_FRACTION = 5.0, 0.85
# A number is alike within this fraction of the column's standard deviation.
_SIMILAR_STD_FRACTION = 0.25
_MAX_CONDITIONS, _MIN_MATCH_COUNT = 3, 10


def select_record_conditions(
    table: PatternTable, findings: Sequence[FindingCondition], row: int, family_names: Sequence[str]
) -> tuple[Condition, ...]:
    """Return what the record `row` is compared by. `family_names` are those of its reasons.

    That is the first of: its finding, a strong signal, its provider's billing, its rarest values.
    """
    for finding in findings:
        if table.numbers[row] in finding.record_numbers:
            return (finding,)
    for name in family_names:
        if name in _BINARY_FAMILIES and name in table.values and table.values[name][row] > 0:
            return (RangeCondition(name, min(MIN_SIGNAL_SCORE, float(table.values[name][row]))),)
        is_specific = name in table.values and name not in _VAGUE_FAMILIES
        if is_specific and (score := table.values[name][row]) >= _MIN_STRONG_SCORE:
            return (RangeCondition(name, _SIMILAR_SCORE_FRACTION * float(score)),)
    schema, code_conditions = table.schema, list(_iter_code_conditions(table, row))
    if {schema.provider, schema.procedure} <= {condition.key[0] for condition in code_conditions}:
        columns = (schema.provider, schema.procedure, *schema.modifiers)
        return tuple(condition for condition in code_conditions if condition.key[0] in columns)
    return _select_rarest(table, [*code_conditions, *_iter_range_conditions(table, row)])


def _select_rarest(table: PatternTable, candidates: list[Condition]) -> tuple[Condition, ...]:
    """Return the most selective of `candidates` that together still match several records."""
    selected: list[Condition] = []
    for condition in sorted(candidates, key=lambda condition: len(table.select_rows([condition]))):
        if len(table.select_rows([*selected, condition])) >= _MIN_MATCH_COUNT:
            selected.append(condition)
        if len(selected) == _MAX_CONDITIONS:
            break
    return tuple(selected or candidates)


def _iter_code_conditions(table: PatternTable, row: int) -> Iterator[CodeCondition]:
    for key, codes in table.codes.items():
        yield from (CodeCondition(key, (code,)) for code in codes[row].tolist() if code)


def _iter_range_conditions(table: PatternTable, row: int) -> Iterator[RangeCondition]:
    for key, values in table.values.items():
        if not isinstance(key, str) and np.isfinite(value := float(values[row])):
            margin = _SIMILAR_STD_FRACTION * float(np.nanstd(values, dtype=np.float64))
            yield RangeCondition(key, value - margin, value + margin)
