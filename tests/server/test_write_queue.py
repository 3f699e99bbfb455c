import asyncio
import json
import resource
import threading
import time

import polars as pl
import pytest

from claimsift import Detector
from claimsift.server import limits
from claimsift.server.errors import HttpError
from claimsift.server.ingest_batcher import IngestRequest
from claimsift.server.write_queue import WriteQueue
from claimsift.store import batch_writer, cases, stored_settings
from claimsift.store.database import Database, StoreError
from claimsift.workspace import maintenance
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims
from tests.server_harness import make_unique_claim, to_json_records

NEW_CLAIMS = make_claims(60, seed=1, first_id=1500, first_day=200, days=10)


def assert_recovers_from_outage(client, history, start_outage, end_outage):
    """Assert 503s during an outage, and afterwards the scores of an uninterrupted run."""

    def post_records(rows):
        return client.post("/v1/records", json=to_json_records(rows))

    results = post_records(NEW_CLAIMS[:20]).json()
    start_outage()
    # If these were partially learned, the later records would score as their duplicates.
    outage_response = post_records(
        NEW_CLAIMS[20:40].with_columns(ClaimID="X" + NEW_CLAIMS[20:40]["ClaimID"])
    )
    assert (outage_response.status_code, outage_response.headers["Retry-After"]) == (503, "2")
    verdicts = [{"id": results[0]["id"], "verdict": "anomalous"}]
    assert client.post("/v1/verdicts", json=verdicts).status_code == 503
    assert client.get("/healthz").status_code == 503
    assert client.get("/metrics").status_code == 200
    end_outage()
    results += post_records(NEW_CLAIMS[20:]).json()
    expected = Detector().fit(history).process(NEW_CLAIMS)
    assert [result["score"] for result in results] == expected["score"].to_list()
    assert client.get("/v1/status").json()["records"] == 1560
    assert client.get("/healthz").status_code == 200


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_full_disk_changes_no_model_and_the_server_recovers(
    start, create_fitted_workspace, tmp_path, history
):
    server = start(create_fitted_workspace(tmp_path / "workspace"))

    def limit_file_size(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    assert_recovers_from_outage(
        server.create_client(),
        history,
        lambda: limit_file_size(0),
        lambda: limit_file_size(resource.RLIM_INFINITY),
    )


def test_database_outage_changes_no_model_and_the_server_recovers(
    start, create_fitted_workspace, tmp_path, history, postgres_url, postgres_socket
):
    import psycopg

    server = start(create_fitted_workspace(tmp_path / "workspace", postgres_url))
    database_name = psycopg.conninfo.conninfo_to_dict(postgres_url)["dbname"]
    connection_options = {"host": postgres_socket, "user": "claimsift", "dbname": "postgres"}
    with psycopg.connect(**connection_options, autocommit=True) as admin:

        def disable_database():
            admin.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS false")
            terminate_query = (
                "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = %s"
            )
            admin.execute(terminate_query, [database_name])

        def enable_database():
            admin.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS true")

        assert_recovers_from_outage(
            server.create_client(), history, disable_database, enable_database
        )
    assert "cannot be used" in server.read_log()


def test_writer_recovers_from_a_store_error_during_a_write(
    create_fitted_workspace, tmp_path, monkeypatch
):
    def raise_store_error(*_):
        monkeypatch.setattr(Database, "begin_write", raise_store_error)
        raise StoreError("lost")

    async def ingest_twice(write_queue):
        request = IngestRequest(json.dumps([make_unique_claim()]).encode(), "a")
        async with write_queue.run_worker(), asyncio.timeout(120):
            monkeypatch.setattr(batch_writer, "append_records", raise_store_error)
            with pytest.raises(StoreError):
                await write_queue.ingest_request(request)
            monkeypatch.undo()
            await write_queue.ingest_request(request)

    with WorkspaceWriter(create_fitted_workspace(tmp_path / "workspace")) as workspace:
        asyncio.run(ingest_twice(WriteQueue(workspace)))
        assert workspace.detector.status()["records"] == workspace.next_number == 1501


def test_only_a_committed_write_ends_an_outage(tmp_path, database_url):
    with WorkspaceWriter(tmp_path / "workspace", database_url) as workspace:
        database = workspace.database
        database.has_outage = True
        with database.begin_write() as connection:
            stored_settings.read_settings(connection)
        with pytest.raises(StoreError), database.begin_write() as connection:
            stored_settings.write_settings(connection, budget=0.1)
            raise StoreError("lost")
        assert database.has_outage
        workspace.set_budget(0.1, "ann")
        assert not database.has_outage


def test_verdicts_are_acknowledged_before_ranking_and_applied_before_records(
    create_fitted_workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(maintenance, "_STATUS_SECONDS", 3600)
    new_rows = to_json_records(make_claims(400, seed=1, first_id=1500, first_day=200, days=10))
    with WorkspaceWriter(create_fitted_workspace(tmp_path / "expected")) as workspace:
        ids = workspace.reader.get_cases()["id"]
        verdicts = [Verdict(ids[0], "anomalous"), Verdict(ids[1], "anomalous")]
        verdicts += [Verdict(ids[2], "normal"), Verdict(ids[0], None), Verdict(ids[1], "normal")]
        for verdict in verdicts:
            workspace.add_verdicts([verdict], "ann")
            workspace.rerank_cases()
        workspace.add_records(new_rows, "api")
        expected = workspace.reader.get_cases(cases.OPEN)

    async def send_requests(write_queue):
        async with write_queue.run_worker(), asyncio.timeout(120):
            await write_queue.run_job(lambda workspace: workspace.detector)
            for verdict in verdicts:
                await write_queue.add_verdicts([verdict], "ann")
            unranked = write_queue.reader.get_cases(cases.OPEN)
            assert (unranked["priority"] == unranked["score"]).all()
            await write_queue.ingest_request(IngestRequest(json.dumps(new_rows).encode(), "api"))

    with WorkspaceWriter(create_fitted_workspace(tmp_path / "workspace")) as workspace:
        asyncio.run(send_requests(WriteQueue(workspace)))
        assert workspace.reader.get_cases(cases.OPEN).equals(expected)


def test_reads_reflect_acknowledged_verdicts(start, create_fitted_workspace, tmp_path):
    client = start(create_fitted_workspace(tmp_path / "workspace")).create_client()
    first_case, *other_cases = client.get("/v1/cases").json()
    client.post("/v1/verdicts", json=[{"id": first_case["id"], "verdict": "anomalous"}])
    assert client.get("/v1/cases").json()[:5] != other_cases[:5]
    assert client.get("/v1/status").json()["detector"]["verdicts"]["anomalous"] == 1


def test_writer_survives_a_polars_panic(tmp_path):
    def raise_panic(_):
        raise pl.exceptions.PanicException("index out of bounds")

    async def run_jobs(write_queue):
        async with write_queue.run_worker(), asyncio.timeout(120):
            with pytest.raises(RuntimeError, match="index out of bounds"):
                await write_queue.run_job(raise_panic)
            return await write_queue.run_job(lambda workspace: workspace.next_number)

    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        assert asyncio.run(run_jobs(WriteQueue(workspace))) == 0


@pytest.fixture
def send_while_blocked(create_fitted_workspace, tmp_path):
    """Return a function that queues records behind a blocked job: (statuses, commit count)."""

    async def queue_records(write_queue, request_count, delay_seconds):
        started, release = threading.Event(), threading.Event()
        async with write_queue.run_worker():
            job = asyncio.create_task(
                write_queue.run_job(lambda _: started.set() or release.wait(60))
            )
            await asyncio.to_thread(started.wait)
            tasks = []
            for _ in range(request_count):
                body = json.dumps([make_unique_claim()]).encode()
                tasks.append(
                    asyncio.create_task(write_queue.ingest_request(IngestRequest(body, "a")))
                )
                await asyncio.sleep(delay_seconds)
            release.set()
            await job
            return await asyncio.gather(*tasks, return_exceptions=True)

    def run_scenario(request_count, delay_seconds=0):
        with WorkspaceWriter(create_fitted_workspace(tmp_path / "workspace")) as workspace:
            write_queue = WriteQueue(workspace)
            outcomes = asyncio.run(queue_records(write_queue, request_count, delay_seconds))
            statuses = [
                outcome.status_code if isinstance(outcome, HttpError) else 200
                for outcome in outcomes
            ]
            assert workspace.reader.get_status()["records"] == 1500 + statuses.count(200)
        return statuses, write_queue.metrics.registry.get_sample_value("claimsift_commits_total")

    return run_scenario


def test_queued_requests_share_one_commit(send_while_blocked):
    assert send_while_blocked(50) == ([200] * 50, 1)


def test_full_queue_returns_429(send_while_blocked):
    statuses, _ = send_while_blocked(limits.MAX_QUEUED_REQUESTS + 3)
    assert statuses == [200] * limits.MAX_QUEUED_REQUESTS + [429] * 3


def test_stalled_queue_returns_503(send_while_blocked, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUE_DELAY_SECONDS", 0)
    assert send_while_blocked(2, delay_seconds=0.02)[0] == [200, 503]


def test_maintenance_publishes_the_current_status(server):
    client = server.create_client()
    client.post("/v1/records", json=[make_unique_claim()])
    for _ in range(600):
        status = client.get("/v1/status").json()
        if status["detector"]["records"] == status["records"]:
            break
        time.sleep(0.1)
    assert status["detector"]["records"] == status["records"]
