"""The overpayments of verdicts: their limit, and their effect on an investigation's sample."""

from datetime import date, timedelta

import polars as pl
import pytest

from claimsift import InputError
from claimsift.queries.money_metrics import compute_money_metrics
from claimsift.reports.packet import build_packet
from claimsift.store import schema
from claimsift.workspace.investigations import changes, reports
from claimsift.workspace.investigations.investigation import load_investigation
from claimsift.workspace.investigations.samples import (
    Review,
    add_reviews,
    draw_investigation_sample,
)
from claimsift.workspace.investigations.selection import ClaimSelection
from claimsift.workspace.removal import retention
from claimsift.workspace.verdicts import Verdict
from tests.workspace.test_investigations import (  # noqa: F401
    create_sampled,
    load_report,
    open_workspace,
    review_sample,
    template_path,
    workspace,
)
from tests.workspace.test_verdict_details import read_text

# ruff: noqa: F811


def create_census(workspace):
    """Return an investigation whose sample is TWO, PARTIAL, NEW and RECOUPED."""
    changes.create_investigation(workspace, ClaimSelection(until=date(2024, 3, 1)), "ann")
    return draw_investigation_sample(workspace, 1, "ann")


def get_decision(workspace, claim):
    sample = load_investigation(workspace.reader, 1).sample
    return sample.filter(claim=claim)["verdict", "overpayment"].row(0)


def test_lines_of_a_claim_share_its_paid_amount(workspace):
    workspace.add_verdicts([Verdict("TWO#2", "anomalous", None, 100)], "ann")
    with pytest.raises(InputError, match=r"\(200.11 with its other lines\), above the 200.10"):
        workspace.add_verdicts([Verdict("TWO#1", "anomalous", None, 100.11)], "ann")
    moved = [Verdict("TWO#1", "anomalous", None, 130), Verdict("TWO#2", "normal")]
    assert len(workspace.add_verdicts(moved, "ann")) == 2
    # The reversal may be the refund of this overpayment.
    assert workspace.add_verdicts([Verdict("REVERSED#1", "anomalous", None, 60)], "ann")
    with pytest.raises(InputError, match=r"row 3: 'CLM0000#1' .* of 2,000.00, above the 20.00"):
        read_text(workspace, "id,verdict,overpayment\nOLD#1,yes,-900\nCLM0000#1,yes,2000\n")


def test_verdicts_on_all_lines_decide_a_sampled_claim(open_workspace, database_url):
    with open_workspace(database_url) as workspace:
        unit = create_census(workspace).sample.filter(claim="TWO")["unit"].item()
        for verdict, expected in [
            (Verdict("TWO#1", "anomalous", None, 40), (None, None)),
            (Verdict("TWO#2", "normal"), ("anomalous", 40)),
            (Verdict("TWO#1", "anomalous", keep_details=False), (None, None)),
            (Verdict("TWO#1", "normal"), ("normal", 0)),
            (Verdict("TWO#2", None), (None, None)),
            (Verdict("TWO#1", "anomalous", None, 200), ("anomalous", 130.1)),
        ]:
            workspace.add_verdicts([verdict], "ben")
            assert get_decision(workspace, "TWO") == expected
        assert compute_money_metrics(workspace.reader)["reviews"] == 1
        add_reviews(workspace, 1, [Review(unit, "anomalous", 7)], "ann")
        workspace.add_verdicts([Verdict("TWO#1", "anomalous", None, 9)], "ben")
        assert get_decision(workspace, "TWO") == ("anomalous", 7)

        others = [Verdict(f"{claim}#1", "anomalous", None, 1) for claim in ("NEW", "CLM0001")]
        workspace.add_verdicts(others, "ben")
        undecided = load_investigation(workspace.reader, 1).undecided_claims["unit"]
        add_reviews(workspace, 1, [Review(unit, "normal") for unit in undecided], "ann")
        assert load_report(workspace)["estimate"]["point_estimate"] == 8
        report = build_packet(workspace.reader, 1, "ann", "packet").files["packet.html"]
        assert b"From the verdicts on its lines." in report


def test_file_of_whole_claims_is_directed_to_the_investigation(workspace):
    create_census(workspace)
    with pytest.raises(InputError, match="claimsift investigation review 1 FILE"):
        read_text(workspace, "claim,verdict,overpayment\nTWO,anomalous,5\n")


def test_chosen_seed_and_another_sample_of_the_same_claims_are_disclosed(workspace):
    census = create_census(workspace)
    assert reports.list_caveats(workspace.reader, census, pl.DataFrame()) == []
    assert "chosen" not in census.draws[0].text
    assert create_sampled(workspace).draws[0].text.endswith("seed 7, chosen by ann")
    [caveat] = load_report(workspace)["caveats"]
    assert "its own sample: investigation 2 (4 claims)." in caveat


def test_recovery_above_the_paid_amount_is_disclosed(workspace):
    changes.record_recovery(workspace, create_census(workspace).number, 330.1, "ann")
    assert load_report(workspace)["caveats"] == []
    changes.record_recovery(workspace, 1, 1, "ann")
    assert "331.10 recovered exceeds the 330.10 paid" in load_report(workspace)["caveats"][0]


def test_overlapping_investigations_count_once_after_their_records_expire(workspace, monkeypatch):
    for number in 1, 2:
        demand = review_sample(workspace, create_sampled(workspace)).demand.amount
        changes.update_investigation(workspace, number, "ann", status="closed")
    future = schema.get_utc_now() + timedelta(40)
    monkeypatch.setattr(schema, "get_utc_now", lambda: future)
    assert retention.set_retention_days(workspace, 30, "admin")
    assert compute_money_metrics(workspace.reader)["identified"] == demand
