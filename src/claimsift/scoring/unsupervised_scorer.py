"""The score that needs no verdicts: all signals computed, calibrated, aggregated and explained."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from claimsift.errors import ModelFileError
from claimsift.explanations.reason import SELECTION_FAMILY, Reason
from claimsift.explanations.selection import drop_redundant_reasons
from claimsift.records.records import Records
from claimsift.runtime.parallel import run_parallel
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.schema.group_selection import MAX_SEARCH_ROWS
from claimsift.scoring.adjustment_normalizer import AdjustmentNormalizer
from claimsift.scoring.aggregation import SignalAggregator, convert_to_priors
from claimsift.scoring.late_columns import fit_calibrator
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.signal_vector import SignalVector
from claimsift.serialization.state import State
from claimsift.signals.base import (
    ComputeMode,
    FeatureBatch,
    FitData,
    PeriodSample,
    SignalHit,
    SignalOutput,
    SignalSource,
    SignalSpec,
)
from claimsift.signals.numeric_features import NumericFeatureExtractor
from claimsift.signals.registry import load_families, load_source_types
from claimsift.signals.tail_calibration import TailCalibrator

# Each source's output for one batch, by the source's name.
SourceOutputs = dict[str, SignalOutput]
_MIN_PARALLEL_ROWS = 256
_LARGE_AMOUNT_QUANTILE = 0.9
_TOTAL_SPECS = [SignalSpec("total", unit=1.0, origin=np.nan)]


class UnsupervisedScorer:
    """Runs the signal sources, and combines their statistics into a `SignalVector`.

    Sequential sources learn record by record. All else changes only in `update_from_sample`.

    Parameters
    ----------
    extractor : NumericFeatureExtractor
    sources : iterable of SignalSource
        The order of the sequential ones, then of the others, is that of the statistics' columns.
    family_names : sequence of str
        The families that were registered at the fit. Those registered later score 0.
    large_amount : float
        A record with a smaller paid amount ranks lower among the top records; 0 disables this.
    normalizer : AdjustmentNormalizer, optional
        For a table of claims, whose voids and reversals then have no statistics.
    """

    def __init__(
        self,
        extractor: NumericFeatureExtractor,
        sources: Iterable[SignalSource],
        family_names: Sequence[str],
        large_amount: float,
        normalizer: AdjustmentNormalizer | None = None,
    ) -> None:
        self._normalizer = normalizer
        self.extractor, self._large_amount = extractor, large_amount
        self._amount_index = extractor.schema.get_numeric_index(extractor.schema.paid_amount)
        ordered = sorted(sources, key=lambda source: not source.is_sequential)
        self.sources = {source.name: source for source in ordered}
        self.family_names = tuple(family_names)
        self._signals = [signal for source in ordered for signal in source.signals]
        self._signal_owners = [(s.name, index) for s in ordered for index in range(len(s.signals))]
        self._sequential_names = [source.name for source in ordered if source.is_sequential]
        self._sampled_names = [source.name for source in ordered if not source.is_sequential]
        self._sequential_signal_count = sum(len(s.signals) for s in ordered if s.is_sequential)
        levels = [(index, signal.conclusive_level) for index, signal in enumerate(self._signals)]
        self._conclusive_levels = np.array(
            [(index, level) for index, level in levels if level is not None], np.float64
        ).reshape(-1, 2)
        families = load_families()
        self._amount_families = np.flatnonzero([families[n].is_about_amount for n in family_names])
        self._aggregator = SignalAggregator.from_specs(
            self._signals, [families[name] for name in family_names]
        )

    @classmethod
    def fit(
        cls, records: Records, blocks: list[slice], rng: np.random.Generator
    ) -> tuple[Self, list[FeatureBatch], list[SourceOutputs]]:
        """Fit every source that applies, and return each of `blocks` with its outputs.

        `calibrate_signals` must be called before any scoring.
        """
        rows = rng.choice(len(records), min(len(records), MAX_SEARCH_ROWS), replace=False)
        sample = records.take(rows)
        schema = infer_claim_schema(sample.roles, sample.numeric_values, sample.codes)
        if normalizer := AdjustmentNormalizer.fit(sample, schema):
            records, sample = map(normalizer.normalize_records, (records, sample))
        extractor = NumericFeatureExtractor.from_sample(sample.numeric_values, schema)
        batch = FeatureBatch(records, extractor.transform(records.numeric_values))
        data = FitData(batch, FeatureBatch(sample, batch.features[rows]), extractor, rng)
        batches = list(map(batch.take, blocks))

        def fit_source(
            source_type: type[SignalSource], rng: np.random.Generator
        ) -> tuple[SignalSource, list[SignalOutput]] | None:
            if (source := source_type.fit(data._replace(rng=rng))) is None:
                return None
            return source, [source.compute_signals(block, ComputeMode.FIT) for block in batches]

        # Sequential sources are fitted in parallel, so each needs a generator of its own.
        source_types = load_source_types().values()
        tasks = [partial(fit_source, t, *rng.spawn(1)) for t in source_types if t.is_sequential]
        results = run_parallel(tasks)
        results += [fit_source(t, rng) for t in source_types if not t.is_sequential]
        fitted = [result for result in results if result]
        sources = [source for source, _ in fitted]
        large_amount = _fit_large_amount(sample, schema)
        scorer = cls(extractor, sources, list(load_families()), large_amount, normalizer)
        outputs = [{s.name: output[index] for s, output in fitted} for index in range(len(blocks))]
        for block_batch, block_outputs in zip(batches, outputs, strict=True):
            scorer._clear_cancellations(block_batch, block_outputs)
        return scorer, batches, outputs

    def normalize_records(self, records: Records) -> Records:
        return self._normalizer.normalize_records(records) if self._normalizer else records

    def extract_features(self, records: Records) -> FeatureBatch:
        records = self.normalize_records(records)
        return FeatureBatch(records, self.extractor.transform(records.numeric_values))

    def compute_sequential_outputs(
        self, batch: FeatureBatch, mode: ComputeMode, excluded: Collection[str] = ()
    ) -> SourceOutputs:
        """Run the sequential sources, other than those named in `excluded`.

        They depend on no other stage, so this may run ahead of `complete_outputs`.
        """
        names = self._sequential_names
        if excluded:
            names = [name for name in names if name not in excluded]
        if len(batch.features) < _MIN_PARALLEL_ROWS:
            return {name: self.sources[name].compute_signals(batch, mode) for name in names}
        tasks = [partial(self.sources[name].compute_signals, batch, mode) for name in names]
        return dict(zip(names, run_parallel(tasks), strict=True))

    def complete_outputs(self, batch: FeatureBatch, outputs: SourceOutputs) -> None:
        """Add to `outputs` those of the sources that are not sequential."""
        for name in self._sampled_names:
            outputs[name] = self.sources[name].compute_signals(batch, ComputeMode.SCORE)
        self._clear_cancellations(batch, outputs)

    def concat_statistics(self, outputs: SourceOutputs) -> np.ndarray:
        """Return all statistics, of shape (n_records, n_signals)."""
        return np.concatenate([outputs[name].statistics for name in self.sources], axis=1)

    def build_batch(
        self, records: Records, positions: np.ndarray, statistics: np.ndarray
    ) -> ScoredBatch:
        """Aggregate the `statistics` of `records`, each of which gets a weight of 1."""
        totals, family_scores = self._aggregator.aggregate_signals(statistics, self._calibrator)
        signals = self._build_vector(totals, family_scores, statistics, records)
        sequential_statistics = statistics[:, : self._sequential_signal_count]
        return ScoredBatch.from_records(records, positions, signals, sequential_statistics)

    def calibrate_signals(
        self, statistics: np.ndarray, records: Records
    ) -> tuple[np.ndarray, np.ndarray]:
        """Make `records`, in stream order, the reference for rarity. Return their aggregates."""
        self._calibrator = fit_calibrator(statistics, self._signals, records)
        totals, family_scores = self._aggregator.aggregate_signals(statistics, self._calibrator)
        self._total_calibrator = TailCalibrator.fit(totals[:, None], _TOTAL_SPECS)
        return totals, family_scores

    def end_period(self) -> None:
        for name in self._sequential_names:
            self.sources[name].end_period()

    def update_from_sample(
        self, recent: ScoredBatch, latest: ScoredBatch, period_length: int, rng: np.random.Generator
    ) -> SignalVector:
        """Learn a period from its sample, `latest`, then calibrate on `recent` and rescore it."""
        sample = PeriodSample(
            self._restore_features(recent),
            recent.signals.weights,
            self._restore_features(latest),
            latest.signals.weights * period_length / latest.size,
            period_length,
            rng,
        )
        outputs: SourceOutputs = {}
        for name in self._sampled_names:
            self.sources[name].update_from_sample(sample)
        self.complete_outputs(sample.recent, outputs)
        statistics = np.hstack(
            [recent.sequential_statistics, *(o.statistics for o in outputs.values())]
        )
        totals, family_scores = self.calibrate_signals(statistics, sample.recent.records)
        return self._build_vector(totals, family_scores, statistics, sample.recent.records)

    def get_peer_groups(self) -> list[dict[str, Any]]:
        return [group for source in self.sources.values() for group in source.get_peer_groups()]

    def reweigh_records(self, batch: ScoredBatch, changes: np.ndarray, ages: np.ndarray) -> None:
        features = self.extractor.transform(batch.numeric_values)
        for source in self.sources.values():
            source.reweigh_records(features, changes, ages)

    def build_reasons(
        self, batch: FeatureBatch, outputs: SourceOutputs, statistics: np.ndarray, rows: np.ndarray
    ) -> list[list[Reason]]:
        """Return the reasons for each of `rows`: its largest terms, one for each topic."""
        statistics = statistics[rows]
        conclusive = {
            row: self._signal_owners.index((name, signal))
            for name, source in self.sources.items()
            for row, signal in source.find_conclusive_signals(batch, outputs[name], rows).items()
        }
        first = np.array([conclusive.get(row, -1) for row in rows.tolist()], np.int64)
        indices, signals = self._aggregator.select_reasons(statistics, self._calibrator, first)
        medians, values = self._calibrator.get_medians(), statistics[indices, signals].tolist()
        reasons: list[list[Reason]] = [[] for _ in range(len(rows))]
        for index, row, signal, value in zip(
            indices.tolist(), rows[indices].tolist(), signals.tolist(), values, strict=True
        ):
            name, signal_index = self._signal_owners[signal]
            _, data, related = outputs[name]
            family = self._signals[signal].family
            hit = SignalHit(
                batch, row, signal_index, family, value, medians[signal], data[row], related
            )
            reasons[index].append(self.sources[name].build_reason(hit))
        return [
            drop_redundant_reasons(row) or [Reason("budget_filler", SELECTION_FAMILY)]
            for row in reasons
        ]

    def to_state(self) -> State:
        return {
            "extractor": self.extractor.to_state(),
            "sources": [
                {"name": name, "version": source.state_version, "state": source.to_state()}
                for name, source in self.sources.items()
            ],
            "family_names": self.family_names,
            "normalizer": self._normalizer and self._normalizer.to_state(),
            "large_amount": self._large_amount,
            "calibrator": self._calibrator.to_state(),
            "total_calibrator": self._total_calibrator.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        extractor = NumericFeatureExtractor.from_state(state["extractor"])
        sources = [_restore_source(entry, extractor) for entry in state["sources"]]
        # A source that did not apply to the table leaves only its families in the file.
        if unknown := set(state["family_names"]) - load_families().keys():
            raise _build_unknown_signals_error(min(unknown))
        normalizer = None
        if normalizer_state := state.get("normalizer"):
            normalizer = AdjustmentNormalizer.from_state(normalizer_state, extractor.schema)
        scorer = cls(extractor, sources, state["family_names"], state["large_amount"], normalizer)
        scorer._calibrator = TailCalibrator.from_state(state["calibrator"])
        scorer._total_calibrator = TailCalibrator.from_state(state["total_calibrator"])
        return scorer

    def _clear_cancellations(self, batch: FeatureBatch, outputs: SourceOutputs) -> None:
        if self._normalizer and len(rows := self._normalizer.find_cancellations(batch.records)):
            for output in outputs.values():
                output.statistics[rows] = np.nan

    def _build_vector(
        self,
        totals: np.ndarray,
        family_scores: np.ndarray,
        statistics: np.ndarray,
        records: Records,
    ) -> SignalVector:
        weights = np.empty(len(totals))
        convert_to_priors(
            totals,
            self._total_calibrator.curves,
            self._total_calibrator.shapes,
            statistics,
            self._conclusive_levels,
            family_scores,
            self._amount_families,
            records.numeric_values,
            self._amount_index,
            self._large_amount,
            weights,
        )
        return SignalVector(self.family_names, family_scores, totals, weights)

    def _restore_features(self, batch: ScoredBatch) -> FeatureBatch:
        roles = self.extractor.schema.roles
        records = Records(roles, batch.numeric_values, batch.codes, [])
        return FeatureBatch(records, self.extractor.transform(batch.numeric_values))


def _fit_large_amount(sample: Records, schema: ClaimSchema) -> float:
    """Return a high quantile of the positive paid amounts, or 0 if there are none."""
    if schema.paid_amount is None:
        return 0.0
    amounts = sample.numeric_values[:, schema.get_numeric_index(schema.paid_amount)]
    amounts = amounts[(amounts > 0) & (amounts < np.inf)]
    return float(np.quantile(amounts, _LARGE_AMOUNT_QUANTILE)) if len(amounts) else 0.0


def _restore_source(entry: State, extractor: NumericFeatureExtractor) -> SignalSource:
    if (source_type := load_source_types().get(entry["name"])) is None:
        raise _build_unknown_signals_error(entry["name"])
    state = entry["state"]
    if entry["version"] != source_type.state_version:
        state = source_type.migrate_state(state, entry["version"])
    return source_type.from_state(state, extractor)


def _build_unknown_signals_error(name: str) -> ModelFileError:
    return ModelFileError(
        f"The model uses {name!r} signals, which this version lacks. Upgrade claimsift to open it."
    )
