"""Tests of a provider's busiest days, against its other days and against its peers'."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.parsing.dates import format_day
from claimsift.profiles.deviations import (
    PROFILE_FAMILY,
    Deviation,
    EvidenceSet,
    round_amount,
    to_optional_floats,
)
from claimsift.profiles.grouping import (
    compute_group_quantiles,
    factorize_keys,
    find_group_maxima,
)
from claimsift.profiles.lines import ProfileLines
from claimsift.profiles.peer_groups import MIN_GROUP_SIZE, PeerGroups
from claimsift.profiles.results import Timeline
from claimsift.profiles.statistics import calibrate_evidence, compare_with_peers

_MIN_BUSY_DAY_VISITS = 8
_MIN_BUSY_DAY_RATIO = 2
# No one person works longer. This evidence is added if the peers' busiest days are half as long.
_MAX_DAILY_HOURS = 16
_IMPOSSIBLE_DAY_EVIDENCE = 8.0


def run_busy_day_tests(
    lines: ProfileLines, groups: PeerGroups, procedure_minutes: Mapping[str, float]
) -> list[EvidenceSet]:
    """Test each provider's busiest day by visits and, given `procedure_minutes`, by hours."""
    is_visit_start = np.zeros(len(lines), bool)
    is_visit_start[lines.visit_rows] = True
    results = _DailyLoads("busy_day_visits", lines, groups, is_visit_start).run_tests()
    if procedure_minutes:
        minutes = [procedure_minutes.get(code.upper(), 0) for code in lines.procedures.texts]
        line_minutes = np.append(minutes, 0)[lines.procedures.indices]
        hours = line_minutes * np.nan_to_num(lines.units, nan=1) / 60
        results += _DailyLoads("busy_day_hours", lines, groups, hours.clip(0)).run_tests()
    return results


class _DailyLoads:
    """The sum of the `loads` of the lines of each provider and day, where that is positive."""

    def __init__(
        self, name: str, lines: ProfileLines, groups: PeerGroups, loads: np.ndarray
    ) -> None:
        self.name, self.lines, self.groups = name, lines, groups
        rows = np.flatnonzero(loads)
        first_day, day_count = lines.days.min(), np.ptp(lines.days) + 1
        keys, inverse = factorize_keys(
            lines.providers.indices[rows] * day_count + (lines.days[rows] - first_day)
        )
        self.providers, self.days = keys // day_count, keys % day_count + first_day
        self.loads = np.bincount(inverse, loads[rows], len(keys))
        busiest = find_group_maxima(self.providers, self.loads)
        self.maxima = np.zeros(lines.provider_count)
        self.maxima[self.providers[busiest]] = self.loads[busiest]
        self.tested = np.flatnonzero(groups.is_eligible & (self.maxima > 0))

    def run_tests(self) -> list[EvidenceSet]:
        """Test the busiest day against the provider's other busy days, and against its peers'."""
        lines, tested = self.lines, self.tested
        if not len(tested):
            return []
        upper_quartiles = compute_group_quantiles(
            self.providers, self.loads, lines.provider_count, 0.75
        )
        # The square root makes the variance of a count independent of its mean.
        maxima, quartiles = self.maxima[tested], upper_quartiles[tested]
        bursts = (np.sqrt(maxima) - np.sqrt(quartiles)) / np.sqrt(1 + quartiles / 20)
        cells = self.groups.indices[tested]
        cells = np.where(self.groups.sizes[cells] >= MIN_GROUP_SIZE, cells + 1, 0)
        burst_evidence = compare_with_peers(cells, bursts, np.full(len(tested), 0.2**2)).evidence
        level_evidence = compare_with_peers(
            self.groups.indices[tested], np.log(maxima), 0.25 / maxima
        ).evidence
        weights = np.sqrt(lines.visit_counts)
        burst_evidence, level_evidence = (
            calibrate_evidence(tested, evidence, weights)
            for evidence in (burst_evidence, level_evidence)
        )
        if self.name == "busy_day_hours":
            peer_maxima = compute_group_quantiles(cells, maxima, cells.max() + 1)[cells]
            is_impossible = maxima > np.maximum(_MAX_DAILY_HOURS, 2 * peer_maxima)
            level_evidence += _IMPOSSIBLE_DAY_EVIDENCE * is_impossible
        return [
            EvidenceSet("busy_days", tested, burst_evidence, partial(self._describe_test, True)),
            EvidenceSet("busy_days", tested, level_evidence, partial(self._describe_test, False)),
        ]

    def _describe_test(self, is_burst: bool, test_index: int) -> Deviation | None:
        lines, provider = self.lines, self.tested[test_index]
        day_range = slice(*np.searchsorted(self.providers, [provider, provider + 1]))
        days, loads, maximum = self.days[day_range], self.loads[day_range], self.maxima[provider]
        peer_maxima = self.maxima[self.groups.get_peers(provider)]
        peer_maxima = peer_maxima[peer_maxima > 0]
        peer_median = (
            float(np.median(peer_maxima)) if len(peer_maxima) >= MIN_GROUP_SIZE - 1 else None
        )
        median = float(np.median(loads))
        baseline = median if is_burst or peer_median is None else peer_median
        if maximum < max(_MIN_BUSY_DAY_RATIO * baseline, _MIN_BUSY_DAY_VISITS):
            return None
        is_busy = loads >= (maximum + baseline) / 2
        rows = lines.get_provider_rows(provider)
        rows = rows[np.isin(lines.days[rows], days[is_busy])]
        excess_amount = lines.paid[rows].sum() * (1 - baseline / loads[is_busy].mean())
        values = {
            "value": float(maximum),
            "day": format_day(days[loads.argmax()]),
            "day_count": int(is_busy.sum()),
            "least_value": float(loads[is_busy].min()),
            "median_value": median,
            "peer_group": self.groups.get_name(provider),
            "peer_median": peer_median,
            "peer_count": len(peer_maxima),
        }
        peer_values = [peer_median] * len(days)
        timeline = Timeline(
            [*map(format_day, days)], to_optional_floats(loads), peer_values, is_busy.tolist()
        )
        reason = Reason(self.name, PROFILE_FAMILY, [lines.provider_column], values)
        return Deviation(reason, rows, round_amount(lines, excess_amount), timeline)
