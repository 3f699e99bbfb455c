import shutil
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_frame
from claimsift.io.write import write_table
from claimsift.sampling.selection import draw_sample
from claimsift.store import events, schema
from claimsift.workspace import submitted_files
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.investigations import changes, reports, sheets
from claimsift.workspace.investigations.investigation import load_investigation
from claimsift.workspace.investigations.samples import (
    Review,
    add_reviews,
    draw_investigation_sample,
)
from claimsift.workspace.investigations.selection import ClaimSelection, select_claims
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal import retention
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.rescoring.similar_records import find_similar_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.workspace.residual_data import find_residual_texts

SUBJECT = ClaimSelection(providers=["P1"])
PLAIN_CLAIM_COUNT = 80


def make_line(claim, paid, line=1, code="99213", member=None, provider="P1", **overrides):
    return {
        "claim_id": claim,
        "line_number": line,
        "member_id": member or f"MBR-{claim}",
        "billing_npi": provider,
        "service_date": "2024-03-01",
        "procedure_code": code,
        "frequency_code": "1",
        "original_claim_id": None,
        "claim_status": "paid",
        "paid_amount": float(paid),
    } | overrides


def make_lines():
    """P1 has 80 plain claims and one of each special kind. P2 has 120 claims."""
    plain = [
        make_line(
            f"CLM{index:04}",
            20 + index**2 / 10,
            member=f"MBR-{index % 50:04}",
            provider="P1" if index < PLAIN_CLAIM_COUNT else "P2",
            service_date=str(date(2024, 4, 1) + timedelta(index % 60)),
        )
        for index in range(200)
    ]
    special = [
        make_line("TWO", 100),
        make_line("TWO", 30.1, line=2, code="36415"),
        make_line("TWO", 70, line=3, code="85025", claim_status="denied"),
        make_line("DENIED", 50, claim_status="denied"),
        make_line("ZERO", 0),
        make_line("REVERSED", 60),
        make_line("REVERSED", -60),
        make_line("PARTIAL", 90),
        make_line("PARTIAL", -25),
        make_line("OLD", 80),
        make_line("NEW", 75, member="MBR-OLD", frequency_code="7", original_claim_id="OLD"),
        make_line("RECOUPED", 100),
        make_line("RECOUPED", -40, line=2, code="ADJ"),
    ]
    return pl.DataFrame(special + plain, schema_overrides={"original_claim_id": pl.String})


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("investigations")
    make_lines().write_csv(directory / "lines.csv")
    with WorkspaceWriter(directory / "workspace") as workspace:
        scan_files(workspace, ScanOptions([directory / "lines.csv"], "analyst"))
    return directory / "workspace"


@pytest.fixture
def open_workspace(scan_tables, template_path, workspace_directory):
    def scan_and_open(url=None):
        if url:
            scan_tables(make_lines(), url=url)
        else:
            shutil.copytree(template_path, workspace_directory)
        return WorkspaceWriter(workspace_directory)

    return scan_and_open


@pytest.fixture
def workspace(open_workspace):
    with open_workspace() as workspace:
        yield workspace


def get_amounts(workspace, **selection):
    frame = select_claims(workspace.reader, ClaimSelection(**selection)).frame
    return dict(frame.select("claim", "paid_amount").iter_rows())


def create_sampled(workspace, method="simple", **details):
    number = changes.create_investigation(workspace, SUBJECT, "ann", **details).number
    return draw_investigation_sample(workspace, number, "ann", method=method, size=40, seed=7)


def review_sample(workspace, investigation):
    """Mark every second claim wholly overpaid, and the others normal."""
    reviews = [
        Review(unit, "anomalous", paid) if index % 2 else Review(unit, "normal")
        for index, (unit, paid) in enumerate(investigation.sample["unit", "paid_amount"].rows())
    ]
    add_reviews(workspace, investigation.number, reviews, "ben")
    return load_investigation(workspace.reader, investigation.number)


def load_report(workspace, number=1):
    investigation = load_investigation(workspace.reader, number)
    return reports.describe_investigation(workspace.reader, investigation)


def test_frame_has_the_net_amount_of_each_paid_claim(workspace):
    march = {"until": date(2024, 3, 1)}
    assert get_amounts(workspace, **march) == {
        "TWO": 130.1,
        "PARTIAL": 65,
        "NEW": 75,
        "RECOUPED": 60,
    }
    by_code = get_amounts(workspace, codes=["99213"], **march)
    assert (by_code["TWO"], by_code["RECOUPED"]) == (100, 60)
    assert len(get_amounts(workspace, providers=["p1", "P2"], since=date(2024, 4, 1))) == 200
    assert get_amounts(workspace, values_by_column={"Paid Amount": ["30.10"]}) == {"TWO": 30.1}
    assert len(get_amounts(workspace, values_by_column={"service_date": ["2024-04-01"]})) == 4

    similar = find_similar_records(workspace.reader, "CLM0199#1")
    frame = select_claims(workspace.reader, ClaimSelection(like="CLM0199#1")).frame
    assert "CLM0199" in frame["claim"]
    assert frame["paid_amount"].sum() == pytest.approx(similar.total_paid)

    for selection, message in [
        ({}, "Choose the claims"),
        ({"providers": ["P9"]}, "No record matches billing_npi P9"),
        ({"codes": ["85025"]}, "No paid claim matches"),
        ({"codes": [" "]}, "needs a value"),
        ({"values_by_column": {"unknown": ["1"]}}, "no column 'unknown'"),
        ({"values_by_column": {"paid_amount": ["x"]}}, "needs a number"),
        ({"rule": "mue"}, "No active rule"),
        ({"finding": "finding-99"}, "no finding"),
        ({"finding": "1", "like": "TWO#1"}, "only one"),
    ]:
        with pytest.raises(InputError, match=message):
            get_amounts(workspace, **selection)


def test_each_line_is_a_claim_in_a_table_without_ids(scan_tables, workspace_directory):
    scan_tables(
        make_lines()[-40:]["procedure_code", "paid_amount"].rename({"paid_amount": "billed"})
    )
    with WorkspaceWriter(workspace_directory) as workspace:
        changes.create_investigation(workspace, ClaimSelection(codes=["99213"]), "ann")
        report = load_report(workspace)
    assert report["claim_count"] == 40
    assert report["caveats"] == ["The records had no payments, so the amounts are those of billed."]


def test_later_records_and_a_refit_leave_the_frame_and_are_reported(workspace):
    frame = changes.create_investigation(workspace, SUBJECT, "ann").frame
    void = make_line("VOID", 0, member="MBR-TWO", frequency_code="8", original_claim_id="TWO")
    correction = make_lines().filter(claim_id="CLM0000").to_dicts()[0] | {"paid_amount": 15.0}
    replacement = make_line("V3", 70, member="MBR-OLD", frequency_code="7", original_claim_id="NEW")
    workspace.add_records([void, correction, replacement, make_line("LATER", 10)], "api")
    refit_workspace(workspace, "admin")
    assert load_investigation(workspace.reader, 1).frame.equals(frame)
    report = load_report(workspace)
    assert [(c["claim"], c["change"], c["current_amount"]) for c in report["changed_claims"]] == [
        ("NEW", "replaced", 70),
        ("TWO", "voided", 0),
        ("CLM0000", "adjusted", 15),
    ]
    assert "(1 adjusted, 1 replaced, 1 voided), from 225.10 to 85.00" in report["caveats"][0]


@pytest.mark.parametrize("method", ["simple", "stratified"])
def test_sample_is_reproducible_and_gives_the_textbook_estimate(workspace, method):
    status = workspace.reader.get_status()
    investigation = review_sample(workspace, create_sampled(workspace, method))
    frame, sample = investigation.frame, investigation.sample
    redrawn = draw_sample(frame["paid_amount"], 40, seed=7, method=method)
    assert sample["unit"].to_list() == (redrawn.indices + 1).tolist()

    total = variance = 0
    for (stratum,), rows in sample.group_by("stratum"):
        size, amounts = len(frame.filter(stratum=stratum)), rows["overpayment"]
        total += size * amounts.mean()
        variance += size * (size - len(rows)) * (amounts.var() or 0) / len(rows)
    quantile = stats.t.ppf(0.9, 39) if method == "simple" else stats.norm.ppf(0.9)
    estimate = load_report(workspace)["estimate"]
    assert estimate["point_estimate"] == round(total, 2)
    assert estimate["lower_limit"] == estimate["demand"]
    assert estimate["lower_limit"] == round(total - quantile * np.sqrt(variance), 2)
    assert workspace.reader.get_status()["cases"] == status["cases"]


def test_only_a_finished_random_sample_is_extrapolated(workspace):
    with pytest.raises(InputError, match="no random sample"):
        changes.create_investigation(workspace, SUBJECT, "ann").require_estimate()
    draw_investigation_sample(workspace, 1, "ann", size=30)
    with pytest.raises(InputError, match="already has a sample"):
        draw_investigation_sample(workspace, 1, "ann", size=30)
    investigation = draw_investigation_sample(workspace, 1, "ann", size=40, redraw=True)
    assert load_report(workspace)["caveats"] == [
        "The sample was drawn 2 times before its review began."
    ]
    unit, claim, paid = investigation.sample["unit", "claim", "paid_amount"].row(0)
    unsampled = investigation.frame.filter(pl.col("sample_order").is_null())["unit"][0]
    for review, message in [
        (Review(unsampled, "normal"), "not in the sample"),
        (Review(unit, "anomalous"), "needs an overpayment"),
        (Review(unit, "anomalous", paid + 0.01), "above the"),
        (Review(unit, "anomalous", float("nan")), "sum of money"),
        (Review(unit, "normal", 1), "cannot be overpaid"),
        (Review(unit, "unsure", 1), "cannot have an overpayment"),
    ]:
        with pytest.raises(InputError, match=message):
            add_reviews(workspace, 1, [Review(unit, "normal"), review], "ben")
    assert not load_investigation(workspace.reader, 1).reviews

    review_sample(workspace, investigation)
    assert add_reviews(workspace, 1, [Review(unit, "normal")], "ben") == 0
    add_reviews(workspace, 1, [Review(unit, "unsure")], "ben")
    with pytest.raises(InputError, match=rf"1 of 40 claims .* Decide {claim} \(unsure\)\."):
        load_investigation(workspace.reader, 1).require_estimate()
    add_reviews(workspace, 1, [Review(unit, "normal", -5)], "ben")
    assert load_investigation(workspace.reader, 1).sample["overpayment"][0] == -5

    add_reviews(workspace, 1, [Review(unit, None) for unit in investigation.sample["unit"]], "ben")
    with pytest.raises(InputError, match="under review"):
        draw_investigation_sample(workspace, 1, "ann", redraw=True)
    changes.update_investigation(workspace, 1, "ann", status="closed")
    with pytest.raises(InputError, match="is closed"):
        add_reviews(workspace, 1, [Review(unit, "normal")], "ben")


def test_sheet_goes_out_and_comes_back(workspace, tmp_path):
    units = create_sampled(workspace).sample["unit"]
    add_reviews(workspace, 1, [Review(units[0], "normal", None, "=first")], "ann")
    sheets.write_sample_sheet(workspace.reader, 1, path := tmp_path / "sample.xlsx", "ann")
    with pytest.raises(InputError, match="not replaced"):
        sheets.write_sample_sheet(workspace.reader, 1, path, "ann")
    sheet = read_frame(path).frame.cast(pl.String)

    def import_rows(*rows):
        edited = sheet.clone()
        for index, cells in rows:
            for name, text in cells.items():
                edited[index, name] = text
        write_table(edited, path := tmp_path / "edited.csv")
        return sheets.import_sample_sheet(workspace, 1, path, ReadOptions(), "ben")

    assert import_rows() == (0, 0)
    for cells, message in [
        ({"verdict": "anomalous"}, "needs an overpayment"),
        ({"verdict": "anomalous", "overpayment": "50%"}, "not an amount"),
        ({"overpayment": "5"}, "needs a verdict"),
        ({"verdict": "perhaps"}, "not a verdict"),
        ({"verdict": "normal", "investigation": "2"}, "belongs to investigation 2"),
        ({"verdict": "normal", "unit": str(units[3])}, f"is unit {units[2]}"),
    ]:
        with pytest.raises(InputError, match=rf"edited.csv: row 4.*{message}.*No reviews"):
            import_rows((1, {"verdict": "normal"}), (2, cells))

    add_reviews(workspace, 1, [Review(units[0], "anomalous", 3)], "ann")
    by_claim = {"unit": None, "verdict": "Fraud", "overpayment": "$12.50", "note": "no chart"}
    assert import_rows((1, by_claim), (2, {"verdict": "no", "overpayment": "(2.00)"})) == (2, 1)
    sample = load_investigation(workspace.reader, 1).sample
    assert sample["verdict", "overpayment", "note", "reviewer"].rows()[:4] == [
        ("anomalous", 3, None, "ann"),
        ("anomalous", 12.5, "no chart", "ben"),
        ("normal", -2, None, "ben"),
        (None, None, None, None),
    ]


def test_every_change_is_audited_and_survives_a_backup(open_workspace, database_url, tmp_path):
    with open_workspace(database_url) as workspace:
        review_sample(workspace, create_sampled(workspace, allegation="Upcoding\0"))
        changes.update_investigation(workspace, 1, "cy", owner="dee", status="open", note="Called")
        changes.record_recovery(workspace, 1, 100, "cy", recovered_on=date(2025, 1, 2), note="a")
        changes.record_recovery(workspace, 1, 50, "cy")
        changes.record_recovery(workspace, 1, 110.5, "cy", corrected_number=1)
        changes.record_recovery(workspace, 1, 0, "cy", corrected_number=2)
        for amount, options, message in [
            (0, {}, "above 0"),
            (5, {"corrected_number": 2}, "no recovery 2"),
            (5, {"recovered_on": date(2999, 1, 1)}, "to today"),
        ]:
            with pytest.raises(InputError, match=message):
                changes.record_recovery(workspace, 1, amount, "cy", **options)
        report = load_report(workspace)
        with workspace.database.begin_read() as connection:
            logged = events.list_events(connection, 0, 100)
        create_backup(workspace.reader, tmp_path / "backup.zip")
    [recovery] = report["recoveries"]
    assert (recovery["amount"], recovery["date"], recovery["note"]) == (
        110.5,
        date(2025, 1, 2),
        "a",
    )
    assert [
        (e["detail"]["change"], e["actor"]) for e in logged if e["kind"] == "investigation"
    ] == [
        *(("creation", "ann"), ("sample", "ann"), ("review", "ben"), ("update", "cy")),
        *(("note", "cy"), *[("recovery", "cy")] * 4),
    ]
    restore_backup(tmp_path / "backup.zip", WorkspaceDirectory(tmp_path / "restored"), None)
    with WorkspaceReader.open(tmp_path / "restored") as reader:
        assert reports.describe_investigation(reader, load_investigation(reader, 1)) == report


def test_erasure_removes_the_member_and_keeps_the_figures(open_workspace, database_url):
    with open_workspace(database_url) as workspace:
        sample = review_sample(workspace, create_sampled(workspace)).sample
        rows = sample.filter(pl.col("claim").str.starts_with("CLM")).unique("member", keep="first")
        decided, undecided = rows.filter(verdict="anomalous").head(2).to_dicts()
        members = [decided["member"], undecided["member"]]
        reviews = [Review(decided["unit"], "anomalous", 9, "had a stroke")]
        add_reviews(workspace, 1, [*reviews, Review(undecided["unit"], None)], "ben")
        text = f"Ask {members[0]} about {decided['claim']}"
        changes.update_investigation(workspace, 1, "ann", name=text, allegation=text, note=text)
        changes.record_recovery(workspace, 1, 5, "ann", note=text)
        by_member = ClaimSelection(values_by_column={"member_id": members[:1]})
        changes.create_investigation(workspace, by_member, "ann", allegation="Sells opioids")
        before = load_investigation(workspace.reader, 1)

        erase_records(workspace, "member_id", members, "admin")
        texts = *members, decided["claim"], undecided["claim"], "had a stroke", "Sells opioids"
        assert not find_residual_texts(workspace, *texts)
        after = load_investigation(workspace.reader, 1)
        figures = "unit", "paid_amount", "sample_order"
        assert after.frame[figures].equals(before.frame[figures])
        assert after.sample["overpayment"].equals(before.sample["overpayment"].fill_null(0))
        assert after.name == "Ask [erased] about [erased]" and after.estimate
        assert "For 1 without a decision" in load_report(workspace)["caveats"][0]
        assert load_report(workspace, 2)["name"] == "[erased]"
        with pytest.raises(InputError, match="were deleted"):
            add_reviews(workspace, 1, reviews, "ben")


def test_retention_keeps_claims_until_the_investigation_closes(
    open_workspace, database_url, monkeypatch
):
    with open_workspace(database_url) as workspace:
        selection = ClaimSelection(codes=["99213"], until=date(2024, 3, 1))
        changes.create_investigation(workspace, selection, "ann")
        changes.update_investigation(workspace, 1, "ann", status="referred")
        future = schema.get_utc_now() + timedelta(40)
        monkeypatch.setattr(schema, "get_utc_now", lambda: future)
        # TWO has 3 lines; PARTIAL, RECOUPED and OLD with NEW have 2 each.
        assert retention.set_retention_days(workspace, 30, "admin") == len(make_lines()) - 9
        assert retention.delete_expired(workspace, "admin") == 0
        assert load_report(workspace)["caveats"] == []
        assert get_amounts(workspace, providers=["P1"])["PARTIAL"] == 65

        changes.update_investigation(workspace, 1, "ann", status="closed")
        assert retention.delete_expired(workspace, "admin") == 9
        report = load_report(workspace)
        assert (report["claim_count"], report["paid_amount"]) == (4, 300)
        assert set(load_investigation(workspace.reader, 1).frame["member"]) == {None}


def test_revert_is_refused_until_the_investigation_closes(workspace):
    estimate = review_sample(workspace, create_sampled(workspace)).estimate
    with pytest.raises(InputError, match="lines in investigation 1"):
        submitted_files.revert_file(workspace, 1, "admin")
    changes.update_investigation(workspace, 1, "ann", status="closed")
    assert submitted_files.revert_file(workspace, 1, "admin").empties_workspace
    assert changes.record_recovery(workspace, 1, 5, "ann").estimate == estimate
    assert "84 claims, 40 of them sampled, were erased" in load_report(workspace)["caveats"][0]
