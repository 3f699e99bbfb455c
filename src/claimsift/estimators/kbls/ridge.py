"""Weighted ridge regression that sets its penalty by closed-form leave-one-out error."""

from dataclasses import dataclass, replace

import numpy as np

# Candidate penalties, as multiples of the features' total variance: from nearly interpolating to
# so large that every direction contributes in proportion to its variance.
_RELATIVE_PENALTIES = np.logspace(-3, 3, 13)


@dataclass(frozen=True)
class RidgeFit:
    coefficients: np.ndarray
    intercept: np.ndarray
    held_out_outputs: np.ndarray  # each row's output from a fit without that row
    held_out_error: float  # their weighted sum of squared errors


@dataclass(frozen=True)
class RidgeProblem:
    """Targets and weights to fit on any features. One eigendecomposition serves all penalties."""

    targets: np.ndarray  # (n_rows, n_outputs)
    weights: np.ndarray
    penalty: float | None  # None averages over _RELATIVE_PENALTIES
    fit_intercept: bool

    def fit_features(self, features: np.ndarray) -> RidgeFit:
        """Solve the smaller of the primal and dual systems; one coefficient row per feature."""
        if len(features) <= features.shape[1]:
            fit = self.fit_gram(features @ features.T)
            return replace(fit, coefficients=features.T @ fit.coefficients)
        feature_mean = self._compute_intercept_weights() @ features
        design = features - feature_mean
        design *= np.sqrt(self.weights)[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
        eigenvalues = np.maximum(eigenvalues, 0)
        components = design @ eigenvectors
        return self._fit_spectrum(eigenvalues, components, eigenvectors, components, feature_mean)

    def fit_gram(self, gram: np.ndarray) -> RidgeFit:
        """Solve from the rows' inner products; one coefficient row per training row."""
        intercept_weights = self._compute_intercept_weights()
        sqrt_weights = np.sqrt(self.weights)[:, None]
        mean = gram @ intercept_weights
        centered = gram - mean - mean[:, None] + intercept_weights @ mean
        eigenvalues, eigenvectors = np.linalg.eigh(centered * sqrt_weights * sqrt_weights.T)
        eigenvalues = np.maximum(eigenvalues, 0)
        # With an intercept the coefficients must sum to 0, which rounding errors would violate.
        basis = eigenvectors * sqrt_weights
        basis -= np.outer(intercept_weights, basis.sum(axis=0))
        components = eigenvectors * np.sqrt(eigenvalues)
        return self._fit_spectrum(eigenvalues, components, basis, eigenvectors, mean)

    def _compute_intercept_weights(self) -> np.ndarray:
        """Return the weights normalized to sum to 1, or zeros if there is no intercept."""
        return self.weights * (self.fit_intercept / self.weights.sum())

    def _fit_spectrum(
        self,
        eigenvalues: np.ndarray,
        components: np.ndarray,
        basis: np.ndarray,
        projector: np.ndarray,
        feature_mean: np.ndarray,
    ) -> RidgeFit:
        """The coefficients are `basis @ (projector.T @ targets / (eigenvalues + penalty))`."""
        intercept_weights = self._compute_intercept_weights()
        sqrt_weights = np.sqrt(self.weights)[:, None]
        target_mean = intercept_weights @ self.targets
        scaled_targets = (self.targets - target_mean) * sqrt_weights
        row_count = len(scaled_targets)
        variance = max(eigenvalues.sum() / row_count, 1e-6 * self.weights.mean())
        penalties = (
            _RELATIVE_PENALTIES * variance if self.penalty is None else np.array([self.penalty])
        )
        inverses = 1 / (eigenvalues[:, None] + penalties)

        # The last two axes of these arrays are (n_penalties, n_outputs).
        paths = inverses[:, :, None] * (components.T @ scaled_targets)[:, None, :]
        fitted = (components @ paths.reshape(len(paths), -1)).reshape(row_count, *paths.shape[1:])
        one_minus_leverage = np.maximum(
            1 - intercept_weights[:, None] - components**2 @ inverses, 1e-12
        )
        residuals = (scaled_targets[:, None, :] - fitted) / one_minus_leverage[:, :, None]
        errors = np.einsum("rpo,rpo->p", residuals, residuals) + 1e-300

        # On a small table the best penalty is mostly noise, so average over the posterior,
        # under a prior that is uniform in the fit's degrees of freedom.
        prior = eigenvalues @ (inverses**2 * penalties) + 1e-300
        sample_size = compute_effective_sample_size(self.weights)
        posterior = prior * (errors.min() / errors) ** (sample_size / 2)
        posterior /= posterior.sum()
        coefficients = basis @ ((inverses @ posterior)[:, None] * (projector.T @ scaled_targets))
        mean_residuals = np.einsum("rpo,p->ro", residuals, posterior)
        return RidgeFit(
            coefficients=coefficients,
            intercept=target_mean - feature_mean @ coefficients,
            held_out_outputs=self.targets - mean_residuals / sqrt_weights,
            held_out_error=float(np.sum(mean_residuals**2)),
        )


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Return the number of equally weighted rows with the same precision (Kish's formula)."""
    return float(weights.sum() ** 2 / (weights @ weights))
