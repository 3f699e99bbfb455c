"""Claims and an eligibility table in which a few service dates have no coverage."""

from datetime import date, timedelta

import numpy as np
import polars as pl


def make_coverage_tables(claim_count):
    """Each member changes plan on 1 July. Every tenth has no coverage in June, and M199 none."""
    rng = np.random.default_rng(0)
    days = np.sort(rng.integers(0, 366, claim_count)).tolist()
    claims = pl.DataFrame(
        {
            "ClaimID": [f"C{n}" for n in range(claim_count)],
            "MemberID": [f"M{n}" for n in rng.integers(0, 200, claim_count)],
            "ServiceDate": [date(2024, 1, 1) + timedelta(day) for day in days],
            "Paid": rng.uniform(50, 150, claim_count).round(2),
        }
    )
    spans = []
    for n in range(199):
        first_end = date(2024, 6, 30) if n % 10 else date(2024, 5, 31)
        spans.append((f"M{n}", "A", date(2024, 1, 1), first_end))
        spans.append((f"M{n}", "B", date(2024, 7, 1), date(2024, 12, 31)))
    names = ["MemberID", "Plan", "coverage_start", "coverage_end"]
    return claims, pl.DataFrame(spans, names, orient="row")
