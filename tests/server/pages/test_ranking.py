import json
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

from claimsift.cli.app import app
from claimsift.queries.entity_ranking import rank_entities
from claimsift.store import cases
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.refit.rebuild import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.submitted_files import list_files, revert_file
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim, make_claims
from tests.server.pages.test_findings import build_lines, scan_lines

RING = {"P7", "P8", "P21", "P22"}


@pytest.fixture(scope="module")
def profiled_directory(tmp_path_factory):
    return scan_lines(build_lines(), tmp_path_factory.mktemp("profiled"))


@pytest.fixture
def profiled(profiled_directory, tmp_path):
    with WorkspaceWriter(shutil.copytree(profiled_directory, tmp_path / "workspace")) as workspace:
        yield workspace


def get_rows(reader, column=None, by="score"):
    ranking = rank_entities(reader, column or reader.get_claim_schema().provider, 10**6, by)
    return {row["value"]: row for row in ranking.to_dicts()}


def get_outcomes(reader, column="Provider"):
    return {v: row["outcome"] for v, row in get_rows(reader, column).items() if row["outcome"]}


def test_providers_with_findings_lead_and_all_are_ranked(profiled):
    rows = get_rows(profiled.reader)
    assert len(rows) == 40
    assert set(list(rows)[:6]) == {"P0", "P5", *RING}
    assert len({tuple(rows[value]["finding_ids"]) for value in RING}) == 1
    assert "odifier" in rows["P0"]["findings"][0]
    amounts = [row["excess_amount"] for row in get_rows(profiled.reader, by="excess").values()]
    assert amounts == sorted(amounts, reverse=True)
    assert amounts[0] > 0
    by_cases = get_rows(profiled.reader, by="cases").values()
    assert all(row["cases"] for row in by_cases)
    assert (evidence := [row["evidence"] for row in by_cases]) == sorted(evidence, reverse=True)


def test_cleared_findings_do_not_count_and_confirmed_ones_do(profiled):
    before = get_rows(profiled.reader)
    verdicts = [Verdict(id, "normal") for id in before["P7"]["finding_ids"]]
    verdicts += [Verdict(id, "anomalous") for id in before["P0"]["finding_ids"]]
    profiled.add_verdicts(verdicts, "ana")
    after = get_rows(profiled.reader)
    assert after["P0"]["score"] == before["P0"]["score"]
    assert all(after[value]["score"] < 1 and not after[value]["findings"] for value in RING)


def test_normal_outcome_clears_only_the_evidence_before_it(workspace, later):
    rows = later[::40].with_columns(Provider=pl.lit("P-dear"), Paid=pl.col("Paid") * 80)
    workspace.add_records(rows[:8], "api")
    assert get_rows(workspace.reader)["P-dear"]["cases"] == 8
    workspace.add_outcomes("Provider", [Verdict("p-dear", "normal")], "ana")
    assert get_rows(workspace.reader)["P-dear"]["score"] == 0
    flagged_count = workspace.add_records(rows[8:], "api")["flagged"].sum()
    assert get_rows(workspace.reader)["P-dear"]["cases"] == flagged_count > 0


def test_outcomes_survive_refit_and_backup(workspace, tmp_path):
    workspace.add_outcomes("Provider", [Verdict("P1", "anomalous"), Verdict("P2", "normal")], "ana")
    refit_workspace(workspace, "ana")
    create_backup(workspace.reader, tmp_path / "backup.zip")
    restore_backup(tmp_path / "backup.zip", WorkspaceDirectory(tmp_path / "restored"), None)
    with WorkspaceReader.open(tmp_path / "restored") as reader:
        assert get_outcomes(reader) == {"P1": "anomalous", "P2": "normal"}


def test_erasure_and_revert_remove_outcomes_and_their_history(workspace, history, tmp_path):
    erased = history["Member"][0]
    pl.DataFrame([make_claim("NEW", 201, Member="M-new")]).write_csv(path := tmp_path / "new.csv")
    scan_files(workspace, ScanOptions([path], "ana"))
    verdicts = [Verdict(member, "anomalous", "Private") for member in (erased, "M-new")]
    workspace.add_outcomes("Member", verdicts, "ana")
    workspace.add_outcomes("Member", [Verdict(erased, None)], "ana")
    revert_file(workspace, max(file.id for file in list_files(workspace.reader)), "ana")
    erase_records(workspace, "Member", [erased], "ana")
    with workspace.database.begin_read() as connection:
        entries = cases.read_verdicts(connection)
    assert len(entries) == 3
    assert not any(entry["id"].startswith("M") or entry["note"] for entry in entries)


def test_api_and_form_store_audit_and_withdraw_outcomes(site):
    body = [{"id": "P7", "verdict": "normal"}, {"id": "P-none", "verdict": "normal"}]
    assert site.post("/v1/outcomes?column=Provider", json=body).status_code == 422
    assert site.post("/v1/outcomes?column=Paid", json=body[:1]).status_code == 422
    assert not get_outcomes(site.reader)
    assert site.post("/v1/outcomes?column=Provider", json=body[:1]).status_code == 200
    url = "/outcomes?column=Provider&value=P3"
    assert "&lt;b&gt;Referred" in site.post(url, outcome="anomalous", note="<b>Referred").text
    assert get_outcomes(site.reader) == {"P7": "normal", "P3": "anomalous"}
    for by in ("score", "excess", "cases"):
        expected = list(get_rows(site.reader, by=by).values())
        assert site.get(f"/v1/ranking?column=Provider&by={by}").json() == expected
        assert site.get(f"/ranking?column=Provider&by={by}").status_code == 200
    site.post(url, outcome="withdraw")
    assert get_outcomes(site.reader) == {"P7": "normal"}
    assert site.get("/audit", "admin").text.count("Provider P3") == 2


def test_file_of_outcomes_teaches_the_ranking(scan_tables, workspace_directory, tmp_path):
    """The anomalous providers differ only in their stays, which are twice as long."""
    index = pl.int_range(pl.len()) % 150
    days = pl.duration(days=(pl.int_range(pl.len()) % 7 + 2) * (1 + (index % 3 == 0)))
    claims = make_claims(1500).with_columns(
        Provider=pl.format("P{}", index), End=pl.col("Start") + days
    )
    scan_tables(claims)
    path = tmp_path / "labels.csv"

    def run_command(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--workspace", workspace_directory])

    rows = "".join(f"P{n},{'No' if n % 3 else 'Yes'}\n" for n in [*range(100), 999])
    path.write_text("Provider,NotFraud\n" + rows)
    assert "--verdict" in str(run_command("verdicts", path, "--entity", "provider").exception)
    path.write_text("Provider,PotentialFraud\n" + rows)
    output = " ".join(run_command("verdicts", path, "--entity", "provider").output.split())
    assert "34 anomalous, 66 normal" in output
    assert "Skipped 1 row(s)" in output
    assert "Outcomes shape the scores" in output
    ranking = json.loads(run_command("rank", "Provider", "--top", 150, "--json").stdout)
    unknown = [int(row["value"][1:]) for row in ranking if not row["outcome"]]
    assert all(number % 3 == 0 for number in unknown[:12])


def test_api_links_the_pages_of_the_ranking(site):
    expected = site.get("/v1/ranking?column=Provider&by=cases").json()
    first_page = site.get(f"/v1/ranking?column=Provider&by=cases&limit={len(expected) - 1}")
    last_page = site.get(first_page.links["next"]["url"])
    assert first_page.json() + last_page.json() == expected
    assert (last_page.links, last_page.headers["X-Total-Count"]) == ({}, str(len(expected)))
    assert site.get(f"/v1/ranking?column=Provider&offset={2**53}").json() == []
