"""A request is compared with the workspace's records, as a file is."""

import json

import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.server.ingest_batcher import IngestBatcher, IngestRequest
from claimsift.server.metrics import Metrics
from claimsift.workspace.maintenance import MaintenanceScheduler
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import DAY_COUNT, make_claims
from tests.server_harness import to_json_records

IN_CENTS = (pl.col("Paid") * 100).round().cast(int)


def make_later_claims(row_count, first_id):
    return make_claims(row_count, seed=5, first_id=first_id, first_day=DAY_COUNT, days=5)


@pytest.mark.parametrize("row_count", [2, 200])
def test_request_in_cents_is_refused_until_the_unit_is_named(server, row_count):
    client, claims = server.create_client(), make_later_claims(row_count, 8_000_000 + row_count)
    body = to_json_records(claims.with_columns(IN_CENTS))
    record_url = f"/v1/records/{claims['ClaimID'][0]}"
    refusal = client.post("/v1/records", json=body)
    assert refusal.status_code == 422
    assert "add ?read_as=Paid=cents." in refusal.json()["detail"]
    assert client.get(record_url).status_code == 404
    for parameter in ("Paid", "Paid=euros", "Other=cents"):
        assert client.post(f"/v1/records?read_as={parameter}", json=body).status_code == 422
    client.post("/v1/records?read_as=Paid=cents", json=body).raise_for_status()
    client.post("/v1/records", json=to_json_records(claims)).raise_for_status()
    assert len(client.get(record_url).json()["versions"]) == 1


def test_refusal_affects_no_other_request_and_uses_the_current_history(
    scan_tables, workspace_directory
):
    def make_request(claims, **options):
        return IngestRequest(json.dumps(to_json_records(claims)).encode(), "billing", **options)

    scan_tables(make_claims(1000))
    with WorkspaceWriter(workspace_directory) as workspace:
        batcher = IngestBatcher(
            workspace, MaintenanceScheduler(workspace), Metrics(workspace.reader, lambda: 0)
        )
        swapped = make_later_claims(90, 2000).rename({"Dx1": "Provider", "Provider": "Dx1"})
        single = make_later_claims(1, 3000).with_columns(IN_CENTS)
        requests = map(make_request, (swapped, single, make_later_claims(30, 4000)))
        refusal, single_reply, reply = batcher.process_requests(list(requests))
        assert isinstance(refusal, InputError)
        assert "has values that the workspace has in" in str(refusal)
        assert json.loads(single_reply)[0]["flagged"]
        assert len(json.loads(reply)) == 30

        options = ReadOptions(column_formats=(("Dx1", "written"), ("Provider", "written")))
        renamed = swapped.with_columns(pl.col("ClaimID") + "b")
        for request in (make_request(swapped, read_options=options), make_request(renamed)):
            [reply] = batcher.process_requests([request])
            assert len(json.loads(reply)) == 90


@pytest.mark.parametrize("has_ids", [True, False])
def test_retry_gets_its_first_response_although_the_history_contradicts_it(
    scan_tables, workspace_directory, has_ids
):
    dropped_columns = [] if has_ids else ["ClaimID"]
    scan_tables(make_claims(1000).drop(dropped_columns))
    claims = make_later_claims(40, 2000).with_columns(IN_CENTS).drop(dropped_columns)
    body = json.dumps(to_json_records(claims)).encode()
    retry = IngestRequest(
        body, "billing", None if has_ids else "first", source_name="east" if has_ids else None
    )
    with WorkspaceWriter(workspace_directory) as workspace:
        batcher = IngestBatcher(
            workspace, MaintenanceScheduler(workspace), Metrics(workspace.reader, lambda: 0)
        )
        options = ReadOptions(column_formats=(("Paid", "written"),))
        first_responses = batcher.process_requests([retry._replace(read_options=options)])
        assert batcher.process_requests([retry]) == first_responses
        other_request = retry._replace(idempotency_key="second", source_name="west")
        assert "read_as=Paid=cents" in str(batcher.process_requests([other_request])[0])
