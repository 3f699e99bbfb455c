"""Clusters of confirmed cases whose common values distinguish them from normal records.

A record within a cluster is flagged regardless of the budget, and never counts as an inlier. So a
cluster must pass four tests: its cases are too similar for chance; the verdicts within it agree;
few normal records are near its boundary; and it was rare, is in a burst, or its cases are typical
of it. `Detector.status` lists these clusters as `rings`.
"""

import math
from typing import NamedTuple

import numpy as np

from claimsift.feedback.feature_encoder import EncodedFeatures
from claimsift.runtime.jit import jit_kernel

_MIN_CASES = 4
_MAX_FAILED_FITS = 12
_MIN_AGREEMENT = 0.75
_MAX_SUBSAMPLE_ROWS = 512
# The minimum of a cluster's standard deviation in a feature, as a z-score.
_MIN_STD = 0.2
# A feature this many of the cluster's standard deviations away is as distant as a different code.
_SATURATION_STDS = 7.0
# Distances range from 0 to 1. Cases are within the core, and few records in the margin around it.
# Any record within a cluster agrees with it in over half of the weight.
_CORE_RADIUS, _MARGIN_WIDTH, _MAX_RADIUS = 0.09, 0.05, 0.49
# Coverage is the fraction of the older half of the background that is within a cluster. These are
# the limits for a cluster to count as new, for all clusters that pass no further test, and for any.
_MAX_NEW_COVERAGE, _MAX_UNTESTED_COVERAGE, _MAX_COVERAGE = 0.0015, 0.005, 1 / 3
# In a burst, a cluster has this fraction of the latest rows, and this multiple of its earlier one.
_MIN_BURST_FRACTION, _MIN_BURST_GROWTH, _BURST_ROWS = 0.06, 3, 100
# Cases are typical of a cluster if their median prior is at most this quantile of its records'.
_MAX_TYPICAL_QUANTILE = 0.8


class ClusterPrototype(NamedTuple):
    """The values that a cluster's cases have in common.

    Attributes
    ----------
    center, inverse_widths : arrays of shape (n_features,)
        The cases' median z-scores, and 1 / the difference at which a feature's distance reaches 1.
    codes : uint64 array of shape (n_categorical_columns,)
    weights : array of shape (n_features + n_categorical_columns,)
        Each column's fraction of the distance; they sum to 1.
    """

    center: np.ndarray
    inverse_widths: np.ndarray
    codes: np.ndarray
    weights: np.ndarray

    def compute_column_distances(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return each record's unweighted distance in each column, from 0 to 1."""
        differences = (encoded.z_scores - self.center) * self.inverse_widths
        return np.hstack([np.fmin(differences**2, 1), encoded.codes != self.codes])

    def compute_distances(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return the weighted mean of each record's column distances."""
        distances = np.empty(len(encoded.z_scores))
        _fill_distances(encoded.z_scores, encoded.codes, *self, distances)
        return distances


class ConfirmedCluster(NamedTuple):
    """The records within `radius` of `prototype`, which include `case_count` confirmed cases."""

    prototype: ClusterPrototype
    radius: float
    case_count: int
    # Only a new or bursting cluster is dropped from the sample of recent records. An established
    # one stays in it, so that each refit tests its true coverage.
    is_new: bool = False

    def match_rows(self, encoded: EncodedFeatures) -> np.ndarray:
        return self.prototype.compute_distances(encoded) <= self.radius


def find_confirmed_clusters(
    confirmed: EncodedFeatures,
    cleared: EncodedFeatures,
    background: EncodedFeatures,
    value_token_count: int,
) -> list[ConfirmedCluster]:
    """Return the clusters of `confirmed` cases that pass all tests.

    `background` is a sample of the stream, oldest first, which may contain records of a cluster.
    Only the first `value_token_count` tokens can seed a cluster.
    """
    clusters: list[ConfirmedCluster] = []
    tokens, background_size = confirmed.tokens[:, :value_token_count], len(background.tokens)
    if len(tokens) < _MIN_CASES or background_size == 0:
        return clusters
    stride = math.ceil(background_size / _MAX_SUBSAMPLE_ROWS)
    subsample = background.take(np.arange(0, background_size, stride))
    is_unassigned, failure_count = np.ones(len(tokens), bool), 0
    remaining_coverage = _MAX_UNTESTED_COVERAGE
    for token in _select_seed_tokens(tokens, subsample.tokens[:, :value_token_count]):
        is_seed = is_unassigned & (tokens == token).any(axis=1)
        if is_seed.sum() < _MIN_CASES - 1:
            continue
        if cluster := _fit_cluster(is_seed, confirmed, cleared, background, subsample):
            is_case, is_covered = cluster.match_rows(confirmed), cluster.match_rows(background)
            is_unassigned &= ~is_case
            coverage = float(_get_older_half(is_covered).mean())
            is_small = coverage <= _MAX_COVERAGE
            if coverage <= _MAX_NEW_COVERAGE or (is_small and _is_burst(is_covered)):
                clusters.append(cluster._replace(is_new=True))
            elif coverage <= remaining_coverage:
                remaining_coverage -= coverage
                clusters.append(cluster)
            elif is_small and _are_cases_typical(
                confirmed.prior_logits[is_case], background.prior_logits[is_covered]
            ):
                clusters.append(cluster)
        elif (failure_count := failure_count + 1) == _MAX_FAILED_FITS:
            break
    return clusters


def match_clusters(clusters: list[ConfirmedCluster], encoded: EncodedFeatures) -> np.ndarray:
    """Return the index of the first of `clusters` that contains each record, or -1."""
    indices = np.empty(len(encoded.z_scores), np.int64)
    indices.fill(-1)
    for index in reversed(range(len(clusters))):
        indices[clusters[index].match_rows(encoded)] = index
    return indices


def _get_older_half(values: np.ndarray) -> np.ndarray:
    return values[: (len(values) + 1) // 2]


def _is_burst(is_covered: np.ndarray) -> bool:
    earlier_fraction = _get_older_half(_get_older_half(is_covered)).mean()
    min_fraction = max(_MIN_BURST_GROWTH * earlier_fraction, _MIN_BURST_FRACTION)
    return bool(is_covered[-_BURST_ROWS:].mean() >= min_fraction)


def _are_cases_typical(case_priors: np.ndarray, cluster_priors: np.ndarray) -> bool:
    """Cases that were reviewed as a cluster's outliers say little about its other records."""
    return bool(np.mean(cluster_priors < np.median(case_priors)) <= _MAX_TYPICAL_QUANTILE)


def _select_seed_tokens(case_tokens: np.ndarray, background_tokens: np.ndarray) -> np.ndarray:
    """Return the tokens that several cases have, the most overrepresented first."""
    tokens, counts = np.unique(case_tokens, return_counts=True)
    is_frequent = (counts >= _MIN_CASES - 1) & (tokens != 0)
    tokens, counts = tokens[is_frequent], counts[is_frequent]
    sorted_background = np.sort(background_tokens, axis=None)
    background_counts = np.searchsorted(sorted_background, tokens, "right")
    background_counts -= np.searchsorted(sorted_background, tokens)
    lift = counts / len(case_tokens) / ((background_counts + 0.5) / len(background_tokens))
    # The square root ranks a small cluster's rare value above a large cluster's common one.
    order = np.argsort(-np.sqrt(counts) * np.log(lift), kind="stable")
    return tokens[order[lift[order] > 2]][: 4 * _MAX_FAILED_FITS]


def _fit_cluster(
    is_case: np.ndarray,
    confirmed: EncodedFeatures,
    cleared: EncodedFeatures,
    background: EncodedFeatures,
    subsample: EncodedFeatures,
) -> ConfirmedCluster | None:
    """Expand the seed rows `is_case` of `confirmed` to a cluster. Return None if a test fails."""
    for _ in range(2):
        prototype, log_odds = _fit_prototype(confirmed.take(is_case), subsample)
        if prototype is None:
            return None
        case_distances = prototype.compute_distances(confirmed)
        is_case = case_distances <= 2 * _CORE_RADIUS
        if (case_count := int(is_case.sum())) < _MIN_CASES:
            return None
    assert prototype is not None
    if log_odds < 1 + math.log(math.comb(len(is_case), case_count)):
        return None

    # The later half may be full of the cluster, and of variants that its few cases do not show.
    distances = _get_older_half(prototype.compute_distances(background))
    core_fraction = np.mean(distances <= _CORE_RADIUS)
    margin_fraction = np.mean(distances <= _CORE_RADIUS + _MARGIN_WIDTH) - core_fraction
    # Dispersed cases shrink all distances, which fills the margin even if no inlier is near them.
    min_separation = max(_CORE_RADIUS, 2 * case_distances[is_case].max())
    is_separated = np.quantile(distances, _MAX_NEW_COVERAGE) > min_separation
    if margin_fraction > 0.01 + 0.1 * core_fraction and not is_separated:
        return None
    # The radius stops short of the inliers. Any within it would be dropped from the next sample,
    # and it would grow with each refit.
    inlier_distance = np.quantile(distances, min(1.1 * core_fraction + 0.002, 1), method="higher")
    radius = float(np.clip(0.85 * inlier_distance, _CORE_RADIUS, _MAX_RADIUS))
    confirmed_count = np.sum(case_distances <= radius)
    cleared_count = np.sum(prototype.compute_distances(cleared) <= radius)
    if confirmed_count < _MIN_AGREEMENT * (confirmed_count + cleared_count):
        return None
    return ConfirmedCluster(prototype, radius, int(confirmed_count))


def _fit_prototype(
    cases: EncodedFeatures, background: EncodedFeatures
) -> tuple[ClusterPrototype | None, float]:
    """Return a prototype of the columns in which `cases` agree beyond chance, and its log odds."""
    case_count, z_scores = len(cases.z_scores), np.sort(cases.z_scores, axis=0)
    center = (z_scores[case_count // 2] + z_scores[(case_count - 1) // 2]) / 2
    # The farthest fifth is trimmed, so that one outlying case cannot widen the cluster.
    squared_errors = np.sort((z_scores - center) ** 2, axis=0)[: case_count - case_count // 5]
    std = np.sqrt(3 * squared_errors.mean(axis=0) + _MIN_STD**2)
    # A few cases may be close by chance, and more so the farther they are in the tail.
    std = np.hypot(std, np.maximum(np.abs(center) - 2.5, 0) / case_count)
    squared_distances = np.fmin(((background.z_scores - center) / std) ** 2, 50)
    similarity = np.exp(-0.5 * squared_distances).mean(axis=0)
    similarity[np.isnan(std)] = 1  # The feature is missing in the cases.
    # A majority code is the median of the sorted hashes.
    codes = np.sort(cases.codes, axis=0)[case_count // 2]
    code_counts = np.sum((cases.codes == codes) & (codes != 0), axis=0)
    code_counts = np.where(code_counts >= _MIN_AGREEMENT * case_count, code_counts, 1)
    # The similarity of the cases themselves to their center is only about 0.7.
    match_rates = np.concatenate([similarity / 0.7, np.mean(background.codes == codes, axis=0)])
    match_rates = np.minimum(match_rates + 1 / len(background.z_scores), 1)
    match_counts = np.concatenate([np.full(len(center), case_count), code_counts]) - 1
    # A multiple-testing penalty: with more columns, more of them agree by chance.
    penalty = np.log(len(match_rates)) / 1.5
    column_log_odds = np.maximum(-match_counts * np.log(match_rates) - 1 - penalty, 0)
    if not (log_odds := float(column_log_odds.sum())):
        return None, log_odds
    inverse_widths = 1 / (_SATURATION_STDS * std)
    return ClusterPrototype(center, inverse_widths, codes, column_log_odds / log_odds), log_odds


@jit_kernel
def _fill_distances(
    z_scores: np.ndarray,
    codes: np.ndarray,
    center: np.ndarray,
    inverse_widths: np.ndarray,
    prototype_codes: np.ndarray,
    weights: np.ndarray,
    distances: np.ndarray,
) -> None:
    for row in range(len(z_scores)):
        total = 0.0
        for column in range(len(center)):
            difference = (z_scores[row, column] - center[column]) * inverse_widths[column]
            square = difference * difference
            total += weights[column] * (square if square < 1 else 1.0)
        for column in range(len(prototype_codes)):
            total += weights[len(center) + column] * (codes[row, column] != prototype_codes[column])
        distances[row] = total
