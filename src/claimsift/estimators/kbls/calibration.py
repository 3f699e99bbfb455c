"""Converts held-out outputs to class probabilities. `Y` holds the one-hot labels."""

import numpy as np

from claimsift.estimators.kbls.ridge import compute_effective_sample_size

# Ridge shrinks the signal but not the intercept, which favors the large classes. Calibration
# starts with the intercept reduced by this fraction, under a Gaussian prior of this precision.
_INTERCEPT_SHRINKAGE = 0.3
_OFFSET_PRECISION = 20.0
# Uninformative outputs get a small positive scale, so that their order is never reversed.
_MIN_SCALE = 0.1
_MAX_NEWTON_ITERATIONS = 25


def softmax(logits: np.ndarray) -> np.ndarray:
    # NumPy reduces slowly along a short last axis.
    by_class = np.ascontiguousarray(logits.T)
    exponentials = np.exp(by_class - by_class.max(axis=0))
    return (exponentials / exponentials.sum(axis=0)).T


def compute_cross_entropy(logits: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(-np.log(compute_label_probabilities(logits, Y)), weights=weights))


def compute_label_probabilities(logits: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the predicted probability of each row's label."""
    return np.maximum(np.einsum("rc,rc->r", softmax(logits), Y), 1e-12)


def fit_platt_scaling(
    outputs: np.ndarray, Y: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return `scale` and class `offsets` such that `scale * outputs + offsets` are logits."""
    sample_size = compute_effective_sample_size(weights)
    counts = weights * (sample_size / weights.sum())
    # Label smoothing keeps the scale finite when the classes are separable.
    smoothed_labels = Y + (counts @ Y / sample_size - Y) / (sample_size + 2)
    origin = _INTERCEPT_SHRINKAGE * (counts @ outputs) / sample_size
    signal = outputs - origin
    signal -= signal.mean(axis=1, keepdims=True)
    signal_rms = np.sqrt(counts @ np.einsum("rc,rc->r", signal, signal) / sample_size) + 1e-12
    signal /= signal_rms

    # `solution` is the scale, followed by the class offsets.
    precision = np.append(0.01, np.full(Y.shape[1], _OFFSET_PRECISION))
    solution = np.append(1.0, np.zeros(Y.shape[1]))
    for _ in range(_MAX_NEWTON_ITERATIONS):
        p = softmax(solution[0] * signal + solution[1:])
        errors, weighted_p = (p - smoothed_labels) * counts[:, None], p * counts[:, None]
        centered = signal - np.einsum("rc,rc->r", p, signal)[:, None]
        gradient = np.append(np.vdot(errors, signal), errors.sum(axis=0)) + precision * solution
        hessian = np.diag(precision + np.append(np.vdot(weighted_p, centered**2), counts @ p))
        hessian[0, 1:] = hessian[1:, 0] = np.einsum("rc,rc->c", weighted_p, centered)
        hessian[1:, 1:] -= weighted_p.T @ p
        step = np.linalg.solve(hessian, gradient)
        if solution[0] == _MIN_SCALE and step[0] > 0:
            step = np.append(0, np.linalg.solve(hessian[1:, 1:], gradient[1:]))
        step_size = np.abs(step).max()
        solution -= step / max(1, step_size / 2)
        solution[0] = max(solution[0], _MIN_SCALE)
        if step_size < 0.01:
            break
    scale = float(solution[0] / signal_rms)
    return scale, solution[1:] - scale * origin
