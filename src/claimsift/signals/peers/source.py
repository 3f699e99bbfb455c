"""Signals from peer groups: an amount, or a ratio such as a unit price, against similar records."""

import math
from typing import Any, Self

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.records.repeated_totals import find_total_rows
from claimsift.runtime.hash_table import HashTable, compute_joint_keys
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
from claimsift.signals.peers import _kernels as kernels
from claimsift.signals.peers.comparison_selection import (
    PeerComparison,
    build_value_specs,
    select_comparisons,
)

MAX_GROUPS = 500_000
# A group's first median is that of this many values, strided over at most this many records.
_INITIAL_VALUES, _INITIAL_RECORDS = 96, 2048


class PeerGroupSource(SignalSource):
    """Two signals for each comparison: the distance above its group's running median, and below."""

    name = "peers"
    families = (
        SignalFamily("high for peers", 3.0, is_about_amount=True),
        SignalFamily("low for peers", 2.0, is_about_amount=True),
    )

    def __init__(
        self,
        extractor: NumericFeatureExtractor,
        comparisons: list[PeerComparison],
        groups: HashTable,
        drift: np.ndarray,
    ) -> None:
        self._features, self._schema = extractor.features, extractor.schema
        self._comparisons = comparisons
        self._groups = groups
        self._drift = drift
        self._pooled_scales = np.array([comparison.scale for comparison in comparisons])
        ratios = [(comparison.numerator, comparison.denominator) for comparison in comparisons]
        self._value_specs = build_value_specs(extractor, ratios)
        self._key_specs = np.array(
            [
                self._build_key_spec(index, level)
                for index in range(len(comparisons))
                for level in range(kernels.LEVEL_COUNT)
            ],
            np.int64,
        )
        self.signals = [spec for item in comparisons for spec in self._build_signal_specs(item)]

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        comparisons = select_comparisons(data.sample, data.extractor)
        if not comparisons:
            return None
        drift = np.zeros((len(comparisons), kernels.DRIFT_WIDTH))
        source = cls(
            data.extractor, comparisons, HashTable.create_empty(kernels.GROUP_WIDTH), drift
        )
        source._initialize_groups(source._mask_claim_totals(data.batch))
        return source

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        # In FIT mode the medians follow the records, but `fit` has already counted them.
        update_medians, update_counts = mode is not ComputeMode.SCORE, mode is ComputeMode.LEARN
        output = SignalOutput.allocate_rows(
            len(batch.features), len(self.signals), len(self._comparisons), kernels.DATA_WIDTH
        )
        kernels.compute_peer_signals(
            self._groups.reserve_capacity(
                len(batch.features) * len(self._key_specs) * update_counts
            ),
            self._groups.rows,
            batch.records.codes,
            self._key_specs,
            self._mask_claim_totals(batch).features,
            self._value_specs,
            self._pooled_scales,
            self._drift,
            update_medians,
            update_counts,
            output.statistics,
            output.explanation_data,
        )
        return output

    def build_reason(self, hit: SignalHit) -> Reason:
        index, is_below = divmod(hit.signal_index, 2)
        comparison = self._comparisons[index]
        level, peer_count, log_median, log_value = hit.explanation_data[index].tolist()
        feature, group_columns = self._features[comparison.numerator], comparison.by[: int(level)]
        per = None if comparison.denominator is None else self._features[comparison.denominator]
        per_column = per.column if per and not per.since else None
        values = {
            "feature": feature.to_state(),
            "value": hit.batch.features.item(hit.row, comparison.numerator),
            "per": per_column,
            "per_day": bool(per and per.since),
            "compared_value": math.exp(log_value),
            "median": math.exp(log_median),
            "cells": hit.get_cells(*group_columns),
            "peer_count": peer_count,
            "noun": self._schema.record_noun,
        }
        columns = [*feature.subject_columns, *filter(None, [per_column]), *group_columns]
        return Reason("below_peers" if is_below else "above_peers", hit.family, columns, values)

    def get_peer_groups(self) -> list[dict[str, Any]]:
        groups = []
        for comparison in self._comparisons:
            feature = self._features[comparison.numerator]
            per = None if comparison.denominator is None else self._features[comparison.denominator]
            # A duration is not a column of the table.
            if not (feature.since or (per and per.since)):
                by = list(comparison.by)
                groups.append({"column": feature.column, "per": per and per.column, "by": by})
        return groups

    def end_period(self) -> None:
        self._groups.evict_rare_keys(MAX_GROUPS)

    def to_state(self) -> State:
        return {
            "comparisons": [comparison.to_state() for comparison in self._comparisons],
            "groups": self._groups.to_state(),
            "drift": self._drift,
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        comparisons = list(map(PeerComparison.from_state, state["comparisons"]))
        groups = HashTable.from_state(state["groups"])
        return cls(extractor, comparisons, groups, state["drift"].copy())

    def _mask_claim_totals(self, batch: FeatureBatch) -> FeatureBatch:
        """Make claim totals missing: they are not the price of the line that they are on."""
        roles = self._schema.roles
        if (totals := roles.claim_totals) is None:
            return batch
        is_total = [feature.column in totals.columns for feature in self._features]
        mask = np.outer(find_total_rows(roles, batch.records.codes), is_total)
        return FeatureBatch(batch.records, np.where(mask, np.nan, batch.features))

    def _initialize_groups(self, batch: FeatureBatch) -> None:
        """Start each group from the exact median and scale of its earliest records."""
        keys = compute_joint_keys(batch.records.codes, self._key_specs)
        slots = self._groups.find_rows(keys, add=True)
        values = kernels.compute_log_values(batch.features, self._value_specs)
        groups = self._groups.get_used_rows()
        is_present = (slots >= 0) & np.repeat(~np.isnan(values), kernels.LEVEL_COUNT, axis=1)
        counts = np.bincount(slots[is_present], minlength=len(groups))
        samples = np.full((len(groups), _INITIAL_VALUES), np.inf)
        strides = np.clip(counts // _INITIAL_VALUES, 1, _INITIAL_RECORDS // _INITIAL_VALUES)
        root_groups = slots[0, :: kernels.LEVEL_COUNT]
        strides[root_groups] = np.maximum(counts[root_groups] // _INITIAL_VALUES, 1)
        kernels.sample_earliest_values(slots, values, strides, samples)
        samples.sort(axis=1)
        groups[:, kernels.COUNT] = counts
        groups[:, kernels.BUFFER :] = samples[:, : kernels.MIN_PEERS]

        is_ready = counts >= kernels.MIN_PEERS
        samples, sizes = samples[is_ready], np.minimum(counts[is_ready], _INITIAL_VALUES)
        rows = np.arange(len(samples))
        medians = (samples[rows, (sizes - 1) // 2] + samples[rows, sizes // 2]) / 2
        distances = np.sort(np.abs(samples - medians[:, None]), axis=1)
        groups[is_ready, kernels.MEDIAN] = medians
        scale_ranks = (kernels.SCALE_QUANTILE * (sizes - 1)).astype(int)
        groups[is_ready, kernels.SCALE] = distances[rows, scale_ranks]

    def _build_key_spec(self, index: int, level: int) -> list[int]:
        """Return the key spec that groups comparison `index` by its first `level` columns."""
        by = self._comparisons[index].by
        salt = index * kernels.LEVEL_COUNT + level + 1 if level <= len(by) else -1
        return [salt, *map(self._schema.get_code_index, by[:level]), -1, -1][:3]

    def _build_signal_specs(self, comparison: PeerComparison) -> list[SignalSpec]:
        # A low amount is harmless, but a low unit price suggests an inflated quantity, unless the
        # amount is net of a co-payment. Such an amount has a less stable unit price than another.
        is_net_amount = any(
            other.denominator == comparison.denominator and other.scale < 0.8 * comparison.scale
            for other in self._comparisons
        )
        low_weight = comparison.weight * (comparison.denominator is not None and not is_net_amount)
        indices = comparison.numerator, comparison.denominator
        columns = tuple(self._features[index].column for index in indices if index is not None)
        return [
            SignalSpec("high for peers", comparison.weight, unit=0.25, boost=1.0, columns=columns),
            SignalSpec("low for peers", low_weight, unit=0.5, boost=1.0, columns=columns),
        ]
