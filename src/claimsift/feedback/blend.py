"""The blend of the models' outputs with exploration and the prior, on the prior's scale."""

from typing import NamedTuple

import numpy as np

from claimsift.feedback.trust import LEVELS_PER_UNIT, MIN_FAMILY_SCORE
from claimsift.runtime.hashing import combine_hashes, hash_to_uniform
from claimsift.runtime.jit import jit_no_alloc

# Rows of `outputs`, which has a column for each record. The last two are the exploration.
PRIOR, LEARNER, KERNEL, CLEARED_DISTANCE, NOISE, OUTPUT_COUNT = range(6)
# The standard deviation of the noise, relative to that of the distance to the cleared cases.
_NOISE_RATIO = 0.15
# The logit of one inlier in 100, and the minimum for a record of a confirmed cluster.
_TOP_PERCENT_LOGIT, _MIN_CLUSTER_LOGIT = np.log(99), 4.0
_MAX_SATURATION = 4.0
_NOISE_RESOLUTION = 4096
# The FTRL model's logits are offset by this fraction of the prior's.
_PRIOR_OFFSET_FRACTION = 0.25


class Blend(NamedTuple):
    """A record's odds are `exp(slopes @ outputs - offset)` plus the prior's times the trust.

    Attributes
    ----------
    slopes : array of shape (OUTPUT_COUNT,)
    saturation : float
        The part of the sum above its 99th percentile stays below the inverse of this.
    trust : float
    family_trust : array of shape (n_families, n_levels)
        The minimum trust for a record that shows each family, by the level of its score.
    medians : array of shape (OUTPUT_COUNT,)
        The inliers' median outputs.
    """

    slopes: np.ndarray
    offset: float
    saturation: float
    trust: float
    family_trust: np.ndarray
    medians: np.ndarray

    @classmethod
    def fit(
        cls,
        inlier_outputs: np.ndarray,
        model_weights: np.ndarray,
        exploration_weight: float,
        trust: float,
        family_trust: np.ndarray,
    ) -> Blend:
        """Match the prior's scale at the median of the inliers and at their 99th percentile."""
        slopes = np.r_[model_weights, exploration_weight, exploration_weight * _NOISE_RATIO]
        slopes /= compute_std(inlier_outputs.T)
        median, top = np.quantile((inlier_outputs * slopes[:, None]).sum(axis=0), [0.5, 0.99])
        scale = _TOP_PERCENT_LOGIT / max(top - median, 1.0)
        offset, medians = float(median * scale - np.log1p(-trust)), np.median(inlier_outputs, 1)
        # What only exploration raises must not displace conclusive evidence.
        saturation = _MAX_SATURATION * exploration_weight**2
        return cls(slopes * scale, offset, saturation, trust, family_trust, medians)


def compute_std(outputs: np.ndarray) -> np.ndarray:
    return np.maximum(outputs.std(axis=0), 1e-3)


@jit_no_alloc
def initialize_outputs(
    prior_logits: np.ndarray, points: np.ndarray, seed: np.uint64, outputs: np.ndarray
) -> None:
    """Fill the rows PRIOR and NOISE, and LEARNER with the offsets of the FTRL model's logits.

    The noise is a logistic variable drawn from a record's values, so equal records score alike.
    """
    for row in range(len(prior_logits)):
        outputs[PRIOR, row] = prior_logits[row]
        # Bounded, so that a verdict on an extremely rare record still has a gradient.
        outputs[LEARNER, row] = np.float32(_PRIOR_OFFSET_FRACTION * min(prior_logits[row], 12) - 2)
        key = np.uint64(0)
        for value in points[row]:
            key = combine_hashes(key, np.uint64(np.int64(value * _NOISE_RESOLUTION)))
        uniform = 0.001 + 0.998 * hash_to_uniform(seed, key)
        outputs[NOISE, row] = np.log(uniform / (1 - uniform))


@jit_no_alloc
def fill_logits(
    outputs: np.ndarray,
    family_scores: np.ndarray,
    slopes: np.ndarray,
    offset: float,
    saturation: float,
    trust: float,
    family_trust: np.ndarray,
    medians: np.ndarray,
    is_typical: np.ndarray,
    logits: np.ndarray,
    cluster_indices: np.ndarray,
    conclusive_logits: np.ndarray,
    is_explored: np.ndarray,
) -> None:
    """Fill `logits` with the blend's odds plus a floor, from the prior or a confirmed cluster.

    A record that `is_typical` gets at most the blend of the median inlier, and is in no cluster.
    That mask may be empty.
    """
    for row in range(len(logits)):
        blend, row_trust = -offset, 0.0
        for index in range(len(slopes)):
            blend += outputs[index, row] * slopes[index]
        excess = blend - _TOP_PERCENT_LOGIT
        if excess > 0:
            blend = _TOP_PERCENT_LOGIT + excess / (1 + saturation * excess)
        for family in range(len(family_trust)):
            if family_scores[row, family] >= MIN_FAMILY_SCORE:
                level = min(family_scores[row, family] * LEVELS_PER_UNIT, family_trust.shape[1] - 1)
                row_trust = max(row_trust, family_trust[family, int(level)])
        conclusive_logits[row] = outputs[PRIOR, row] + np.log(row_trust)
        floor = max(outputs[PRIOR, row] + np.log(trust), conclusive_logits[row])
        if len(is_typical) and is_typical[row]:
            blend, cluster_indices[row] = min(blend, np.log1p(-trust)), -1
        if cluster_indices[row] >= 0:
            floor = max(floor, _MIN_CLUSTER_LOGIT)
        logits[row] = np.logaddexp(blend, floor)
        learned = 0.0
        for index in (LEARNER, KERNEL):
            learned += (outputs[index, row] - medians[index]) * slopes[index]
        distance = outputs[CLEARED_DISTANCE, row] - medians[CLEARED_DISTANCE]
        is_explored[row] = distance * slopes[CLEARED_DISTANCE] > max(learned, 0.0)
