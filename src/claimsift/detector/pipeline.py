"""The stages of a fitted detector, and its position in the stream of records.

The stream is cut into periods at fixed record counts. Within a period only the sequential sources
change, record by record; all other models learn at its end, from a sample. Scores therefore do not
depend on how the records are batched.
"""

from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from claimsift.detector.flagging_policies import (
    ClassifierPolicy,
    FeedbackPolicy,
    FlaggingPolicy,
    PriorPolicy,
    skip_explanation,
)
from claimsift.detector.minimum_amount import MinimumAmount
from claimsift.detector.period import Period, get_period_length, get_recent_row_limit
from claimsift.estimators.ftrl.maturity import MaturityMetric
from claimsift.feedback.classifier_manager import ClassifierManager
from claimsift.feedback.classifier_trainer import TrainingExamples
from claimsift.feedback.feedback_state import FeedbackState
from claimsift.monitoring.novelty_monitor import NoveltyMonitor
from claimsift.monitoring.outlier_clusters import OutlierCluster, screen_records
from claimsift.records.records import Records
from claimsift.runtime.parallel import prefetch_iterator
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.scoring.threshold import AdaptiveThreshold, get_calibration_rows
from claimsift.scoring.unsupervised_scorer import SourceOutputs, UnsupervisedScorer
from claimsift.serialization.state import State
from claimsift.signals.base import ComputeMode, FeatureBatch

BUDGET_RULE, LEARNER_RULE = "budget", "learner"
# The statistics of this many records stay in the processor's cache.
BLOCK_ROWS = 8192
# The sequential sources run this many blocks ahead, so that a period's end does not stall them.
_PREFETCH_BLOCKS = 4
_MIN_PREFETCH_ROWS = 512


def split_blocks(row_count: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, row_count, BLOCK_ROWS)]


class ScoringPipeline:
    """Takes records through the signal sources and a flagging policy, and adapts the models.

    It is not thread-safe: even scoring uses scratch arrays.

    Attributes
    ----------
    recent : ScoredBatch
        A bounded sample of the latest periods, on which scores and thresholds are calibrated.
    position : int
        The position of the next record in the stream, from 0.
    skipped_count, flag_count : int
        How many earlier positions hold no record, and how many hold a flagged one.
    """

    def __init__(
        self,
        scorer: UnsupervisedScorer,
        recent: ScoredBatch,
        feedback: FeedbackState,
        seed: int,
        position: int,
        budget: float,
        min_amount: float | None,
    ) -> None:
        self.scorer = scorer
        self.recent = recent
        self.feedback = feedback
        self.seed = seed
        self.position = position
        self.budget = budget
        self.minimum = MinimumAmount.from_schema(min_amount, scorer.extractor.schema)
        self.rule = BUDGET_RULE
        self.threshold = AdaptiveThreshold()
        self.classifiers = ClassifierManager()
        self.novelty_monitor = NoveltyMonitor(scorer.extractor)
        self.outlier_clusters: list[OutlierCluster] = []
        self.flag_count = self.skipped_count = 0
        self._feedback_policy: FeedbackPolicy | None = None
        self._start_period()

    @property
    def budget_policy(self) -> PriorPolicy | FeedbackPolicy:
        """The policy that spends the budget. It is built on demand, from the state alone."""
        if (ensemble := self.feedback.ensemble) is None:
            return PriorPolicy(self.threshold, self.minimum)
        if self._feedback_policy is None or self._feedback_policy.ensemble is not ensemble:
            deficit = self.threshold.budget_deficit
            self._feedback_policy = FeedbackPolicy(
                ensemble, self.recent, self.budget, deficit, self.seed, self.minimum
            )
        return self._feedback_policy

    def score_block(
        self,
        records: Records,
        offset: int = 0,
        precomputed: SourceOutputs | None = None,
        explain: bool = True,
    ) -> tuple[ScoredBatch, ScoringResult]:
        """Score `records` as if they came `offset` records from now, and learn nothing.

        `precomputed` holds the output of any sequential source that was run elsewhere.
        """
        features, precomputed = self.scorer.extract_features(records), precomputed or {}
        outputs = self.scorer.compute_sequential_outputs(features, ComputeMode.SCORE, precomputed)
        positions = ~np.arange(self.position + offset, self.position + offset + len(records))
        batch, _, result = self._apply_policies(features, outputs | precomputed, positions, explain)
        return batch, result

    def process_records(self, records: Records) -> ScoringResult:
        """Score each record, then learn from it."""
        if not (row_count := len(records)):
            return self.score_block(records)[1]
        if row_count < min(BLOCK_ROWS, self._period.stop - self.position):
            features = self.scorer.extract_features(records)
            outputs = self.scorer.compute_sequential_outputs(features, ComputeMode.LEARN)
            return self._process_block(features, outputs)
        [result] = self.process_batches([records], prefetch=row_count > _MIN_PREFETCH_ROWS)
        return result

    def process_batches(
        self, batches: Iterable[Records], prefetch: bool = True
    ) -> Generator[ScoringResult]:
        """Yield `process_records` of each non-empty batch, starting on the next meanwhile."""
        results = []
        blocks = self._run_sequential_sources(batches, self.position, self._period.stop)
        with prefetch_iterator(blocks, _PREFETCH_BLOCKS * prefetch, reserves_core=True) as ready:
            for features, outputs, ends_batch in ready:
                results.append(self._process_block(features, outputs))
                if ends_batch:
                    yield ScoringResult.concat(results)
                    results = []

    def rescore_batch(self, records: Records, batch: ScoredBatch) -> ScoringResult:
        """Apply today's verdicts to the signals in `batch`. Reasons hold only what was learned."""
        result = self.budget_policy.select_records(records, batch, skip_explanation, explore=False)
        return result._replace(signals=batch.signals)

    def train_classifier(
        self,
        batch: ScoredBatch,
        labels: np.ndarray,
        label_source: str,
        maturity: MaturityMetric,
        max_passes: int,
        as_described: bool,
    ) -> Iterator[dict[str, Any]]:
        """Run `ClassifierManager.train_classifier` on the rows whose label is not NaN."""
        is_labeled = ~np.isnan(labels)
        examples = TrainingExamples(batch.take(is_labeled), labels[is_labeled], label_source)
        return self.classifiers.train_classifier(
            examples, maturity, self.feedback.background, max_passes, self.seed, as_described
        )

    def compute_screen_labels(self, batch: ScoredBatch) -> np.ndarray:
        """Return 1 for each record that the density screen separates from the bulk, else 0."""
        return screen_records(batch, self.scorer.extractor, self.seed).is_suspect.astype(float)

    def set_budget(self, budget: float) -> None:
        self.budget, self.threshold = budget, AdaptiveThreshold()
        self._calibrate_threshold()

    def set_min_amount(self, min_amount: float | None) -> None:
        self.minimum = self.minimum._replace(amount=min_amount)
        self.set_budget(self.budget)

    def skip_positions(self, count: int) -> None:
        """End the period, and leave the next `count` positions without a record."""
        self._end_period()
        self.position += count
        self.skipped_count += count
        self._start_period()

    def count_external_records(self, record_count: int, flag_count: int) -> None:
        """Advance past records that a copy of this pipeline has scored, and recalibrate."""
        self.skip_positions(record_count)
        self.skipped_count -= record_count
        self.flag_count += flag_count

    def reset_reference(self, sample: ScoredBatch) -> None:
        """Adapt and calibrate to `sample` at once, as a long stream of such records would."""
        sample = sample.replace_weights(np.ones(sample.size))
        rng = np.random.default_rng([self.seed, self.position, 2])
        signals = self.scorer.update_from_sample(sample, sample, sample.size, rng)
        self.recent = sample._replace(signals=signals)
        self.set_budget(self.budget)
        # On the whole sample, as no later period will correct the level.
        logits = self.minimum.mask_logits(signals.prior_logits, sample.numeric_values)
        self.threshold.calibrate_level(self.budget, logits)

    def renumber_fit_records(self, positions: np.ndarray) -> None:
        """Move the fit's records to these `positions`, before any other record is processed."""
        self.recent = self.recent._replace(positions=positions[self.recent.positions])
        self.feedback = FeedbackState.from_sample(
            self.recent, self.position, self.seed, self.scorer.extractor
        )
        for cluster in self.outlier_clusters:
            cluster.positions = positions[cluster.positions].tolist()

    def to_state(self) -> State:
        return {
            "seed": self.seed,
            "position": self.position,
            "budget": self.budget,
            "min_amount": self.minimum.amount,
            "rule": self.rule,
            "flag_count": self.flag_count,
            "skipped_count": self.skipped_count,
            "scorer": self.scorer.to_state(),
            "recent": self.recent.to_state(),
            "feedback": self.feedback.to_state(),
            "classifiers": self.classifiers.to_state(),
            "novelty_monitor": self.novelty_monitor.to_state(),
            "outlier_clusters": [cluster.to_state() for cluster in self.outlier_clusters],
            "threshold": self.threshold.to_state(),
            "period": self._period.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        scorer, seed = UnsupervisedScorer.from_state(state["scorer"]), state["seed"]
        feedback = FeedbackState.from_state(state["feedback"], seed, scorer.extractor)
        recent = ScoredBatch.from_state(state["recent"])
        pipeline = cls(
            scorer, recent, feedback, seed, state["position"], state["budget"], state["min_amount"]
        )
        pipeline.rule = state["rule"]
        pipeline.flag_count, pipeline.skipped_count = state["flag_count"], state["skipped_count"]
        pipeline.classifiers = ClassifierManager.from_state(state["classifiers"], scorer.extractor)
        pipeline.novelty_monitor = NoveltyMonitor.from_state(
            state["novelty_monitor"], scorer.extractor
        )
        pipeline.outlier_clusters = list(map(OutlierCluster.from_state, state["outlier_clusters"]))
        pipeline.threshold = AdaptiveThreshold.from_state(state["threshold"])
        pipeline._period = Period.from_state(state["period"], seed)
        return pipeline

    def _run_sequential_sources(
        self, batches: Iterable[Records], position: int, period_stop: int
    ) -> Iterator[tuple[FeatureBatch, SourceOutputs, bool]]:
        """Yield blocks that lie within one period, their outputs, and whether they end a batch."""
        for records in batches:
            start = 0
            while start < len(records):
                size = min(len(records) - start, period_stop - position)
                features = self.scorer.extract_features(records.take(slice(start, start + size)))
                outputs = self.scorer.compute_sequential_outputs(features, ComputeMode.LEARN)
                start, position = start + size, position + size
                if position == period_stop:
                    self.scorer.end_period()
                    period_stop += get_period_length(position)
                yield features, outputs, start == len(records)

    def _process_block(self, features: FeatureBatch, outputs: SourceOutputs) -> ScoringResult:
        records, stop = features.records, self.position + len(features.features)
        positions = np.arange(self.position, stop)
        batch, budget_result, result = self._apply_policies(features, outputs, positions)
        self.flag_count += len(result.reasons)
        self.novelty_monitor.observe_records(records, features.features)
        self._period.add_records(batch, self.position, len(budget_result.reasons))
        self.position = stop
        if stop == self._period.stop:
            self._end_period()
            self._start_period()
        return result

    def _apply_policies(
        self,
        features: FeatureBatch,
        outputs: SourceOutputs,
        positions: np.ndarray,
        explain: bool = True,
    ) -> tuple[ScoredBatch, ScoringResult, ScoringResult]:
        """Return the batch, the budget's result, which sets the batch's weights, and the rule's."""
        scorer, records = self.scorer, features.records
        scorer.complete_outputs(features, outputs)
        statistics = scorer.concat_statistics(outputs)
        batch = scorer.build_batch(records, positions, statistics)
        build_reasons = partial(scorer.build_reasons, features, outputs, statistics)
        explainer = build_reasons if explain else skip_explanation
        result = self.budget_policy.select_records(records, batch, explainer, explore=True)
        batch = batch._replace(signals=result.signals) if result.reasons else batch
        if self.rule != LEARNER_RULE or self.classifiers.active is None:
            return batch, result, result
        policy: FlaggingPolicy = ClassifierPolicy(self.classifiers.active, self.minimum)
        return batch, result, policy.select_records(records, batch, explainer, explore=False)

    def _start_period(self) -> None:
        self._period = Period(self.position, self.seed, self.recent.take(slice(0, 0)))

    def _end_period(self) -> None:
        period, feedback, latest = self._period, self.feedback, self._period.get_sample()
        recent = feedback.drop_new_clusters(ScoredBatch.concat([self.recent, latest]))
        recent = recent.take(slice(-get_recent_row_limit(self.scorer.extractor.schema.roles), None))
        signals = self.scorer.update_from_sample(
            recent.replace_weights(feedback.label_buffer.get_sample_weights(recent)),
            latest,
            max(self.position - period.start, 1),
            np.random.default_rng([self.seed, self.position, 1]),
        )
        self.recent = recent._replace(signals=signals._replace(weights=recent.signals.weights))
        if weight_changes := feedback.pop_weight_changes():
            changed, changes = weight_changes
            ages = np.maximum(self.position - changed.positions, 0)
            self.scorer.reweigh_records(changed, changes, ages)
        feedback.refresh_background(self.recent, self.position)
        latest_count = int(np.sum(recent.positions >= period.start))
        self.novelty_monitor.end_period(self.recent, latest_count, self.position, self.budget)
        self.threshold.update_deficit(self.budget, period.record_count, period.flag_count)
        self._calibrate_threshold()

    def _calibrate_threshold(self) -> None:
        recent = self.recent.take(get_calibration_rows(self.budget))
        logits = self.minimum.mask_logits(recent.signals.prior_logits, recent.numeric_values)
        self.threshold.calibrate_level(self.budget, logits)
        self._feedback_policy = None
