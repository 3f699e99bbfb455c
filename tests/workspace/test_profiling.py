import polars as pl
import pytest

from claimsift.explanations.templates import render_reason
from claimsift.profiles import profiler
from claimsift.store import cases
from claimsift.store import profiles as stored_profiles
from claimsift.workspace import maintenance, profiling
from claimsift.workspace.maintenance import MaintenanceScheduler
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.submitted_files import list_files, revert_file
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import BackfillHarness
from tests.profiles.line_factory import build_claim_table


@pytest.fixture(scope="module")
def claims():
    return build_claim_table()


def read_findings(workspace):
    with workspace.database.begin_read() as connection:
        return stored_profiles.read_findings(connection)


def summarize_findings(workspace):
    """Return each finding's entity, sentences and claim ids."""
    return [
        (
            stored.finding.value,
            [*map(render_reason, stored.finding.reasons)],
            sorted(workspace.reader.get_records(stored.finding.record_numbers)["claim_id"]),
        )
        for stored in read_findings(workspace)
    ]


def test_scan_requests_and_backfill_give_the_same_findings(
    claims, scan_tables, workspace_directory, tmp_path, monkeypatch
):
    scan_tables(claims)
    with WorkspaceWriter(workspace_directory) as workspace:
        expected = summarize_findings(workspace)
    assert [value for value, *_ in expected] == ["P0"]

    scan_tables(claims[:1500], directory=tmp_path / "server")
    monkeypatch.setattr(maintenance, "_STATUS_SECONDS", 0)
    with WorkspaceWriter(tmp_path / "server") as workspace:
        scheduler = MaintenanceScheduler(workspace)
        for request in claims[1500:].iter_slices(1500):
            workspace.add_records(request, "system")
            scheduler.record_change(len(request))
            while scheduler.get_seconds_until_due() < 600:
                scheduler.run_next_task()
        assert summarize_findings(workspace) == expected

    (tmp_path / "backfill").mkdir()
    harness = BackfillHarness(tmp_path / "backfill")
    harness.write_input_files(claims[::2], claims[1::2])
    harness.run_backfill(learn=True)
    with WorkspaceWriter(harness.workspace_path) as workspace:
        assert summarize_findings(workspace) == expected


def test_finding_keeps_its_id_as_it_grows_and_ends_with_a_revert(
    claims, scan_tables, workspace_directory, database_url
):
    is_late = (pl.col("provider_id") == "P0") & (pl.col("service_date").dt.month() > 3)
    scheme = claims.filter(is_late)
    scan_tables(claims.filter(~is_late), scheme[:400], url=database_url)
    with WorkspaceWriter(workspace_directory) as workspace:
        (first,) = read_findings(workspace)
    scan_tables(scheme[400:])
    with WorkspaceWriter(workspace_directory) as workspace:
        (second,) = read_findings(workspace)
        assert (second.id, second.case_key) == ("finding-1", first.case_key)
        assert second.finding.excess_amount > first.finding.excess_amount
        for file in list_files(workspace.reader)[:0:-1]:
            revert_file(workspace, file.id, "admin")
        assert read_findings(workspace) == []
        with workspace.database.begin_read() as connection:
            assert cases.find_entity_cases(connection, "provider_id").is_empty()


def test_cleared_finding_returns_only_when_most_of_its_lines_are_new(
    claims, scan_tables, workspace_directory
):
    is_late = (pl.col("provider_id") == "P0") & (pl.col("service_date").dt.month() > 3)
    scheme = claims.filter(is_late)
    scan_tables(claims.filter(~is_late), scheme[:170])
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_verdicts([Verdict("finding-1", "normal")], "ann")
    for lines, expected in ((scheme[170:260], ["normal"]), (scheme[260:], ["normal", None])):
        scan_tables(lines)
        with WorkspaceWriter(workspace_directory) as workspace:
            findings = sorted(read_findings(workspace), key=lambda stored: stored.number)
        assert [stored.verdict for stored in findings] == expected


def test_reversed_lines_count_in_no_finding(claims, scan_tables, workspace_directory):
    reversals = claims.filter(provider_id="P0", modifier="25").with_columns(-pl.col("paid_amount"))
    scan_tables(claims, reversals)
    with WorkspaceWriter(workspace_directory) as workspace:
        codes = [r.code for stored in read_findings(workspace) for r in stored.finding.reasons]
    assert "modifier_share" not in codes


def test_profiles_computed_during_a_scan_equal_those_of_the_store(
    claims, scan_tables, workspace_directory, monkeypatch
):
    corrections = claims[:200].with_columns(pl.col("paid_amount") + 1)
    with monkeypatch.context() as patch:
        scan_tables(claims[:-500])
        patch.delattr(profiling, "ProfileBuilder")
        (report,), _ = scan_tables(pl.concat([claims[-500:], corrections]), accept_corrections=True)
    with (
        WorkspaceWriter(workspace_directory) as workspace,
        workspace.database.begin_read() as connection,
    ):
        stored = stored_profiles.read_profiles(connection, "provider_id")
        expected = profiling.ProfileBuilder().compute_update(connection).profiles["provider_id"]
    assert report.correction_count == 200
    assert stored.entities.equals(expected.entities)
    assert (
        stored.findings[0].record_numbers.tolist() == expected.findings[0].record_numbers.tolist()
    )


def test_limits_on_memory_do_not_change_the_findings(claims, scan_tables, tmp_path, monkeypatch):
    def scan_in_two_parts(directory):
        scan_tables(claims[:2000], directory=directory)
        scan_tables(claims[2000:], directory=directory)
        with WorkspaceWriter(directory) as workspace:
            return summarize_findings(workspace)

    expected = scan_in_two_parts(tmp_path / "small")
    monkeypatch.setattr(profiling, "_MAX_RETAINED_LINES", 100)
    monkeypatch.setattr(profiler, "_MAX_CONCURRENT_LINES", 100)
    assert scan_in_two_parts(tmp_path / "large") == expected != []


def test_erasure_removes_an_entity_from_profiles_and_findings(
    claims, scan_tables, workspace_directory
):
    scan_tables(claims)
    with WorkspaceWriter(workspace_directory) as workspace:
        erase_records(workspace, "provider_id", ["P0"], "admin")
        assert read_findings(workspace) == []
        with workspace.database.begin_read() as connection:
            profiles = stored_profiles.read_profiles(connection, "provider_id")
    assert sorted(profiles.entities["value"]) == sorted(f"P{index}" for index in range(1, 12))


def test_reader_computes_profiles_that_are_stale(claims, scan_tables, workspace_directory):
    scan_tables(claims[:1500])
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_records(claims[1500:], "system")
        with workspace.database.begin_read() as connection:
            profiles = profiling.load_profiles(connection, "provider_id")
    assert profiles.entities["line_count"].sum() == len(claims)


def test_drg_is_the_procedure_of_a_stay(claims, scan_tables, workspace_directory):
    drg = pl.col("procedure_code").replace_strict({"V1001": "293", "V1002": "292"}, default="291")
    stays = claims.filter(pl.col("procedure_code").str.starts_with("V"))
    scan_tables(stays.with_columns(DiagnosisGroupCode=drg).rename({"procedure_code": "Diagnosis"}))
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.reader.get_claim_schema().procedure == "DiagnosisGroupCode"
