import numpy as np
import pytest

from claimsift.scoring.aggregation import SignalAggregator
from claimsift.signals.base import SignalSpec
from claimsift.signals.registry import load_families
from claimsift.signals.tail_calibration import TailCalibrator


def make_aggregator(specs):
    return SignalAggregator.from_specs(specs, list(load_families().values()))


def test_total_is_the_log_of_the_weighted_sum_of_rarities():
    specs = [SignalSpec("burst", 3), SignalSpec("burst", 1), SignalSpec("duplicate", 1)]
    aggregator, family_names = make_aggregator(specs), list(load_families())
    statistics = np.random.default_rng(0).exponential(size=(500, 3)).astype(np.float32)
    calibrator = TailCalibrator.fit(statistics, specs)
    rarities = calibrator.compute_rarities(statistics)
    totals, family_scores = aggregator.aggregate_signals(statistics, calibrator)
    family_indices = [family_names.index(spec.family) for spec in specs]
    weights = aggregator.family_weights[family_indices] * [0.75, 0.25, 1]
    assert totals == pytest.approx(np.log(rarities @ weights), abs=1e-5)
    duplicate_scores = family_scores[:, family_names.index("duplicate")]
    assert duplicate_scores == pytest.approx(np.log(rarities[:, 2]), abs=1 / 16)


def test_reasons_are_the_largest_eligible_terms_with_one_per_topic():
    families = ["duplicate", "repeat", "circle", "circle", "dates", "rare code", "missing"]
    topics = ["duplicate", "duplicate", *families[2:]]
    specs = [SignalSpec(family) for family in families]
    aggregator = make_aggregator(specs)
    sample = np.random.default_rng(0).exponential(size=(3000, 7)).astype(np.float32)
    calibrator, statistics = TailCalibrator.fit(sample, specs), 3 * sample[:300]
    statistics[0] = np.nan
    rarities, expected = calibrator.compute_rarities(statistics), []
    family_weights = aggregator.family_weights[aggregator.family_indices]
    for row, terms in enumerate((rarities - 1) * aggregator.signal_weights * family_weights):
        is_eligible = (terms >= 0.02 * terms.max()) & (rarities[row] >= 30) | (terms == terms.max())
        signal_by_topic = {}
        for signal in np.argsort(-terms):
            if is_eligible[signal] and terms[signal] > 0:
                signal_by_topic.setdefault(topics[signal], signal)
        expected += [[row, signal] for signal in list(signal_by_topic.values())[:3]]
    first_signals = np.full(len(statistics), -1)
    assert aggregator.select_reasons(statistics, calibrator, first_signals).T.tolist() == expected
    assert set(np.bincount([row for row, _ in expected])) == {0, 1, 2, 3}
