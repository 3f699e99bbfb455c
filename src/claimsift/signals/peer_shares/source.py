"""How far a provider's share of a line's procedure, and of its modifiers, exceeds its peers'."""

from typing import Self

import numpy as np

from claimsift.explanations.operands import format_cell
from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import register_template
from claimsift.runtime.hash_table import HashTable
from claimsift.schema.claim_schema import ClaimSchema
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
from claimsift.signals.peer_shares import _kernels as kernels

MAX_KEYS = 500_000
PROCEDURE_FAMILY, MODIFIER_FAMILY = "procedure share", "modifier share"
# A provider's finding is the case, so these signals serve the supervised models, not the prior.
_FAMILY_WEIGHT = 0.002


def get_share_columns(schema: ClaimSchema) -> dict[str, list[str]]:
    """Return the code columns of each family that applies to `schema`.

    Without a specialty, the "code mix" family already compares procedures among their billers.
    """
    if not (schema.provider and schema.procedure):
        return {}
    columns = {
        PROCEDURE_FAMILY: [schema.procedure] if schema.specialty else [],
        MODIFIER_FAMILY: schema.modifiers,
    }
    return {family: names for family, names in columns.items() if names}


class PeerShareSource(SignalSource):
    """Peers are the other providers' lines of the same specialty, or else of the same procedure."""

    name = "peer_shares"
    families = (
        SignalFamily(PROCEDURE_FAMILY, _FAMILY_WEIGHT, topic="code mix"),
        SignalFamily(MODIFIER_FAMILY, _FAMILY_WEIGHT),
    )

    def __init__(self, schema: ClaimSchema, table: HashTable) -> None:
        self._schema, self._table = schema, table
        self._key_indices = [
            schema.get_code_index(schema.provider),
            schema.get_code_index(schema.specialty or schema.procedure),
        ]
        columns = get_share_columns(schema)
        self._code_indices = np.array(
            [schema.get_code_index(name) for names in columns.values() for name in names]
        )
        self._signal_indices = np.repeat(np.arange(len(columns)), list(map(len, columns.values())))
        self.signals = [SignalSpec(family, unit=1.0) for family in columns]

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        if not get_share_columns(schema := data.extractor.schema):
            return None
        return cls(schema, HashTable.create_empty(kernels.TABLE_WIDTH, np.int64))

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        learn, signal_count = mode is not ComputeMode.SCORE, len(self.signals)
        output = SignalOutput.allocate_rows(
            len(batch.features), signal_count, signal_count, kernels.DATA_WIDTH
        )
        output.statistics.fill(np.nan)
        kernels.compute_share_signals(
            self._table.reserve_capacity(
                2 * len(batch.features) * (1 + len(self._code_indices)) * learn
            ),
            self._table.rows,
            batch.records.codes,
            *self._key_indices,
            self._code_indices,
            self._signal_indices,
            learn,
            output.statistics,
            output.explanation_data,
        )
        return output

    def build_reason(self, hit: SignalHit) -> Reason:
        data = hit.explanation_data[hit.signal_index].astype(np.int64).tolist()
        names = self._schema.roles.hashed_columns
        columns = [names[index] for index in (*self._key_indices, data[kernels.COLUMN])]
        values = {
            "cells": hit.get_cells(*columns),
            "count": data[kernels.COUNT],
            "line_count": data[kernels.LINE_COUNT],
            "peer_count": data[kernels.PEER_COUNT],
            "peer_line_count": data[kernels.PEER_LINE_COUNT],
        }
        return Reason("share_above_peers", hit.family, columns, values)

    def end_period(self) -> None:
        self._table.evict_rare_keys(MAX_KEYS)

    def to_state(self) -> State:
        return {"table": self._table.to_state()}

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        return cls(extractor.schema, HashTable.from_state(state["table"]))


@register_template("share_above_peers")
def _render_share_above_peers(reason: Reason) -> str:
    provider, group, code = (format_cell(reason, column) for column in reason.columns)
    values = reason.values
    return (
        f"{provider} has {code} on {values['count']:,} of {values['line_count']:,} recent "
        f"lines with {group}; other providers, on {values['peer_count']:,} of "
        f"{values['peer_line_count']:,}"
    )
