"""The packet, and the money figures, of investigations on a workspace with findings."""

import io
import shutil
import zipfile
from datetime import date
from hashlib import sha256

import polars as pl
import pytest

from claimsift import InputError, estimate_overpayment
from claimsift.queries.money_metrics import compute_money_metrics
from claimsift.reports.packet import export_packet
from claimsift.rules.analyst_rules import build_rule_checks
from claimsift.rules.rule_file import parse_rule_set
from claimsift.store import profiles
from claimsift.workspace.investigations import changes, samples
from claimsift.workspace.investigations.investigation import load_investigation
from claimsift.workspace.investigations.selection import ClaimSelection
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.rule_hits.active_checks import CheckLoader
from claimsift.workspace.transfer_log import list_transfers
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.server.pages.test_findings import build_lines, scan_lines

HOSTILE_TEXT = "=1+1</style><script>alert(1)</script>"


@pytest.fixture(scope="module")
def scanned_directory(tmp_path_factory):
    return scan_lines(build_lines(), tmp_path_factory.mktemp("packet"))


@pytest.fixture
def workspace(scanned_directory, tmp_path):
    with WorkspaceWriter(shutil.copytree(scanned_directory, tmp_path / "workspace")) as workspace:
        yield workspace


def get_finding(workspace, provider):
    with workspace.reader.database.begin_read() as connection:
        return next(s for s in profiles.read_findings(connection) if s.finding.value == provider)


def create_reviewed(workspace, selection, method="stratified", review_count=60, **fields):
    """Return a new investigation in which two thirds of the reviewed claims are half overpaid."""
    number = changes.create_investigation(workspace, selection, "ana", **fields).number
    drawn = samples.draw_investigation_sample(
        workspace, number, "ana", method=method, size=60, seed=7
    )
    reviews = [
        samples.Review(unit, "anomalous", paid / 2, HOSTILE_TEXT)
        if unit % 3
        else samples.Review(unit, "normal")
        for unit, paid in drawn.sample["unit", "paid_amount"].head(review_count).iter_rows()
    ]
    samples.add_reviews(workspace, number, reviews, "bob")
    return load_investigation(workspace.reader, number)


def export_files(workspace, number, directory):
    report_path, workbook_path = export_packet(workspace.reader, number, directory, "cy")
    return report_path.read_text(), pl.read_excel(workbook_path, sheet_id=0)


@pytest.mark.parametrize("method", ["simple", "stratified"])
def test_workbook_reproduces_the_draw_and_the_estimate(workspace, tmp_path, method):
    finding_id = get_finding(workspace, "P0").id
    texts = dict.fromkeys(("name", "allegation", "scheme"), HOSTILE_TEXT)
    investigation = create_reviewed(workspace, ClaimSelection(finding_id), method, **texts)
    workspace.add_verdicts([Verdict(finding_id, "anomalous", "Charts pulled")], "dee")
    changes.record_recovery(workspace, 1, 1234.5, "ana")
    report, sheets = export_files(workspace, 1, tmp_path / "packet")

    frame, sample, design = sheets["Frame"], sheets["Sample"], sheets["Design"]
    redrawn = set()
    for stratum in design.to_dicts():
        is_member = pl.col("paid_amount").is_between(stratum["min_amount"], stratum["max_amount"])
        units = frame.filter(is_member)["unit"]
        ordered = sorted(
            units, key=lambda unit: sha256(b"%d:%d" % (stratum["seed"], unit)).digest()
        )
        redrawn.update(ordered[: stratum["sample_size"]])
    assert redrawn == set(sample["unit"])
    sizes, strata = dict(design["stratum", "population_size"].rows()), sample["stratum"]
    if method == "simple":
        sizes, strata = len(frame), None
    limit = estimate_overpayment(sample["overpayment"], sizes, strata=strata).lower_limit
    assert sheets["Estimate"].row(-1)[:2] == ("lower_limit", pytest.approx(limit))
    assert set(sample["note"]) == {HOSTILE_TEXT, None}

    assert "<script" not in report
    for expected in (
        f"{limit:,.2f}",
        f"{investigation.demand.amount:,.2f}",
        "Visits with modifier",
        f"Marked {finding_id} anomalous: Charts pulled",
        "1,234.50",
    ):
        assert expected in report
    assert not any(reference in report for reference in ("href=", "src=", "url("))
    assert list_transfers(workspace.reader)[-1]["name"] == "packet of investigation 1"


def test_unfinished_or_erased_packet_has_no_estimate_and_no_erased_ids(workspace, tmp_path):
    changes.create_investigation(workspace, ClaimSelection(providers=["P1"]), "ana")
    assert "No random sample has been drawn" in export_files(workspace, 1, tmp_path)[0]
    sample = create_reviewed(workspace, ClaimSelection(providers=["P0"]), review_count=5).sample
    member, claim = sample["member", "claim"].row(0)
    erase_records(workspace, "member", [member], "admin")
    report, sheets = export_files(workspace, 2, tmp_path)
    assert "No estimate yet" in report
    assert "Estimate" not in sheets
    assert f">{claim}<" not in report
    assert member not in sheets["Frame"]["member"]

    erase_records(workspace, "provider", ["P0"], "admin")
    report, sheets = export_files(workspace, 2, tmp_path / "erased")
    assert sheets["Frame"]["is_deleted"].all()
    assert "P0" not in report
    assert compute_money_metrics(workspace.reader)["reviews"] == 5


def test_export_replaces_no_file(workspace, tmp_path):
    changes.create_investigation(workspace, ClaimSelection(providers=["P1"]), "ana")
    (tmp_path / "sample.xlsx").write_text("reviews")
    for name, message in ("sample.html", "sample.xlsx exists"), ("packet.pdf", "name a directory"):
        with pytest.raises(InputError, match=message):
            export_packet(workspace.reader, 1, tmp_path / name, "cy")
    [path] = export_packet(workspace.reader, 1, tmp_path / "packet.zip", "cy")
    assert path.stat().st_mode & 0o077 == 0
    names = zipfile.ZipFile(io.BytesIO(path.read_bytes())).namelist()
    assert names == ["investigation-1.html", "investigation-1.xlsx"]


def test_lines_findings_and_investigations_are_counted_once(workspace):
    def get_identified():
        money = compute_money_metrics(workspace.reader)
        for key in "by_month", "by_scheme", "by_rule":
            assert sum(row["identified"] for row in money[key]) == pytest.approx(
                money["identified"]
            )
        return money["identified"]

    stored = get_finding(workspace, "P0")
    line_id = workspace.reader.get_records(stored.finding.record_numbers[:1])["claim_id"][0]
    assert get_identified() == 0
    workspace.add_verdicts([Verdict(line_id, "anomalous", None, 40, "Modifier")], "ana")
    workspace.add_verdicts([Verdict("COPY", "anomalous", None, 25, "duplicate")], "ana")
    assert get_identified() == 65
    workspace.add_verdicts([Verdict(stored.id, "anomalous", None, 300, "modifier")], "ana")
    assert get_identified() == 325
    selection = ClaimSelection(providers=["P0"])
    demand = create_reviewed(workspace, selection, scheme="MODIFIER").demand.amount
    assert demand > 300
    assert get_identified() == pytest.approx(demand + 25)
    create_reviewed(workspace, selection)
    assert get_identified() == pytest.approx(demand + 25)
    unfinished = create_reviewed(workspace, ClaimSelection(providers=["P1"]), review_count=9)
    other_amount = unfinished.sample["overpayment"].sum()
    assert get_identified() == pytest.approx(demand + 25 + other_amount)

    changes.record_recovery(workspace, 1, 100, "ana", recovered_on=date(2025, 3, 31))
    money = compute_money_metrics(workspace.reader)
    assert money["by_scheme"][0] == {"scheme": "Modifier", "identified": demand, "recovered": 100}
    assert money["by_month"][0] == {"month": "2025-03", "identified": 0, "recovered": 100}
    assert money["reviews"] == 3 + 60 + 60 + 9
    assert money["identified_per_review"] == round(money["identified"] / 132, 2)


def test_rules_appear_in_the_packet_and_share_a_line_equally(workspace, tmp_path, monkeypatch):
    text = "".join(f"[[rule]]\nname = '{name}'\nwhen = \"provider = 'P5'\"\n" for name in "ab")
    checks = build_rule_checks(
        parse_rule_set(text, {}).rules, workspace.reader.get_claim_schema(), {}
    )
    monkeypatch.setattr(CheckLoader, "load_checks", lambda *_: checks)
    workspace.reload_checks()
    workspace.add_verdicts([Verdict("COPY", "anomalous", None, 25)], "ana")
    by_rule = compute_money_metrics(workspace.reader)["by_rule"]
    assert [(row["rule"], row["identified"]) for row in by_rule] == [("a", 12.5), ("b", 12.5)]
    frame = changes.create_investigation(workspace, ClaimSelection(providers=["P5"]), "ana").frame
    report, sheets = export_files(workspace, 1, tmp_path)
    assert len(sheets["Rule hits"]) == 2 * frame["line_count"].sum()
    assert "First example" in report
