"""The columns by which labelled records are held out to measure the classifier's maturity."""

from typing import NamedTuple, Self

import numpy as np

from claimsift.estimators.ftrl.holdout import (
    ENTITY_STRIDE,
    HoldoutSplit,
    split_at_random,
    split_by_entity_and_time,
)
from claimsift.estimators.ftrl.maturity import MaturityMetric
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State


class HoldoutColumns(NamedTuple):
    """Column names, or None. Without either column, records are held out at random."""

    entity: str | None
    time: str | None

    @classmethod
    def from_batch(cls, batch: ScoredBatch, schema: ClaimSchema) -> Self:
        """Select the provider or, if `batch` has too few providers, the next entity column."""
        for name in filter(None, [schema.provider, *schema.entities]):
            codes = batch.codes[:, schema.get_code_index(name)]
            if np.count_nonzero(np.unique(codes)) >= ENTITY_STRIDE:
                return cls(name, schema.start_date)
        return cls(None, schema.start_date)

    def split_rows(
        self,
        batch: ScoredBatch,
        labels: np.ndarray,
        schema: ClaimSchema,
        maturity: MaturityMetric,
        seed: int,
    ) -> HoldoutSplit:
        rng = np.random.default_rng([seed, batch.size])
        if not (self.entity or self.time):
            return split_at_random(labels, maturity.window, rng)
        times = np.zeros(batch.size)
        if self.time:
            times = batch.numeric_values[:, schema.get_numeric_index(self.time)]
        entities = self._get_entities(batch, schema)
        return split_by_entity_and_time(
            labels, entities, times, maturity.min_per_class, maturity.window, rng
        )

    def exclude_entities(
        self, batch: ScoredBatch, excluded: ScoredBatch, schema: ClaimSchema
    ) -> ScoredBatch:
        """Return the rows of `batch` whose entity does not occur in `excluded`."""
        entities = self._get_entities(batch, schema)
        return batch.take(
            (entities == 0) | ~np.isin(entities, self._get_entities(excluded, schema))
        )

    def describe_split(self) -> str:
        """Return a sentence to append to the maturity status, or "" for a random split."""
        names = " and by ".join(filter(None, self))
        return names and f" The test records were held out by {names}."

    def to_state(self) -> State:
        return {"entity": self.entity, "time": self.time}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["entity"], state["time"])

    def _get_entities(self, batch: ScoredBatch, schema: ClaimSchema) -> np.ndarray:
        if self.entity is None:
            return np.zeros(batch.size, np.uint64)
        return batch.codes[:, schema.get_code_index(self.entity)]
