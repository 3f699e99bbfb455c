"""The `FlaggingPolicy` contract: which records are flagged, with which score and reasons."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from claimsift.detector.minimum_amount import MinimumAmount
from claimsift.explanations.reason import SELECTION_FAMILY, Reason
from claimsift.explanations.selection import prepend_conclusive_reasons
from claimsift.feedback.attribution import build_learned_reasons
from claimsift.feedback.classifier_trainer import ClassifierTrainer
from claimsift.feedback.supervised_ensemble import EnsemblePrediction, SupervisedEnsemble
from claimsift.records.records import Records
from claimsift.runtime.hashing import hash_to_uniform
from claimsift.runtime.jit import jit_no_alloc
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.scoring.threshold import AdaptiveThreshold, get_calibration_rows

# A flagged record may be one of many frauds, which must not make each other look normal.
FLAGGED_WEIGHT = 0.2
# Verdicts teach only about flagged records. So these fractions of the budget go to random records,
# and at least to the highest priors whatever the verdicts say: both can reveal a new kind of abuse.
_RANDOM_FRACTION, _TOP_PRIOR_FRACTION = 0.05, 0.1
# Even if the prior's flags use the whole budget, the highest scores get this fraction of it for
# each confirmed case that no cluster covers, up to the maximum.
_FRACTION_PER_CASE, _MAX_RESERVED_FRACTION = 0.1, 0.5
# Verdicts are a reason if they raise the logit by this much; signals, if the prior reaches this.
_MIN_LOGIT_INCREASE, _MIN_PRIOR_LOGIT = 1.0, 3.0

# Returns the signals' reasons for each of some rows.
SignalExplainer = Callable[[np.ndarray], list[list[Reason]]]


class FlaggingPolicy(Protocol):
    def select_records(
        self, records: Records, batch: ScoredBatch, explain: SignalExplainer, explore: bool
    ) -> ScoringResult:
        """Score, flag and explain `records`, whose signals are in `batch`.

        The result's signals have the weights with which the records should be learned. With
        `explore`, the policy may also flag records at random. No argument is modified.
        """


@dataclass(slots=True)
class PriorPolicy:
    """Flags the budget's fraction of the records by the unsupervised score alone."""

    threshold: AdaptiveThreshold
    minimum: MinimumAmount

    def select_records(
        self, records: Records, batch: ScoredBatch, explain: SignalExplainer, explore: bool
    ) -> ScoringResult:
        signals, reasons = batch.signals, []
        scores, flagged, count = self.threshold.score_logits(signals.prior_logits, batch.positions)
        if count and self.minimum.amount:
            flagged[self.minimum.find_excluded_rows(batch.numeric_values)] = False
        if count and len(rows := flagged.nonzero()[0]):
            reasons = explain(rows)
            signals = signals._replace(weights=np.where(flagged, FLAGGED_WEIGHT, signals.weights))
        return ScoringResult(scores, flagged, reasons, signals)


class FeedbackPolicy:
    """Spends the budget by the supervised ensemble, and flags every confirmed cluster's records.

    A record that the prior alone would flag stays flagged until reviewers clear others with its
    signal. The thresholds are calibrated on the `recent` records.
    """

    def __init__(
        self,
        ensemble: SupervisedEnsemble,
        recent: ScoredBatch,
        budget: float,
        budget_deficit: float,
        seed: int,
        minimum: MinimumAmount,
    ) -> None:
        self.ensemble, self._minimum = ensemble, minimum
        self._seed, self._random_rate = np.uint64(seed), _RANDOM_FRACTION * budget
        recent = recent.take(get_calibration_rows(budget))
        logits, cluster_indices, conclusive_logits, _ = ensemble.predict_logits(recent)
        inliers = cluster_indices < 0 if (cluster_indices < 0).any() else slice(None)
        logits = minimum.mask_logits(logits, recent.numeric_values)[inliers]
        priors = minimum.mask_logits(recent.signals.prior_logits, recent.numeric_values)[inliers]
        conclusive_logits = minimum.mask_logits(conclusive_logits, recent.numeric_values)[inliers]
        fractions = np.r_[1, np.maximum(ensemble.retained_fractions, _TOP_PRIOR_FRACTION)]
        levels = np.quantile(priors, 1 - fractions * budget, method="higher")
        self._prior_level, self._family_levels = float(levels[0]), levels[1:]
        self.threshold = AdaptiveThreshold(budget_deficit=budget_deficit)
        remaining_budget = (budget - self._random_rate) / (1 - self._random_rate)
        top_families = recent.signals.family_scores.argmax(axis=1)
        is_forced = priors > self._family_levels[top_families][inliers]
        is_forced |= conclusive_logits > self._prior_level
        self.threshold.calibrate_level(remaining_budget, np.where(is_forced, np.inf, logits))
        if case_count := ensemble.unclustered_case_count:
            fraction = min(_FRACTION_PER_CASE * case_count, _MAX_RESERVED_FRACTION)
            reserved_threshold = AdaptiveThreshold()
            reserved_threshold.calibrate_level(fraction * budget, logits)
            if reserved_threshold.level < self.threshold.level:
                self.threshold = reserved_threshold

    def select_records(
        self, records: Records, batch: ScoredBatch, explain: SignalExplainer, explore: bool
    ) -> ScoringResult:
        signals, reasons = batch.signals, []
        prediction = self.ensemble.predict_logits(batch)
        logits, cluster_indices, conclusive_logits, _ = prediction
        scores, flagged, _ = self.threshold.score_logits(logits, batch.positions)
        is_random = np.zeros(len(flagged), bool)
        count = _add_extra_flags(
            signals.prior_logits,
            signals.family_scores,
            batch.positions,
            cluster_indices,
            conclusive_logits,
            self._prior_level,
            self._family_levels,
            self._seed,
            self._random_rate * explore,
            flagged,
            is_random,
        )
        if count and len(excluded_rows := self._minimum.find_excluded_rows(batch.numeric_values)):
            # A period counts a cluster's records as flagged, so these must not be among them.
            flagged[excluded_rows], cluster_indices[excluded_rows] = False, -1
        if count and len(rows := flagged.nonzero()[0]):
            signal_reasons = explain(rows)
            reasons = list(signal_reasons)
            self._add_learned_reasons(reasons, records, batch, rows, prediction)
            for index in is_random[rows].nonzero()[0]:
                reasons[index] = [Reason("random_sample", SELECTION_FAMILY)]
            reasons = list(map(prepend_conclusive_reasons, reasons, signal_reasons, strict=True))
            weights = np.where(flagged, FLAGGED_WEIGHT, signals.weights)
            weights[cluster_indices >= 0] = 0
            signals = signals._replace(weights=weights)
        return ScoringResult(scores, flagged, reasons, signals)

    def _add_learned_reasons(
        self,
        reasons: list[list[Reason]],
        records: Records,
        batch: ScoredBatch,
        rows: np.ndarray,
        prediction: EnsemblePrediction,
    ) -> None:
        """Insert what verdicts taught into the `reasons` of the `rows` whose score they raised."""
        priors, in_cluster = batch.signals.prior_logits[rows], prediction.cluster_indices[rows] >= 0
        increases = prediction.logits[rows] - priors
        min_increases = np.where(priors < _MIN_PRIOR_LOGIT, 0, _MIN_LOGIT_INCREASE)
        indices = (in_cluster | (increases > min_increases)).nonzero()[0]
        if not len(raised := rows[indices]):
            return
        learned_reasons = build_learned_reasons(
            self.ensemble, records.take(raised), batch.take(raised), prediction.take(raised)
        )
        for index, learned in zip(indices, learned_reasons, strict=True):
            others = reasons[index][:2] if priors[index] >= _MIN_PRIOR_LOGIT else []
            is_first = increases[index] > priors[index] or in_cluster[index]
            reasons[index] = [learned, *others] if is_first else [*others, learned]


@dataclass(frozen=True)
class ClassifierPolicy:
    """Flags the records for which the mature classifier's probability, the score, is over 0.5."""

    trainer: ClassifierTrainer
    minimum: MinimumAmount

    def select_records(
        self, records: Records, batch: ScoredBatch, explain: SignalExplainer, explore: bool
    ) -> ScoringResult:
        probabilities = self.trainer.predict_probabilities(batch)
        flagged = probabilities > 0.5
        flagged[self.minimum.find_excluded_rows(batch.numeric_values)] = False
        rows = flagged.nonzero()[0]
        predictions = self.trainer.build_reasons(records.take(rows), batch.take(rows))
        reasons = [
            prepend_conclusive_reasons([prediction], signal_reasons)
            for prediction, signal_reasons in zip(predictions, explain(rows), strict=True)
        ]
        return ScoringResult(probabilities, flagged, reasons, batch.signals)


def skip_explanation(rows: np.ndarray) -> list[list[Reason]]:
    """The `SignalExplainer` for records whose signals' reasons are not needed."""
    return [[] for _ in rows]


@jit_no_alloc
def _add_extra_flags(
    prior_logits: np.ndarray,
    family_scores: np.ndarray,
    positions: np.ndarray,
    cluster_indices: np.ndarray,
    conclusive_logits: np.ndarray,
    prior_level: float,
    family_levels: np.ndarray,
    seed: np.uint64,
    random_rate: float,
    flagged: np.ndarray,
    is_random: np.ndarray,
) -> int:
    """Flag confirmed clusters, conclusive signals, top priors, and a random draw of the stream.

    A prior is top if it exceeds the level of the record's highest family. Return the flag count.
    """
    flag_count = 0
    for row in range(len(flagged)):
        top_family = 0
        for family in range(1, len(family_levels)):
            if family_scores[row, family] > family_scores[row, top_family]:
                top_family = family
        is_retained = prior_logits[row] > family_levels[top_family]
        if cluster_indices[row] >= 0 or conclusive_logits[row] > prior_level or is_retained:
            flagged[row] = True
        elif not flagged[row] and positions[row] >= 0:
            draw = hash_to_uniform(seed, np.uint64(positions[row]))
            flagged[row] = is_random[row] = draw < random_rate
        flag_count += flagged[row]
    return flag_count
