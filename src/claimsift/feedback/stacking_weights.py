"""The weights of the ensemble's models, from how well each predicts held-out verdicts."""

import numpy as np

# The L2 penalty towards the initial weights, equivalent to about this many decisive verdicts.
_L2_PENALTY = 10.0
_MAX_Z_SCORE = 6.0


def fit_stacking_weights(
    predictions: np.ndarray,
    labels: np.ndarray,
    sample_weights: np.ndarray,
    initial_weights: np.ndarray,
) -> np.ndarray:
    """Return model weights that sum to 1, by non-negative logistic regression.

    Parameters
    ----------
    predictions : array of shape (n_samples, n_models)
        Each model's standardized held-out logits.
    labels, sample_weights : arrays of shape (n_samples,)
    initial_weights : array of shape (n_models,)
        The center of the L2 penalty. A model whose initial weight is 0 is excluded.
    """
    predictions = np.clip(predictions, -_MAX_Z_SCORE, _MAX_Z_SCORE)
    initial_weights = initial_weights / initial_weights.sum()
    slopes, intercept = initial_weights.copy(), -2.0
    # Iteratively reweighted least squares, with each step solved by coordinate descent.
    for _ in range(6):
        logits = np.einsum("rm,m->r", predictions, slopes) + intercept
        probabilities = 1 / (1 + np.exp(-np.clip(logits, -30, 30)))
        # A floor on the curvature bounds the Newton step where the classes are separable.
        curvature = sample_weights * np.maximum(probabilities * (1 - probabilities), 0.05)
        targets = logits + sample_weights * (labels - probabilities) / curvature
        means = np.average(predictions, axis=0, weights=curvature)
        centered = predictions - means
        gram = np.einsum("rm,r,rn->mn", centered, curvature, centered)
        gram += _L2_PENALTY * np.eye(len(slopes))
        right_hand_side = np.einsum("rm,r->m", centered, curvature * targets)
        right_hand_side += _L2_PENALTY * initial_weights
        for model in np.tile(np.flatnonzero(initial_weights), 8):
            step = (right_hand_side[model] - np.sum(gram[model] * slopes)) / gram[model, model]
            slopes[model] = max(slopes[model] + step, 0.0)
        intercept = np.average(targets, weights=curvature) - np.sum(means * slopes)
    slopes += 0.01 * initial_weights
    return slopes / slopes.sum()
