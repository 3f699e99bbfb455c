"""The signals that records had when they were scored, which verdicts later train on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.explanations.reason import RULES_FAMILY

# As far from 0 as the strongest statistical evidence that the supervised models distinguish.
_RULE_HIT_SCORE = 8.0
_PRIOR_COLUMN, _WEIGHT_COLUMN, _FAMILY_PREFIX = "prior_logit", "weight", "family:"


class SignalVector(NamedTuple):
    """Named family scores, with a row for each record.

    Attributes
    ----------
    family_names : tuple of str
        The name of each column of `family_scores`.
    family_scores : float32 array of shape (n_records, n_families)
        The log rarity of each family's signals; 0 where they show nothing.
    prior_logits : float32 array of shape (n_records,)
        The unsupervised score: the log odds that a recent record has less evidence.
    weights : float64 array of shape (n_records,)
        How much each record counts as an inlier when the models adapt, from 0 to 1.
    """

    family_names: tuple[str, ...]
    family_scores: np.ndarray
    prior_logits: np.ndarray
    weights: np.ndarray

    def take(self, rows: slice | np.ndarray) -> SignalVector:
        return SignalVector(
            self.family_names, self.family_scores[rows], self.prior_logits[rows], self.weights[rows]
        )

    @staticmethod
    def concat(vectors: Sequence[SignalVector]) -> SignalVector:
        """Join the rows of `vectors`, which have the same families."""
        names, *arrays = zip(*vectors, strict=True)
        return SignalVector(names[0], *map(np.concatenate, arrays))

    def select_families(self, family_names: tuple[str, ...]) -> SignalVector:
        """Return the scores of `family_names`, in that order. An absent family scores 0."""
        scores = np.zeros((len(self.weights), len(family_names)), np.float32)
        for index, name in enumerate(family_names):
            if name in self.family_names:
                scores[:, index] = self.family_scores[:, self.family_names.index(name)]
        return self._replace(family_names=family_names, family_scores=scores)

    def mark_rule_hits(self, is_hit: np.ndarray) -> SignalVector:
        """Return these signals with the family of rule hits, which no stored signals have."""
        scores = np.column_stack([self.family_scores, np.float32(_RULE_HIT_SCORE) * is_hit])
        return self._replace(family_names=(*self.family_names, RULES_FAMILY), family_scores=scores)

    def to_frame(self) -> pl.DataFrame:
        """Return the stored form: named columns, without the families that are 0 throughout."""
        columns = {_PRIOR_COLUMN: self.prior_logits, _WEIGHT_COLUMN: self.weights}
        for name, scores in zip(self.family_names, self.family_scores.T.copy(), strict=True):
            if scores.any():
                columns[_FAMILY_PREFIX + name] = scores
        # From a dict of arrays, Polars would start a thread pool.
        return pl.DataFrame([pl.Series(name, values) for name, values in columns.items()])

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> SignalVector:
        """Invert `to_frame`. A null, left by concatenating frames with other families, is 0."""
        families = frame.drop(_PRIOR_COLUMN, _WEIGHT_COLUMN).fill_null(0)
        scores = families.to_numpy(order="c", writable=True).astype(np.float32, copy=False)
        return cls(
            tuple(name.removeprefix(_FAMILY_PREFIX) for name in families.columns),
            scores.reshape(frame.height, families.width),
            frame[_PRIOR_COLUMN].to_numpy(writable=True),
            frame[_WEIGHT_COLUMN].to_numpy(writable=True),
        )
