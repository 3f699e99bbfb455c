"""Opening cases on stored records, and what later changes do to those cases."""

import shutil

import polars as pl
import pytest

from claimsift import InputError
from claimsift.store import events
from claimsift.workspace import submitted_files
from claimsift.workspace.export import build_case_table, iter_record_tables
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.rescoring import plans
from claimsift.workspace.rescoring.similar_records import find_similar_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.rescoring_tables import add_verdicts, make_scheme_claims

CLAIMS, SCHEME_IDS = make_scheme_claims()
CONFIRMED_IDS = SCHEME_IDS[-10:]


def scan_claims(directory, url=None):
    CLAIMS.write_csv(path := directory.with_suffix(".csv"))
    with WorkspaceWriter(directory, url) as workspace:
        scan_files(workspace, ScanOptions([path], "analyst"))
    return directory


@pytest.fixture(scope="module")
def scanned_directory(tmp_path_factory):
    return scan_claims(tmp_path_factory.mktemp("rescoring") / "workspace")


@pytest.fixture
def workspace(scanned_directory, tmp_path):
    with WorkspaceWriter(shutil.copytree(scanned_directory, tmp_path / "workspace")) as workspace:
        yield workspace


@pytest.fixture
def opened_ids(workspace):
    add_verdicts(workspace, CONFIRMED_IDS)
    ids = workspace.rescore_records("ana").opened_ids
    assert len(ids) > 30
    return ids


def get_rescored_ids(workspace):
    return sorted(workspace.reader.get_cases().filter(origin="rescore")["id"])


def get_claim(claim_id):
    return CLAIMS.filter(ClaimID=claim_id)


def test_opens_the_rest_of_a_scheme_once_and_closes_it_with_the_verdicts(tmp_path, database_url):
    with WorkspaceWriter(scan_claims(tmp_path / "workspace", database_url)) as workspace:
        reader = workspace.reader
        assert workspace.rescore_records("ana") == ([], 0, 0)
        first_cases = set(reader.get_cases()["id"])
        first_results = pl.concat(iter_record_tables(reader)).select("score", "flagged", "reasons")
        expected_ids = sorted(set(SCHEME_IDS[:-10]) - first_cases)
        add_verdicts(workspace, CONFIRMED_IDS)
        with reader.database.begin_read() as connection:
            assert plans.count_awaiting_records(connection) == (len(expected_ids), False)

        report = workspace.rescore_records("ana")
        paid = CLAIMS.filter(pl.col("ClaimID").is_in(expected_ids))["Paid"].sum()
        assert report == (expected_ids, pytest.approx(paid), 0)
        assert workspace.rescore_records("ana") == ([], 0, 0)
        exported = build_case_table(reader).filter(origin="rescore")
        assert sorted(exported["ClaimID"]) == expected_ids
        assert exported["rescored_at"].null_count() == 0
        assert exported["reasons"][0][0] == (
            "Part of finding-1, with Provider P-ring; findings of its kind have 10 confirmed cases"
        )
        assert first_cases <= set(reader.get_cases()["id"])
        assert pl.concat(iter_record_tables(reader))[first_results.columns].equals(first_results)

        add_verdicts(workspace, expected_ids[:1], "unsure")
        add_verdicts(workspace, CONFIRMED_IDS, None)
        assert get_rescored_ids(workspace) == expected_ids[:1]


def test_clearing_a_patterns_cases_closes_the_others(workspace, opened_ids):
    add_verdicts(workspace, opened_ids[1::3], "normal")
    assert workspace.rescore_records("ana").closed_count > 15


def test_unrelated_verdicts_open_nothing(workspace):
    add_verdicts(workspace, CLAIMS["ClaimID"][1::40])
    assert workspace.rescore_records("ana").opened_ids == []


def test_minimum_amount_applies(workspace):
    workspace.set_min_amount(300, "ana")
    add_verdicts(workspace, CONFIRMED_IDS)
    opened = CLAIMS.filter(pl.col("ClaimID").is_in(workspace.rescore_records("ana").opened_ids))
    assert 300 <= opened["Paid"].min() < 350


def test_reversed_and_corrected_claims_lose_their_cases(workspace, opened_ids):
    reversal = get_claim(opened_ids[0]).with_columns(-pl.col("Paid"), ClaimID=pl.lit("R1"))
    correction = get_claim(opened_ids[1]).with_columns(Provider=pl.lit("P1"), Dx1=pl.lit("D1"))
    workspace.add_records(pl.concat([reversal, correction]), "ana")
    assert get_rescored_ids(workspace) == opened_ids[2:]
    assert workspace.rescore_records("ana").opened_ids == []


def test_plan_skips_records_that_changed_while_it_was_made(workspace):
    add_verdicts(workspace, CONFIRMED_IDS)
    with workspace.database.begin_read() as connection:
        plan = plans.plan_rescore(connection)
    ids = [case.id for case in plan.new_cases]
    workspace.add_records(get_claim(ids[0]).with_columns(Dx3=pl.lit("D0")), "ana")
    workspace.add_records(
        get_claim(ids[1]).with_columns(-pl.col("Paid"), ClaimID=pl.lit("R1")), "ana"
    )
    add_verdicts(workspace, ids[2:3])
    assert workspace.apply_rescore(plan).opened_ids == ids[3:]


def test_refit_keeps_the_cases(workspace, opened_ids):
    refit_workspace(workspace, "ana")
    assert set(opened_ids) <= set(workspace.reader.get_cases()["id"])
    assert len(get_rescored_ids(workspace)) > 30


def test_only_a_rescore_that_changes_cases_is_audited(workspace, opened_ids):
    workspace.rescore_records("bo")
    with workspace.database.begin_read() as connection:
        event = events.list_events(connection, 0, 100)[-1]
    assert (event["kind"], event["actor"]) == ("rescore", "ana")
    assert event["detail"] == {"opened": len(opened_ids), "closed": 0}


@pytest.mark.parametrize("is_confirmed_reverted", [False, True])
def test_revert_closes_the_cases_of_its_records_and_verdicts(
    workspace, tmp_path, is_confirmed_reverted
):
    later = CLAIMS.filter(pl.col("ClaimID").is_in(SCHEME_IDS[:20])).with_columns(
        pl.col("ClaimID") + "B", pl.col("Start", "End").dt.offset_by("100d")
    )
    later.write_csv(path := tmp_path / "later.csv")
    scan_files(workspace, ScanOptions([path], "analyst"))
    add_verdicts(workspace, later["ClaimID"][:10] if is_confirmed_reverted else CONFIRMED_IDS)
    earlier_ids = set(workspace.rescore_records("ana").opened_ids) & set(SCHEME_IDS)
    assert len(earlier_ids) > 30
    submitted_files.revert_file(workspace, 2, "ana")
    case_ids = set(workspace.reader.get_cases()["id"])
    assert case_ids.isdisjoint(later["ClaimID"])
    if is_confirmed_reverted:
        assert get_rescored_ids(workspace) == []
    else:
        assert earlier_ids <= case_ids


def test_claims_with_reversed_dates_are_similar_whatever_the_gap(tmp_path):
    row = pl.int_range(pl.len())
    gap = pl.duration(days=pl.when(row % 200 == 199).then(3 + row**2 // 4000).otherwise(0))
    claims = CLAIMS.with_columns(End=pl.col("Start") + pl.duration(days=row % 2) - gap)
    claims.write_csv(path := tmp_path / "claims.csv")
    expected_ids = claims.filter(pl.col("End") < pl.col("Start"))["ClaimID"].to_list()
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        scan_files(workspace, ScanOptions([path], "analyst"))
        similar = find_similar_records(workspace.reader, expected_ids[-1])
    assert similar.lines["id"].to_list() == expected_ids


def test_erasing_the_confirmed_claims_closes_the_cases(workspace, opened_ids):
    erase_records(workspace, "ClaimID", CONFIRMED_IDS[:8], "ana")
    assert get_rescored_ids(workspace) == []


def test_similar_records_need_no_verdict_and_their_cases_go_when_it_is_cleared(workspace):
    record_id = SCHEME_IDS[20]
    similar = find_similar_records(workspace.reader, record_id)
    assert similar.lines["id"].to_list() == SCHEME_IDS
    assert similar.total_paid == pytest.approx(CLAIMS.filter(Provider="P-ring")["Paid"].sum())
    opened_ids = workspace.apply_rescore(similar.plan).opened_ids
    assert len(opened_ids) > 30
    workspace.rescore_records("ana")
    assert get_rescored_ids(workspace) == opened_ids
    add_verdicts(workspace, [record_id], "normal")
    assert set(get_rescored_ids(workspace)) <= {record_id}
    with pytest.raises(InputError, match="No record has the id 'X'"):
        find_similar_records(workspace.reader, "X")
