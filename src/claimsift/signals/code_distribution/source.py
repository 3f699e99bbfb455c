"""A signal for upcoding: a provider bills a code far more often than the code's other users."""

from typing import Self

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.runtime.hash_table import HashTable
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role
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
from claimsift.signals.code_distribution import _kernels as kernels
from claimsift.signals.numeric_features import NumericFeatureExtractor

MAX_KEYS = 500_000


class CodeDistributionSource(SignalSource):
    """One signal for each (entity column, code column) of `column_pairs`."""

    name = "code_distribution"
    families = (SignalFamily("code mix", 0.5),)

    def __init__(
        self, schema: ClaimSchema, column_pairs: list[list[str]], table: HashTable
    ) -> None:
        self._schema = schema
        self._column_pairs = column_pairs
        self._table = table
        self._amount_index = schema.get_numeric_index(schema.paid_amount)
        key_specs = []
        for index, pair in enumerate(column_pairs):
            salt, (entity, code) = 3 * index, map(schema.get_code_index, pair)
            key_specs += [(salt, entity, -1), (salt + 1, code, -1), (salt + 2, entity, code)]
        self._key_specs = np.array(key_specs, np.int64)
        self.signals = [
            SignalSpec("code mix", 1 / (1 + index), unit=0.15, boost=0.7)
            for index in range(len(column_pairs))
        ]

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        schema = data.extractor.schema
        if schema.procedure is None or not schema.entities:
            return None
        if schema.provider:
            billers = [schema.provider, *schema.other_entities[:1]]
        else:
            billers = schema.roles.get_columns(Role.ENTITY)
        column_pairs = [[entity, schema.procedure] for entity in billers]
        return cls(schema, column_pairs, HashTable.create_empty(kernels.TABLE_WIDTH))

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        learn, signal_count = mode is not ComputeMode.SCORE, len(self.signals)
        output = SignalOutput.allocate_rows(
            len(batch.features), signal_count, signal_count, kernels.DATA_WIDTH
        )
        kernels.compute_distribution_signals(
            self._table.reserve_capacity(len(batch.features) * len(self._key_specs) * learn),
            self._table.rows,
            batch.records.codes,
            self._key_specs,
            batch.records.numeric_values,
            self._amount_index,
            learn,
            output.statistics,
            output.explanation_data,
        )
        return output

    def build_reason(self, hit: SignalHit) -> Reason:
        columns = list(self._column_pairs[hit.signal_index])
        data = hit.explanation_data[hit.signal_index].tolist()
        values = {
            "cells": hit.get_cells(*columns),
            "fraction": data[kernels.FRACTION],
            "peer_fraction": data[kernels.PEER_FRACTION],
            "noun": self._schema.record_noun,
        }
        return Reason("overused_code", hit.family, columns, values)

    def end_period(self) -> None:
        self._table.evict_rare_keys(MAX_KEYS)

    def to_state(self) -> State:
        return {"column_pairs": self._column_pairs, "table": self._table.to_state()}

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        return cls(extractor.schema, state["column_pairs"], HashTable.from_state(state["table"]))
