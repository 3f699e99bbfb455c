"""Reasons that say which conditions a record meets."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np

from claimsift.explanations.reason import SELECTION_FAMILY, Reason
from claimsift.feedback.pattern_table import (
    DAY_KEY,
    MAX_NARROW_VALUE,
    CodeCondition,
    Condition,
    FindingCondition,
    PatternTable,
    RangeCondition,
)
from claimsift.records.records import Records

_EPOCH = date(1970, 1, 1)


class ConditionDescriber:
    """Builds the reasons of records that are among the `rows` of `table` that meet `conditions`."""

    def __init__(
        self, table: PatternTable, conditions: Sequence[Condition], rows: np.ndarray
    ) -> None:
        self._table, self._conditions = table, conditions
        self._operands = [_build_shared_operand(table, c, rows) for c in conditions]

    def build_reason(
        self, code: str, row: int, records: Records, index: int, **values: Any
    ) -> Reason:
        """Return the reason of the table's `row`, which is the record `index` of `records`."""
        columns, cells, operands = [], {}, []
        for condition, operand in zip(self._conditions, self._operands, strict=True):
            if isinstance(condition, CodeCondition):
                row_codes = self._table.codes[condition.key][row].tolist()
                pairs = zip(condition.key, row_codes, strict=True)
                column = next(name for name, row_code in pairs if row_code in condition.codes)
                columns.append(column)
                cells[column] = records.get_text(index, column)
                operand = operand | {"column": column}
            elif isinstance(condition, FindingCondition):
                columns.append(condition.column)
                cells[condition.column] = records.get_text(index, condition.column)
            elif not isinstance(condition.key, str):
                columns += condition.key.subject_columns
            operands.append(operand)
        values = {"cells": cells, "operands": operands, **values}
        return Reason(code, SELECTION_FAMILY, columns, values)


def _build_shared_operand(
    table: PatternTable, condition: Condition, rows: np.ndarray
) -> dict[str, Any]:
    match condition:
        case CodeCondition(codes=codes):
            return {"code_count": len(codes)} if len(codes) > 1 else {}
        case FindingCondition(key=finding_id, column=column):
            return {"finding": finding_id, "entity": column}
        case RangeCondition(key=str(key)) if key == DAY_KEY:
            days = (_EPOCH + timedelta(bound) for bound in (condition.low, condition.high))
            return {"period": table.schema.start_date, "days": list(map(date.isoformat, days))}
        case RangeCondition(key=str(family)):
            return {"family": family}
    assert not isinstance(condition.key, str | tuple)
    values = table.values[condition.key][rows]
    # Through the shortest decimal form, so that a float32 amount has its own cents again.
    low, high = (
        bound if abs(bound) > MAX_NARROW_VALUE else float(str(np.float32(bound)))
        for bound in (values.min().item(), values.max().item())
    )
    return {"feature": condition.key.to_state(), "low": low, "high": high}
