"""Random lines with crowded visits, their schema and invented edit tables."""

from datetime import date
from functools import cache

import numpy as np
import polars as pl

from benchmarks.edits_sql import build_sql_lines, invent_tables
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role, Roles

_ROLES = Roles(
    {"claim_id": Role.ID, "day": Role.DATE, "units": Role.NUMBER, "paid": Role.NUMBER}
    | dict.fromkeys(["member", "billing_npi", "rendering_npi"], Role.ENTITY)
    | dict.fromkeys(["code", "modifier_1", "modifier_2", "claim_type"], Role.CODE)
)
SCHEMA = ClaimSchema(
    *(_ROLES, "claim_id", None, "member", "billing_npi", [], "day", None, "paid", "code", [], []),
    rendering_provider="rendering_npi",
    units="units",
    modifiers=["modifier_1", "modifier_2"],
)


@cache
def build_random_edits(seed=0, line_count=3000):
    """Return lines and tables."""
    rng = np.random.default_rng(seed)

    def sample_column(name, values):
        return pl.Series(name, values).gather(rng.integers(len(values), size=line_count))

    npis = [f"10000000{number:02}" for number in range(4)]
    lines = pl.DataFrame(
        [
            pl.Series("claim_id", [f"C{number}" for number in range(line_count)]),
            sample_column("member", [None, *(f"M{number}" for number in range(12))]),
            sample_column("billing_npi", [None, *npis[:2]]),
            sample_column("rendering_npi", [None, *npis[1:]]),
            sample_column("day", [None, *(date(2024, 3, day) for day in range(1, 9))]).cast(
                pl.Datetime
            ),
            sample_column(
                "code", [None, *(f"0{number}00T" for number in range(10)), "00100", "G0001"]
            ),
            sample_column("modifier_1", [None, None, None, "59", "22", "25", "F5", "LT", "LT"]),
            sample_column("modifier_2", [None] * 6 + ["XU", "GP", "LT"]),
            sample_column("claim_type", ["professional"] * 4 + ["institutional"]),
            sample_column("units", [None, 1.0, 1.0, 1.0, 2.0, 0.5, 5.0]),
            pl.Series("paid", rng.integers(10_000, size=line_count) / 100),
        ]
    )
    return lines, invent_tables(build_sql_lines(lines, SCHEMA), 40, seed)
