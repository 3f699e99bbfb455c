"""The standalone FTRL-FM classifier, trained until it is mature enough to flag records."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from claimsift.estimators.ftrl.maturity import MaturityMetric, train_until_mature
from claimsift.estimators.ftrl.model import FTRLModel, FTRLParams, sigmoid
from claimsift.explanations.reason import CLASSIFIER_FAMILY, Reason
from claimsift.feedback.attribution import FeatureAttributor
from claimsift.feedback.background_sample import BackgroundSample
from claimsift.feedback.classifier_holdout import HoldoutColumns
from claimsift.feedback.feature_encoder import FeatureEncoder
from claimsift.records.records import Records
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State
from claimsift.signals.numeric_features import NumericFeatureExtractor

# Label sources, as `rests_on` in a status shows them.
VERDICT_LABELS, FILE_LABELS, SCREEN_LABELS = "verdicts", "a labelled file", "the screen's labels"
_FTRL_PARAMS = FTRLParams(interactions="all_pairs", alpha=0.2, pair_alpha=0.05, l1=0.01)
_PUBLISHED_PARAMS = replace(_FTRL_PARAMS, interactions="adjacent", rank=1)
_MAX_SCALING_ROWS = 8192
# Verdicts cover only flagged records, so unreviewed ones are added as weak negative examples.
_UNREVIEWED_WEIGHT = 0.25


class TrainingExamples(NamedTuple):
    batch: ScoredBatch
    labels: np.ndarray
    label_source: str


@dataclass
class ClassifierTrainer:
    encoder: FeatureEncoder
    model: FTRLModel
    maturity: MaturityMetric
    label_source: str
    # A hash of the examples and of the settings: training resumes only on the same ones.
    fingerprint: str
    holdout_columns: HoldoutColumns
    step_count: int = 0

    @classmethod
    def from_examples(
        cls,
        examples: TrainingExamples,
        maturity: MaturityMetric,
        background: BackgroundSample,
        as_described: bool,
    ) -> Self:
        batch, labels, label_source = examples
        settings = label_source, maturity.to_state()["settings"], as_described
        digest = hashlib.sha256(repr(settings).encode())
        for array in (batch.positions, batch.keys, labels):
            digest.update(array.tobytes())
        if label_source == VERDICT_LABELS:
            sample = background.batch
        else:
            sample = batch.take(slice(None, None, 1 + batch.size // _MAX_SCALING_ROWS))
        encoder = FeatureEncoder.fit(sample, batch, background.extractor)
        model = FTRLModel(_PUBLISHED_PARAMS if as_described else _FTRL_PARAMS)
        holdout_columns = HoldoutColumns.from_batch(batch, background.extractor.schema)
        return cls(encoder, model, maturity, label_source, digest.hexdigest(), holdout_columns)

    @property
    def is_published_form(self) -> bool:
        return self.model.params.interactions == _PUBLISHED_PARAMS.interactions

    def run_steps(
        self, examples: TrainingExamples, background: BackgroundSample, max_passes: int, seed: int
    ) -> Iterator[None]:
        """Train, yielding after each step, when the state may be saved."""
        batch, labels, _ = examples
        schema, holdout = self.encoder.extractor.schema, self.holdout_columns
        split = holdout.split_rows(batch, labels, schema, self.maturity, seed)
        is_unreviewed = ~np.isin(background.batch.positions, batch.positions)
        negatives = background.batch.take(is_unreviewed & (self.label_source == VERDICT_LABELS))
        negatives = holdout.exclude_entities(negatives, batch.take(split.test_rows), schema)
        tokens, negative_tokens = self._encode_tokens(batch), self._encode_tokens(negatives)

        def learn_rows(rows: np.ndarray, weights: np.ndarray) -> None:
            rng = np.random.default_rng([seed, self.step_count])
            weak_rows = rng.permutation(len(negative_tokens))[: 2 * len(rows)]
            order = rng.permutation(len(rows) + len(weak_rows))
            self.model.learn_batch(
                np.concatenate([tokens[rows], negative_tokens[weak_rows]])[order],
                np.concatenate([labels[rows], np.zeros(len(weak_rows))])[order],
                np.concatenate([weights, np.full(len(weak_rows), _UNREVIEWED_WEIGHT)])[order],
            )

        def predict_rows(rows: np.ndarray) -> np.ndarray:
            return sigmoid(self.model.predict_logits(tokens[rows]))

        for step_count in train_until_mature(
            labels,
            learn_rows,
            predict_rows,
            self.maturity,
            max_passes,
            seed,
            self.step_count,
            split,
        ):
            self.step_count = step_count
            yield

    def predict_probabilities(self, batch: ScoredBatch) -> np.ndarray:
        return sigmoid(self.model.predict_logits(self._encode_tokens(batch)))

    def build_reasons(self, records: Records, batch: ScoredBatch) -> list[Reason]:
        """Return one reason for each of `records`, which the classifier has flagged."""
        attributor = FeatureAttributor(self.encoder, records, batch)
        if self.is_published_form:
            contributions = np.zeros(attributor.encoded.tokens.shape)
            contributions[:, self._get_value_token_indices()] = self.model.compute_contributions(
                self._encode_tokens(batch)
            )
            top_inputs = attributor.rank_inputs(contributions)
        else:
            top_inputs = attributor.find_top_inputs(self.model)
        return [
            attributor.build_reason(
                "classifier_prediction",
                CLASSIFIER_FAMILY,
                row,
                inputs,
                label_source=self.label_source,
            )
            for row, inputs in enumerate(top_inputs)
        ]

    def get_status(self) -> dict[str, Any]:
        return {
            "value": self.maturity.value,
            "mature": self.maturity.is_mature,
            "rests_on": self.label_source,
            "reason": self.maturity.describe_status() + self.holdout_columns.describe_split(),
        }

    def to_state(self) -> State:
        return {
            "encoder": self.encoder.to_state(),
            "model": self.model.to_state(),
            "maturity": self.maturity.to_state(),
            "label_source": self.label_source,
            "fingerprint": self.fingerprint,
            "holdout_columns": self.holdout_columns.to_state(),
            "step_count": self.step_count,
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        return cls(
            FeatureEncoder.from_state(state["encoder"], extractor),
            FTRLModel.from_state(state["model"]),
            MaturityMetric.from_state(state["maturity"]),
            state["label_source"],
            state["fingerprint"],
            HoldoutColumns.from_state(state["holdout_columns"]),
            state["step_count"],
        )

    def _encode_tokens(self, batch: ScoredBatch) -> np.ndarray:
        """The published form has one token for each exact value, and none for bins or signals."""
        tokens = self.encoder.encode(batch).tokens
        if not self.is_published_form:
            return tokens
        indices = self._get_value_token_indices()
        # Adding 0 turns -0.0 into 0.0.
        features = self.encoder.extractor.transform(batch.numeric_values) + 0.0
        numeric_indices = indices[: features.shape[1]]
        hashes = features.view(np.uint64) ^ self.encoder.salts[numeric_indices]
        tokens[:, numeric_indices] = np.where(np.isnan(features), 0, hashes)
        return tokens[:, indices]

    def _get_value_token_indices(self) -> np.ndarray:
        """Return the encoder's first token column of each numeric feature, then the codes'."""
        code_start = 2 * len(self.encoder.extractor.features)
        return np.r_[0:code_start:2, code_start : self.encoder.value_token_count]
