from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def claims():
    """300 typed claims with zero-padded codes, missing values and negative amounts."""
    rng = np.random.default_rng(0)
    row_count = 300
    days = [date(2024, 1, 1) + timedelta(int(day)) for day in rng.integers(0, 365, row_count)]
    amounts = np.round(rng.lognormal(6, 1.5, row_count), 2)
    signs = rng.choice([1, -1], row_count, p=[0.95, 0.05])
    return pl.DataFrame(
        {
            "ClaimID": [f"CLM{number}" for number in rng.permutation(row_count) + 1000],
            "MemberID": [f"M{number:03}" for number in rng.integers(0, 60, row_count)],
            "ServiceDate": days,
            "Procedure": rng.choice(["0450", "450", "99213", "G0008"], row_count).tolist(),
            "DiagnosisCode": rng.choice([4019, 25000, 2724, None], row_count).tolist(),
            "Units": rng.integers(1, 6, row_count),
            "Paid": amounts * signs,
        }
    )


@pytest.fixture
def saved(tmp_path):
    """A function that writes text or bytes to a temporary file and returns its path."""

    def save_file(content, name="claims.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save_file
