"""The supervised models and their stacking weights, fitted on verdicts and a background sample."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from claimsift.estimators.ftrl.model import FTRLModel, FTRLParams
from claimsift.estimators.kbls.stream_scorer import fit_scorer
from claimsift.feedback import blend
from claimsift.feedback.background_sample import BackgroundSample
from claimsift.feedback.confirmed_clusters import find_confirmed_clusters, match_clusters
from claimsift.feedback.feature_encoder import EncodedFeatures, FeatureEncoder
from claimsift.feedback.kernel_ridge import fit_kernel_ridge
from claimsift.feedback.label_buffer import LabelBuffer
from claimsift.feedback.overused_codes import find_overused_codes, match_overused_codes
from claimsift.feedback.stacking_weights import fit_stacking_weights
from claimsift.feedback.trust import (
    compute_exploration_weight,
    compute_family_trust,
    compute_outlier_penalty,
    compute_prior_trust,
    compute_retained_fractions,
)
from claimsift.runtime.parallel import run_parallel
from claimsift.scoring.scored_batch import ScoredBatch

# In the order of the rows of `blend`'s outputs.
INITIAL_WEIGHTS = {"prior": 0.1, "learner": 0.7, "kernel": 1.0}
# Nearly all unreviewed records are normal, so some serve as weak negative examples.
_UNREVIEWED_ROWS, _UNREVIEWED_WEIGHT = 384, 0.06
# The models that compare records with each other take this many of each class's latest verdicts.
_MAX_PAIRWISE_ROWS = 256
_FTRL_PARAMS = FTRLParams(alpha=0.2, bits=17)
# With cleared cases only, the prior and the FTRL model have half their weight at these counts.
_PRIOR_HALF_COUNT, _FTRL_HALF_COUNT = 5, 100
_FLAG_QUANTILE = 0.98
_MIN_STANDARDIZATION_ROWS = 100
_CHUNK_ROWS = 512
_NO_TYPICAL_ROWS = np.zeros(0, bool)


class EnsemblePrediction(NamedTuple):
    """Each record's logit, and the index of the confirmed cluster that it is in, or -1.

    `conclusive_logits` are the prior's, times the trust in a conclusive family, or -inf.
    `is_explored` marks the records that exploration raises more than the verdicts do.
    """

    logits: np.ndarray
    cluster_indices: np.ndarray
    conclusive_logits: np.ndarray
    is_explored: np.ndarray

    def take(self, rows: np.ndarray) -> EnsemblePrediction:
        return EnsemblePrediction(*(values[rows] for values in self))


class TokenVerdicts(NamedTuple):
    """The verdicts on the labeled records that have one token.

    `expected_fraction` estimates the fraction of all inliers that have it.
    For a bin of a numeric feature, `low` and `high` are its extremes among those records.
    """

    confirmed_count: int
    reviewed_count: int
    expected_fraction: float
    low: float = np.nan
    high: float = np.nan


class TrainingSet(NamedTuple):
    """The labeled records, then unreviewed ones as weak negative examples."""

    encoded: EncodedFeatures
    labels: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> TrainingSet:
        return TrainingSet(self.encoded.take(rows), self.labels[rows], self.weights[rows])


class SupervisedEnsemble:
    """Stacks the prior, an FTRL model and a kernel ridge, and explores while they fail.

    Attributes
    ----------
    model_weights : array of shape (3,)
        In the order of `INITIAL_WEIGHTS`.
    exploration_weight : float
        From 0 to 1, relative to the models' total.
    retained_fractions : array of shape (n_families,)
        The fraction of the prior's flags to keep, by a record's family with the highest score.
    clusters : list of ConfirmedCluster
    unclustered_case_count : int
        How many confirmed cases are in none of `clusters`.
    """

    def __init__(self, label_buffer: LabelBuffer, background: BackgroundSample, seed: int) -> None:
        (labeled, labels), sample = label_buffer, background.batch
        self.labels, self._seed, self._noise_seed = labels, seed, np.uint64(seed)
        self.encoder = FeatureEncoder.fit(sample, labeled, background.extractor)
        self._labeled = self.encoder.encode(labeled)
        self._labeled_features = background.extractor.transform(labeled.numeric_values)
        self._token_verdicts: dict[np.uint64, TokenVerdicts] = {}

        rng, encoded_sample = np.random.default_rng(seed), self.encoder.encode(sample)
        confirmed_rows = np.flatnonzero(labels)
        self.confirmed_count = len(confirmed_rows)
        self._overused_codes = find_overused_codes(
            labeled.take(confirmed_rows), background.extractor.schema
        )
        is_inlier = ~np.isin(sample.positions, labeled.positions[confirmed_rows])
        self.clusters = find_confirmed_clusters(
            self._labeled.take(confirmed_rows[-_MAX_PAIRWISE_ROWS:]),
            self._labeled.take(labels == 0),
            encoded_sample.take(is_inlier),
            self.encoder.value_token_count,
        )
        case_clusters = match_clusters(self.clusters, self._labeled.take(confirmed_rows))
        self.unclustered_case_count = int(np.sum(case_clusters < 0))
        is_inlier &= match_clusters(self.clusters, encoded_sample) < 0
        is_inlier &= ~match_overused_codes(self._overused_codes, sample).is_confirmed_provider
        inliers = rng.permutation(_select_rows_or_all(is_inlier))
        self._inlier_tokens = encoded_sample.tokens[inliers]
        is_unreviewed = ~np.isin(sample.positions[inliers], labeled.positions)
        weak_rows = inliers[_select_rows_or_all(is_unreviewed)][:_UNREVIEWED_ROWS]
        array_pairs = zip(self._labeled, encoded_sample.take(weak_rows), strict=True)
        training_set = TrainingSet(
            EncodedFeatures(*map(np.concatenate, array_pairs)),
            np.concatenate([labels, np.zeros(len(weak_rows))]),
            np.concatenate([np.ones(len(labels)), np.full(len(weak_rows), _UNREVIEWED_WEIGHT)]),
        )
        trust = self._fit_models(training_set, self._fit_ftrl(training_set, rng))
        self.exploration_weight = compute_exploration_weight(labels)
        self.retained_fractions = compute_retained_fractions(labels, labeled.signals)
        self._blend = blend.Blend.fit(
            self._predict_outputs(encoded_sample.take(inliers)),
            self.model_weights - [compute_outlier_penalty(labels), 0, 0],
            self.exploration_weight,
            trust,
            compute_family_trust(labels, labeled.signals),
        )

    @cached_property
    def label_error_probabilities(self) -> np.ndarray:
        """For each label, the probability that it is wrong, from a KBLS ensemble without it."""
        probabilities, rows = np.zeros(len(self.labels)), self._pairwise_rows
        if self.confirmed_count:
            encoded, labels, weights = self._pairwise_set
            fit = fit_scorer(encoded.points, labels, weights, self._seed)
            is_labeled = rows < len(self.labels)
            probabilities[rows[is_labeled]] = fit.label_error_probabilities[is_labeled]
        return probabilities

    def predict_logits(self, batch: ScoredBatch) -> EnsemblePrediction:
        if batch.size < 2 * _CHUNK_ROWS:
            return self._predict_chunk(batch)
        chunks = [batch.take(slice(s, s + _CHUNK_ROWS)) for s in range(0, batch.size, _CHUNK_ROWS)]
        predictions = run_parallel([partial(self._predict_chunk, chunk) for chunk in chunks])
        return EnsemblePrediction(*map(np.concatenate, zip(*predictions, strict=True)))

    def count_token_verdicts(self, token_index: int, token: np.uint64) -> TokenVerdicts:
        if token not in self._token_verdicts:
            columns = np.flatnonzero(self.encoder.salts == self.encoder.salts[token_index])
            has_token = (self._labeled.tokens[:, columns] == token).any(axis=1)
            inlier_count = (self._inlier_tokens[:, columns] == token).any(axis=1).sum()
            verdicts = TokenVerdicts(
                int(self.labels[has_token].sum()),
                int(has_token.sum()),
                (int(inlier_count) + 0.5) / (len(self._inlier_tokens) + 1),
            )
            # Each numeric feature has two tokens, and these come first.
            if token_index < 2 * self._labeled_features.shape[1] and verdicts.reviewed_count:
                values = self._labeled_features[has_token, token_index // 2]
                verdicts = verdicts._replace(low=values.min().item(), high=values.max().item())
            self._token_verdicts[token] = verdicts
        return self._token_verdicts[token]

    def _predict_chunk(self, batch: ScoredBatch) -> EnsemblePrediction:
        encoded, row_count = self.encoder.encode(batch), len(batch.keys)
        cluster_indices, is_typical = match_clusters(self.clusters, encoded), _NO_TYPICAL_ROWS
        if self._overused_codes:
            is_typical = match_overused_codes(self._overused_codes, batch).is_typical
        prediction = EnsemblePrediction(
            np.empty(row_count), cluster_indices, np.empty(row_count), np.empty(row_count, bool)
        )
        outputs, family_scores = self._predict_outputs(encoded), batch.signals.family_scores
        blend.fill_logits(outputs, family_scores, *self._blend, is_typical, *prediction)
        return prediction

    def _predict_outputs(self, encoded: EncodedFeatures) -> np.ndarray:
        outputs = self._initialize_outputs(encoded)
        self.ftrl_model.add_logits(encoded.tokens, outputs[blend.LEARNER])
        self._kernel_ridge.predict(encoded.points, outputs[blend.KERNEL : blend.NOISE])
        return outputs

    def _initialize_outputs(self, encoded: EncodedFeatures) -> np.ndarray:
        outputs = np.empty((blend.OUTPUT_COUNT, len(encoded.points)))
        blend.initialize_outputs(encoded.prior_logits, encoded.points, self._noise_seed, outputs)
        return outputs

    def _fit_ftrl(self, training_set: TrainingSet, rng: np.random.Generator) -> np.ndarray:
        """Run two epochs, and return each row's logit from before it was first learned."""
        self.ftrl_model = FTRLModel(_FTRL_PARAMS)
        encoded, labels, weights = training_set
        tokens, offsets = encoded.tokens, self._initialize_outputs(encoded)[blend.LEARNER]

        def run_epoch() -> np.ndarray:
            order = rng.permutation(len(labels))
            logits = self.ftrl_model.learn_batch(
                tokens[order], labels[order], weights[order], None, offsets[order]
            )
            return logits[np.argsort(order)]

        progressive_logits = run_epoch()
        run_epoch()
        return progressive_logits

    def _fit_models(self, training_set: TrainingSet, ftrl_logits: np.ndarray) -> float:
        """Fit the kernel ridge, weight the models by held-out outputs, and return the trust."""
        cleared, confirmed = (
            np.flatnonzero(self.labels == c)[-_MAX_PAIRWISE_ROWS:] for c in (0, 1)
        )
        weak = np.arange(len(self.labels), len(training_set.labels))
        rows = self._pairwise_rows = np.concatenate([cleared, confirmed, weak])
        encoded, labels, weights = self._pairwise_set = training_set.take(rows)
        self._kernel_ridge, kernel_outputs = fit_kernel_ridge(
            encoded.points, labels, weights, len(cleared)
        )
        held_out = np.column_stack([encoded.prior_logits, ftrl_logits[rows], kernel_outputs])
        reference = held_out[-max(len(weak), _MIN_STANDARDIZATION_ROWS) :]
        z_scores = (held_out - np.median(reference, axis=0)) / blend.compute_std(reference)
        if len(confirmed):
            initial_weights = np.array(list(INITIAL_WEIGHTS.values()))
            self.model_weights = fit_stacking_weights(z_scores, labels, weights, initial_weights)
        else:
            # Cleared cases alone say little about what to look for.
            count = len(cleared)
            prior_weight = _PRIOR_HALF_COUNT / (count + _PRIOR_HALF_COUNT)
            ftrl_weight = INITIAL_WEIGHTS["learner"] * count / (count + _FTRL_HALF_COUNT)
            self.model_weights = np.array([prior_weight, ftrl_weight, 0])
        stacked, labeled = (z_scores * self.model_weights).sum(axis=1), slice(0, -len(weak))
        is_model_flag = stacked[labeled] > np.quantile(stacked[-len(weak) :], _FLAG_QUANTILE)
        is_model_flag &= len(confirmed) > 0
        return compute_prior_trust(labels[labeled], encoded.prior_logits[labeled], is_model_flag)


def _select_rows_or_all(mask: np.ndarray) -> np.ndarray:
    """In a tiny table every record may have a verdict, which leaves `mask` empty."""
    return np.flatnonzero(mask if mask.any() else ~mask)
