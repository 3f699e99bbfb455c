import numpy as np
import polars as pl

from claimsift.records.table_parsing import to_records
from claimsift.signals.base import ComputeMode
from tests.claim_factory import DAY_COUNT, MATERNITY, PRICES, make_claim, make_claims


def test_unseen_code_is_flagged(explain_last):
    reasons = explain_last(make_claim("A", Dx2="D-unseen"))
    assert reasons.startswith("Dx2 D-unseen is on none of 6,000")


def test_columns_of_a_code_group_share_their_counts(detector):
    table = make_claims(300, 1, 10_000, DAY_COUNT, days=20)
    detector.process(table.with_columns(Dx1=pl.lit("D-first-only")))
    claim = make_claim("A", day_offset=DAY_COUNT + 20, Dx3="D-first-only")
    assert not detector.score([claim])["flagged"][0]


def test_procedure_incompatible_with_the_sex_is_flagged(explain_last):
    maternity = {"Procedure": MATERNITY, "Units": 1.0, "Paid": PRICES[MATERNITY]}
    assert explain_last(make_claim("A", Member="M-she", Sex="F", **maternity)) == ""
    reasons = explain_last(make_claim("B", Sex="M", **maternity))
    assert reasons.startswith(f"Procedure {MATERNITY} goes with Sex M on none of 6,001 other")


def test_provider_that_overuses_an_expensive_code_is_flagged(detector):
    later = make_claims(seed=1, first_id=10_000, first_day=DAY_COUNT)
    is_upcoder = pl.col("Provider") == "P7"
    later = later.with_columns(
        Procedure=pl.when(is_upcoder).then(pl.lit("99209")).otherwise("Procedure"),
        Paid=pl.when(is_upcoder).then(PRICES["99209"] * pl.col("Units")).otherwise("Paid"),
    )
    reasons = detector.process(later).filter(later["Provider"] == "P7")["reasons"].list.join(" ")
    assert reasons.str.contains("Provider P7 has Procedure 99209 on").mean() > 0.3


def test_code_count_table_is_bounded(detector, monkeypatch):
    monkeypatch.setattr("claimsift.signals.code_frequency.source.MAX_KEYS", 3000)
    detector.process(make_claims(20_000, 1, 10_000, DAY_COUNT).with_columns(Dx1=pl.col("ClaimID")))
    state = detector.pipeline.scorer.sources["code_frequency"].to_state()
    assert len(state["counts"]["keys"]) < 10_000


def test_pair_statistics_match_brute_force_counts(detector):
    scorer = detector.pipeline.scorer
    source = scorer.sources["code_frequency"]
    state = source.to_state()
    group_names = [group["name"] for group in state["groups"]]
    pair_names = [(group_names[first], group_names[second]) for first, second, _ in state["pairs"]]
    signal = len(group_names) + pair_names.index(("Procedure", "Sex"))
    later = make_claims(400, 1, 10_000, DAY_COUNT).with_columns(pl.col("Sex").shuffle(0))
    batch = scorer.extract_features(to_records(later, detector.roles_))
    actual = source.compute_signals(batch, ComputeMode.LEARN).statistics[:, signal]

    codes, sexes = pl.concat([make_claims(), later]).select("Procedure", "Sex").to_numpy().T
    expected = []
    for row in range(6000, 6400):
        same_code, same_sex = codes[:row] == codes[row], sexes[:row] == sexes[row]
        ratio = (same_code.sum() * same_sex.mean() + 1) / ((same_code & same_sex).sum() + 1)
        expected.append(np.log(ratio) if ratio > 2 else np.nan)
    assert np.isfinite(expected).sum() > 3
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
