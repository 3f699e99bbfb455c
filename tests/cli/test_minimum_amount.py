from pathlib import Path

import polars as pl

from claimsift.store import events
from claimsift.workspace import checkpoints
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims


def test_minimum_is_remembered_audited_and_kept_by_every_rebuild(run_cli, claims):
    def read_least_flagged_amount(path):
        return pl.read_parquet(path).filter("flagged")["Paid"].min()

    assert "Paid below 400.00" in run_cli("scan claims.csv --min-amount 400").stdout
    later = make_claims(1500, seed=1, first_id=1500, first_day=360)
    Path("later").mkdir()
    later.write_csv("later/claims.csv")
    assert run_cli("backfill later --out scored").exit_code in (0, None)
    assert read_least_flagged_amount("scored") >= 400
    run_cli("refit")
    run_cli("export all.parquet --all")
    assert read_least_flagged_amount("all.parquet") >= 400
    assert "minimum amount" in run_cli("scan claims.csv --min-amount -1").stderr
    assert run_cli("status --json").json["min_amount"] == 400

    run_cli("scan later/claims.csv --min-amount 0 --out later.parquet")
    assert read_least_flagged_amount("later.parquet") < 400
    assert run_cli("status --json").json["min_amount"] is None
    with (
        WorkspaceWriter("claimsift-data") as workspace,
        workspace.database.begin_read() as connection,
    ):
        logged = events.get_events_after(connection, 0)
    assert [event.detail for event in logged if event.kind == "min_amount"] == [400, None]


def test_replay_applies_the_minimum_from_its_event(workspace, later):
    with workspace.database.begin_read() as connection:
        offset = checkpoints.read_offset(connection)
    first_model = checkpoints.get_model_path(workspace.directory, offset).read_bytes()
    workspace.add_records(later[:200], "api")
    workspace.set_min_amount(400, "admin")
    results = workspace.add_records(later[200:], "api")
    assert later[200:].filter(results["flagged"])["Paid"].min() >= 400
    checkpoints.get_model_path(workspace.directory, offset).write_bytes(first_model)
    with workspace.database.begin_read() as connection:
        stop = workspace.next_number
        replayed = checkpoints.restore_detector(workspace.directory, connection, offset, stop)
    assert replayed.min_amount == 400
    assert replayed.status() == workspace.detector.status()
