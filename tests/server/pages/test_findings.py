import json
import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from claimsift.cli.app import app
from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.write import write_table
from claimsift.store.subjects import FINDING_OFFSET
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.export import build_case_table, export_table
from claimsift.workspace.refit.rebuild import refit_workspace
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdict_import.verdict_files import read_verdicts
from claimsift.workspace.writer import WorkspaceWriter
from tests.profiles.line_factory import LineFactory
from tests.server_harness import ServerProcess

BURST_DAY = "2024-07-19"


def build_lines():
    """P0 starts to abuse a modifier, P5 has a burst with a duplicate, and four form a group."""
    factory = LineFactory(1).add_legitimate_providers(excluded=[0])
    factory.add_visits(0, 100, (0, 91))
    factory.add_visits(0, 300, (91, 366), modifier_rate=0.5)
    for member in range(100, 140):
        day = factory.rng.integers(350)
        for provider in (7, 8, 21, 22):
            factory.add_visit(provider, member, day + factory.rng.integers(5))
    for provider in range(23, 40):
        factory.add_visit(provider, 5000, provider * 9)
    factory.add_visits(5, 70, (200, 201))
    lines = factory.to_frame().with_columns(claim_id=pl.format("C{}", pl.int_range(pl.len())))
    return pl.concat([lines, lines[-1].with_columns(claim_id=pl.lit("COPY"))])


def scan_lines(lines, directory, database_url=None):
    lines.write_csv(path := directory / "lines.csv")
    with WorkspaceWriter(directory / "workspace", database_url) as workspace:
        scan_files(workspace, ScanOptions([path], "analyst"))
    return directory / "workspace"


@pytest.fixture(scope="module")
def lines():
    return build_lines()


@pytest.fixture(scope="module")
def profiled_directory(lines, tmp_path_factory):
    return scan_lines(lines, tmp_path_factory.mktemp("profiled"))


@pytest.fixture
def site(create_site, profiled_directory, tmp_path):
    return create_site(shutil.copytree(profiled_directory, tmp_path / "workspace"))


def list_cases(site, query=""):
    return site.get(f"/v1/cases?limit=1000&{query}").json()


def get_finding(site, provider):
    [case] = list_cases(site, f"verdict=any&signal=finding&column=provider&value={provider}")
    return case


def get_finding_path(case):
    return case["id"].replace("finding-", "/findings/")


def post_verdict(site, case_id, verdict, note=None):
    return site.post("/v1/verdicts", json=[{"id": case_id, "verdict": verdict, "note": note}])


def test_burst_is_one_case_in_every_interface(create_site, lines, database_url, tmp_path):
    site = create_site(scan_lines(lines, tmp_path, database_url), database_url)
    burst = get_finding(site, "P5")
    burst_lines = site.get(f"/v1/findings/{burst['id']}/lines?limit=1000").json()
    expected = lines.filter(pl.col("date").dt.to_string("%F") == BURST_DAY, provider="P5")
    assert {line["id"] for line in burst_lines} == set(expected["claim_id"])
    assert burst["finding"]["line_count"] == len(expected)
    folded_ids = {line["id"] for line in burst_lines if line["is_folded"]}
    assert len(folded_ids) > 20

    queue = list_cases(site)
    ids = [case["id"] for case in queue]
    assert "COPY" in ids
    assert folded_ids.isdisjoint(ids)
    assert [case["priority"] for case in queue] == sorted(
        (c["priority"] for c in queue), reverse=True
    )
    assert build_case_table(site.reader)["claim_id"].to_list() == ids
    assert site.reader.get_status()["cases"]["open"] == len(ids)
    assert f"{len(ids)} open cases" in site.get("/").text
    assert f'Folded into <a href="{get_finding_path(burst)}"' in site.get_case_html(min(folded_ids))

    assert post_verdict(site, burst["id"], "anomalous", "Closed that day").status_code == 200
    assert post_verdict(site, min(folded_ids), "normal").status_code == 200
    site.run_on_writer(WorkspaceWriter.update_profiles)
    assert [(c["id"], c["note"]) for c in list_cases(site, "verdict=anomalous")] == [
        (burst["id"], "Closed that day")
    ]
    assert [case["id"] for case in list_cases(site, "verdict=normal")] == [min(folded_ids)]
    assert len(list_cases(site)) == len(ids) - 1
    [entry] = site.get(f"/v1/records/{burst['id']}").json()["verdicts"]
    assert (entry["actor"], entry["verdict"]) == ("ana", "anomalous")
    events = site.get("/v1/audit", "admin").json()
    assert burst["id"] in [entry["id"] for event in events for entry in event["verdicts"]]
    assert f'href="{get_finding_path(burst)}"' in site.get("/audit", "admin").text
    assert "1 of 2" in site.get("/health").text


def test_filters_apply_to_findings(site):
    def list_entities(query):
        return {case["finding"]["value"] for case in list_cases(site, query) if case["finding"]}

    group = get_finding(site, "P21")["finding"]
    assert {group["value"], *group["partners"]} == {"P7", "P8", "P21", "P22"}
    assert list_entities("search=modifier 25") == {"P0"}
    assert list_entities(f"search={get_finding(site, 'P5')['id']}") == {"P5"}
    assert list_entities("search=p5") == {"P5"}
    assert list_entities("column=member&value=M5000") == {"M5000"}
    assert "P5" in list_entities(f"since={BURST_DAY}&until={BURST_DAY}")
    assert list_entities("") - list_entities("since=2024-07-20") == {"P5"}
    assert list_entities("signal=duplicate") == set()
    assert "P5" in list_entities(f"min_amount={get_finding(site, 'P5')['amount']}")
    assert "P5" not in list_entities(f"min_amount={get_finding(site, 'P5')['amount'] + 1}")
    assert post_verdict(site, "finding-999", "normal").status_code == 422
    assert site.get("/findings/999").status_code == 404
    assert site.get("/v1/findings/999/lines").status_code == 404


def test_finding_takes_leases_notes_verdicts_and_undo(site):
    first, second = list_cases(site, "signal=finding")[:2]
    number = FINDING_OFFSET + int(first["id"].removeprefix("finding-"))
    assert site.post("/next?kind=finding").url.path == get_finding_path(first)
    assert site.post("/next?kind=finding", "bo").url.path == get_finding_path(second)
    assert "ana has this case open" in site.get(get_finding_path(first), "bo").text
    site.post("/next?kind=finding", skip=number, note="Ask for charts")
    assert "Ask for charts" in site.get("/?kind=finding").text

    form = {"number": number, "then": "/", "seen": site.reader.get_status()["model"]}
    saved = site.post("/verdicts", verdict="normal", **form)
    assert [case["id"] for case in list_cases(site, "verdict=normal")] == [first["id"]]
    assert site.post("/verdicts", "bo", verdict="anomalous", **form).status_code == 409
    undone = site.post("/undo", event=saved.url.params["done"])
    assert undone.url.path == get_finding_path(first)
    assert list_cases(site, "signal=finding")[0] == first | {"note": "Ask for charts"}


def test_verdict_in_an_export_survives_backup_and_refit(profiled_directory, tmp_path):
    directory, path = shutil.copytree(profiled_directory, tmp_path / "w"), tmp_path / "cases.xlsx"
    with WorkspaceWriter(directory) as workspace:
        table = build_case_table(workspace.reader)
        is_burst = pl.col("line_count").is_not_null() & (pl.col("provider") == "P5")
        verdicts = pl.when(is_burst | (pl.col("claim_id") == "COPY")).then(pl.lit("anomalous"))
        write_table(table.with_columns(verdict=verdicts), path)
        with pytest.raises(InputError, match="verdicts or notes that the workspace lacks"):
            export_table(workspace.reader, str(path), False, "ana")
        workspace.add_verdicts(read_verdicts(workspace, path, ReadOptions()).verdicts, "ana")
        export_table(workspace.reader, str(path), False, "ana")
        create_backup(workspace.reader, tmp_path / "backup.zip")
    restore_backup(tmp_path / "backup.zip", WorkspaceDirectory(tmp_path / "restored"), None)
    with WorkspaceWriter(tmp_path / "restored") as workspace:
        refit_workspace(workspace, "ana")
        decided = build_case_table(workspace.reader).filter(verdict="anomalous")
        assert set(decided["claim_id"]) == {"COPY", table.filter(is_burst)["claim_id"].item()}
        assert len(build_case_table(workspace.reader).filter(provider="P5")) < 20


def test_cleared_finding_takes_its_folded_cases_out_of_the_ranking(site):
    def count_ranked_cases():
        rows = site.get("/v1/ranking?column=provider").json()
        return next(row["cases"] for row in rows if row["value"] == "P5")

    assert count_ranked_cases() > len(list_cases(site, "column=provider&value=P5")) + 20
    post_verdict(site, get_finding(site, "P5")["id"], "normal")
    assert count_ranked_cases() == len(list_cases(site, "column=provider&value=P5"))


def test_cleared_finding_does_not_hide_a_later_burst(site):
    burst = get_finding(site, "P5")
    post_verdict(site, burst["id"], "normal")
    factory = LineFactory(2)
    # Under 60% of the lines are new, so the cleared finding is continued, not reopened.
    factory.add_visits(5, 75, (365, 366))
    later = factory.to_frame().with_columns(claim_id=pl.format("N{}", pl.int_range(pl.len())))
    results = site.run_on_writer(WorkspaceWriter.add_records, later, "billing")
    site.run_on_writer(WorkspaceWriter.update_profiles)
    assert get_finding(site, "P5")["finding"]["line_count"] > len(later)
    flagged_ids = set(results.filter("flagged")["id"])
    assert len(flagged_ids) > 20
    assert flagged_ids <= {case["id"] for case in list_cases(site)}


@pytest.mark.parametrize(
    "convert_ids",
    [
        lambda lines: lines.drop("claim_id"),
        lambda lines: lines.with_columns(line_number=1),
        lambda lines: lines.with_columns(pl.col("claim_id").str.replace("^C", "finding-")),
    ],
    ids=["none", "composite", "like those of findings"],
)
def test_exported_finding_takes_a_verdict_whatever_the_ids(lines, convert_ids, tmp_path):
    sample = lines.filter(pl.col("provider").is_in([f"P{index}" for index in range(9)]))
    with WorkspaceWriter(scan_lines(convert_ids(sample), tmp_path)) as workspace:
        table = build_case_table(workspace.reader).drop_nulls("line_count").filter(provider="P5")
        write_table(table.with_columns(verdict=pl.lit("normal")), path := tmp_path / "cases.csv")
        workspace.add_verdicts(read_verdicts(workspace, path, ReadOptions()).verdicts, "ana")
        decided = build_case_table(workspace.reader).drop_nulls("verdict")
    columns = pl.exclude("^verdict.*$", "probability", "expected_loss")
    assert decided.select(columns).equals(table.select(columns))


def test_lapsed_finding_leaves_the_queue_but_takes_a_late_verdict(site, lines):
    finding = get_finding(site, "P0")
    corrections = lines.filter(provider="P0", modifier="25").with_columns(modifier=None)
    site.run_on_writer(WorkspaceWriter.add_records, corrections, "billing")
    site.run_on_writer(WorkspaceWriter.update_profiles)
    ids = [case["id"] for case in list_cases(site, "order=received")]
    assert finding["id"] not in ids
    assert site.reader.get_status()["cases"]["open"] == len(ids)
    assert post_verdict(site, finding["id"], "anomalous").status_code == 200
    assert not get_finding(site, "P0")["finding"]["is_current"]
    assert "no longer have this finding" in site.get(get_finding_path(finding)).text


def test_commands_report_findings(profiled_directory, lines, tmp_path):
    workspace = ["--workspace", str(shutil.copytree(profiled_directory, tmp_path / "workspace"))]
    scan = ["scan", str(profiled_directory.parent / "lines.csv"), *workspace]
    findings = json.loads(CliRunner().invoke(app, [*scan, "--json"]).stdout)["findings"]
    [burst] = [finding for finding in findings if finding["value"] == "P5"]
    assert re.search(rf"{burst['id']} +provider P5", CliRunner().invoke(app, scan).stdout)
    path = tmp_path / "lines.csv"
    CliRunner().invoke(app, ["export", str(path), "--finding", burst["id"], *workspace])
    assert pl.read_csv(path)["provider"].to_list() == ["P5"] * burst["line_count"]


def test_profile_pages_in_a_browser(browser, profiled_directory, lines, tmp_path):
    with ServerProcess(shutil.copytree(profiled_directory, tmp_path / "workspace")) as server:
        page = browser.new_page(viewport={"width": 375, "height": 800})
        page.goto(server.get_sign_in_url("review", "ana"))
        page.goto(f"{server.url}/entity?column=provider&value=P0")
        expect(page.locator(".heading")).to_contain_text("Profiles computed")
        expect(page.locator(".finding .rule")).to_have_text("from 2024-04")
        visits = lines.filter(provider="P0").group_by("member", "date").agg("code")
        share = visits["code"].list.contains("V1002").mean()
        expect(page.locator("#code-mix tr", has_text="V1002")).to_contain_text(f"{share:.1%}")

        page.goto(f"{server.url}/entity?column=member&value=M5000")
        expect(page.locator(".finding")).to_have_count(1)
        expect(page.locator("#code-mix, #network")).to_have_count(0)

        page.goto(f"{server.url}/entity?column=provider&value=P8")
        partners = page.locator("#network a.anomalous title").all_text_contents()
        assert sorted(partners) == ["P21", "P22", "P7"]
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.locator(".finding h2 a").click()
        expect(page.locator("#lines tbody tr")).to_have_count(40)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        finding_id = page.locator("h1").inner_text().split()[0]
        page.keyboard.press("a")
        expect(page.locator(".done")).to_contain_text(f"{finding_id} anomalous")
        page.close()


def test_refit_and_verdicts_count_the_open_cases_that_status_counts(profiled_directory, tmp_path):
    directory = shutil.copytree(profiled_directory, tmp_path / "workspace")

    def run_command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--json", "--workspace", str(directory)])
        return json.loads(result.stdout)

    assert run_command("refit", "--yes")["open_cases"] == run_command("status")["cases"]["open"]
    (path := tmp_path / "verdicts.csv").write_text("id,verdict\nCOPY,anomalous\n")
    assert run_command("verdicts", str(path))["reranked"] == run_command("status")["cases"]["open"]


def test_verdict_buttons_of_a_finding_stay_in_one_row(browser, profiled_directory, tmp_path):
    directory = shutil.copytree(profiled_directory, tmp_path / "workspace")
    with ServerProcess(directory) as server, browser.new_page() as page:
        page.goto(server.get_sign_in_url("review", "ana"))
        page.goto(f"{server.url}/findings/1")
        for width in (1000, 1100):
            page.set_viewport_size({"width": width, "height": 800})
            first, last = (
                page.get_by_role("button", name=name).bounding_box()
                for name in ("Anomalous", "Skip")
            )
            assert last["y"] == pytest.approx(first["y"], abs=2)
            assert last["x"] + last["width"] <= width
