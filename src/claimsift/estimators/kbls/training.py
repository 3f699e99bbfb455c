"""Trains a KBLS ensemble one base learner at a time, by default on leave-one-out outputs."""

from dataclasses import dataclass, replace

import numpy as np

from claimsift.errors import InputError
from claimsift.estimators.kbls.base_learner import BaseLearnerFit, fit_base_learner, sample_rows
from claimsift.estimators.kbls.calibration import (
    compute_cross_entropy,
    compute_label_probabilities,
    fit_platt_scaling,
    softmax,
)
from claimsift.estimators.kbls.feature_sampling import FeatureSampler
from claimsift.estimators.kbls.label_noise import LabelNoiseModel
from claimsift.estimators.kbls.model import KBLSEnsemble, limit_blas_threads
from claimsift.estimators.kbls.params import KBLSParams
from claimsift.estimators.kbls.ridge import compute_effective_sample_size

# The first base learner selects among these kernel sharpnesses. Later ones multiply the best so
# far by each factor in turn.
_INITIAL_SHARPNESSES = (0.25, 1.0, 4.0)
_SHARPNESS_FACTORS = (1.0, 4.0, 0.25)
_NEWTON_STEP_SIZES = (0.5, 1.0)
# A smaller gain in total held-out log-likelihood may be sampling noise.
_MIN_LOG_LIKELIHOOD_GAIN = 5.0
# At this size one N x N matrix takes 200 MB, and a fit holds several.
_MAX_FULL_KERNEL_ROWS = 5000


@dataclass(frozen=True)
class TrainingResult:
    ensemble: KBLSEnsemble
    losses: list[float]  # the cross-entropy after each base learner
    held_out_logits: np.ndarray  # each training row's logits from fits without that row
    label_error_probabilities: np.ndarray
    importances: np.ndarray  # each column's fraction of the outputs' mean squared gradient


@dataclass(frozen=True)
class _Stage:
    """A weighted sum of the base learners so far, with its logits and loss on the training rows."""

    learner_weights: np.ndarray
    offsets: np.ndarray
    logits: np.ndarray
    loss: float


def train_ensemble(
    X: np.ndarray, labels: np.ndarray, weights: np.ndarray, params: KBLSParams, seed: int
) -> TrainingResult:
    """Train on finite, scaled `X`, with class indices as `labels` and positive `weights`."""
    if params.n_landmarks is None and len(X) > _MAX_FULL_KERNEL_ROWS:
        raise InputError(
            f"The full N x N kernel (`n_landmarks=None`) is limited to {_MAX_FULL_KERNEL_ROWS:,} "
            f"rows, got {len(X):,}. Set `n_landmarks`, for example to 300, to approximate it."
        )
    with limit_blas_threads():
        trainer = _EnsembleTrainer(X, np.eye(labels.max() + 1)[labels], weights, params, seed)
        if params.leave_one_out:
            trainer.fit_averaged_learners()
            trainer.boost_held_out_residuals()
        else:
            trainer.boost_training_residuals()
        return trainer.build_result()


class _EnsembleTrainer:
    def __init__(
        self, X: np.ndarray, Y: np.ndarray, weights: np.ndarray, params: KBLSParams, seed: int
    ) -> None:
        self.X, self.Y, self.weights, self.params = X, Y, weights, params
        self.rng = np.random.default_rng(seed)
        self.sampler = FeatureSampler(X, Y, params, self.rng)
        self.fits: list[BaseLearnerFit] = []
        self.stages: list[_Stage] = []
        self.best_sharpness: float | None = None

    def fit_averaged_learners(self) -> None:
        """Average base learners, each fitted to the labels as corrected by the earlier ones."""
        # On a wide table the loss estimate is noisiest, and a base learner cheapest.
        min_count = self.params.min_averaged_learners * (2 if self.sampler.is_wide else 1)
        min_count = max(min_count, self.sampler.draws_to_cover_columns)
        margin = _MIN_LOG_LIKELIHOOD_GAIN / compute_effective_sample_size(self.weights)
        targets, learner_weights, best_loss = self.Y, np.empty(0), np.inf
        # Landmarks are drawn equally from each class, then from the rows of least certain class.
        landmark_weights = self.weights / (self.Y @ (self.weights @ self.Y))
        for learner_count in range(1, self.params.max_members + 1):
            if self.stages:
                logits = self.stages[-1].logits
                targets = LabelNoiseModel(logits, self.Y, self.weights).compute_soft_labels()
                landmark_weights = self.weights * self._compute_curvature(softmax(logits), targets)
            self.fits.append(self._fit_learner(targets, self.weights, landmark_weights))
            self.sampler.record_sensitivities(self.fits[-1].learner)

            # The new base learner gets an equal weight, or more if that lowers the loss by
            # `margin`. On a wide table the earlier ones cover other columns, so weights stay equal.
            new_weights = [1 / learner_count]
            if not self.sampler.is_wide:
                new_weights = sorted({1 / learner_count, 1 / min(learner_count, 2), 1})
            weightings = [np.append(learner_weights * (1 - new), new) for new in new_weights]
            candidates = [self._calibrate_stage(weighting) for weighting in weightings]
            losses = [stage.loss + index * margin for index, stage in enumerate(candidates)]
            best_index = int(np.argmin(losses))
            learner_weights = weightings[best_index]
            self.stages.append(candidates[best_index])
            # The last candidate gives the new base learner the most weight.
            if candidates[-1].loss < best_loss:
                best_loss, self.best_sharpness = candidates[-1].loss, self.fits[-1].sharpness

            cycle_length = len(_SHARPNESS_FACTORS)
            earlier_loss = self.stages[max(learner_count - 1 - cycle_length, 0)].loss
            min_decrease = max(margin, cycle_length * self.params.tol * earlier_loss)
            if learner_count >= min_count and earlier_loss - self.stages[-1].loss <= min_decrease:
                return

    def boost_held_out_residuals(self) -> None:
        """Add base learners that fit the Newton residual, while the held-out loss decreases."""
        while len(self.fits) < self.params.max_members:
            stage = self.stages[-1]
            noise = LabelNoiseModel(stage.logits, self.Y, self.weights)
            soft_labels, p = noise.compute_soft_labels(), softmax(noise.logit_scale * stage.logits)
            curvature = self._compute_curvature(p, soft_labels)
            residuals, weights = (soft_labels - p) / curvature[:, None], self.weights * curvature
            self.fits.append(self._fit_learner(residuals, weights, weights))
            candidates = [
                self._calibrate_stage(
                    np.r_[stage.learner_weights, step_size / noise.logit_scale], stage.offsets
                )
                for step_size in _NEWTON_STEP_SIZES
            ]
            if not self._accept_stage(min(candidates, key=lambda candidate: candidate.loss)):
                return

    def boost_training_residuals(self) -> None:
        """The published method: fit `-g / h = 1 / p` for the true class, and 0 for the others."""
        logits, targets = np.zeros(self.Y.shape), self.Y
        for learner_count in range(1, self.params.max_members + 1):
            self.fits.append(self._fit_learner(targets, self.weights, self.weights))
            logits = logits + self.fits[-1].learner.predict_outputs(self.X, self.X)
            loss = compute_cross_entropy(logits, self.Y, self.weights)
            if not self._accept_stage(_Stage(np.ones(learner_count), 0 * logits[0], logits, loss)):
                return
            self.sampler.record_sensitivities(self.fits[-1].learner)
            targets = self.Y / compute_label_probabilities(logits, self.Y)[:, None]

    def build_result(self) -> TrainingResult:
        learners = [fit.learner for fit in self.fits]
        used_rows = np.unique(np.concatenate([learner.landmark_indices for learner in learners]))
        stage_weights = np.zeros((len(learners), len(learners)))
        for row, stage in zip(stage_weights, self.stages, strict=True):
            row[: len(stage.learner_weights)] = stage.learner_weights
        ensemble = KBLSEnsemble(
            base_learners=[
                replace(learner, landmark_indices=used_rows.searchsorted(learner.landmark_indices))
                for learner in learners
            ],
            landmark_rows=self.X[used_rows],
            stage_weights=stage_weights,
            stage_offsets=np.array([stage.offsets for stage in self.stages]),
            combine=self.params.combine,
        )
        held_out_stage = self.stages[-1]
        if not self.params.leave_one_out:
            held_out_stage = self._calibrate_stage(stage_weights[-1])
        noise = LabelNoiseModel(held_out_stage.logits, self.Y, self.weights)
        return TrainingResult(
            ensemble=ensemble,
            losses=[stage.loss for stage in self.stages],
            held_out_logits=held_out_stage.logits,
            label_error_probabilities=noise.compute_error_probabilities(),
            importances=self.sampler.compute_importances(),
        )

    def _fit_learner(
        self, targets: np.ndarray, weights: np.ndarray, landmark_weights: np.ndarray
    ) -> BaseLearnerFit:
        landmark_count = self.params.n_landmarks or len(self.X)
        landmark_indices, _ = sample_rows(landmark_weights, landmark_count, self.rng)
        sharpnesses: tuple[float, ...] = _INITIAL_SHARPNESSES
        if self.best_sharpness is not None:
            factor = _SHARPNESS_FACTORS[len(self.fits) % len(_SHARPNESS_FACTORS)]
            # In a wide table all rows are far apart, so a sharper kernel only adds to the penalty.
            sharpnesses = (self.best_sharpness * (1 if self.sampler.is_wide else factor),)
        nodes = self.sampler.draw_nodes(len(self.fits))
        return fit_base_learner(
            self.X, targets, weights, nodes, landmark_indices, sharpnesses, self.params, self.rng
        )

    def _compute_curvature(self, p: np.ndarray, soft_labels: np.ndarray) -> np.ndarray:
        """Return `h = p - p²` of the true class, plus its mean so that `-g / h` is bounded.

        It is doubled because the competing class's logit moves equally in the other direction.
        """
        curvature = 2 * np.einsum("rc,rc->r", soft_labels, p - p**2)
        return curvature + np.average(curvature, weights=self.weights) + 1e-9

    def _calibrate_stage(
        self, learner_weights: np.ndarray, offsets: np.ndarray | float = 0.0
    ) -> _Stage:
        held_out_outputs = [fit.held_out_outputs for fit in self.fits]
        outputs = np.einsum("m,mrc->rc", learner_weights, held_out_outputs) + offsets
        scale, shift = fit_platt_scaling(outputs, self.Y, self.weights)
        logits = scale * outputs + shift
        loss = compute_cross_entropy(logits, self.Y, self.weights)
        return _Stage(scale * learner_weights, scale * offsets + shift, logits, loss)

    def _accept_stage(self, stage: _Stage) -> bool:
        """Append `stage` if it lowers the loss by `tol`; otherwise drop the last base learner."""
        if self.stages and stage.loss >= (1 - self.params.tol) * self.stages[-1].loss:
            self.fits.pop()
            return False
        self.stages.append(stage)
        return True
