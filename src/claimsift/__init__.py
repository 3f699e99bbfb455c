"""claimsift finds the claims worth a reviewer's time."""

from claimsift.errors import ClaimsiftError, InputError, ModelFileError, WorkspaceError
from claimsift.runtime import fork_detection

# scikit-learn and Numba take a second that `--help` should not pay.
lazy from claimsift.detector.detector import Detector
lazy from claimsift.detector.result_frame import RecordResult
lazy from claimsift.estimators.dbscan.estimator import DensityScreen
lazy from claimsift.estimators.forest.estimator import AdaptiveIsolationForest
lazy from claimsift.estimators.ftrl.estimator import FTRLFMClassifier
lazy from claimsift.estimators.kbls.estimator import KBLSClassifier
lazy from claimsift.estimators.kbls.progressive_estimator import ProgressiveKBLSClassifier
lazy from claimsift.evaluation.simulator.professional.simulation import simulate_claim_lines
lazy from claimsift.evaluation.simulator.stream import simulate_claims
lazy from claimsift.io.conversion import read_claims
lazy from claimsift.library.workspace import Workspace
lazy from claimsift.records.lookup_join import join_frames
lazy from claimsift.sampling.estimation import estimate_overpayment

__all__ = [
    "AdaptiveIsolationForest",
    "ClaimsiftError",
    "DensityScreen",
    "Detector",
    "FTRLFMClassifier",
    "InputError",
    "KBLSClassifier",
    "ModelFileError",
    "ProgressiveKBLSClassifier",
    "RecordResult",
    "Workspace",
    "WorkspaceError",
    "estimate_overpayment",
    "join_frames",
    "read_claims",
    "simulate_claim_lines",
    "simulate_claims",
]

fork_detection.register_fork_handlers()
