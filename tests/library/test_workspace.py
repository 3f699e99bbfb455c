import json
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from claimsift import InputError, Workspace, WorkspaceError
from claimsift.cli.app import app
from claimsift.workspace.transfer_log import list_transfers
from claimsift.workspace.writer import WorkspaceWriter
from tests.rescoring_tables import make_scheme_claims


def run_command(directory, *arguments):
    arguments = [*map(str, arguments), "--workspace", str(directory), "--json"]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def export_frame(directory, *options):
    run_command(directory, "export", path := directory.parent / "export.parquet", *options)
    return pl.read_parquet(path)


def get_verdicts(workspace):
    return dict(workspace.get_cases().drop_nulls("verdict").select("ClaimID", "verdict").rows())


@pytest.fixture(scope="module")
def template(tmp_path_factory, history):
    with Workspace.open(tmp_path_factory.mktemp("template")) as workspace:
        workspace.scan_table(history)
    return workspace.path


@pytest.fixture
def workspace(template, tmp_path):
    return Workspace.open(shutil.copytree(template, tmp_path / "copy"), actor="ana")


def test_results_equal_those_of_the_commands(tmp_path, history, later):
    files, directory = [tmp_path / "first.csv", tmp_path / "second.csv"], tmp_path / "commands"
    history.write_csv(files[0])
    later.write_csv(files[1])
    workspace = Workspace.open(str(tmp_path / "python"))
    expected = run_command(directory, "scan", *files, "--budget", "5%", "--ignore", "Units")
    report = workspace.scan_files(map(str, files), budget=0.05, roles={"Units": "ignored"})
    assert report.to_dicts() == expected["files"]

    cases = workspace.get_cases(limit=6).with_columns(verdict=pl.Series([1, 0] * 3))
    cases.select("ClaimID", "verdict").write_csv(path := tmp_path / "verdicts.csv")
    expected = run_command(directory, "verdicts", path)
    assert workspace.add_verdicts(str(path)).items() <= expected.items()
    assert workspace.add_verdicts(cases)["repeated"] == 6

    since = str(later["Start"].min())[:10]
    for frame, options in [
        (workspace.get_cases(), []),
        (
            workspace.get_cases("open", order="amount", since=since),
            ["--verdict", "open", "--order", "amount", "--since", since],
        ),
        (workspace.get_records(), ["--all"]),
    ]:
        expected = export_frame(directory, *options)
        assert_frame_equal(frame.drop("verdict_date"), expected.drop("verdict_date"))
    ranking = workspace.rank_entities("Provider", top=10)
    assert ranking.to_dicts() == run_command(directory, "rank", "Provider")


def test_table_is_scanned_like_its_file(workspace, template, later, tmp_path):
    later.write_parquet(path := tmp_path / "later.parquet")
    other = Workspace.open(shutil.copytree(template, tmp_path / "other"))
    other.scan_files(path, out=str(tmp_path / "out.parquet"))
    scored = workspace.scan_table(later.to_pandas(), "later")
    assert_frame_equal(scored, pl.read_parquet(tmp_path / "out.parquet"), check_dtypes=False)
    assert [file["name"] for file in workspace.get_status()["files"]] == ["<table>", "later"]
    workspace.scan_table(scored)
    assert workspace.get_status()["records"] == 2100
    assert not list(workspace.path.glob(".claimsift-*"))


@pytest.mark.parametrize(
    "build_arguments",
    [
        lambda ids, _: [dict(zip(ids, [1, "Normal", None], strict=True))],
        lambda ids, _: [pd.Series([True, False, pd.NA], ids, dtype="boolean")],
        lambda ids, _: [np.array(ids), np.array([1, 0, np.nan])],
        lambda ids, _: [pl.Series(ids), pl.Series([True, False, None])],
        lambda ids, _: [[{"id": ids[0], "verdict": 1}, {"id": ids[1], "verdict": 0}]],
        lambda _, cases: [cases, ["anomalous", 0.0, np.nan]],
        lambda _, cases: [cases.to_pandas(), pd.Series([None, 0, 1], [2, 1, 0])],
    ],
)
def test_forms_of_verdicts(workspace, build_arguments):
    cases = workspace.get_cases(limit=3)
    ids = cases["ClaimID"].to_list()
    report = workspace.add_verdicts(*build_arguments(ids, cases))
    assert report["taken"] == {"anomalous": 1, "normal": 1}
    assert get_verdicts(workspace) == {ids[0]: "anomalous", ids[1]: "normal"}


def test_one_verdict_for_many_and_its_withdrawal(workspace):
    ids = workspace.get_cases(limit=2)["ClaimID"]
    assert workspace.add_verdicts(ids, "unsure")["taken"] == {"unsure": 2}
    assert workspace.add_verdicts(ids[0], "withdrawn")["taken"] == {"withdrawn": 1}
    assert workspace.add_verdicts({})["taken"] == {}
    assert get_verdicts(workspace) == {ids[1]: "unsure"}


def test_outcome_of_a_provider(workspace):
    provider = workspace.rank_entities("Provider")["value"][0]
    workspace.add_verdicts({provider: 1}, entity="Provider")
    ranking = workspace.rank_entities("Provider").drop_nulls("outcome")
    assert ranking.select("value", "outcome").rows() == [(provider, "anomalous")]
    assert set(workspace.get_cases(column="Provider", value=provider)["Provider"]) == {provider}


def test_rescoring_opens_the_similar_records(tmp_path):
    claims, scheme_ids = make_scheme_claims()
    workspace = Workspace.open(tmp_path / "scheme")
    workspace.scan_table(claims)
    workspace.add_verdicts(scheme_ids[-10:], 1)
    similar = workspace.find_similar_records(scheme_ids[-1])
    assert [record["id"] for record in similar["records"]] == scheme_ids
    flagged_ids = workspace.get_records().filter("flagged")["ClaimID"]
    expected_ids = set(scheme_ids[:-10]) - set(flagged_ids)
    assert expected_ids and set(workspace.rescore_records()["opened_ids"]) == expected_ids
    assert workspace.rescore_records(like=scheme_ids[-1])["opened"] == 0


def test_invalid_arguments_store_nothing(workspace, later):
    first, second = workspace.get_cases(limit=2)["ClaimID"]
    for call, message in [
        (lambda: workspace.add_verdicts({first: 1, "unknown": 0}), "row 2.*unknown"),
        (lambda: workspace.add_verdicts({first: 1, second: 2}), "row 2.*not a verdict"),
        (lambda: workspace.add_verdicts([first, second], [1]), "must have 2 values"),
        (lambda: workspace.add_verdicts([first]), "`verdicts` is required"),
        (lambda: workspace.scan_files("missing.csv"), "no file missing.csv"),
        (lambda: workspace.scan_files(later), "scan_table"),
        (lambda: workspace.scan_files([]), "at least one"),
        (lambda: workspace.scan_table(later.drop("Paid")), "<table>.*Paid"),
        (lambda: workspace.scan_table(later[:0]), "no records"),
        (lambda: workspace.get_cases("closed"), "`verdict` must be one of"),
        (lambda: workspace.get_cases(since="yesterday"), "`since`"),
        (lambda: workspace.get_cases(rule="mue"), "active rules"),
        (lambda: workspace.get_cases(limit=-1), "`limit`"),
        (lambda: workspace.get_records(finding="F1"), "No finding"),
        (lambda: workspace.rank_entities("Provider", by="size"), "`by`"),
        (lambda: workspace.rank_entities(["Provider"]), "`column` must be a string"),
        (lambda: workspace.get_cases(min_amount="100"), "minimum amount"),
        (lambda: workspace.find_similar_records(987654321), "987654321"),
        (lambda: workspace.scan_table(later, budget="0.05"), "`budget` must be a number"),
        (lambda: workspace.scan_table(later, accept_corrections="no"), "True or False"),
        (lambda: workspace.scan_table(later, missing=["NA"]), "`missing` must be a dict"),
        (lambda: workspace.scan_table(later, dates="dmy"), "^`dates` must be one of"),
        (lambda: workspace.add_verdicts(later.select("ClaimID")), "`verdict_column`"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(TypeError, match="budgit"):
        workspace.scan_table(later, budgit=0.1)
    assert (get_verdicts(workspace), workspace.get_status()["records"]) == ({}, 1500)


def test_beside_a_writer_reads_see_its_commits_and_writes_fail(
    tmp_path, history, later, database_url
):
    workspace = Workspace.open(tmp_path / "shared", actor="ana", database=database_url)
    workspace.scan_table(history)
    cases = workspace.get_cases(limit=2)
    with WorkspaceWriter(workspace.path) as writer:
        with writer.begin_transaction():
            writer.add_records(later, "server")
            assert len(workspace.get_records()) == 1500
        assert len(Workspace.open(workspace.path, actor="ben").get_records()) == 2100
        with pytest.raises(WorkspaceError, match="Another claimsift is writing"):
            workspace.add_verdicts(cases, 1)
        transfers = [(t["actor"], t["rows"]) for t in list_transfers(writer.reader)]
    assert transfers == [("ana", 1500), ("ana", 2), ("ana", 1500), ("ben", 2100)]
    workspace.add_verdicts(cases, 1)
    assert workspace.get_cases("anomalous")["verdict_author"].to_list() == ["ana"] * 2


def test_only_a_scan_creates_the_directory(tmp_path):
    with Workspace.open(tmp_path / "new") as workspace:
        for call in (workspace.get_cases, lambda: workspace.add_verdicts({"A": 1})):
            with pytest.raises(WorkspaceError, match="no records yet"):
                call()
    assert not workspace.path.exists()
    with pytest.raises(WorkspaceError, match="closed"):
        workspace.get_status()


def test_series_of_ids_and_verdicts_are_matched_by_index(workspace):
    ids = workspace.get_cases(limit=2)["ClaimID"].to_pandas()
    workspace.add_verdicts(ids, pd.Series([1, 0])[::-1])
    assert get_verdicts(workspace) == {ids[0]: "anomalous", ids[1]: "normal"}


def test_rows_of_a_ranking_take_outcomes(workspace):
    top = workspace.rank_entities("Provider", top=1)
    workspace.add_verdicts(top, 1, entity="Provider")
    ranking = workspace.rank_entities("Provider").drop_nulls("outcome")
    assert ranking["value"].to_list() == top["value"].to_list()


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Workspace.open("~/claims").path == tmp_path / "claims"


def test_scanned_table_keeps_its_pandas_index(workspace, later):
    frame = later.to_pandas().sample(200, random_state=0)
    scored = workspace.scan_table(frame)
    assert scored["index", "ClaimID"].rows() == list(frame["ClaimID"].items())
    assert not workspace.get_status()["unscored_columns"]
    workspace.scan_table(scored)
    assert workspace.get_status()["records"] == 1700
