"""The part of a detector that needs no signal source: its parameters, status and verdicts."""

import copy
import os
import threading
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from claimsift.detector.minimum_amount import check_min_amount
from claimsift.detector.pipeline import BUDGET_RULE, LEARNER_RULE, ScoringPipeline
from claimsift.errors import InputError
from claimsift.records.records import Records
from claimsift.runtime.python_arguments import check_type
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.fields import FieldOverrides
from claimsift.schema.roles import Role, Roles
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.scoring.signal_vector import SignalVector
from claimsift.scoring.threshold import convert_to_scores
from claimsift.serialization import model_file
from claimsift.serialization.state import State

MODEL_KIND = "Detector"


class RankingModel:
    """Learns verdicts and rescores stored signals. It cannot score new records or be saved.

    `Detector` extends it with both, and documents the parameters.
    """

    def __init__(
        self,
        budget: float = 0.02,
        random_state: int | None = 0,
        roles: Roles | Mapping[str, Role | str] | None = None,
        fields: FieldOverrides | None = None,
        min_amount: float | None = None,
    ) -> None:
        if not (random_state is None or (isinstance(random_state, Integral) and random_state >= 0)):
            raise InputError(f"The seed is a whole number from 0, or None, not {random_state!r}.")
        check_type("roles", roles, Roles | Mapping, "a dict from column to role")
        check_type("fields", fields, Mapping, "a dict from field to column")
        self._pipeline: ScoringPipeline | None = None
        self._lock = threading.RLock()
        self.budget = budget
        self.random_state = random_state
        self.roles = roles
        self.fields = fields
        self.min_amount = min_amount

    @property
    def budget(self) -> float:
        return self._budget

    @budget.setter
    def budget(self, budget: float) -> None:
        if not (isinstance(budget, Real) and 0 < float(budget) <= 1):
            raise InputError(f"The budget is a share of the records, such as 0.02, not {budget!r}.")
        self._budget: float = float(budget)
        with self._lock:
            if self._pipeline and self._pipeline.budget != budget:
                self._pipeline.set_budget(self._budget)

    @property
    def min_amount(self) -> float | None:
        return self._min_amount

    @min_amount.setter
    def min_amount(self, min_amount: float | None) -> None:
        check_min_amount(min_amount)
        self._min_amount = None if min_amount is None else float(min_amount)
        with self._lock:
            if self._pipeline and self._pipeline.minimum.amount != self._min_amount:
                self._pipeline.set_min_amount(self._min_amount)

    @property
    def rule(self) -> str:
        """What flags records: the ``"budget"``, or the mature ``"learner"`` above 0.5."""
        return self.pipeline.rule

    @rule.setter
    def rule(self, rule: str) -> None:
        if rule not in (BUDGET_RULE, LEARNER_RULE):
            raise InputError(f"The rule is {BUDGET_RULE!r} or {LEARNER_RULE!r}, not {rule!r}.")
        with self._lock:
            if rule == LEARNER_RULE:
                self.pipeline.classifiers.require_mature()
            self.pipeline.rule = rule

    @property
    def roles_(self) -> Roles:
        """The role of every column, as given or inferred at the fit."""
        return self.schema_.roles

    @property
    def schema_(self) -> ClaimSchema:
        """Which column is the member, the provider, the paid amount and so on."""
        return self.pipeline.scorer.extractor.schema

    @property
    def threshold_(self) -> float:
        """The score above which the current `rule` flags a record."""
        return 0.5 if self.rule == LEARNER_RULE else self._get_budget_threshold()

    @property
    def pipeline(self) -> ScoringPipeline:
        """The fitted stages, for the workspace and backfill layers. It is not thread-safe."""
        if self._pipeline is None:
            raise InputError("This detector is not fitted yet: call fit or fit_score first.")
        return self._pipeline

    def status(self) -> dict[str, Any]:
        """Return counts, the threshold, what verdicts have taught and the detected groups."""
        with self._lock:
            pipeline = self.pipeline
            record_count = pipeline.position - pipeline.skipped_count
            return {
                "records": record_count,
                "budget": pipeline.budget,
                "flagged_rate": pipeline.flag_count / record_count,
                "threshold": self._get_budget_threshold(),
                **pipeline.feedback.get_status(),
                "maturity": pipeline.classifiers.get_status(),
                "suspect_groups": [cluster.get_status() for cluster in pipeline.outlier_clusters],
                "absorbed_groups": copy.deepcopy(pipeline.novelty_monitor.absorbed_segments),
            }

    def rescore_records(
        self, records: Records, signals: SignalVector, positions: np.ndarray
    ) -> ScoringResult:
        """Like `recall`, for stored `signals` of any families."""
        with self._lock:
            return self.pipeline.rescore_batch(
                records, self.restore_batch(records, signals, positions)
            )

    def learn_verdicts(
        self, records: Records, signals: SignalVector, positions: np.ndarray, labels: np.ndarray
    ) -> None:
        """Like `teach`, for stored `signals` of any families. `labels` are 1, 0 or NaN."""
        with self._lock:
            self.pipeline.feedback.learn_labels(
                self.restore_batch(records, signals, positions), labels
            )

    def restore_batch(
        self, records: Records, signals: SignalVector, positions: np.ndarray
    ) -> ScoredBatch:
        """Return records scored earlier, with their `signals` in this detector's families."""
        signals = signals.select_families(self.pipeline.scorer.family_names)
        return ScoredBatch.from_records(self._normalize_records(records), positions, signals)

    def _normalize_records(self, records: Records) -> Records:
        """Return `records` as the models see them. Verdicts must train on the same values."""
        return self.pipeline.scorer.normalize_records(records)

    @classmethod
    def from_state(cls, state: State) -> Self:
        pipeline = ScoringPipeline.from_state(state["pipeline"])
        roles = pipeline.scorer.extractor.schema.roles
        detector = cls(pipeline.budget, state["random_state"], roles)
        detector.min_amount = pipeline.minimum.amount
        detector._pipeline = pipeline
        return detector

    def _get_budget_threshold(self) -> float:
        with self._lock:
            level = self.pipeline.budget_policy.threshold.level
        return convert_to_scores(np.array([level])).item()


def load_ranking_model(path: str | os.PathLike[str]) -> RankingModel:
    """Read a detector's model file except its signal sources, whose history is most of it."""

    def remove_sources(state: State) -> None:
        state["pipeline"]["scorer"]["sources"].clear()

    return RankingModel.from_state(model_file.load(path, MODEL_KIND, remove_sources))
