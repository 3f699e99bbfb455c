import numpy as np
import pytest

from claimsift.signals.base import SignalSpec
from claimsift.signals.tail_calibration import TailCalibrator


def compute_rarities(sample, values, boost=0):
    """Return the rarities of `values` of one signal, calibrated on `sample`."""
    sample, values = (np.array(column, np.float32)[:, None] for column in (sample, values))
    calibrator = TailCalibrator.fit(sample, [SignalSpec("test", boost=boost)])
    return calibrator.compute_rarities(values)[:, 0]


def test_rarity_is_the_inverse_of_the_tail_fraction():
    sample = np.random.default_rng(0).exponential(size=8000)
    values = np.quantile(sample, [0.1, 0.5, 0.9, 0.99, 0.998])
    expected = 1 / (sample >= values[:, None]).mean(axis=1)
    assert compute_rarities(sample, values) == pytest.approx(expected, rel=0.15)


def test_rarity_counts_all_tied_and_missing_statistics():
    sample = [np.nan] * 900 + [1] * 90 + [2] * 10
    assert compute_rarities(sample, [np.nan, 1, 2]) == pytest.approx([1, 10, 100], rel=0.1)


@pytest.mark.parametrize("boost", [0, 1])
def test_rarity_is_monotonic(boost):
    sample = np.random.default_rng(0).poisson(3, 3000)
    assert np.all(np.diff(compute_rarities(sample, np.linspace(-5, 60, 999), boost)) >= 0)
