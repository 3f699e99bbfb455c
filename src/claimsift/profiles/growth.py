"""Tests of a provider's volume over time: growth against its past, and a new provider's size."""

from functools import partial
from typing import Any

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.profiles._kernels import find_elevated_windows
from claimsift.profiles.deviations import (
    PROFILE_FAMILY,
    Deviation,
    EvidenceSet,
    name_window,
    round_amount,
    to_optional_floats,
)
from claimsift.profiles.grouping import sum_by_cell
from claimsift.profiles.lines import ProfileLines
from claimsift.profiles.peer_groups import MIN_GROUP_SIZE, PeerGroups
from claimsift.profiles.results import Timeline
from claimsift.profiles.statistics import (
    calibrate_evidence,
    compare_with_peers,
    compute_tail_evidence,
)

# A provider is new if it is absent from this many first periods; growth needs as long a past.
_MIN_PAST_PERIODS = 2
# The standard deviation of an honest practice's logarithmic growth, and its tails.
_GROWTH_DEVIATION = 0.1
_GROWTH_DEGREES_OF_FREEDOM = 12
_MIN_RATIO = 1.5
_MIN_NEW_FRACTION = 0.05


def run_growth_tests(lines: ProfileLines, groups: PeerGroups) -> list[EvidenceSet]:
    tested = np.flatnonzero(groups.is_eligible)
    if len(lines.months) <= _MIN_PAST_PERIODS or not len(tested):
        return []
    volumes = _MonthlyVolumes(lines, groups)
    return [volumes.test_growth(tested), volumes.test_new_providers(tested)]


class _MonthlyVolumes:
    """A provider is active from the month of its first visit to that of its last."""

    def __init__(self, lines: ProfileLines, groups: PeerGroups) -> None:
        self.lines, self.groups, self.visits = lines, groups, lines.monthly_visit_counts
        self.first_periods = (self.visits > 0).argmax(axis=1)
        self.stop_periods = len(lines.months) - (self.visits[:, ::-1] > 0).argmax(axis=1)
        self.amounts = self.visits
        if lines.schema.paid_amount:
            shape = self.visits.shape
            self.amounts = sum_by_cell(lines.providers.indices, lines.periods, shape, lines.paid)
        self.monthly_rates = self.amounts.sum(axis=1) / (self.stop_periods - self.first_periods)

    def test_growth(self, tested: np.ndarray) -> EvidenceSet:
        """Test each provider's visits in its most elevated months, net of the season."""
        lines, periods = self.lines, np.arange(len(self.lines.months))
        # A new provider's first month is partial.
        starts = self.first_periods[tested] + (self.first_periods[tested] > 0)
        is_counted = (periods >= starts[:, None]) & (periods < self.stop_periods[tested, None])
        visits = self.visits[tested] * is_counted
        # Each provider has the same weight in the season, so that a few large ones cannot set it.
        means = visits.sum(axis=1, keepdims=True) / is_counted.sum(axis=1, keepdims=True).clip(1)
        season = ((visits / means.clip(1e-9)).sum(axis=0) + 1) / (is_counted.sum(axis=0) + 1)
        exposures = season * is_counted
        rates = (visits.sum(axis=1) + 1) / exposures.sum(axis=1).clip(1e-9)
        windows = find_elevated_windows(visits / np.sqrt(rates)[:, None], exposures)
        is_inside = (periods >= windows[:, :1]) & (periods < windows[:, 1:])
        (count, exposure), (other_count, other_exposure) = (
            ((visits * mask).sum(axis=1) + 1, (exposures * mask).sum(axis=1) + 1 / rates)
            for mask in (is_inside, ~is_inside)
        )
        # One member's visits come in courses, which inflates the variance of the counts.
        dispersions = np.sqrt(lines.visit_counts[tested] / lines.member_counts[tested])
        variances = dispersions * (1 / count + 1 / other_count) + _GROWTH_DEVIATION**2
        z_scores = np.log(count / exposure * other_exposure / other_count) / np.sqrt(variances)
        z_scores[windows[:, 0] < starts + _MIN_PAST_PERIODS] = 0
        evidence = compute_tail_evidence(z_scores, _GROWTH_DEGREES_OF_FREEDOM)
        evidence = calibrate_evidence(tested, evidence, np.sqrt(lines.visit_counts))
        describe = partial(self._describe_growth, tested, windows)
        return EvidenceSet("growth", tested, evidence, describe)

    def test_new_providers(self, tested: np.ndarray) -> EvidenceSet:
        """Test the chance of being both new and so large, for a month, among the peers."""
        comparison = compare_with_peers(
            self.groups.indices[tested],
            np.log(self.monthly_rates[tested].clip(1e-9)),
            1 / self.lines.member_counts[tested],
        )
        is_new = self.first_periods[tested] >= _MIN_PAST_PERIODS
        evidence = comparison.evidence - np.log(max(is_new.mean(), _MIN_NEW_FRACTION))
        evidence *= is_new & (comparison.evidence > 0)
        return EvidenceSet("growth", tested, evidence, partial(self._describe_new_provider, tested))

    def _describe_growth(
        self, tested: np.ndarray, windows: np.ndarray, test_index: int
    ) -> Deviation | None:
        provider, window = tested[test_index], slice(*windows[test_index])
        value = self.visits[provider, window].mean()
        earlier_value = self.visits[provider, self.first_periods[provider] : window.start].mean()
        if value < _MIN_RATIO * earlier_value:
            return None
        values = {"value": float(value), "other_value": float(earlier_value)}
        return self._build_deviation(
            "visit_growth", provider, window, values, earlier_value / value, self.visits
        )

    def _describe_new_provider(self, tested: np.ndarray, test_index: int) -> Deviation | None:
        provider = tested[test_index]
        value, peer_rates = (
            self.monthly_rates[provider],
            self.monthly_rates[self.groups.get_peers(provider)],
        )
        if len(peer_rates) < MIN_GROUP_SIZE - 1 or value <= max(
            _MIN_RATIO * np.median(peer_rates), 0
        ):
            return None
        values = {
            "value": float(value),
            "amount_column": self.lines.schema.paid_amount,
            "peer_group": self.groups.get_name(provider),
            "peer_median": float(np.median(peer_rates)),
            "peer_count": len(peer_rates),
        }
        window = slice(self.first_periods[provider], self.stop_periods[provider])
        return self._build_deviation(
            "new_provider", provider, window, values, np.median(peer_rates) / value, self.amounts
        )

    def _build_deviation(
        self,
        code: str,
        provider: int,
        window: slice,
        values: dict[str, Any],
        expected_fraction: float,
        volumes: np.ndarray,
    ) -> Deviation:
        lines, peers = self.lines, self.groups.get_peers(provider)
        is_inside = np.zeros(len(lines.months), bool)
        is_inside[window] = True
        rows = lines.get_provider_rows(provider)
        rows = rows[is_inside[lines.periods[rows]]]
        excess_amount = round_amount(lines, lines.paid[rows].sum() * (1 - expected_fraction))
        values |= name_window(lines, is_inside) | {"excess_amount": excess_amount}
        peer_values = np.median(volumes[peers], axis=0) if len(peers) else is_inside * np.nan
        timeline = Timeline(
            lines.months.astype(str).tolist(),
            to_optional_floats(volumes[provider]),
            to_optional_floats(peer_values),
            is_inside.tolist(),
        )
        reason = Reason(code, PROFILE_FAMILY, [lines.provider_column], values)
        return Deviation(reason, rows, excess_amount, timeline, is_specific=False)
