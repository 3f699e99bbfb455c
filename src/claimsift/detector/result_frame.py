"""The DataFrame that a detector returns, and the parsing of its rows and of verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.explanations.templates import render_reason
from claimsift.records.records import Records
from claimsift.runtime.jit import jit_no_alloc
from claimsift.runtime.pandas_alignment import is_pandas
from claimsift.schema.roles import Roles
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.scoring_result import ScoringResult, render_reason_column
from claimsift.scoring.signal_vector import SignalVector
from claimsift.scoring.threshold import convert_to_scores

RESULT_FRAME_COLUMNS = ("score", "flagged", "reasons", "signals", "values")
_NOT_FLAGGED = pl.Series("flagged", [False])
_MAX_LIST_LENGTH = 64


@dataclass(slots=True, eq=False)
class RecordResult:
    """What `Detector.process_one` returns, and `Detector.teach` accepts.

    Attributes
    ----------
    score : float
        From 0 to 1; higher is more suspicious.
    flagged : bool
    reasons : list of str
        Sentences, the strongest first. It is empty unless `flagged`.
    """

    score: float
    flagged: bool
    reasons: list[str]
    # The arguments of `_build_rows`, which only a result that is taught needs to call.
    _inputs: tuple[np.ndarray, np.ndarray, np.ndarray, int, SignalVector] = field(repr=False)

    @staticmethod
    def from_result(records: Records, position: int, result: ScoringResult) -> RecordResult:
        reasons = [render_reason(reason) for row in result.reasons for reason in row]
        inputs = records.numeric_values, records.codes, records.keys, position, result.signals
        return RecordResult(result.scores.item(), result.flagged.item(), reasons, inputs)

    @staticmethod
    def to_frame(results: Sequence[RecordResult]) -> pl.DataFrame:
        """Return the columns `signals` and `values` of `build_result_frame`."""
        if not all(isinstance(result, RecordResult) for result in results):
            raise InputError("Pass rows of a result, or results of `process_one`.")
        rows = [_build_rows(*result._inputs) for result in results]
        if len({(signals.size, values.size) for signals, values in rows}) > 1:
            raise InputError("These results come from detectors with different columns.")
        if not results:
            return pl.DataFrame({"signals": [], "values": []})
        signals, values = map(np.concatenate, zip(*rows, strict=True))
        return pl.DataFrame({"signals": signals, "values": values})


def build_result_frame(
    records: Records, positions: np.ndarray, result: ScoringResult
) -> pl.DataFrame:
    """Return the columns `score`, `flagged`, `reasons`, `signals` and `values`."""
    (scores, flagged, reasons, _), row_count = result, len(records)
    signals, values = _build_rows(
        records.numeric_values, records.codes, records.keys, positions, result.signals
    )
    columns = [
        pl.Series("flagged", flagged) if reasons else _NOT_FLAGGED.new_from_index(0, row_count),
        render_reason_column(flagged, reasons),
        _build_series("signals", signals.ravel(), pl.Float32).reshape(signals.shape),
        _build_series("values", values.ravel(), pl.UInt64).reshape(values.shape),
    ]
    return _build_series("score", scores, pl.Float64).to_frame().hstack(columns, in_place=True)


def build_signal_frame(signals: SignalVector) -> pl.DataFrame:
    """Return a column for each family, with underscores for spaces, and `prior_score`."""
    names = [name.replace(" ", "_") for name in signals.family_names]
    prior_scores = convert_to_scores(signals.prior_logits.astype(np.float64))
    frame = pl.from_numpy(signals.family_scores, names, orient="row")
    return frame.with_columns(prior_score=prior_scores)


def parse_result_frame(results: Any, roles: Roles, family_names: tuple[str, ...]) -> ScoredBatch:
    """Return the records and signals behind rows of a `build_result_frame`, or `RecordResult`s."""
    if isinstance(results, RecordResult | list | tuple):
        results = RecordResult.to_frame([results] if isinstance(results, RecordResult) else results)
    if not {"signals", "values"} <= set(getattr(results, "columns", ())):
        raise InputError("Pass rows of a result, with their `signals` and `values` columns.")
    numeric_count = len(roles.numeric_columns)
    width = numeric_count + len(roles.hashed_columns) + 2
    values = (
        _stack_rows(results["values"], "values") if len(results) else np.empty((0, width), "u8")
    )
    if values.dtype != np.uint64:
        raise InputError(
            f"`values` must be that column of a result, unchanged: uint64, got {values.dtype}."
        )
    if values.shape[1:] != (width,):
        raise InputError("These results come from a detector with other columns.")
    signals = parse_signals(results["signals"], len(results), family_names)
    return ScoredBatch(
        np.array(values[:, :numeric_count], order="C").view(np.float64),
        np.array(values[:, numeric_count:-2], order="C"),
        values[:, -2].copy(),
        values[:, -1].astype(np.int64),
        signals.family_scores[:, :0],
        signals,
    )


def parse_signals(signals: Any, row_count: int, family_names: tuple[str, ...]) -> SignalVector:
    """Return the `signals` column of `row_count` result rows as a `SignalVector`."""
    expected_shape = row_count, len(family_names) + 2
    matrix = _stack_rows(signals, "signals") if row_count else np.empty(expected_shape)
    matrix = matrix.astype(np.float32, copy=False)
    if matrix.shape != expected_shape or not np.isfinite(matrix).all():
        raise InputError(
            f"`signals` must be that column of a result, unchanged: finite values of shape "
            f"{expected_shape}, got shape {matrix.shape}."
        )
    # Rounding recovers the weight as it was before its conversion to float32.
    weights = matrix[:, -1].astype(float).round(6)
    family_scores = np.array(matrix[:, 1:-1], order="C")
    return SignalVector(family_names, family_scores, matrix[:, 0].copy(), weights)


def parse_verdicts(verdicts: Any, row_count: int) -> np.ndarray:
    """Return 1, 0 or NaN for each of `row_count` records."""
    requirement = "A verdict is 1 (anomalous), 0 (normal) or missing"
    if isinstance(verdicts, pl.Series):
        verdicts = verdicts.to_numpy()
    try:
        if is_pandas(verdicts):
            verdicts = verdicts.astype(object).where(verdicts.notna(), None)
        labels = np.array(verdicts, np.float64, ndmin=1)
    except TypeError, ValueError:
        raise InputError(f"{requirement}, given as a list, an array or a Series.") from None
    if labels.shape != (row_count,):
        raise InputError(
            f"There are {row_count:,} records and {labels.size:,} verdicts: give one each."
        )
    if len(invalid := labels[(labels != 0) & (labels != 1) & ~np.isnan(labels)]):
        raise InputError(f"{requirement}, not {invalid[0]:g}.")
    return labels


def _build_rows(
    numeric_values: np.ndarray,
    codes: np.ndarray,
    keys: np.ndarray,
    positions: np.ndarray | int,
    vector: SignalVector,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices `signals` and `values`.

    A row of `signals` has the prior logit, the family scores and the weight. A row of `values` has
    the bits of the numeric values, the code hashes, the key and the position.
    """
    family_names, *signal_arrays = vector
    row_count, numeric_count = numeric_values.shape
    signals = np.empty((row_count, len(family_names) + 2), np.float32)
    values = np.empty((row_count, numeric_count + codes.shape[1] + 2), np.uint64)
    value_arrays = numeric_values.view(np.uint64), codes, keys, np.atleast_1d(positions)
    _pack_rows(*signal_arrays, signals, *value_arrays, values)
    return signals, values


def _stack_rows(column: Any, name: str) -> np.ndarray:
    """Return the result column `name` as a matrix. In pandas, it has an array in each cell."""
    try:
        cells = np.asarray(column)
        matrix = np.stack(list(cells)) if cells.dtype == object else cells
    except TypeError, ValueError:
        matrix = np.empty(0, object)
    if matrix.dtype.kind not in "fiu" or (isinstance(column, pl.Series) and column.has_nulls()):
        raise InputError(
            f"`{name}` must be that column of a result, unchanged: an array of numbers in every "
            "row. After a join, drop the rows that have no result."
        )
    return matrix


def _build_series(name: str, array: np.ndarray, dtype: type[pl.DataType]) -> pl.Series:
    # Polars checks an array for longer than it takes to convert one record's values from a list.
    if len(array) <= _MAX_LIST_LENGTH:
        return pl.Series(name, array.tolist(), dtype)
    return pl.Series(name, array)


@jit_no_alloc
def _pack_rows(
    family_scores: np.ndarray,
    prior_logits: np.ndarray,
    weights: np.ndarray,
    signals: np.ndarray,
    numeric_bits: np.ndarray,
    codes: np.ndarray,
    keys: np.ndarray,
    positions: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill `signals` and `values` from the arrays that precede each."""
    for row in range(len(signals)):
        signals[row, 0], signals[row, -1] = prior_logits[row], weights[row]
        for column in range(family_scores.shape[1]):
            signals[row, 1 + column] = family_scores[row, column]
        for column in range(numeric_bits.shape[1]):
            values[row, column] = numeric_bits[row, column]
        for column in range(codes.shape[1]):
            values[row, numeric_bits.shape[1] + column] = codes[row, column]
        values[row, -2], values[row, -1] = keys[row], np.uint64(positions[row])
