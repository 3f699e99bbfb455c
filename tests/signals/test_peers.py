import re

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.schema.group_selection import select_group_columns
from tests.claim_factory import DAY_COUNT, PRICES, make_claim, make_claims


def test_high_price_reason_quotes_the_ratio_median_and_peer_count(explain_last):
    reasons = explain_last(make_claim("A", Procedure="99200", Units=1.0, Paid=400.0))
    pattern = (
        r"Paid per Units 400 is (\S+)x the estimated median of (\S+) "
        r"for Procedure 99200 \(the latest of (\S+) claims above zero\)"
    )
    ratio, median, peer_count = (
        float(x.replace(",", "")) for x in re.match(pattern, reasons).groups()
    )
    assert median == pytest.approx(PRICES["99200"], rel=0.06)
    assert ratio == pytest.approx(400 / median, rel=0.05)
    assert peer_count == (make_claims()["Procedure"] == "99200").sum()


def test_reason_states_that_zero_amounts_are_not_peers():
    is_zero = pl.int_range(pl.len()) % 4 > 0
    claims = make_claims().with_columns(Paid=pl.when(is_zero).then(0.0).otherwise(70.0))
    claims[-1, "Paid"] = 9000.0
    reasons = Detector().fit_score(claims)["reasons"]
    assert claims["Paid"].median() == 0
    assert re.search(r"median of 70 for [^;]*claims above zero", "; ".join(reasons[-1]))


def test_same_amount_is_normal_for_a_more_expensive_code(explain_last):
    assert explain_last(make_claim("A", Procedure="99209", Units=1.0, Paid=400.0)) == ""


def test_group_columns_are_selected_by_explained_variation():
    rng = np.random.default_rng(0)
    columns = {
        name: rng.integers(size, size=5000) for name, size in zip("abc", (8, 5, 50), strict=True)
    }
    columns["row"] = np.arange(5000)
    values = columns["a"] + 0.5 * columns["b"] + rng.normal(0, 0.1, 5000)
    assert select_group_columns(values, columns, {})[0] == ["a", "b"]
    assert select_group_columns(rng.normal(size=5000), columns, {})[0] == []


def test_new_code_gets_its_own_median(detector, explain_last):
    new_code = {"Procedure": "77777", "Units": 1.0}
    detector.process(
        [make_claim(f"A{n}", Member=f"N{n}", Paid=10.0 + n % 3, **new_code) for n in range(20)]
    )
    assert "median of 11 for Procedure 77777" in explain_last(
        make_claim("B", Paid=150.0, **new_code)
    )


def test_medians_track_a_permanent_price_increase(detector, explain_last):
    later = make_claims(seed=1, first_id=10_000, first_day=DAY_COUNT)
    detector.process(later[:1500].with_columns(pl.col("Paid") * 1.3))
    reasons = explain_last(make_claim("A", Procedure="99200", Units=1.0, Paid=500.0))
    median = float(re.search(r"median of (\S+)", reasons)[1])
    assert median == pytest.approx(1.3 * PRICES["99200"], rel=0.08)


def test_high_price_is_flagged_despite_100_noise_columns():
    rng = np.random.default_rng(0)
    table = make_claims().with_columns(
        **{f"noise {n}x": rng.normal(size=6000) for n in range(50)},
        **{f"kind {n}x": rng.choice(list("abcdef"), 6000) for n in range(50)},
    )
    is_overpriced = np.arange(6000) % 150 == 0
    result = Detector().fit_score(table.with_columns(pl.col("Paid") * (1 + 3 * is_overpriced)))
    assert result["flagged"].filter(is_overpriced).mean() >= 0.95


@pytest.mark.parametrize("row_count", [1, 5, 50])
def test_tiny_first_fit_groups_prices_by_procedure(row_count):
    detector = Detector().fit(make_claims()[:row_count])
    detector.process(make_claims()[row_count:])
    result = detector.process([make_claim("A", Procedure="99200", Units=1.0, Paid=400.0)])
    assert "for Procedure 99200" in result["reasons"][0][0]


def test_unit_price_is_selected_among_many_amounts_and_numbers():
    rng, claims = np.random.default_rng(0), make_claims()
    extra_columns = {f"Fee{n}": rng.lognormal(2, 1, len(claims)) for n in range(6)}
    extra_columns |= {f"Factor{n}": rng.random(len(claims)) for n in range(6)}
    groups = Detector().fit(claims.with_columns(**extra_columns)).pipeline.scorer.get_peer_groups()
    assert {"column": "Paid", "per": "Units", "by": ["Procedure"]} in groups


@pytest.mark.parametrize("names", [("BILL_AMT", "PD_AMT"), ("Betrag", "Erstattet")])
def test_amount_that_is_zero_for_denials_is_inferred_as_paid(names):
    is_denied = pl.int_range(pl.len()) % 20 == 0
    amounts = (pl.col("Paid") * 1.5).round(2), pl.when(is_denied).then(0).otherwise("Paid")
    claims = make_claims().with_columns(**dict(zip(names, amounts, strict=True))).drop("Paid")
    assert (
        Detector(roles=dict.fromkeys(names, "amount")).fit(claims).schema_.paid_amount == names[1]
    )


def test_amount_net_of_a_copayment_is_not_a_low_unit_price():
    claims = make_claims().with_columns(Cost="Paid")
    copayments = np.random.default_rng(0).choice([0, 10, 25], len(claims))
    detector = Detector().fit(claims.with_columns(Paid=(pl.col("Cost") - copayments).clip(0)))
    claim = make_claim("A", Procedure="99200", Units=1.0, Paid=1.0) | {"Cost": PRICES["99200"]}
    assert "Paid per Units" not in " ".join(detector.process([claim])["reasons"][0])
