import numpy as np
import polars as pl
import pytest
from scipy import stats

from claimsift import InputError
from claimsift.explanations.reason import Reason
from claimsift.queries.entity_ranking import (
    compute_ratio_lower_bound,
    rank_entities,
    summarize_reasons,
)
from claimsift.workspace.verdicts import Verdict


@pytest.fixture
def overpriced_claims(workspace, later):
    """Eight overpriced claims of one small provider, added to the workspace."""
    rows = later[::75].with_columns(Provider=pl.lit("P-dear"), Paid=pl.col("Paid") * 80)
    workspace.add_records(rows, "api")
    return rows


def test_evidence_ranks_high_rate_above_high_volume_and_single_case():
    record_counts = np.array([10_000, 1, 60, *[100] * 50])
    case_counts = np.array([210, 1, 12, *[2] * 50])
    evidence = compute_ratio_lower_bound(case_counts, record_counts * 0.02)
    assert evidence.argmax() == 2
    assert evidence[2] > 1 > max(evidence[:2])


def test_lower_bound_equals_gamma_quantile():
    counts = np.array([1.0, 10.0, 300.0])
    expected = stats.gamma.ppf(0.05, counts + 1, scale=1 / (counts + 1))
    np.testing.assert_allclose(compute_ratio_lower_bound(counts, counts), expected, rtol=1e-12)


def test_reasons_are_grouped_by_code_and_columns():
    reasons = [
        Reason(code, "family", [column], {"text": text})
        for code, column, text in [
            ("duplicate_record", "Paid", "Same as C1"),
            ("above_peers", "Paid", "Paid 90 is 3x"),
            ("above_peers", "Paid", "Paid 1,800 is 31x"),
            ("above_peers", "Units", "Units 9 is 3x"),
        ]
    ]
    expected = ["Paid 90 is 3x (and 1 like it)", "Same as C1", "Units 9 is 3x"]
    assert summarize_reasons(reasons) == expected


def test_overpriced_provider_ranks_first_with_amount_and_reasons(workspace, overpriced_claims):
    top_entry = rank_entities(workspace.reader, "provider").row(0, named=True)
    assert (top_entry["value"], top_entry["records"], top_entry["cases"]) == ("P-dear", 8, 8)
    assert top_entry["at_stake"] == pytest.approx(overpriced_claims["Paid"].sum())
    assert "Paid" in top_entry["reasons"][0]


def test_cleared_cases_are_excluded(workspace, overpriced_claims):
    verdicts = ["anomalous", *["normal"] * 7]
    workspace.add_verdicts(
        list(map(Verdict, overpriced_claims["ClaimID"], verdicts, strict=True)), "reviewer"
    )
    ranking = rank_entities(workspace.reader, "Provider", 100).filter(pl.col("value") == "P-dear")
    assert ranking.select("cases", "confirmed").rows() == [(1, 1)]


def test_non_entity_column_can_be_ranked(workspace, history):
    ranking = rank_entities(workspace.reader, "Sex")
    assert dict(ranking["value", "records"].rows()) == dict(history["Sex"].value_counts().rows())


def test_unknown_column_raises_input_error(workspace):
    with pytest.raises(InputError, match="no column 'Doctor'"):
        rank_entities(workspace.reader, "Doctor")
