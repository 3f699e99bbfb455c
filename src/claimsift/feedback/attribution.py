"""Reasons from the supervised models: which of a record's inputs raised its score."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from claimsift.estimators.ftrl.model import FTRLModel
from claimsift.explanations.operands import build_column_operand
from claimsift.explanations.reason import VERDICTS_FAMILY, Reason
from claimsift.feedback.feature_encoder import FeatureEncoder
from claimsift.feedback.supervised_ensemble import (
    EnsemblePrediction,
    SupervisedEnsemble,
    TokenVerdicts,
)
from claimsift.records.records import Records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.scoring.scored_batch import ScoredBatch

_MAX_OPERANDS = 3
# A value is a reason from this many confirmed cases, if they are most of its verdicts, or if not.
_MIN_MAJORITY_CASES, _MIN_MINORITY_CASES = 3, 10
# In nats: about 1 chance in 400 that a value is so much more frequent among the confirmed cases.
_MIN_EVIDENCE = 4.0


class FeatureAttributor:
    """Maps the encoder's inputs for some records back to the operands of a reason.

    An input index counts the numeric features, then the categorical columns, then the families.
    """

    def __init__(self, encoder: FeatureEncoder, records: Records, batch: ScoredBatch) -> None:
        self.encoded = encoder.encode(batch)
        self._records, self._features = records, encoder.extractor.features
        self._values = encoder.extractor.transform(records.numeric_values)
        self._columns = encoder.extractor.schema.categorical_columns
        self._family_names = [batch.signals.family_names[i] for i in encoder.family_indices]

    def find_top_inputs(self, model: FTRLModel) -> list[dict[int, int]]:
        """For each record, map the inputs that add most to `model`'s logit to their tokens."""
        return self.rank_inputs(model.compute_contributions(self.encoded.tokens))

    def rank_inputs(self, contributions: np.ndarray) -> list[dict[int, int]]:
        """Like `find_top_inputs`, from `contributions` in the shape of the encoder's tokens."""
        # A family with a low score is not a reason.
        if family_count := len(self._family_names):
            contributions[:, -family_count:] *= self.encoded.points[:, -family_count:] >= 1
        order = np.argsort(-contributions, axis=1, kind="stable")[:, : 2 * _MAX_OPERANDS]
        largest = np.take_along_axis(contributions, order, axis=1)
        counts = (largest >= np.maximum(largest[:, :1] / 3, 1e-9)).sum(axis=1)
        feature_count, top_inputs = len(self._features), []
        for token_indices, count in zip(order.tolist(), counts.tolist(), strict=True):
            inputs = dict[int, int]()
            for index in token_indices[:count]:
                if len(inputs) < _MAX_OPERANDS:
                    # Each numeric feature has two tokens.
                    is_numeric = index < 2 * feature_count
                    inputs.setdefault(index // 2 if is_numeric else index - feature_count, index)
            top_inputs.append(inputs)
        return top_inputs

    def build_reason(
        self, code: str, family: str, row: int, input_indices: Iterable[int], **values: Any
    ) -> Reason:
        """Return a reason with these `values`, and an operand for each of `input_indices`."""
        columns, cells, operands = [], {}, list[dict[str, Any]]()
        for index in input_indices:
            if (column_index := index - len(self._features)) < 0:
                feature, value = self._features[index], self._values.item(row, index)
                columns += feature.subject_columns
                present_value = None if math.isnan(value) else value
                operands.append({"feature": feature.to_state(), "value": present_value})
            elif column_index < len(self._columns):
                columns.append(column := self._columns[column_index])
                cells[column] = self._records.get_text(row, column)
                operands.append({"column": column})
            else:
                operands.append({"family": self._family_names[column_index - len(self._columns)]})
        return Reason(code, family, columns, {"cells": cells, "operands": operands, **values})


def build_learned_reasons(
    ensemble: SupervisedEnsemble,
    records: Records,
    batch: ScoredBatch,
    prediction: EnsemblePrediction,
) -> list[Reason]:
    """Return one reason for each of `records`, whose scores verdicts have raised."""
    attributor = FeatureAttributor(ensemble.encoder, records, batch)
    cluster_indices = prediction.cluster_indices
    return [
        _build_cluster_reason(ensemble, attributor, row, cluster_indices[row])
        if cluster_indices[row] >= 0
        else Reason("unlike_cleared", VERDICTS_FAMILY)
        if prediction.is_explored[row]
        else _build_feature_reason(ensemble, attributor, row, top_inputs)
        for row, top_inputs in enumerate(attributor.find_top_inputs(ensemble.ftrl_model))
    ]


@lru_cache(maxsize=4096)
def is_significant(verdicts: TokenVerdicts, total_confirmed: int, total_reviewed: int) -> bool:
    """Return whether a token sets confirmed cases apart from all reviewed ones and the inliers."""
    confirmed_count, reviewed_count, expected_fraction = verdicts[:3]
    is_majority = 2 * confirmed_count > reviewed_count
    min_count = _MIN_MAJORITY_CASES if is_majority else _MIN_MINORITY_CASES
    min_rate = min(total_confirmed / total_reviewed + 0.1, 0.9)
    if confirmed_count < min_count or confirmed_count <= min_rate * reviewed_count:
        return False
    counts = np.array([confirmed_count, total_confirmed - confirmed_count])
    expected_counts = counts.sum() * np.array([expected_fraction, 1 - expected_fraction])
    evidence = counts @ np.log(np.maximum(counts, 1) / expected_counts)
    return bool(confirmed_count > expected_counts[0] and evidence >= _MIN_EVIDENCE)


def _build_cluster_reason(
    ensemble: SupervisedEnsemble, attributor: FeatureAttributor, row: int, cluster_index: int
) -> Reason:
    prototype, _, case_count, _ = ensemble.clusters[cluster_index]
    distances = prototype.compute_column_distances(attributor.encoded.take(slice(row, row + 1)))[0]
    weights = prototype.weights * (distances < 0.5)
    order = np.argsort(-weights, kind="stable")[:_MAX_OPERANDS]
    input_indices = order[weights[order] > weights.max() / 4].tolist()
    return attributor.build_reason(
        "confirmed_cluster", VERDICTS_FAMILY, row, input_indices, case_count=case_count
    )


def _build_feature_reason(
    ensemble: SupervisedEnsemble, attributor: FeatureAttributor, row: int, inputs: dict[int, int]
) -> Reason:
    schema, tokens = ensemble.encoder.extractor.schema, attributor.encoded.tokens[row]
    noun = schema.record_noun
    counts = {}
    for input_index, token_index in inputs.items():
        verdicts = ensemble.count_token_verdicts(token_index, tokens[token_index])
        if is_significant(verdicts, ensemble.confirmed_count, len(ensemble.labels)):
            counts[input_index] = verdicts
    if not counts:
        code = "near_confirmed" if ensemble.confirmed_count else "unlike_cleared"
        return Reason(code, VERDICTS_FAMILY, values={"noun": noun})
    reason = attributor.build_reason("confirmed_features", VERDICTS_FAMILY, row, counts, noun=noun)
    for operand, verdicts in zip(reason.values["operands"], counts.values(), strict=True):
        operand.update(_describe_verdicts(schema, operand, verdicts))
    return reason


def _describe_verdicts(
    schema: ClaimSchema, operand: dict[str, Any], verdicts: TokenVerdicts
) -> dict[str, Any]:
    """Return the counts for `operand`, with the columns or the range of values that they cover."""
    # A family's counts are for a band of its score, which users cannot see.
    if "family" in operand:
        return {}
    counts = {
        "confirmed_count": verdicts.confirmed_count,
        "reviewed_count": verdicts.reviewed_count,
    }
    if "column" in operand:
        return counts | build_column_operand(schema, operand["column"])
    if (value := operand["value"]) is None:
        return counts
    # The record is in the same bin, so extending the range to it adds no labeled record.
    return counts | {"low": min(verdicts.low, value), "high": max(verdicts.high, value)}
