"""Memory against stream length, on simulated claims that arrive at a constant daily rate.

Resident memory includes the simulator, whose members are all generated before the first claim.
"""

import argparse
import resource
import sys
from typing import Any

import numpy as np

from claimsift import Detector
from claimsift.evaluation.simulator.stream import ClaimStream

CLAIMS_PER_DAY = 1370  # 1M claims span two years, so the year-long windows are full by then


def count_array_bytes(state: Any) -> int:
    if isinstance(state, dict):
        return count_array_bytes(list(state.values()))
    if isinstance(state, list | tuple):
        return sum(map(count_array_bytes, state))
    return state.nbytes if isinstance(state, np.ndarray) else 0


def get_peak_resident_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claims", type=int, default=10_000_000)
    claim_count = parser.parse_args().claims
    checkpoints = [claim_count // 10, claim_count // 5, claim_count // 2, claim_count]
    print("| Claims | Last day | Detector's arrays, MB | Peak resident, MB |\n|---|---|---|---|")
    detector, processed_count = Detector(), 0
    for claims, _ in ClaimStream(claim_count, claims_per_day=CLAIMS_PER_DAY):
        (detector.process if processed_count else detector.fit)(claims)
        processed_count += len(claims)
        if processed_count >= checkpoints[0]:
            checkpoints = [checkpoint for checkpoint in checkpoints if checkpoint > processed_count]
            array_mb, peak = (
                count_array_bytes(detector.to_state()) / 1e6,
                get_peak_resident_bytes() / 1e6,
            )
            last_date = claims["StartDate"][-1]
            print(
                f"| {processed_count:,} | {last_date} | {array_mb:.0f} | {peak:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
