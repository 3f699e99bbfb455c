"""A measure's monthly series for each provider and item, tested against peers and the past."""

from functools import cached_property

import numpy as np

from claimsift.profiles._kernels import find_elevated_windows, sum_member_residuals
from claimsift.profiles.grouping import build_indicator_matrix, factorize_keys, sum_by_cell
from claimsift.profiles.lines import ProfileLines
from claimsift.profiles.measures import Measure, Scale
from claimsift.profiles.peer_groups import PeerGroups
from claimsift.profiles.statistics import (
    SAMPLING_DEGREES_OF_FREEDOM,
    compare_with_peers,
    compute_tail_evidence,
)

# A mean needs this many observations to be tested or to count as a peer's.
MIN_OBSERVATIONS = 10
_MIN_OCCURRENCES = 5
_MIN_PERIODS = 3
# With this much evidence of a change, a deviation from the peers is stated with its dates.
_MIN_DATED_EVIDENCE = 3
# An honest provider drifts over time by this fraction of the spread between providers.
_DRIFT_FRACTION = 0.25
# The peers' seasonal trend is shrunk towards none by this many observations in each period.
_TREND_PRIOR_COUNT = 50


class MeasureSeries:
    """A series is one item of one eligible provider; a cell is one item in one peer group.

    Attributes
    ----------
    providers, items, cells : ndarray of shape (series_count,)
        Series are sorted by item and provider.
    indices : ndarray
        The series of each of the measure's observations.
    totals, counts : ndarray of shape (series_count,)
        The numerator and denominator of each series over all dates.
    is_valid : ndarray of bool
        Whether a series has enough observations to count.
    """

    def __init__(self, measure: Measure, lines: ProfileLines, groups: PeerGroups) -> None:
        self.measure, self.lines, self.groups = measure, lines, groups
        row_providers = lines.providers.indices[measure.rows]
        keys, self.indices = factorize_keys(measure.items * lines.provider_count + row_providers)
        self.items, self.providers = np.divmod(keys, lines.provider_count)
        self.cells = factorize_keys(self.items * len(groups) + groups.indices[self.providers])[1]
        self.totals = np.bincount(self.indices, measure.values)
        self.is_visit_share = measure.scale is Scale.VISIT_SHARE
        self.counts = (
            lines.visit_counts[self.providers] if self.is_visit_share else np.bincount(self.indices)
        )
        self.is_valid = groups.is_eligible[self.providers] & (self.counts >= MIN_OBSERVATIONS)
        if measure.scale is Scale.MEAN:
            self.is_valid &= self.totals > 0
        is_frequent = (self.totals >= _MIN_OCCURRENCES) | (measure.scale is Scale.MEAN)
        self._is_tested = self.is_valid & is_frequent

    def run_tests(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Return (series, windows, evidence) of the tests against peers, then against the past.

        A window is the start and stop of the periods in which the series was elevated.
        """
        if not len(valid := np.flatnonzero(self.is_valid)):
            return []
        cells, zero_counts = factorize_keys(self.cells[valid])[1], None
        if self.measure.scale is not Scale.MEAN:
            zero_counts = np.zeros(cells.max() + 1)
        if self.is_visit_share:
            group_sizes = self.groups.sizes[self.groups.indices[self.providers[valid]]]
            zero_counts = np.zeros(cells.max() + 1)
            zero_counts[cells] = group_sizes - np.bincount(cells)[cells]
        estimates = self._transform(self.totals[valid], self.counts[valid])
        variances = self._unit_variances[valid] / self.counts[valid]
        comparison = compare_with_peers(cells, estimates, variances, zero_counts)
        is_tested = self._is_tested[valid]
        tested, period_count = valid[is_tested], len(self.lines.months)
        windows, evidence = (
            np.tile([0, period_count], (len(tested), 1)),
            comparison.evidence[is_tested],
        )
        if not self.measure.is_monthly or period_count < _MIN_PERIODS or not len(tested):
            return [(tested, windows, evidence)]
        change_windows, change_evidence = self._test_changes(
            tested, comparison.medians[is_tested], comparison.spreads[is_tested]
        )
        has_changed = change_evidence >= _MIN_DATED_EVIDENCE
        windows[has_changed] = change_windows[has_changed]
        return [(tested, windows, evidence), (tested, change_windows, change_evidence)]

    def retain_observations(self, series: np.ndarray) -> None:
        """Free the observations of all but `series`. The sums of every series stay available."""
        if len(series):
            self.get_monthly_sums(series)
        is_retained = np.zeros(len(self.items), bool)
        is_retained[series] = True
        if self.measure.prices is not None:
            # The price of an excess may be estimated from all the observations of its item.
            is_retained = np.isin(self.items, self.items[series])
        observations = np.flatnonzero(is_retained[self.indices])
        self.measure, self.indices = self.measure.take(observations), self.indices[observations]

    def get_monthly_sums(self, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the totals and counts of `series`, each of shape (len(series), period_count)."""
        rows, totals, counts = self._monthly_sums
        if counts is None:
            return totals[rows[series]], self.lines.monthly_visit_counts[self.providers[series]]
        return totals[rows[series]], counts[rows[series]]

    @cached_property
    def _monthly_sums(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Each series' row in the totals and counts. Cells with no test share the unused row 0."""
        is_needed = np.isin(self.cells, self.cells[self._is_tested]) & self.is_valid
        rows = np.cumsum(is_needed) * is_needed
        shape = int(is_needed.sum()) + 1, len(self.lines.months)
        coordinates = rows[self.indices], self.lines.periods[self.measure.rows]
        totals = sum_by_cell(*coordinates, shape, self.measure.values)
        return rows, totals, None if self.is_visit_share else sum_by_cell(*coordinates, shape)

    def _transform(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Map means to a scale on which their variance does not depend on their size."""
        if self.measure.scale is Scale.MEAN:
            return np.log((totals / counts).clip(1e-9))
        return np.arcsin(np.sqrt((totals / counts).clip(0, 1)))

    @cached_property
    def _unit_variances(self) -> np.ndarray:
        """Each series' variance after `_transform`, times its count.

        One member's visits resemble each other, so residuals are summed by member before squaring.
        """
        lines, means = self.lines, self.totals / self.counts
        visit_counts = lines.relation_visit_counts
        squares, products = sum_member_residuals(
            self.indices,
            lines.relations[self.measure.rows],
            self.measure.values,
            means * (not self.is_visit_share),
            visit_counts,
        )
        if self.is_visit_share:
            squared_counts = lines.sum_by_provider(visit_counts**2, lines.relation_rows)
            squares += means * (means * squared_counts[self.providers] - 2 * products)
        if self.measure.scale is not Scale.MEAN:
            return np.maximum(squares / (self.counts * means * (1 - means)).clip(1e-9), 1) / 4
        variances = squares / (self.counts * means**2).clip(1e-9)
        weights = self.counts * self.is_valid
        pooled = np.bincount(self.cells, variances * weights) / np.bincount(
            self.cells, weights
        ).clip(1)
        return np.maximum(variances, pooled[self.cells]).clip(1e-6)

    def _test_changes(
        self, tested: np.ndarray, medians: np.ndarray, spreads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compare each series' most elevated window with its other periods, net of the season."""
        totals, counts = self.get_monthly_sums(tested)
        means, unit_variances = (
            self.totals[tested] / self.counts[tested],
            self._unit_variances[tested],
        )
        exposures = counts * self._compute_trends(tested, totals, counts)
        expected = exposures * (totals.sum(axis=1) / exposures.sum(axis=1))[:, None]
        is_mean = self.measure.scale is Scale.MEAN
        deviations = np.sqrt(unit_variances * (means**2 if is_mean else 4 * means * (1 - means)))
        windows = find_elevated_windows(
            (totals - expected) / deviations.clip(1e-9)[:, None], counts
        )
        periods = np.arange(counts.shape[1])
        is_inside = (periods >= windows[:, :1]) & (periods < windows[:, 1:])
        (total, count, exposure), (other_total, other_count, other_exposure) = (
            [(matrix * mask).sum(axis=1) for matrix in (totals, counts, exposures)]
            for mask in (is_inside, ~is_inside)
        )
        is_testable = np.minimum(count, other_count) >= MIN_OBSERVATIONS
        count, other_count = count.clip(1), other_count.clip(1)
        # A fall among the peers is no evidence against a provider that stayed level.
        trend = (exposure / count / (other_exposure / other_count).clip(1e-9)).clip(1)
        # The fewer observations the other periods have, the more the peers' median stands in.
        baselines, noise = self._transform(other_total, other_count), unit_variances / other_count
        # A baseline that is far from that median is trusted, as honest outliers are not rare.
        distances = np.nan_to_num(medians - baselines)
        shrinkage = np.isfinite(medians) * noise / (noise + spreads**2 + distances**2)
        # A return from far below the peers to their level is no deviation.
        baselines = np.fmax(baselines + shrinkage * distances, medians - 1.5 * spreads)
        changes = self._transform(total / trend, count) - baselines
        variances = (
            unit_variances / count + (1 - shrinkage) * noise + (_DRIFT_FRACTION * spreads) ** 2
        )
        evidence = compute_tail_evidence(
            changes / np.sqrt(variances) * is_testable, SAMPLING_DEGREES_OF_FREEDOM
        )
        # Overlapping windows are correlated: they count as about one test for each period.
        return windows, (evidence - np.log(len(periods))).clip(0)

    def _compute_trends(
        self, tested: np.ndarray, totals: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Return the ratio of observed to expected totals among each series' peers, by period."""
        expected = counts * (self.totals[tested] / self.counts[tested])[:, None]
        cells = factorize_keys(self.cells[tested])[1]
        membership = build_indicator_matrix(cells)
        peer_totals, peer_expected = ((membership @ m)[cells] - m for m in (totals, expected))
        prior = _TREND_PRIOR_COUNT * (self.totals[tested] / self.counts[tested])[:, None]
        return ((peer_totals + prior) / (peer_expected + prior)).clip(1e-3)
