"""A small year of visits to honest providers of two specialties, and schemes to plant in it."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from claimsift.profiles.line_table import encode_lines
from claimsift.profiles.profiler import compute_profiles
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role, Roles

PRICES = {"V1001": 40, "V1002": 70, "V1003": 110, "L2010": 12, "L3010": 15, "T4010": 30}
MINUTES = {"V1001": 10, "V1002": 20, "V1003": 30}
_START = datetime(2024, 1, 1)
_ROLES = Roles(
    {
        "member": Role.ENTITY,
        "provider": Role.ENTITY,
        "date": Role.TIME,
        "specialty": Role.CODE,
        "code": Role.CODE,
        "modifier": Role.CODE,
        "units": Role.NUMBER,
        "paid": Role.AMOUNT,
    }
)


def build_schema(**changes):
    fields = {
        "claim": None,
        "line": None,
        "member": "member",
        "provider": "provider",
        "other_entities": [],
        "start_date": "date",
        "end_date": None,
        "paid_amount": "paid",
        "procedure": "code",
        "code_groups": [],
        "attribute_columns": [],
        "specialty": "specialty",
        "units": "units",
        "modifiers": ["modifier"],
    }
    return ClaimSchema(_ROLES, **fields | changes)


def profile_frame(frame, minutes=None, **schema_changes):
    return compute_profiles(
        encode_lines(frame, np.arange(len(frame)), build_schema(**schema_changes)), minutes
    )


class LineFactory:
    """P0 to P19 are family physicians, and P20 to P39 therapists who often use modifier 25."""

    def __init__(self, seed):
        self.rng, self.rows = np.random.default_rng(seed), []

    def add_visits(self, provider, count, days=(0, 366), members=(0, 3000), **habits):
        rng = self.rng
        for member, day in zip(
            rng.integers(*members, count), rng.integers(*days, count), strict=True
        ):
            self.add_visit(provider, member, day, **habits)

    def add_visit(
        self,
        provider,
        member,
        day,
        modifier_rate=None,
        level_rate=0.4,
        lab_rate=0,
        extra_units=1,
        fee=1,
    ):
        rng, is_therapist = self.rng, 20 <= provider < 40
        modifier_rate = modifier_rate or (0.5 if is_therapist else 0.1)
        modifier = "25" if rng.random() < modifier_rate else None
        lines = [(f"V100{1 + rng.binomial(2, level_rate)}", modifier, 1)]
        if is_therapist:
            lines.append(("T4010", None, 1 + rng.poisson(extra_units)))
        else:
            is_unbundled = rng.random() < lab_rate
            lines += [
                (code, None, 1)
                for code in ("L2010", "L3010")
                if is_unbundled or rng.random() < 0.35
            ]
        visit = (
            f"M{member}",
            f"P{provider}",
            _START + timedelta(int(day)),
            "therapy" if is_therapist else "family",
        )
        for code, modifier, units in lines:
            paid = round(PRICES[code] * units * fee * rng.uniform(0.9, 1.1), 2)
            self.rows.append((*visit, code, modifier, float(units), paid))

    def add_legitimate_providers(self, excluded=()):
        for provider in sorted(set(range(40)) - set(excluded)):
            self.add_visits(
                provider, self.rng.integers(120, 240), level_rate=self.rng.uniform(0.35, 0.45)
            )
        return self

    def to_frame(self):
        return pl.DataFrame(
            self.rows, list(_ROLES.by_column), orient="row", infer_schema_length=None
        )


def build_scheme_lines():
    """Return lines in which each of several providers, and one member, has one scheme."""
    factory = LineFactory(1).add_legitimate_providers(excluded=[0, 1, 2, 3, 4, 20])
    factory.add_visits(0, 100, (0, 91))
    factory.add_visits(0, 300, (91, 366), modifier_rate=0.5)
    factory.add_visits(1, 300, level_rate=0.85)
    factory.add_visits(2, 400, lab_rate=0.7)
    factory.add_visits(3, 200, fee=1.8)
    factory.add_visits(4, 300, members=(0, 30))
    factory.add_visits(20, 200, extra_units=5)
    factory.add_visits(5, 70, (200, 201))
    factory.add_visits(6, 600, (244, 366))
    factory.add_visits(40, 700, (274, 366))
    for member in range(100, 140):
        day = factory.rng.integers(183, 360)
        for provider in (7, 8, 21, 22):
            factory.add_visit(provider, member, day + factory.rng.integers(5))
    for provider in range(23, 40):
        factory.add_visit(provider, 5000, provider * 9)
    return factory.to_frame()


def build_claim_table():
    """Return a file of 12 family physicians' claims. P0 abuses modifier 25 from April on."""
    factory = LineFactory(4)
    for provider in range(1, 12):
        factory.add_visits(provider, 180, members=(0, 1000))
    factory.add_visits(0, 100, (0, 91), members=(0, 1000))
    factory.add_visits(0, 300, (91, 366), members=(0, 1000), modifier_rate=0.6)
    return (
        factory.to_frame()
        .sort("date", maintain_order=True)
        .select(
            pl.format("C{}", pl.int_range(pl.len())).alias("claim_id"),
            member_id="member",
            provider_id="provider",
            service_date=pl.col("date").dt.date(),
            procedure_code="code",
            modifier="modifier",
            units="units",
            paid_amount="paid",
        )
    )
