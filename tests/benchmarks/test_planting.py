import polars as pl
import pytest

from benchmarks.planting import (
    DIAGNOSIS,
    END,
    ID,
    MEMBER,
    PAID,
    PHYSICIANS,
    PROVIDER,
    START,
    plant_schemes,
)
from claimsift.evaluation.simulator.stream import simulate_claims


@pytest.fixture(scope="module")
def claims():
    """Simulated claims under the outpatient table's column names."""
    column_mapping = {
        "MemberID": MEMBER,
        "ProviderID": PROVIDER,
        "StartDate": START,
        "EndDate": END,
        "Paid": PAID,
        "Diagnosis1": DIAGNOSIS,
    }
    table = (
        simulate_claims(30_000).claims.rename(column_mapping).select(ID, *column_mapping.values())
    )
    return table.with_columns(pl.col(PROVIDER).alias(name) for name in PHYSICIANS)


@pytest.fixture(scope="module")
def planted_claims(claims):
    table, scheme = plant_schemes(claims)
    return table.with_columns(scheme)


def test_adds_one_percent_and_preserves_the_original_rows(claims, planted_claims):
    original_rows = planted_claims.filter(pl.col("scheme").is_null()).drop(ID, "scheme")
    assert original_rows.sort(pl.all()).equals(claims.drop(ID).sort(pl.all()))
    assert len(planted_claims) / len(claims) == pytest.approx(1.01, abs=0.001)


def test_seed_determines_the_planted_rows(claims):
    assert plant_schemes(claims, 1)[0].equals(plant_schemes(claims, 1)[0])
    assert not plant_schemes(claims, 1)[0].equals(plant_schemes(claims, 2)[0])


def test_ids_and_dates_do_not_leak_planted_rows(claims, planted_claims):
    assert planted_claims[ID].is_sorted() and planted_claims[ID].is_unique().all()
    assert planted_claims[START].is_sorted() and planted_claims[START].max() == claims[START].max()


@pytest.mark.parametrize(
    ("scheme", "evidence"),
    [
        ("exact_duplicate", ~pl.struct(pl.exclude(ID, "scheme")).is_first_distinct()),
        ("near_duplicate", ~pl.struct(MEMBER, PROVIDER, DIAGNOSIS).is_first_distinct()),
        ("overpricing", pl.col(PAID) > 15 * pl.col(PAID).median().over(DIAGNOSIS)),
        ("impossible_day", pl.len().over(PROVIDER, START) >= 42),
        ("shared_card", pl.col(PROVIDER).n_unique().over(MEMBER, "scheme") >= 8),
        ("stockpiling", pl.len().over(MEMBER, PROVIDER, DIAGNOSIS) >= 16),
    ],
)
def test_scheme_claims_satisfy_their_defining_condition(planted_claims, scheme, evidence):
    has_evidence = planted_claims.with_columns(has_evidence=evidence).filter(scheme=scheme)[
        "has_evidence"
    ]
    assert len(has_evidence) > 0 and has_evidence.all()
