import pytest

from claimsift.store import batches, cases
from claimsift.workspace import maintenance
from claimsift.workspace.maintenance import MaintenanceScheduler
from claimsift.workspace.verdicts import Verdict
from tests.claim_factory import make_claims


@pytest.fixture(autouse=True)
def disable_status_delay(monkeypatch):
    monkeypatch.setattr(maintenance, "_STATUS_SECONDS", 0)


def run_pending_tasks(scheduler):
    """Run tasks until only the hourly retention task is scheduled."""
    while scheduler.get_seconds_until_due() < 600:
        scheduler.run_next_task()


def test_incremental_reranking_matches_full_reranking(workspace, monkeypatch):
    monkeypatch.setattr(maintenance, "_IMMEDIATE_RERANK_LIMITS", (5, 32))
    monkeypatch.setattr(maintenance, "_RERANK_STEP_LIMITS", (4, 3))
    scheduler = MaintenanceScheduler(workspace)
    run_pending_tasks(scheduler)
    for step_count in (2, 0):
        before = workspace.reader.get_cases(cases.OPEN)
        verdict_pairs = zip(before["id"][[0, -1]], ("normal", "anomalous"), strict=True)
        workspace.add_verdicts([Verdict(*pair) for pair in verdict_pairs], "ann")
        scheduler.handle_verdicts()
        for _ in range(step_count):
            scheduler.run_next_task()
    run_pending_tasks(scheduler)
    incremental = workspace.reader.get_cases(cases.OPEN)
    assert (incremental["priority"] != incremental["score"]).any()
    workspace.rerank_cases()
    assert workspace.reader.get_cases(cases.OPEN).equals(incremental)


def test_new_writer_resumes_incomplete_reranking(workspace):
    workspace.add_verdicts([Verdict(workspace.reader.get_cases()["id"][-1], "anomalous")], "ann")
    before = workspace.reader.get_cases(cases.OPEN)
    run_pending_tasks(MaintenanceScheduler(workspace))
    assert not workspace.reader.get_cases(cases.OPEN).equals(before)


def test_small_batches_are_merged(workspace):
    scheduler = MaintenanceScheduler(workspace)
    for chunk in make_claims(4200, first_id=1500).iter_slices(100):
        workspace.add_records(chunk.to_dicts(), "api")
        scheduler.record_change(len(chunk))
    run_pending_tasks(scheduler)
    with workspace.database.begin_read() as connection:
        assert batches.get_batch_ranges(connection, 0, 10_000) == [(0, 4000), (4000, 5700)]
