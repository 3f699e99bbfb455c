"""A Bayesian model of uniform label noise, fitted to calibrated held-out logits."""

import numpy as np

from claimsift.estimators.kbls.calibration import compute_label_probabilities, softmax
from claimsift.estimators.kbls.ridge import compute_effective_sample_size

# A priori, a table's labels are clean or noisy with equal probability. Rates just above zero are
# excluded, because they would explain the hard cases of a clean table as label errors.
_ERROR_RATES = np.array([0.0, 0.1, 0.16, 0.22, 0.28, 0.35])
_ERROR_RATE_PRIOR = np.array([0.5, 0.1, 0.1, 0.1, 0.1, 0.1])
# Wrong labels flatten the calibrated probabilities, so the true classes' logits are a multiple.
_LOGIT_SCALES = np.array([1.0, 1.25, 1.6, 2.0, 3.0, 4.5])
# Even a clean table may hold a few wrong labels.
_MIN_REPORTED_ERROR_RATE = 0.05


class LabelNoiseModel:
    """Treats the one-hot labels `Y` as true classes, some of which were replaced at random.

    Attributes
    ----------
    noise_probability : float
        The posterior probability that the table has label noise.
    error_rate : float
        The expected fraction of wrong labels, given that it has.
    logit_scale : float
        The expected factor from `logits` to the logits of the true classes.
    """

    def __init__(self, logits: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> None:
        self._logits, self._Y = logits, Y
        self._class_priors = weights @ Y / weights.sum()
        counts = weights * (compute_effective_sample_size(weights) / weights.sum())
        rates, other_class_count = _ERROR_RATES[:, None], Y.shape[1] - 1
        log_likelihoods = np.empty((len(_ERROR_RATES), len(_LOGIT_SCALES)))
        for scale_index, logit_scale in enumerate(_LOGIT_SCALES):
            p = compute_label_probabilities(logit_scale * logits, Y)
            likelihoods = (1 - rates) * p + rates * (1 - p) / other_class_count
            log_likelihoods[:, scale_index] = np.log(likelihoods) @ counts
        likelihood_ratios = np.exp(log_likelihoods - log_likelihoods.max())
        posterior = likelihood_ratios * _ERROR_RATE_PRIOR[:, None] + 1e-300
        posterior /= posterior.sum()
        noisy = posterior[1:]
        self.noise_probability = float(noisy.sum())
        self.error_rate = float(noisy.sum(axis=1) @ _ERROR_RATES[1:] / self.noise_probability)
        self._noisy_logit_scale = float(noisy.sum(axis=0) @ _LOGIT_SCALES / self.noise_probability)
        self.logit_scale = float(posterior.sum(axis=0) @ _LOGIT_SCALES)

    def compute_soft_labels(self) -> np.ndarray:
        """Return each row's posterior class probabilities, given its label and the other rows."""
        flip_probability = self.error_rate / (self._Y.shape[1] - 1)
        joint = softmax(self._noisy_logit_scale * self._logits)
        joint = joint * np.where(self._Y > 0, 1 - self.error_rate, flip_probability)
        posterior = joint / joint.sum(axis=1, keepdims=True)
        return self._Y + self.noise_probability * (posterior - self._Y)

    def compute_error_probabilities(self) -> np.ndarray:
        """Return the probability that each row's label is wrong."""
        rate = max(self.noise_probability * self.error_rate, _MIN_REPORTED_ERROR_RATE)
        # A rare label is improbable for every row, which is no evidence that it is wrong.
        flip_probability = np.minimum(
            rate / (self._Y.shape[1] - 1), self._Y @ self._class_priors / 3
        )
        log_priors = np.log(self._class_priors)
        logits = log_priors + self._noisy_logit_scale * (self._logits - log_priors)
        p = compute_label_probabilities(logits, self._Y)
        error_likelihood = flip_probability * (1 - p)
        return error_likelihood / (error_likelihood + (1 - rate) * p)
