"""Scores, flags and reasons in their stored form, in which reasons are JSON."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
lazy from pydantic_core import from_json, to_json

from claimsift.explanations.reason import Reason
from claimsift.signals.registry import load_reason
lazy from claimsift.scoring.scoring_result import ScoringResult

RESULT_SCHEMA = pl.Schema({"score": pl.Float64, "flagged": pl.Boolean, "reasons": pl.String})
RESULT_COLUMNS = tuple(RESULT_SCHEMA)


def encode_reasons(reasons: Sequence[Reason]) -> str | None:
    """Return one record's reasons as a JSON list, or None if it has none."""
    return to_json([reason.to_state() for reason in reasons]).decode() if reasons else None


def decode_reasons(encoded: str | None) -> list[Reason]:
    return list(map(load_reason, from_json(encoded))) if encoded else []


class RecordResults(NamedTuple):
    """Scoring results, as arrays with an element for each record.

    This is not a frame, because building one for a few records takes as long as scoring them.
    `encoded_reasons` is an object array of `encode_reasons` values; only flagged records have any.
    """

    scores: np.ndarray
    flagged: np.ndarray
    encoded_reasons: np.ndarray

    @classmethod
    def from_scoring_result(cls, result: ScoringResult) -> Self:
        encoded_reasons = np.empty(len(result.scores), object)
        encoded_reasons[result.flagged] = list(map(encode_reasons, result.reasons))
        return cls(result.scores, result.flagged, encoded_reasons)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        return cls(*(frame[name].to_numpy() for name in RESULT_COLUMNS))

    def to_frame(self) -> pl.DataFrame:
        rows = np.flatnonzero(self.flagged)
        reasons = pl.Series([None], dtype=pl.String).new_from_index(0, len(self.scores))
        reasons.scatter(rows, pl.Series(self.encoded_reasons[rows].tolist(), dtype=pl.String))
        columns = pl.Series("score", self.scores), pl.Series("flagged", self.flagged)
        return pl.DataFrame([*columns, reasons.alias("reasons")])

    def take(self, rows: slice | np.ndarray) -> RecordResults:
        return RecordResults(self.scores[rows], self.flagged[rows], self.encoded_reasons[rows])

    @staticmethod
    def concat(results: Sequence[RecordResults]) -> RecordResults:
        return RecordResults(*map(np.concatenate, zip(*results, strict=True)))
