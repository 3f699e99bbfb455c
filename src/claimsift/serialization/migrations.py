"""The chain of migrations that brings a stored model state to the current format."""

from collections.abc import Callable

from claimsift.serialization.format_1 import dbscan, detector, forest, ftrl, kbls
from claimsift.serialization.state import State

# For each released format version, the function for each model kind that gives the next version.
MIGRATIONS: dict[int, dict[str, Callable[[State], State]]] = {
    1: {
        "AdaptiveIsolationForest": forest.migrate_estimator,
        "DensityScreen": dbscan.migrate_estimator,
        "Detector": detector.migrate_detector,
        "FTRLFMClassifier": ftrl.migrate_estimator,
        "KBLSClassifier": kbls.migrate_estimator,
        "ProgressiveKBLSClassifier": kbls.migrate_estimator,
    },
}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate_state(state: State, kind: str, version: int) -> State:
    """Convert the `state` of a model of this `kind` from format `version` to `FORMAT_VERSION`."""
    for from_version in range(version, FORMAT_VERSION):
        state = MIGRATIONS[from_version][kind](state)
    return state
