"""Fitting, scoring and saving, on the parsed records that a workspace uses."""

import os
from collections.abc import Generator, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from claimsift.detector.initial_fit import check_scored_columns, fit_pipeline, get_fit_row_limit
from claimsift.detector.ranking_model import MODEL_KIND, RankingModel
from claimsift.detector.recent_totals import RecentTotals
from claimsift.errors import InputError
from claimsift.parsing.labels import find_label_columns
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Role, Roles
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.serialization import model_file
from claimsift.serialization.state import State


class BaseDetector(RankingModel):
    """The base of `Detector`, which documents the parameters and adds the methods on tables."""

    @cached_property
    def _recent_totals(self) -> RecentTotals:
        return RecentTotals()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the detector to the model file `path`, atomically."""
        with self._lock:
            model_file.save(path, MODEL_KIND, self.to_state())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the model file `path`. The detector continues exactly as the saved one would."""
        return cls.from_state(model_file.load(path, MODEL_KIND))

    def process_batches(
        self, batches: Iterable[Records], prefetch: bool = True
    ) -> Generator[ScoringResult]:
        """Like `process` for each non-empty batch, without building DataFrames.

        If the detector is not fitted, the first batch, in time order, is the fit. With `prefetch`,
        a thread starts on later batches: exhaust or close the generator before any other call.
        """
        with self._lock:
            batches = iter(batches)
            if self._pipeline is None:
                yield self._fit_records(self._parse_first_table(next(batches)))
            if prefetch:
                yield from self.pipeline.process_batches(batches)
            else:
                yield from map(self.pipeline.process_records, batches)

    def to_state(self) -> State:
        """The state's arrays are the detector's own, and change as it continues."""
        return {
            "random_state": self.random_state,
            "pipeline": self.pipeline.to_state(),
            "recent_totals": self._recent_totals.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        detector = super().from_state(state)
        detector._recent_totals = RecentTotals.from_state(state["recent_totals"])
        return detector

    def _parse_table(self, table: Any, learn: bool = False) -> Records:
        """Parse a later table. With `learn`, remember the claim totals that it counts."""
        records = to_records(table, self.roles_)
        with self._lock:
            return self._recent_totals.mark_records(records, self.schema_, learn)

    def _fit_records(self, records: Records) -> ScoringResult:
        limit = get_fit_row_limit(records.roles)
        seed = int(np.random.default_rng(self.random_state).integers(2**62))
        pipeline, result = fit_pipeline(
            records.take(slice(0, limit)), seed, self.budget, self.min_amount
        )
        if len(records) > limit:
            streamed = pipeline.process_records(records.take(slice(limit, None)))
            result = ScoringResult.concat([result, streamed])
        with self._lock:
            self._pipeline = pipeline
        return result

    def _parse_first_table(self, table: Any, labels: np.ndarray | None = None) -> Records:
        table = table if isinstance(table, Records) else convert_to_frame(table)
        if len(table) == 0:
            raise InputError("There are no records to fit on.")
        if isinstance(table, Records):
            records = table
        elif isinstance(self.roles, Roles):
            records = to_records(table, self.roles.override_fields(self.fields or {}))
        else:
            label_columns = [] if labels is None else find_label_columns(labels, table)
            overrides = {**dict.fromkeys(label_columns, Role.LABEL), **(self.roles or {})}
            records = to_records(table, infer_roles(table, overrides, fields=self.fields))
        check_scored_columns(records.roles)
        return records
