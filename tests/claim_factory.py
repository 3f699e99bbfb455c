"""A small claims table without anomalies, to which tests add the anomaly under test."""

from datetime import date, timedelta

import numpy as np
import polars as pl

FIRST_DAY = date(2024, 1, 1)
DAY_COUNT = 360
PRICES = {f"{99200 + code}": 40.0 * 1.3**code for code in range(12)}
# Billed only for women.
MATERNITY = "99211"


def make_claims(row_count=6000, seed=0, first_id=0, first_day=0, days=DAY_COUNT):
    """Return `rows` claims in date order, over `days` days from the day offset `first_day`."""
    rng = np.random.default_rng(seed)
    member = rng.integers(1500, size=row_count)
    code = rng.integers(12, size=row_count)
    code[(code == 11) & (member % 2 == 0)] = 0
    start = np.datetime64(FIRST_DAY) + (
        first_day + np.sort(rng.integers(days, size=row_count))
    ).astype("m8[D]")
    units = rng.integers(1, 4, size=row_count)
    price = np.array(list(PRICES.values()))[code] * rng.lognormal(0, 0.15, row_count)
    diagnoses = rng.integers(60, size=(3, row_count))
    return pl.DataFrame(
        {
            "ClaimID": [f"C{first_id + row:07}" for row in range(row_count)],
            "Member": [f"M{number}" for number in member],
            "Sex": np.where(member % 2, "F", "M"),
            "Provider": [f"P{number}" for number in rng.integers(40, size=row_count)],
            "Start": start,
            "End": start
            + (rng.integers(1, 4, size=row_count) * (rng.random(row_count) < 0.1)).astype("m8[D]"),
            "Procedure": np.array(list(PRICES))[code],
            **{f"Dx{n + 1}": [f"D{value}" for value in diagnoses[n]] for n in range(3)},
            "Units": units.astype(float),
            "Paid": (price * units).round(2),
        }
    )


def get_date(day_offset):
    return FIRST_DAY + timedelta(day_offset)


def make_claim(claim_id, day_offset=DAY_COUNT, **overrides):
    """Return a normal claim of a member with no history, dated just after the table ends."""
    return {
        "ClaimID": claim_id,
        "Member": "M-new",
        "Sex": "M",
        "Provider": "P1",
        "Start": get_date(day_offset),
        "End": get_date(day_offset),
        "Procedure": "99203",
        "Dx1": "D1",
        "Dx2": "D2",
        "Dx3": "D3",
        "Units": 2.0,
        "Paid": round(2 * PRICES["99203"], 2),
        **overrides,
    }
