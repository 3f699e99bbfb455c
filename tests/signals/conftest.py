import copy

import pytest

from claimsift import Detector
from tests.claim_factory import make_claims


@pytest.fixture(scope="session")
def fitted_detector():
    """Shared between tests, which must not modify it."""
    return Detector().fit(make_claims())


@pytest.fixture
def detector(fitted_detector):
    return copy.deepcopy(fitted_detector)


@pytest.fixture
def explain_last(detector):
    """A function that processes claims and returns the last one's reasons, joined; "" if none."""
    return lambda *claims: " | ".join(detector.process(list(claims))["reasons"][-1])
