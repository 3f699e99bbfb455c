"""The result of scoring a batch of records."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import render_reason
from claimsift.scoring.signal_vector import SignalVector

_NO_REASONS = pl.Series("reasons", [[]], pl.List(pl.String))
# Polars converts nested lists one by one, and splits joined text in bulk after a fixed delay.
_MAX_NESTED_LIST_ROWS = 16


class ScoringResult(NamedTuple):
    """Scores, flags and signals for every record, and reasons for the flagged ones.

    Attributes
    ----------
    scores : float64 array of shape (n_records,)
        From 0 to 1; higher is more suspicious.
    flagged : bool array of shape (n_records,)
    reasons : list of list of Reason
        One list for each flagged record, in order, with the strongest reason first.
    signals : SignalVector
    """

    scores: np.ndarray
    flagged: np.ndarray
    reasons: list[list[Reason]]
    signals: SignalVector

    def take(self, rows: slice | np.ndarray) -> ScoringResult:
        flagged = self.flagged[rows]
        indices = (self.flagged.cumsum() - 1)[rows][flagged].tolist()
        reasons = [self.reasons[index] for index in indices]
        return ScoringResult(self.scores[rows], flagged, reasons, self.signals.take(rows))

    @staticmethod
    def concat(results: Sequence[ScoringResult]) -> ScoringResult:
        if len(results) == 1:
            return results[0]
        scores, flagged, reasons, signals = zip(*results, strict=True)
        return ScoringResult(
            np.concatenate(scores),
            np.concatenate(flagged),
            list(chain.from_iterable(reasons)),
            SignalVector.concat(signals),
        )


def render_reason_column(flagged: np.ndarray, reasons: Sequence[Sequence[Reason]]) -> pl.Series:
    """Return the `reasons` column: a list of sentences for each record, empty if not `flagged`."""
    if not any(reasons):
        return _NO_REASONS.new_from_index(0, len(flagged))
    if len(flagged) <= _MAX_NESTED_LIST_ROWS:
        sentences = (list(map(render_reason, row)) for row in reasons)
        lists = [next(sentences) if is_flagged else [] for is_flagged in flagged.tolist()]
        return pl.Series("reasons", lists, _NO_REASONS.dtype)
    joined = ["\0".join(map(render_reason, row)) for row in reasons if row]
    choices = _NO_REASONS.clone().append(pl.Series("reasons", joined, pl.String).str.split("\0"))
    has_reasons = flagged.copy()
    has_reasons[flagged] = list(map(bool, reasons))
    return choices[pl.Series(has_reasons.cumsum() * has_reasons, dtype=pl.get_index_type())]
