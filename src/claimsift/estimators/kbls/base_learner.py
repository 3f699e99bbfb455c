"""One kernel broad learning system: feature nodes, enhancement nodes and ridge output weights."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from claimsift.estimators.kbls.params import KBLSParams
from claimsift.estimators.kbls.ridge import RidgeFit, RidgeProblem, compute_effective_sample_size
from claimsift.runtime.parallel import run_parallel
from claimsift.serialization.state import State

# Bounds a base learner's time and memory. The excluded rows still count in its held-out loss, and
# each base learner draws a new sample.
_MAX_TRAINING_ROWS = 20_000
_ROWS_PER_BLOCK = 512
# A sharper kernel must lower the error by this many rows' mean error; less may be sampling noise.
_SHARPNESS_MARGIN = 3.0


@dataclass(frozen=True)
class FeatureNodes:
    """`Z = X[:, columns] @ weights + bias`, or `X[:, columns] * weights` if `weights` is 1-D."""

    columns: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def transform(self, X: np.ndarray) -> np.ndarray:
        Z = X.take(self.columns, axis=1, mode="clip")
        if self.weights.ndim == 2:
            return Z @ self.weights + self.bias
        Z *= self.weights
        return Z

    def to_state(self) -> State:
        return {"columns": self.columns, "weights": self.weights, "bias": self.bias}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(columns=state["columns"], weights=state["weights"], bias=state["bias"])


@dataclass(frozen=True)
class BaseLearner:
    """Computes `Z @ linear_coef + exp(-gamma |Z - centers|²) @ dual_coef + intercept`.

    The centers are the feature nodes of `landmark_rows[landmark_indices]`. The methods take
    `landmark_rows` as an argument because an ensemble stores it once for all its base learners.
    """

    nodes: FeatureNodes
    landmark_indices: np.ndarray
    gamma: float
    linear_coef: np.ndarray
    dual_coef: np.ndarray
    intercept: np.ndarray

    def predict_outputs(self, X: np.ndarray, landmark_rows: np.ndarray) -> np.ndarray:
        """Return the uncalibrated outputs, of shape (n_rows, n_classes)."""
        centers = self._compute_centers(landmark_rows)
        outputs = np.empty((len(X), len(self.intercept)))

        def predict_block(start: int) -> None:
            rows = slice(start, start + _ROWS_PER_BLOCK)
            Z = self.nodes.transform(X[rows])
            kernel = self._compute_enhancement_nodes(Z, centers)
            outputs[rows] = Z @ self.linear_coef + kernel @ self.dual_coef

        run_parallel([partial(predict_block, start) for start in range(0, len(X), _ROWS_PER_BLOCK)])
        return outputs + self.intercept

    def compute_sensitivities(self, X: np.ndarray, landmark_rows: np.ndarray) -> np.ndarray:
        """Return the outputs' mean squared gradient over `X`, for each of `nodes.columns`."""
        Z, centers = self.nodes.transform(X), self._compute_centers(landmark_rows)
        kernel = 2 * self.gamma * self._compute_enhancement_nodes(Z, centers)
        squared_sums = np.zeros(len(self.nodes.columns))
        weights = self.nodes.weights
        for linear_coef, dual_coef in zip(self.linear_coef.T, self.dual_coef.T, strict=True):
            terms = kernel * dual_coef
            gradients = terms @ centers - terms.sum(axis=1)[:, None] * Z + linear_coef
            gradients = gradients * weights if weights.ndim == 1 else gradients @ weights.T
            squared_sums += np.einsum("rc,rc->c", gradients, gradients)
        return squared_sums / len(Z)

    def _compute_centers(self, landmark_rows: np.ndarray) -> np.ndarray:
        if len(self.landmark_indices) < len(landmark_rows):
            landmark_rows = landmark_rows[self.landmark_indices]
        return self.nodes.transform(landmark_rows)

    def _compute_enhancement_nodes(self, Z: np.ndarray, centers: np.ndarray) -> np.ndarray:
        distances = _compute_squared_distances(Z, centers, Z @ centers.T)
        return _compute_rbf_kernel(distances, self.gamma)

    def to_state(self) -> State:
        return {
            "nodes": self.nodes.to_state(),
            "landmark_indices": self.landmark_indices,
            "gamma": self.gamma,
            "linear_coef": self.linear_coef,
            "dual_coef": self.dual_coef,
            "intercept": self.intercept,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            nodes=FeatureNodes.from_state(state["nodes"]),
            landmark_indices=state["landmark_indices"],
            gamma=state["gamma"],
            linear_coef=state["linear_coef"],
            dual_coef=state["dual_coef"],
            intercept=state["intercept"],
        )


@dataclass(frozen=True)
class BaseLearnerFit:
    learner: BaseLearner
    held_out_outputs: np.ndarray  # each row's output from a fit without that row
    sharpness: float


def fit_base_learner(
    X: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    nodes: FeatureNodes,
    landmark_indices: np.ndarray,
    sharpnesses: tuple[float, ...],
    params: KBLSParams,
    rng: np.random.Generator,
) -> BaseLearnerFit:
    """Fit once for each kernel sharpness, and select by leave-one-out error.

    Parameters
    ----------
    targets : array of shape (n_rows, n_classes)
    landmark_indices : array of int
        The rows of `X` that become the kernel's centers.
    sharpnesses : tuple of float
        Candidates in ascending order; ignored if `params.sigma` is set. The kernel of two rows at
        the mean squared distance is `exp(-sharpness)`.
    """
    rows, row_weights = sample_rows(weights, _MAX_TRAINING_ROWS, rng)
    Z = nodes.transform(X if len(rows) == len(X) else X[rows])
    is_exact = len(landmark_indices) == len(Z) == len(X)
    centers = Z if is_exact else nodes.transform(X[landmark_indices])
    products = Z @ centers.T
    distances = _compute_squared_distances(Z, centers, products)
    center_distances = (
        distances if is_exact else _compute_squared_distances(centers, centers, centers @ centers.T)
    )
    variance = max(float(center_distances.mean()) / 2, 1e-6)
    if params.sigma is not None:
        sharpnesses = (variance / params.sigma**2,)
    is_whitened = params.enhancement == "whitened"
    penalty = None if params.C is None else 1 / params.C
    ridge = RidgeProblem(targets[rows], row_weights, penalty, fit_intercept=is_whitened)

    def fit_candidate(sharpness: float) -> tuple[RidgeFit, BaseLearner, float]:
        gamma = sharpness / (2 * variance)
        kernel = _compute_rbf_kernel(distances, gamma)
        if not is_whitened:
            fit = ridge.fit_features(np.hstack([Z, kernel]))
            linear_coef, dual_coef = np.split(fit.coefficients, [Z.shape[1]])
        elif is_exact:
            fit, linear_coef, dual_coef = _fit_exact_ridge(ridge, Z, products, variance, kernel)
        else:
            fit, linear_coef, dual_coef = _fit_nystrom_ridge(
                ridge, Z, variance, kernel, _compute_rbf_kernel(center_distances, gamma)
            )
        if params.enhancement == "projected":
            # Enhancement nodes that are a linear map of the feature nodes need no landmarks.
            projection = replace(ridge, targets=kernel @ dual_coef).fit_features(Z)
            linear_coef, dual_coef = linear_coef + projection.coefficients, dual_coef[:0]
        learner = BaseLearner(
            nodes, landmark_indices[: len(dual_coef)], gamma, linear_coef, dual_coef, fit.intercept
        )
        return fit, learner, sharpness

    candidates = [fit_candidate(sharpness) for sharpness in sharpnesses]
    errors = [fit.held_out_error for fit, _, _ in candidates]
    sample_size = compute_effective_sample_size(row_weights)
    error_factors = np.exp(_SHARPNESS_MARGIN * np.arange(len(candidates)) / sample_size)
    fit, learner, sharpness = candidates[np.argmin(error_factors * errors)]
    outputs = learner.predict_outputs(X, X) if len(rows) < len(X) else np.empty(targets.shape)
    outputs[rows] = fit.held_out_outputs
    return BaseLearnerFit(learner, outputs, sharpness)


def sample_rows(
    weights: np.ndarray, max_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a priority sample's sorted row indices, and weights that keep every sum unbiased."""
    if len(weights) <= max_rows:
        return np.arange(len(weights)), weights
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argsort(-priorities, kind="stable")
    rows = np.sort(order[:max_rows])
    return rows, np.maximum(weights[rows], priorities[order[max_rows]])


def _fit_exact_ridge(
    ridge: RidgeProblem, Z: np.ndarray, products: np.ndarray, variance: float, kernel: np.ndarray
) -> tuple[RidgeFit, np.ndarray, np.ndarray]:
    """Scale feature and enhancement nodes to unit variance, so that neither kind dominates."""
    kernel_variance = _compute_kernel_variance(kernel)
    fit = ridge.fit_gram(products / variance + kernel / kernel_variance)
    return fit, Z.T @ (fit.coefficients / variance), fit.coefficients / kernel_variance


def _fit_nystrom_ridge(
    ridge: RidgeProblem,
    Z: np.ndarray,
    variance: float,
    kernel: np.ndarray,
    center_kernel: np.ndarray,
) -> tuple[RidgeFit, np.ndarray, np.ndarray]:
    """Whitening by `center_kernel` makes this the exact fit, restricted to the centers' span."""
    identity = np.eye(len(center_kernel))
    cholesky = np.linalg.cholesky(center_kernel + 1e-6 * identity)
    kernel_std = _compute_kernel_variance(center_kernel) ** 0.5
    whitener = np.linalg.solve(cholesky, identity).T / kernel_std
    fit = ridge.fit_features(np.hstack([Z / variance**0.5, kernel @ whitener]))
    linear_coef, dual_coef = np.split(fit.coefficients, [Z.shape[1]])
    return fit, linear_coef / variance**0.5, whitener @ dual_coef


def _compute_kernel_variance(kernel: np.ndarray) -> float:
    return max(1 - float(kernel.mean()), 1e-3)


def _compute_rbf_kernel(squared_distances: np.ndarray, gamma: float) -> np.ndarray:
    # Products of smaller values would be subnormal, which is many times slower.
    exponents = np.maximum(squared_distances * -gamma, -100)
    return np.exp(exponents, out=exponents)


def _compute_squared_distances(
    Z: np.ndarray, centers: np.ndarray, products: np.ndarray
) -> np.ndarray:
    """`products` is `Z @ centers.T`."""
    row_norms, center_norms = (np.einsum("rc,rc->r", points, points) for points in (Z, centers))
    return convert_to_squared_distances(products, row_norms, center_norms)


def convert_to_squared_distances(
    products: np.ndarray, row_norms: np.ndarray, column_norms: np.ndarray
) -> np.ndarray:
    """Return the squared distances for a matrix of inner `products`, given the squared norms."""
    distances = products * -2
    distances += row_norms[:, None]
    distances += column_norms
    return np.maximum(distances, 0, out=distances)
