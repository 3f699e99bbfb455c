"""Signals for a service date outside the member's coverage, which a join with spans measures."""

from typing import Self

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import register_template
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.period_columns import (
    COVERAGE_GAP_COLUMN,
    COVERAGE_SPAN_COLUMN,
    UNLISTED_MEMBER_GAP,
)
from claimsift.serialization.state import State
from claimsift.signals.base import (
    ComputeMode,
    FeatureBatch,
    FitData,
    SignalFamily,
    SignalHit,
    SignalOutput,
    SignalSource,
    SignalSpec,
)
from claimsift.signals.numeric_features import NumericFeatureExtractor

_OUTSIDE_SPAN, _UNLISTED_MEMBER = range(2)
# A longer gap is no more suspicious.
_MAX_GAP_DAYS = 365


class CoverageSource(SignalSource):
    """Scores `COVERAGE_GAP_COLUMN`. Where gaps are frequent, only the longest are rare."""

    name = "coverage"
    families = (SignalFamily("coverage", 2.0, is_conclusive=True),)
    is_sequential = False

    def __init__(self, schema: ClaimSchema) -> None:
        self._schema = schema
        self._gap_index = schema.get_numeric_index(COVERAGE_GAP_COLUMN)
        self.signals = [SignalSpec("coverage", unit=0.125, boost=1.0)] * 2

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        schema = data.extractor.schema
        has_gaps = COVERAGE_GAP_COLUMN in schema.roles.numeric_columns
        return cls(schema) if has_gaps and schema.start_date else None

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        gaps = batch.records.numeric_values[:, self._gap_index]
        output = SignalOutput.allocate_rows(len(batch), 2, 0)
        statistics = 1 + np.sqrt(gaps.clip(0, _MAX_GAP_DAYS) / _MAX_GAP_DAYS) / 4
        output.statistics[:, _OUTSIDE_SPAN] = np.where(gaps > 0, statistics, np.nan)
        output.statistics[:, _UNLISTED_MEMBER] = np.where(gaps == UNLISTED_MEMBER_GAP, 1, np.nan)
        return output

    def find_conclusive_signals(
        self, batch: FeatureBatch, output: SignalOutput, rows: np.ndarray
    ) -> dict[int, int]:
        indices, signals = np.nonzero(~np.isnan(output.statistics[rows]))
        return dict(zip(rows[indices].tolist(), signals.tolist(), strict=True))

    def build_reason(self, hit: SignalHit) -> Reason:
        column = str(self._schema.start_date)
        if hit.signal_index == _UNLISTED_MEMBER:
            return Reason("no_coverage", hit.family, [column], {"cells": hit.get_cells(column)})
        values = {
            "cells": hit.get_cells(column, COVERAGE_SPAN_COLUMN),
            "days": int(hit.batch.records.numeric_values[hit.row, self._gap_index]),
        }
        return Reason("outside_coverage", hit.family, [column], values)

    def to_state(self) -> State:
        return {}

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        return cls(extractor.schema)


@register_template("outside_coverage")
def _render_outside_coverage(reason: Reason) -> str:
    [column], cells, days = reason.columns, reason.values["cells"], reason.values["days"]
    span = cells[COVERAGE_SPAN_COLUMN]
    return (
        f"{column} {cells[column]} is {days:,} day{'s' * (days != 1)} outside the member's coverage"
        + f", whose nearest span runs {span}" * bool(span)
    )


@register_template("no_coverage")
def _render_no_coverage(reason: Reason) -> str:
    [column] = reason.columns
    return (
        f"{column} {reason.values['cells'][column]} is outside any coverage: the member is not in "
        "the joined table, which lists nearly all others"
    )
