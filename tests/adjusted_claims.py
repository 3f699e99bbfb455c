"""Claim lines with every kind of adjustment, among few members and providers."""

import numpy as np
import polars as pl

from tests.claim_factory import PRICES, get_date

ROLES = {"ClaimID": "id", "Line": "id", "Start": "time"}
FIELDS = {
    "claim": "ClaimID",
    "line": "Line",
    "member": "Member",
    "provider": "Provider",
    "procedure": "Procedure",
    "frequency_code": "Frequency",
    "original_claim": "Original",
    "status": "Status",
    "paid_amount": "Paid",
}


def make_adjusted_lines(claim_count, seed=0, first_day=0):
    """Return the lines of `claim_count` claims over 100 days, each before its adjustments."""
    rng, rows = np.random.default_rng(seed), []
    for number, day in enumerate(np.sort(rng.integers(100, size=claim_count)).tolist()):
        claim_id = f"C{seed}-{number}"
        claim = {
            "ClaimID": claim_id,
            "Member": f"M{rng.integers(claim_count // 8)}",
            "Provider": f"P{rng.integers(5)}",
            "Start": get_date(first_day + day),
            "Frequency": "1",
            "Original": None,
            "Status": "Paid",
        }
        codes = rng.permutation(list(PRICES))[: rng.integers(1, 4)].tolist()
        lines = [
            claim | {"Line": line, "Procedure": code, "Paid": rng.integers(20, 900) / 4}
            for line, code in enumerate(codes, 1)
        ]
        first = lines[0]
        linked = {"ClaimID": f"{claim_id}A", "Original": claim_id}
        replacement = [line | linked | {"Frequency": "7", "Paid": 15.0} for line in lines]
        adjustments = [
            replacement,
            [replacement[-1] | {"Provider": "P-other", "Start": get_date(first_day + day + 1)}],
            [
                *replacement,
                *(line | {"ClaimID": f"{claim_id}B", "Paid": 9.0} for line in replacement),
            ],
            [first | linked | {"Frequency": "8", "Paid": 0.0}],
            [first | {"ClaimID": f"{claim_id}R", "Paid": -first["Paid"]}],
            [first | linked | {"Paid": -2.5}],
            [first | {"ClaimID": f"{claim_id}D", "Status": "Denied"}],
            [first | {"Paid": 1.0}, *replacement, replacement[0] | {"Paid": 7.0}],
        ]
        index = rng.integers(2 * len(adjustments))
        rows += lines + (adjustments[index] if index < len(adjustments) else [])
    return pl.DataFrame(rows, infer_schema_length=None)
