"""Signals from code counts: a rare code, and two codes that seldom occur together."""

import math
from itertools import pairwise, product
from typing import Self

import numpy as np

from claimsift.explanations.operands import build_column_operand
from claimsift.explanations.reason import Reason
from claimsift.runtime.hash_table import HashTable
from claimsift.schema.claim_schema import CodeColumnGroup
from claimsift.schema.claim_schema_inference import count_distinct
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
from claimsift.signals.code_frequency import _kernels as kernels
from claimsift.signals.code_frequency.pair_selection import CodeGroupSample, select_pairs
from claimsift.signals.numeric_features import NumericFeatureExtractor

# Past either limit, all counts are halved and those below 1 are evicted.
MAX_TOTAL_COUNT = 1_000_000
MAX_KEYS = 1_000_000
_FIT_BLOCK_ROWS = 8192
# The pseudo-column of the age band. No real header is empty.
_AGE_BAND_COLUMN = ""
# Where no code of a group has been rare yet, one on this few of the records is evidence.
_RARE_CODE_ORIGIN = math.log(1000)


def _is_closed_list(codes: np.ndarray) -> bool:
    return count_distinct(codes) < 0.01 * int(np.count_nonzero(codes))


class CodeFrequencySource(SignalSource):
    """One signal for each of `groups`, then one for each (group, group, weight) of `pairs`.

    `is_decayed` is True once the counts have been halved, and so are estimates.
    """

    name = "code_frequency"
    state_version = 2
    families = (SignalFamily("rare code", 0.3), SignalFamily("rare pair", 1.0))

    def __init__(
        self,
        extractor: NumericFeatureExtractor,
        groups: list[CodeColumnGroup],
        pairs: list[tuple[int, int, float]],
        counts: HashTable,
        total_count: float,
        is_decayed: bool = False,
    ) -> None:
        self._features, self._schema = extractor.features, extractor.schema
        self._groups = groups
        self._pairs = pairs
        self._counts = counts
        self._total_count, self._is_decayed = total_count, is_decayed
        self._age_index = next((i for i, f in enumerate(self._features) if f.is_age), -1)
        self._columns = [name for group in groups for name in group.columns]
        self._key_specs, self._group_ranges, self._pair_specs = self._build_key_specs()
        self._previous_columns = np.full(len(self._schema.roles.hashed_columns), -1)
        for group in groups:
            for previous, name in pairwise(group.columns):
                index = self._schema.get_code_index(name)
                self._previous_columns[index] = self._schema.get_code_index(previous)
        self.signals = [
            *(
                SignalSpec("rare code", self._get_weight(g), 0.4, origin=_RARE_CODE_ORIGIN)
                for g in groups
            ),
            *(SignalSpec("rare pair", weight, unit=0.35, boost=1.0) for *_, weight in pairs),
        ]

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        batch, sample, extractor, _ = data
        schema = extractor.schema
        # Where entities form a closed list, a new entity is as notable as a new code.
        closed_entities = [
            CodeColumnGroup(name, [name])
            for name in schema.roles.get_columns(Role.ENTITY)
            if _is_closed_list(sample.records.codes[:, schema.get_code_index(name)])
        ]
        if not (schema.code_groups or closed_entities):
            return None
        pairable = list(schema.code_groups)
        if any(feature.is_age for feature in extractor.features):
            pairable.insert(0, CodeColumnGroup("age", [_AGE_BAND_COLUMN]))
        groups, counts = pairable + closed_entities, HashTable.create_empty(1, np.float32)
        unpaired = cls(extractor, groups, [], counts, 0.0)
        pairs = select_pairs(unpaired._sample_groups(sample)[: len(pairable)])
        source = cls(extractor, groups, pairs, counts, float(len(batch)))
        for start in range(0, len(batch), _FIT_BLOCK_ROWS):
            keys = source._compute_keys(batch.take(slice(start, start + _FIT_BLOCK_ROWS)))
            slots = counts.find_rows(keys, add=True)
            kernels.add_counts(counts.rows, slots, 0, len(slots))
        return source

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        row_count, signal_count, learn = (
            len(batch.features),
            len(self.signals),
            mode is ComputeMode.LEARN,
        )
        output = SignalOutput.allocate_rows(
            row_count, signal_count, signal_count, kernels.DATA_WIDTH
        )
        kernels.compute_frequency_signals(
            self._counts.reserve_capacity(row_count * len(self._key_specs) * learn),
            self._counts.rows,
            batch.records.codes,
            batch.features,
            self._age_index,
            self._previous_columns,
            self._key_specs,
            self._group_ranges,
            self._pair_specs,
            self._total_count,
            # `fit` has already counted these records, so each one's own count is subtracted.
            float(mode is ComputeMode.FIT),
            learn,
            output.statistics,
            output.explanation_data,
        )
        self._total_count += row_count * learn
        # The counts may be halved before the reasons for this output are built.
        return SignalOutput(output.statistics, output.explanation_data, self._is_decayed)

    def build_reason(self, hit: SignalHit) -> Reason:
        data = hit.explanation_data[hit.signal_index].tolist()
        is_pair = hit.signal_index >= len(self._groups)
        data_columns = (
            (kernels.FIRST_COLUMN, kernels.SECOND_COLUMN) if is_pair else (kernels.FIRST_COLUMN,)
        )
        names = [self._columns[int(data[column])] for column in data_columns]
        columns = [name for name in names if name != _AGE_BAND_COLUMN]
        count, total_count = data[kernels.FIRST_COUNT], data[kernels.TOTAL_COUNT]
        values = {
            "cells": hit.get_cells(*columns),
            "operands": [self._build_operand(hit, name) for name in names],
            "total_count": total_count,
            "is_estimate": hit.related_records,
            "noun": self._schema.record_noun,
        }
        if len(columns) < len(names):
            columns += self._features[self._age_index].subject_columns
        if not is_pair:
            return Reason("rare_code", hit.family, columns, values | {"count": count})
        expected_count = count * data[kernels.SECOND_COUNT] / total_count
        counts = {"count": data[kernels.JOINT_COUNT], "expected_count": expected_count}
        return Reason("rare_pair", hit.family, columns, values | counts)

    def end_period(self) -> None:
        while self._total_count > MAX_TOTAL_COUNT or self._counts.size > MAX_KEYS:
            self._total_count, self._is_decayed = self._total_count / 2, True
            self._counts.get_used_rows()[:] /= 2
            self._counts.retain_rows(self._counts.get_used_rows()[:, 0] >= 1)

    def to_state(self) -> State:
        return {
            "groups": [group.to_state() for group in self._groups],
            "pairs": self._pairs,
            "counts": self._counts.to_state(),
            "total_count": self._total_count,
            "is_decayed": self._is_decayed,
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        groups = list(map(CodeColumnGroup.from_state, state["groups"]))
        counts = HashTable.from_state(state["counts"])
        return cls(
            extractor, groups, state["pairs"], counts, state["total_count"], state["is_decayed"]
        )

    @classmethod
    def migrate_state(cls, state: State, version: int) -> State:
        if version != 1:
            return super().migrate_state(state, version)
        # Version 1 did not record a halving, and counted a code that recurs in a record twice.
        return state | {"is_decayed": True}

    def _is_attribute(self, group: CodeColumnGroup) -> bool:
        return group.columns[0] in (*self._schema.attribute_columns, _AGE_BAND_COLUMN)

    def _is_procedure(self, group: CodeColumnGroup) -> bool:
        return group.columns[0] == self._schema.procedure

    def _get_weight(self, group: CodeColumnGroup) -> float:
        if self._is_attribute(group):
            return 0.2
        return 3.0 if self._is_procedure(group) else 1.0

    def _sample_groups(self, sample: FeatureBatch) -> list[CodeGroupSample]:
        first_columns = self._compute_keys(sample).T[self._group_ranges[:, 0]]
        return [
            CodeGroupSample(
                codes,
                len(group.columns),
                self._is_attribute(group),
                self._is_procedure(group),
                group.columns[0] in self._schema.diagnoses,
            )
            for codes, group in zip(first_columns, self._groups, strict=True)
        ]

    def _compute_keys(self, batch: FeatureBatch) -> np.ndarray:
        return kernels.compute_keys(
            batch.records.codes,
            batch.features,
            self._age_index,
            self._previous_columns,
            self._key_specs,
        )

    def _build_operand(self, hit: SignalHit, column: str) -> State:
        if column != _AGE_BAND_COLUMN:
            return build_column_operand(self._schema, column)
        low = hit.batch.features.item(hit.row, self._age_index) // kernels.AGE_BAND_YEARS
        low *= kernels.AGE_BAND_YEARS
        feature = self._features[self._age_index].to_state()
        return {"feature": feature, "low": low, "high": low + kernels.AGE_BAND_YEARS - 1}

    def _build_key_specs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a key spec for each column, then for each column pair of the paired groups.

        Also return each group's range of specs, and each pair's two ranges and first spec.
        """
        names = [*self._schema.roles.hashed_columns, _AGE_BAND_COLUMN]
        code_indices = {name: index for index, name in enumerate(names)}
        indices = [[code_indices[name] for name in group.columns] for group in self._groups]
        key_specs = [(salt, index, -1) for salt, group in enumerate(indices) for index in group]
        edges = np.cumsum([0, *map(len, indices)])
        ranges = np.column_stack([edges[:-1], edges[1:]])
        pair_specs = []
        for salt, (first, second, _) in enumerate(self._pairs, start=len(indices)):
            pair_specs.append((*ranges[first], *ranges[second], len(key_specs)))
            key_specs += [(salt, *pair) for pair in product(indices[first], indices[second])]
        return np.array(key_specs, np.int64), ranges, np.array(pair_specs, np.int64).reshape(-1, 5)
