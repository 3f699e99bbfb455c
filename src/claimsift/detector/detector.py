"""The public detector: records in; a score, a flag and reasons out."""

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from claimsift.detector.base import BaseDetector
from claimsift.detector.pandas_frames import convert_to_pandas
from claimsift.detector.pipeline import split_blocks
from claimsift.detector.recent_totals import RecentTotals
from claimsift.detector.result_frame import (
    RESULT_FRAME_COLUMNS,
    RecordResult,
    build_result_frame,
    build_signal_frame,
    parse_result_frame,
    parse_signals,
    parse_verdicts,
)
from claimsift.detector.sklearn_interface import EstimatorMixin
from claimsift.errors import InputError
from claimsift.estimators.ftrl.maturity import MaturityMetric
from claimsift.explanations.reason import SELECTION_FAMILY, Reason
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.records import Records
from claimsift.runtime.fork_detection import check_polars_pool
from claimsift.runtime.pandas_alignment import align_rows
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.scoring_result import ScoringResult, render_reason_column
from claimsift.signals.base import ComputeMode


class Detector(BaseDetector, EstimatorMixin):
    """Scores records as they arrive, explains each flag, and learns from verdicts.

    A *table* is a Polars, pandas or Arrow table, a list of dicts or a 2-D array. A *result* is a
    DataFrame in the table's order, with `score` (0 to 1), `flagged` and `reasons` (a list of
    sentences); its columns `signals` and `values` carry what `teach` needs. It is a Polars frame,
    unless `set_output` selects pandas. A detector may be shared between threads, whose calls are
    serialized.

    A scheme that is frequent in the first table looks normal until verdicts confirm cases of it.

    Parameters
    ----------
    budget : float, default=0.02
        The fraction of normal records to flag for review, in (0, 1]. It can be set later.
    random_state : int or None, default=0
        The seed. The same seed, records and verdicts give the same scores.
    roles : mapping of str to str, optional
        The roles of some or all columns, such as ``{"ClaimID": "id"}``. The others are inferred.
    fields : mapping of str to str or list of str, optional
        The columns of some claim fields, such as ``{"member": "PatientID"}``, or None for a field
        that the table lacks. Each column gets the role that its field needs.
    min_amount : float, optional
        No record whose absolute paid amount is below this is flagged, and the whole budget goes to
        the others, including those without an amount. It can be set later.

    Examples
    --------
    >>> from claimsift import Detector, simulate_claims
    >>> claims = simulate_claims(4000).claims
    >>> detector = Detector().fit(claims[:3000])
    >>> cases = detector.process(claims[3000:]).filter("flagged")
    >>> detector.teach(cases[:2], [1, 0])
    """

    _returns_pandas = False

    def set_output(
        self, *, transform: Literal["default", "pandas", "polars"] | None = None
    ) -> Self:
        """Select the type of the frames that this detector returns, as in scikit-learn.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"} or None
            With "pandas", a frame has the index of the pandas table that it describes. "default"
            is Polars, and None changes nothing. A model file does not store the choice.
        """
        if transform not in (choices := ("default", "pandas", "polars", None)):
            raise InputError(f"`transform` must be one of {choices}, got {transform!r}.")
        if transform is not None:
            self._returns_pandas = transform == "pandas"
        return self

    def fit(self, table: Any, labels: Any = None) -> Self:
        """Learn what is normal from a first table, discarding any earlier fit.

        Parameters
        ----------
        table : table
            Its rows are taken in time order, where there is a time column.
        labels : array-like of shape (n_rows,), optional
            Past audits: 1 anomalous, 0 normal, missing if unknown. A column of `table` that holds
            the same values is not scored.
        """
        self._fit_table(table, labels)
        return self

    def fit_score(self, table: Any) -> Any:
        """Fit on `table` as `fit` does, and return the result for those same rows."""
        return self._convert_output(self._fit_table(table), table)

    def score(self, table: Any, y: object = None) -> Any:
        """Return the result for each row of `table` as if it came next, and change nothing.

        `y` is ignored. A scikit-learn `Pipeline` passes it.
        """
        check_polars_pool()
        return self._convert_output(self._score_records(self._parse_table(table)), table)

    def explain_records(self, table: Any) -> Any:
        """Like `score`, but a row that is not flagged also has `reasons`: its strongest signals.

        For a low score these are weak, and may be empty. A row that has no id and has been
        processed is compared with itself, so explain it first.
        """
        check_polars_pool()
        records = self._parse_table(table)
        with self._lock:
            frame = self._score_records(records)
            blocks = map(records.take, split_blocks(len(records)))
            reasons = [row for block in blocks for row in self._build_signal_reasons(block)]
        sentences = render_reason_column(np.ones(len(records), bool), reasons)
        frame = frame.with_columns(frame["reasons"].zip_with(frame["flagged"], sentences))
        return self._convert_output(frame, table)

    def get_signals(self, results: Any) -> Any:
        """Return the signals of rows of a result, with a named column for each signal family.

        A value is the log rarity of the family's evidence, and 0 where it shows nothing. The last
        column, `prior_score`, is the score that they give without verdicts.
        """
        frame = build_signal_frame(self._parse_results(results).signals)
        return self._convert_output(frame, results)

    def process(self, table: Any) -> Any:
        """Score each row of `table`, then learn from it, and return the result.

        Rows are taken in the order given. An id that was seen before marks a correction.
        """
        check_polars_pool()
        records, start, result = self._process_table(table)
        frame = build_result_frame(records, np.arange(start, start + len(records)), result)
        return self._convert_output(frame, table)

    def process_one(self, record: Mapping[str, Any]) -> RecordResult:
        """Like `process` for one dict, without the cost of a DataFrame.

        The result has the attributes `score`, `flagged` and `reasons`, and `teach` accepts it.
        """
        check_polars_pool()
        return RecordResult.from_result(*self._process_table([record]))

    def teach(self, results: Any, verdicts: Any) -> None:
        """Learn a verdict on each of some records. It replaces any earlier one on that record.

        Parameters
        ----------
        results : DataFrame, RecordResult or list of RecordResult
            Rows of a result, flagged or not, in Polars or pandas, whose other columns are ignored;
            or results of `process_one`.
        verdicts : scalar or array-like of shape (n_rows,)
            1 anomalous, 0 normal, or None to withdraw a verdict. A scalar applies to every row. A
            pandas Series is aligned with the index of pandas `results`.
        """
        with self._lock:
            batch = self._parse_results(results)
            if verdicts is None or np.isscalar(verdicts):
                verdicts = [verdicts] * batch.size
            labels = parse_verdicts(align_rows(verdicts, results), batch.size)
            self.pipeline.feedback.learn_labels(batch, labels)

    def recall(self, table: Any, signals: Any, numbers: Any = None) -> Any:
        """Rebuild result rows for records scored earlier, with the scores that verdicts now give.

        The rows can be passed to `teach`. Their `reasons` hold only what was learned.

        Parameters
        ----------
        table : table
            The records.
        signals : array-like with a row for each record
            The `signals` column of their results, unchanged.
        numbers : array-like of int, optional
            Their positions in the stream, from 0.
        """
        check_polars_pool()
        records = self._normalize_records(self._parse_table(table))
        positions = np.full(len(records), -1) if numbers is None else np.array(numbers, np.int64)
        if positions.shape != (len(records),):
            raise InputError(f"`numbers` must have shape ({len(records)},), got {positions.shape}.")
        signals = align_rows(signals, table)
        vector = parse_signals(signals, len(records), self.pipeline.scorer.family_names)
        result = self.rescore_records(records, vector, positions)
        return self._convert_output(build_result_frame(records, positions, result), table)

    def train(
        self,
        results: Any,
        labels: Any,
        rests_on: str,
        maturity: MaturityMetric | None = None,
        max_passes: int = 5,
        as_described: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Train the classifier behind ``rule = "learner"`` until it is mature.

        Calling it again with the same rows and labels resumes the training.

        Parameters
        ----------
        results : DataFrame
            Rows of a result.
        labels : array-like of shape (n_rows,)
            1 anomalous, 0 normal, or missing to leave a row out.
        rests_on : str
            Where the labels come from, as reasons and `status` will say it.
        maturity : MaturityMetric, optional
            The measure and level at which training stops.
        max_passes : int, default=5
            The maximum number of passes over the rows.
        as_described : bool, default=False
            Train the published form: exact values, adjacent pairs at rank 1, and no signals.

        Yields
        ------
        dict
            The maturity at the start and after each step, when the detector may be saved.
        """
        batch = self._parse_results(results)
        labels = parse_verdicts(align_rows(labels, results), batch.size)
        maturity = maturity or MaturityMetric()
        with self._lock:
            yield from self.pipeline.train_classifier(
                batch, labels, rests_on, maturity, max_passes, as_described
            )

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Like `fit(X, y)`, and return -1 for each row that the fit flags and 1 for the others."""
        return np.where(self._fit_table(X, y)["flagged"], -1, 1)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Like `fit(X, y)`, and return the result for the rows of `X`."""
        return self._convert_output(self._fit_table(X, y), X)

    def transform(self, X: Any) -> Any:
        """Return `score(X)`. A `Pipeline` passes `set_output` only to steps with this method."""
        return self.score(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`, which `input_features` do not affect."""
        return np.array(RESULT_FRAME_COLUMNS, dtype=object)

    def predict(self, X: Any) -> np.ndarray:
        """Return -1 for each row of the table `X` that `score` flags, and 1 for the others."""
        return np.where(self.score(X)["flagged"], -1, 1)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the negated scores of `score(X)`: in scikit-learn, lower is more anomalous."""
        return -self.score(X)["score"].to_numpy()

    def decision_function(self, X: Any) -> np.ndarray:
        """Return `threshold_` minus each score, clipped to be negative only for flagged rows."""
        with self._lock:
            result = self.score(X)
            margins = self.threshold_ - result["score"].to_numpy()
        # Ties and confirmed clusters are flagged without exceeding the threshold.
        negative_margins = np.minimum(margins, -np.finfo(float).eps)
        return np.where(result["flagged"], negative_margins, np.maximum(margins, 0))

    def __sklearn_is_fitted__(self) -> bool:
        return self._pipeline is not None

    def __sklearn_clone__(self) -> Self:
        clone = type(self)(**copy.deepcopy(self.get_params()))
        clone._returns_pandas = self._returns_pandas
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {
            "roles": self.roles,
            "fields": self.fields,
            "_returns_pandas": self._returns_pandas,
        }
        if self._pipeline is None:
            return partial(type(self), **self.get_params()), (), attributes
        return self.from_state, (self.to_state(),), attributes

    def _fit_table(self, table: Any, labels: Any = None) -> pl.DataFrame:
        check_polars_pool()
        if labels is not None:
            table = table if isinstance(table, Records) else convert_to_frame(table)
            labels = parse_verdicts(labels, len(table))
        records = self._parse_first_table(table, labels)
        order = records.get_time_order()
        is_sorted = bool(np.all(order[1:] > order[:-1]))
        records = records if is_sorted else records.take(order)
        result = self._fit_records(records)
        self._recent_totals = RecentTotals()
        self._recent_totals.mark_records(records, self.schema_, learn=True)
        frame = build_result_frame(
            self._normalize_records(records), np.arange(len(records)), result
        )
        if labels is not None:
            labeled_rows = np.flatnonzero(~np.isnan(labels[order]))
            self.teach(frame[labeled_rows], labels[order][labeled_rows])
        return frame if is_sorted else frame[np.argsort(order)]

    def _process_table(self, table: Any) -> tuple[Records, int, ScoringResult]:
        """Return the normalized records, the position of the first, and their result."""
        with self._lock:
            pipeline = self.pipeline
            records = pipeline.scorer.normalize_records(self._parse_table(table, learn=True))
            return records, pipeline.position, pipeline.process_records(records)

    def _score_records(self, records: Records) -> pl.DataFrame:
        records = self._normalize_records(records)
        with self._lock:
            pipeline = self.pipeline
            blocks = split_blocks(max(len(records), 1))
            results = [pipeline.score_block(records.take(b), b.start)[1] for b in blocks]
            positions = ~np.arange(pipeline.position, pipeline.position + len(records))
        return build_result_frame(records, positions, ScoringResult.concat(results))

    def _build_signal_reasons(self, records: Records) -> list[list[Reason]]:
        scorer = self.pipeline.scorer
        features = scorer.extract_features(records)
        outputs = scorer.compute_sequential_outputs(features, ComputeMode.SCORE)
        scorer.complete_outputs(features, outputs)
        statistics, rows = scorer.concat_statistics(outputs), np.arange(len(records))
        return [
            [reason for reason in reasons if reason.family != SELECTION_FAMILY]
            for reasons in scorer.build_reasons(features, outputs, statistics, rows)
        ]

    def _parse_results(self, results: Any) -> ScoredBatch:
        check_polars_pool()
        return parse_result_frame(results, self.roles_, self.pipeline.scorer.family_names)

    def _convert_output(self, frame: pl.DataFrame, table: Any) -> Any:
        return convert_to_pandas(frame, table) if self._returns_pandas else frame
