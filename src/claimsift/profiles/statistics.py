"""Tests of providers against their peers, and their calibration on the providers at hand.

Evidence is the negative natural logarithm of a p-value.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from claimsift.profiles.grouping import compute_group_quantiles
from claimsift.profiles.peer_groups import MIN_GROUP_SIZE

_MAD_TO_DEVIATION = 1.4826
# The spread of all cells counts as this many peers in the estimate of each cell's own spread.
_PRIOR_PEER_COUNT = 10
_MIN_RELATIVE_SPREAD = 0.03
# The peers above this quantile, if they are at least this many, show a subspecialty's spread.
_MINORITY_QUANTILE = 0.85
_MIN_MINORITY_PEERS = 3
# One occurrence is 4 sampling variances from 0 on the arcsine scale, so this excludes stray uses.
_MIN_MINORITY_VARIANCE_RATIO = 10
# Honest providers differ with heavier tails than a normal distribution: those of Student's t.
_SPREAD_DEGREES_OF_FREEDOM = 8
SAMPLING_DEGREES_OF_FREEDOM = 40
_CALIBRATION_QUANTILES = np.array([0.5, 0.85, 0.95])
_MIN_CALIBRATED_PROVIDERS = 30


class PeerComparison(NamedTuple):
    """For each estimate: its evidence, and the median and standard deviation of its peers.

    The median is NaN where there are too few peers.
    """

    evidence: np.ndarray
    medians: np.ndarray
    spreads: np.ndarray


def compute_tail_evidence(z_scores: np.ndarray, degrees: np.ndarray | float) -> np.ndarray:
    """Return the evidence in the upper tail of Student's t distribution; 0 at or below its mean."""
    evidence = np.zeros(len(z_scores))
    is_positive = z_scores > 0
    tails = special.stdtr(
        np.broadcast_to(degrees, len(z_scores))[is_positive], -z_scores[is_positive]
    )
    evidence[is_positive] = -np.log(np.maximum(tails, 1e-300))
    return evidence


def compare_with_peers(
    cells: np.ndarray,
    estimates: np.ndarray,
    variances: np.ndarray,
    zero_counts: np.ndarray | None = None,
) -> PeerComparison:
    """Test each estimate against the median of its cell, such as one code in one peer group.

    Parameters
    ----------
    cells, estimates, variances
        Each provider's cell, its estimate on the logarithmic scale, and the sampling variance.
    zero_counts
        For each cell, the number of further peers whose estimate is 0. If it is given, the
        estimates are shares on the arcsine scale, where the spread grows with the median.
    """
    cell_count = int(cells.max(initial=-1)) + 1
    all_cells = np.concatenate([cells, np.arange(cell_count)])
    all_estimates = np.concatenate([estimates, np.zeros(cell_count)])
    weights = np.concatenate(
        [np.ones(len(cells)), np.zeros(cell_count) if zero_counts is None else zero_counts]
    )
    peer_counts = np.bincount(all_cells, weights)
    medians = compute_group_quantiles(all_cells, all_estimates, cell_count, 0.5, weights)
    deviations = np.abs(all_estimates - medians[all_cells])
    mads = compute_group_quantiles(all_cells, deviations, cell_count, 0.5, weights)
    noise = compute_group_quantiles(cells, variances, cell_count)
    observed = np.nan_to_num((_MAD_TO_DEVIATION * mads) ** 2 - noise)

    units = np.ones(cell_count) if zero_counts is None else np.sin(2 * medians).clip(0.3) / 4
    is_informative = (peer_counts >= MIN_GROUP_SIZE) & (medians != 0)
    relative_variances = (observed / units**2)[is_informative]
    prior = np.median(relative_variances) if len(relative_variances) else 0.25
    prior_variances = max(prior, _MIN_RELATIVE_SPREAD**2) * units**2
    if zero_counts is not None:
        # A code that only a large minority bills has a median absolute deviation of 0.
        upper_estimates = compute_group_quantiles(
            all_cells, all_estimates, cell_count, _MINORITY_QUANTILE, weights
        )
        upper_variances = ((upper_estimates - medians) / special.ndtri(_MINORITY_QUANTILE)) ** 2
        has_minority = (mads == 0) & (upper_variances > _MIN_MINORITY_VARIANCE_RATIO * noise)
        has_minority &= peer_counts * (1 - _MINORITY_QUANTILE) >= _MIN_MINORITY_PEERS
        observed = np.where(has_minority, upper_variances - noise, observed)
    between = (peer_counts * observed.clip(0) + _PRIOR_PEER_COUNT * prior_variances) / (
        peer_counts + _PRIOR_PEER_COUNT
    )
    median_variances = np.pi / 2 * (between + noise) / peer_counts.clip(1)
    totals = variances + (between + median_variances)[cells]
    # Satterthwaite's approximation: the tails are heavy as far as the spread dominates.
    degrees = _SPREAD_DEGREES_OF_FREEDOM * (totals / between[cells]) ** 2
    medians[peer_counts < MIN_GROUP_SIZE] = np.nan
    z_scores = (estimates - medians[cells]) / np.sqrt(totals)
    evidence = compute_tail_evidence(z_scores, degrees.clip(max=SAMPLING_DEGREES_OF_FREEDOM))
    return PeerComparison(evidence, medians[cells], np.sqrt((between + median_variances)[cells]))


def calibrate_evidence(
    providers: np.ndarray, evidence: np.ndarray, provider_weights: np.ndarray
) -> np.ndarray:
    """Correct each test for its provider's number of tests, and for the variation of the others.

    Each provider's strongest corrected evidence is exponential with mean 1 if the model holds.
    Where its quantiles over all providers are larger than that, all evidence is reduced to match.
    """
    test_counts = np.bincount(providers, minlength=len(provider_weights))
    # Šidák's correction.
    p_values = -np.expm1(test_counts[providers] * np.log1p(-np.exp(-evidence.clip(1e-9))))
    corrected = -np.log(p_values.clip(1e-300))
    maxima = np.zeros(len(provider_weights))
    np.maximum.at(maxima, providers, corrected)
    is_tested = test_counts > 0
    if is_tested.sum() < _MIN_CALIBRATED_PROVIDERS:
        return corrected
    observed = np.quantile(
        maxima[is_tested],
        _CALIBRATION_QUANTILES,
        weights=provider_weights[is_tested],
        method="inverted_cdf",
    )
    expected = -np.log1p(-_CALIBRATION_QUANTILES)
    # The lesser slope is taken: schemes can steepen the upper one, and many zeros the lower one.
    slope = max((np.diff(observed) / np.diff(expected)).min(), 1)
    return np.minimum(corrected, expected[1] + (corrected - observed[1]) / slope).clip(0)
