"""The tests of one measure, and the statement of each deviation in figures that can be checked."""

from functools import partial

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.profiles.deviations import (
    PROFILE_FAMILY,
    Deviation,
    EvidenceSet,
    name_window,
    round_amount,
    to_optional_floats,
)
from claimsift.profiles.lines import ProfileLines
from claimsift.profiles.measure_series import MeasureSeries
from claimsift.profiles.measures import Measure, Scale
from claimsift.profiles.peer_groups import MIN_GROUP_SIZE, PeerGroups
from claimsift.profiles.results import Timeline
from claimsift.profiles.statistics import calibrate_evidence

# A deviation matters if it is this many times its baseline, and rests on this many members.
_MIN_SHARE_RATIO = 1.3
_MIN_MEAN_RATIO = 1.08
_MIN_SHARE_DIFFERENCE = 0.03
_MIN_MEMBERS = 8


def run_measure_tests(
    measure: Measure, lines: ProfileLines, groups: PeerGroups, max_p_value: float
) -> list[EvidenceSet]:
    """Test `measure`. Only the tests with a p-value up to `max_p_value` can be described."""
    series = MeasureSeries(measure, lines, groups)
    evidence_sets, is_significant = [], np.zeros(len(series.items), bool)
    for tested, windows, raw_evidence in series.run_tests():
        providers = series.providers[tested]
        evidence = calibrate_evidence(providers, raw_evidence, np.sqrt(lines.visit_counts))
        is_significant[tested[evidence >= -np.log(max_p_value)]] = True
        describe = partial(_describe_test, series, tested, windows)
        evidence_sets.append(EvidenceSet(measure.topic, providers, evidence, describe))
    series.retain_observations(np.flatnonzero(is_significant))
    return evidence_sets


def _describe_test(
    series: MeasureSeries, tested: np.ndarray, windows: np.ndarray, test_index: int
) -> Deviation | None:
    measure, lines, index = series.measure, series.lines, tested[test_index]
    provider, (start, stop) = series.providers[index], windows[test_index]
    is_inside = np.zeros(len(lines.months), bool)
    is_inside[start:stop] = True
    (totals,), (counts,) = series.get_monthly_sums(np.array([index]))
    peer_totals, peer_counts = _get_peer_sums(series, index)
    value = totals[is_inside].sum() / counts[is_inside].sum()
    other_value = None if is_inside.all() else totals[~is_inside].sum() / counts[~is_inside].sum()
    has_window = peer_counts[:, is_inside].any(axis=1)
    peer_values = peer_totals[has_window][:, is_inside].sum(axis=1) / peer_counts[has_window][
        :, is_inside
    ].sum(axis=1)
    peer_median = float(np.median(peer_values)) if len(peer_values) >= MIN_GROUP_SIZE - 1 else None
    baselines = [baseline for baseline in (peer_median, other_value) if baseline is not None]
    if not baselines or not _is_material(measure.scale, value, max(baselines)):
        return None

    observations = _find_observations(series, index, is_inside)
    rows = _select_rows(measure, lines, provider, observations, is_inside)
    if len(np.unique(lines.members.indices[rows])) < _MIN_MEMBERS:
        return None
    excess_fraction = 1 - baselines[0] / value
    if measure.prices is not None:
        excess_fraction = _estimate_price_excess(measure, observations, value - baselines[0])
    excess_amount = round_amount(lines, excess_fraction * lines.paid[rows].sum())
    values = {
        "codes": measure.get_codes(series.items[index]),
        "value": float(value),
        "count": int(counts[is_inside].sum()),
        **name_window(lines, is_inside),
        "other_value": other_value and float(other_value),
        "peer_group": series.groups.get_name(provider),
        "peer_median": peer_median,
        "peer_count": len(peer_values),
        "excess_amount": excess_amount,
    }
    with np.errstate(invalid="ignore"):
        monthly_values = totals / counts
        peer_means = peer_totals.sum(axis=0) / peer_counts.sum(axis=0)
    timeline = Timeline(
        lines.months.astype(str).tolist(),
        to_optional_floats(monthly_values),
        to_optional_floats(peer_means),
        (is_inside & (other_value is not None)).tolist(),
    )
    reason = Reason(measure.name, PROFILE_FAMILY, [lines.provider_column], values)
    is_specific = bool(values["codes"])
    return Deviation(reason, rows, excess_amount, timeline, is_specific)


def _is_material(scale: Scale, value: float, baseline: float) -> bool:
    if scale is Scale.MEAN:
        return value >= _MIN_MEAN_RATIO * baseline
    # The ratio of odds, because a share near 1 cannot grow by much.
    is_multiple = value * (1 - baseline) >= _MIN_SHARE_RATIO * baseline * (1 - value)
    return is_multiple and value - baseline >= _MIN_SHARE_DIFFERENCE


def _get_peer_sums(series: MeasureSeries, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the monthly totals and counts of each peer of the series `index`."""
    item_series = np.arange(*np.searchsorted(series.items, series.items[index] + np.arange(2)))
    is_peer = series.is_valid[item_series] & (series.cells[item_series] == series.cells[index])
    peer_series = item_series[is_peer & (item_series != index)]
    totals, counts = series.get_monthly_sums(peer_series)
    if not series.is_visit_share:
        return totals, counts
    # A peer that never billed the item has no series, and a share of 0.
    peers = series.groups.get_peers(series.providers[index])
    all_totals = np.zeros((len(peers), totals.shape[1]))
    all_totals[np.searchsorted(peers, series.providers[peer_series])] = totals
    return all_totals, series.lines.monthly_visit_counts[peers]


def _find_observations(series: MeasureSeries, index: int, is_inside: np.ndarray) -> np.ndarray:
    provider, rows = series.providers[index], series.measure.rows
    candidates = np.arange(*np.searchsorted(rows, series.lines.provider_starts[provider:][:2]))
    is_selected = (series.indices[candidates] == index) & is_inside[
        series.lines.periods[rows[candidates]]
    ]
    return candidates[is_selected]


def _select_rows(
    measure: Measure,
    lines: ProfileLines,
    provider: int,
    observations: np.ndarray,
    is_inside: np.ndarray,
) -> np.ndarray:
    if measure.covers_all_lines:
        rows = lines.get_provider_rows(provider)
        return rows[is_inside[lines.periods[rows]]]
    if measure.scale is Scale.SHARE and measure.prices is None:
        observations = observations[measure.values[observations] > 0]
    if measure.partner_rows is None:
        return np.unique(measure.rows[observations])
    return np.union1d(measure.rows[observations], measure.partner_rows[observations])


def _estimate_price_excess(
    measure: Measure, observations: np.ndarray, value_excess: float
) -> float:
    """Return the fraction of the price that `value_excess` accounts for, by linear regression."""
    assert measure.prices is not None
    values, prices = measure.values[observations], measure.prices[observations]
    if not np.ptp(values):
        item_mask = measure.items == measure.items[observations[0]]
        values, all_prices = measure.values[item_mask], measure.prices[item_mask]
    else:
        all_prices = prices
    slope = np.cov(values, all_prices)[0, 1] / np.var(values, ddof=1)
    return float(np.clip(slope * value_excess / prices.mean(), 0, 1))
