import io
import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

from claimsift import Detector
from claimsift.server import limits
from claimsift.server.api.records_route import ARROW_MEDIA_TYPE
from claimsift.server.ingest_batcher import IngestBatcher, IngestRequest
from claimsift.server.metrics import Metrics
from claimsift.workspace.maintenance import MaintenanceScheduler
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims
from tests.server_harness import make_unique_claim, to_json_records

RESULT_COLUMNS = ["score", "flagged", "reasons"]
ARROW_HEADERS = {"Content-Type": ARROW_MEDIA_TYPE}


@pytest.fixture
def client(server):
    return server.create_client()


@pytest.fixture
def bounded_memory(server):
    """Assert that the server's peak memory grows by under 100 MB, where /proc reports it."""
    status_path = Path(f"/proc/{server.process.pid}/status")

    def read_peak_kib():
        return (
            int(re.search(r"VmHWM:\s*(\d+)", status_path.read_text())[1])
            if status_path.exists()
            else 0
        )

    before = read_peak_kib()
    yield
    assert read_peak_kib() - before < 100_000


def get_record_count(client):
    return client.get("/v1/status").json()["records"]


def encode_arrow(table, compression=None):
    buffer = io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(buffer, table.schema, options=options) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def test_results_match_the_detector_for_every_format_and_batch_size(
    start, create_fitted_workspace, tmp_path, history
):
    new_claims = make_claims(1200, seed=1, first_id=1500, first_day=200, days=100)
    client = start(create_fitted_workspace(tmp_path / "workspace")).create_client("submit")
    results = []
    for chunk in (*new_claims[:30].iter_slices(1), new_claims[30:100], new_claims[100:800]):
        results += client.post("/v1/records", json=to_json_records(chunk)).json()
    for chunk, compression in ((new_claims[800:803], None), (new_claims[803:], "zstd")):
        body = encode_arrow(chunk.to_arrow(), compression)
        response = client.post(
            "/v1/records", content=body, headers=ARROW_HEADERS | {"Accept": ARROW_MEDIA_TYPE}
        )
        results += pa.ipc.open_stream(response.content).read_all().to_pylist()
    expected = (
        Detector()
        .fit(history)
        .process(new_claims)
        .select(*RESULT_COLUMNS, id=new_claims["ClaimID"])
    )
    assert results == expected.to_dicts()


def test_new_workspace_is_fitted_by_its_first_large_request(start, tmp_path, history):
    server = start(tmp_path / "workspace")
    client, shuffled = server.create_client(), history.sample(fraction=1, shuffle=True, seed=0)
    assert client.get("/v1/cases").json() == []
    undersized_response = client.post("/v1/records", json=to_json_records(history[:5]))
    assert (undersized_response.status_code, get_record_count(client)) == (409, 0)
    assert "at least 100" in undersized_response.json()["detail"]
    results = client.post("/v1/records", json=to_json_records(shuffled)).json()
    assert (
        pl.DataFrame(results).select(RESULT_COLUMNS).rows()
        == Detector().fit_score(shuffled).select(RESULT_COLUMNS).rows()
    )
    assert 'ClaimID = "id"' in (server.directory / "roles.toml").read_text()
    server.process.kill()
    server.process.wait()
    restarted_client = start(server.directory).create_client()
    assert (
        restarted_client.post("/v1/records", json=to_json_records(shuffled[:3])).json()
        == results[:3]
    )


def test_resent_record_returns_its_stored_result(client):
    record = make_unique_claim(Paid=9e5)
    first, before = client.post("/v1/records", json=[record]).json(), get_record_count(client)
    assert first[0]["flagged"] and "Paid" in first[0]["reasons"][0]
    assert client.post("/v1/records", json=[record, record]).json() == first * 2
    assert get_record_count(client) == before


def test_idempotency_key_deduplicates_records_without_an_id(client):
    records, key = [make_unique_claim(ClaimID=None)], {"Idempotency-Key": str(uuid.uuid4())}
    first = client.post("/v1/records", json=records, headers=key).json()
    assert client.post("/v1/records", json=records, headers=key).json() == first
    assert client.post("/v1/records", json=records).json()[0]["id"] != first[0]["id"]
    conflict_response = client.post("/v1/records", json=[make_unique_claim()], headers=key)
    assert (
        conflict_response.status_code == 422
        and "idempotency key" in conflict_response.json()["detail"]
    )


def test_concurrent_requests_receive_their_respective_results(server, client):
    records, before = [make_unique_claim() for _ in range(64)], get_record_count(client)
    with ThreadPoolExecutor(16) as pool:
        results = list(
            pool.map(lambda record: client.post("/v1/records", json=[record]).json(), records)
        )
    assert [result["id"] for [result] in results] == [record["ClaimID"] for record in records]
    assert get_record_count(client) == before + 64


def test_errors_and_retries_are_isolated_within_a_batch(create_fitted_workspace, tmp_path):
    def make_request(record, actor="a", key=None):
        return IngestRequest(json.dumps([record]).encode(), actor, key)

    request_without_id = make_request(make_unique_claim(ClaimID=None), key="k")
    malformed_request = request_without_id._replace(body=b"[{")
    batch = [
        make_request(make_unique_claim(ClaimID="A"), "b"),
        request_without_id,
        make_request(make_unique_claim(Paid="x")),
        malformed_request,
        request_without_id,
    ]
    with WorkspaceWriter(create_fitted_workspace(tmp_path / "workspace")) as workspace:
        results = IngestBatcher(
            workspace, MaintenanceScheduler(workspace), Metrics(workspace.reader, int)
        ).process_requests(batch)
        assert workspace.next_number == 1502
    assert [json.loads(results[index])[0]["id"] for index in (0, 1, 4)] == ["A", *["rec-1502"] * 2]
    assert (results[2].location, results[3].status_code) == ({"record": 0, "field": "Paid"}, 422)


def make_nested_list(depth):
    return [make_nested_list(depth - 1)] if depth else 1


@pytest.mark.parametrize("record_index", [1, 200])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("Paid", "a lot"),
        ("Start", "2024-13-45"),
        ("Start", "03/04/2024"),
        ("Paid", [1, 2]),
        ("Procedure", {"code": 1}),
        ("Remark", make_nested_list(21)),
        ("Procedure", "x" * 100_001),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_record_is_located_and_nothing_is_stored(client, record_index, field, value):
    records, count_before = (
        [make_unique_claim() for _ in range(record_index)] + [make_unique_claim(**{field: value})],
        get_record_count(client),
    )
    response = client.post("/v1/records", json=records)
    error = response.json()
    assert (response.status_code, error["record"], error["field"]) == (422, record_index, field)
    assert get_record_count(client) == count_before


@pytest.mark.parametrize(
    ("body", "expected_status", "expected_text"),
    [
        (b"", 422, "not JSON"),
        (b'[{"Paid": 1}', 422, "not JSON"),
        (b'[{"Member": "\xff"}]', 422, "UTF-8"),
        (b'{"Paid": 1}', 422, "list of records"),
        (b'[{"Paid": 1}, 7]', 422, "Record 1"),
        (b'[{"colour": "red"}]', 422, "none of the columns"),
        (b'[{"paid": 1, "PAID": 2}]', 422, "could be the column"),
        (b"[" * 100_000, 422, "nests"),
        (b"[" + b"{}," * limits.MAX_RECORDS + b"{}]", 413, "100,000 records"),
        (b"[" + b"[]," * 2_000_000 + b"[]]", 413, "lists and objects"),
        (json.dumps([{"Paid": 1, f"x{n}": 1} for n in range(300)]).encode(), 422, "256 fields"),
        (json.dumps([{f"x{n}": 1} for n in range(50_000)]).encode(), 413, "field names"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_body_error_states_the_cause(
    client, bounded_memory, body, expected_status, expected_text
):
    response = client.post("/v1/records", content=body)
    assert response.status_code == expected_status and expected_text in response.json()["detail"]


def test_empty_list_returns_empty_list(client):
    assert client.post("/v1/records", json=[]).json() == []


@pytest.mark.parametrize(
    "overrides",
    [
        {"Paid": float("nan")},
        {"Paid": float("inf"), "Units": -(10**30)},
        {"Paid": "$1,234.50", "Procedure": 99203.0},
        {"Member": "名\0<b>", "Remark": {"a": [1]}},
        {"ClaimID": 10**25 + 1},
    ],
)
def test_edge_case_values_are_scored_and_retrievable(client, overrides):
    body = b"\xef\xbb\xbf" + json.dumps([record := make_unique_claim(**overrides)]).encode()
    [result] = client.post("/v1/records", content=body).json()
    assert result["id"] == str(record["ClaimID"]) and 0 <= result["score"] <= 1
    assert (
        client.get(f"/v1/records/{result['id']}").json()["versions"][0]["score"] == result["score"]
    )


def test_invalid_arrow_error_states_the_cause(client, history):
    def post_arrow(body):
        response = client.post("/v1/records", content=body, headers=ARROW_HEADERS)
        return response.status_code, response.json()["detail"]

    valid_claims = history[:3]
    assert post_arrow(encode_arrow(valid_claims.to_arrow())[:-40]) == (
        422,
        "The body is not a whole Arrow IPC stream.",
    )
    assert post_arrow(b"[]")[0] == 422
    assert (
        "lacks the column 'Paid'"
        in post_arrow(encode_arrow(valid_claims.drop("Paid").to_arrow()))[1]
    )
    assert (
        "Record 0: 'Paid'"
        in post_arrow(encode_arrow(valid_claims.with_columns(Paid=pl.lit("x")).to_arrow()))[1]
    )
    assert (
        "'Paid' does not hold"
        in post_arrow(encode_arrow(valid_claims.with_columns(Paid=pl.lit([1])).to_arrow()))[1]
    )


def test_arrow_with_excessive_decoded_size_returns_413(client, bounded_memory):
    text = "x" * 50_000
    compressed = encode_arrow(pa.table({"Member": pa.repeat(text, 3000)}), "zstd")
    dictionary_encoded = encode_arrow(
        pa.table({"Member": pa.DictionaryArray.from_arrays([0] * 100_000, [text])})
    )
    all_null = encode_arrow(pa.table({"Member": pa.nulls(2_000_000)}))
    for body in (compressed, dictionary_encoded, all_null):
        assert len(body) < limits.MIB
        assert client.post("/v1/records", content=body, headers=ARROW_HEADERS).status_code == 413


def test_record_values_are_not_logged(server, client):
    client.post("/v1/records", json=[make_unique_claim(Member="M-secret", Paid="secret")])
    client.get("/v1/records/secret")
    assert "secret" not in server.read_log()
