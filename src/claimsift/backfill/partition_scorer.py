"""A frozen detector that scores partitions in any order, and later learns what they contained."""

import threading
from typing import NamedTuple, cast

import numpy as np

from claimsift.detector.detector import Detector
from claimsift.detector.pipeline import split_blocks
from claimsift.records.records import Records
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.serialization.state import State
from claimsift.signals.base import ComputeMode, SignalOutput
from claimsift.signals.history.source import EntityHistorySource, HistoryLog


class AdaptationSample(NamedTuple):
    """Two independent samples of a table, each in random order."""

    training_records: Records
    calibration_records: Records
    # The history statistics of `calibration_records`, before baselines are subtracted.
    statistics: np.ndarray


class PartitionScorer:
    """Scores with fixed models. History signals are computed across partitions and passed in.

    It is safe to share between threads, and must be the only user of `detector` meanwhile.
    """

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self._pipeline, self._scorer = detector.pipeline, detector.pipeline.scorer
        self._lock = threading.Lock()
        partitioned_names = [name for name, s in self._scorer.sources.items() if s.partition_keys]
        if unsupported := set(partitioned_names) - {EntityHistorySource.name}:
            raise NotImplementedError(f"backfill has no shuffle for the sources {unsupported}")

    @property
    def history(self) -> EntityHistorySource | None:
        return cast(EntityHistorySource | None, self._scorer.sources.get(EntityHistorySource.name))

    def set_history_log(self, log: HistoryLog) -> None:
        assert self.history is not None
        self._scorer.sources[self.history.name] = self.history.copy_with_log(log)

    def build_log_entries(self, records: Records) -> np.ndarray:
        assert self.history is not None
        return self.history.to_log_entries(self._scorer.normalize_records(records))

    def score_records(self, records: Records, history_output: SignalOutput | None) -> ScoringResult:
        """Like `Detector.score`, given the history's output before baselines are subtracted."""
        blocks = self._score_blocks(records, history_output, explain=True)
        return ScoringResult.concat([result for _, result in blocks])

    def compute_flag_rate(self, sample: AdaptationSample) -> float:
        """Return the flagged fraction, excluding confirmed clusters, which ignore the budget."""
        batch, flagged = self._score_sample(sample)
        return float(np.mean(flagged & (batch.signals.weights > 0)))

    def adapt_to_sample(self, sample: AdaptationSample) -> None:
        """Make the sampled table the reference for what is normal, as streaming it would."""
        for block in split_blocks(len(sample.training_records)):
            features = self._scorer.extract_features(sample.training_records.take(block))
            self._scorer.compute_sequential_outputs(
                features, ComputeMode.LEARN, excluded=[EntityHistorySource.name]
            )
        if self.history:
            entries = self.build_log_entries(sample.calibration_records)
            self.history.subtract_baselines(entries, sample.statistics.copy(), learn=True)
        batch, _ = self._score_sample(sample)
        # The unadapted models' flags are unreliable here, so only confirmed clusters are excluded.
        is_inlier = batch.signals.weights > 0
        self._pipeline.reset_reference(batch.take(is_inlier) if is_inlier.any() else batch)

    def summarize_partition(self, records: Records, weights: np.ndarray) -> State:
        """Return what each source would learn from `records` with these `weights`, by its name."""
        features = self._scorer.extract_features(records).features
        blocks = [(features[block], weights[block]) for block in split_blocks(len(records))]
        sources = self._scorer.sources.values()
        return {s.name: summary for s in sources if (summary := s.summarize_partition(blocks))}

    def merge_partition(self, summaries: State, base: PartitionScorer) -> None:
        """Learn the `summaries` from `base.summarize_partition`."""
        for name, summary in summaries.items():
            self._scorer.sources[name].merge_partition(summary, base._scorer.sources[name])

    def _score_sample(self, sample: AdaptationSample) -> tuple[ScoredBatch, np.ndarray]:
        # No reason is built, so no explanation data is needed.
        output = SignalOutput(sample.statistics, sample.statistics[:, :0])
        blocks = self._score_blocks(sample.calibration_records, output, explain=False)
        flagged = np.concatenate([result.flagged for _, result in blocks])
        return ScoredBatch.concat([batch for batch, _ in blocks]), flagged

    def _score_blocks(
        self, records: Records, history_output: SignalOutput | None, explain: bool
    ) -> list[tuple[ScoredBatch, ScoringResult]]:
        blocks = []
        for block in split_blocks(len(records)):
            block_records, precomputed = records.take(block), {}
            with self._lock:
                if self.history and history_output:
                    output = history_output.take(block)
                    statistics = output.statistics.copy()
                    entries = self.build_log_entries(block_records)
                    self.history.subtract_baselines(entries, statistics, learn=False)
                    precomputed[self.history.name] = output._replace(statistics=statistics)
                blocks.append(self._pipeline.score_block(block_records, 0, precomputed, explain))
        return blocks
