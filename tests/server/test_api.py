import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server_harness import make_unique_claim, to_json_records


@pytest.fixture
def client(server):
    return server.create_client()


@pytest.fixture
def case_id(client):
    return client.post("/v1/records", json=[make_unique_claim(Paid=8e5)]).json()[0]["id"]


def fetch_all_pages(client, url):
    items = []
    while url:
        response = client.get(url)
        items += response.json()
        url = response.links.get("next", {}).get("url")
    return items


def test_case_pages_concatenate_in_priority_order(client):
    single_page = client.get("/v1/cases?limit=1000")
    assert fetch_all_pages(client, "/v1/cases?limit=7") == single_page.json()
    assert int(single_page.headers["X-Total-Count"]) == len(single_page.json()) > 14
    priorities = [case["priority"] for case in single_page.json()]
    assert priorities == sorted(priorities, reverse=True)


def test_cases_can_be_ordered_by_amount(client):
    amounts = [abs(case["amount"] or 0) for case in client.get("/v1/cases?order=amount").json()]
    assert amounts[:10] == sorted(amounts, reverse=True)[:10]


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=1001", "offset=-1", f"offset={10**30}", "verdict=x"]
)
def test_invalid_query_parameter_is_named(client, query):
    response = client.get(f"/v1/cases?{query}")
    assert (response.status_code, response.json()["field"]) == (422, query.partition("=")[0])


def test_verdict_closes_a_case_and_withdrawal_reopens_it(client, case_id):
    def is_listed(verdict):
        return case_id in [
            case["id"] for case in fetch_all_pages(client, f"/v1/cases?verdict={verdict}")
        ]

    verdicts = [{"id": case_id, "verdict": "anomalous"}]
    assert client.post("/v1/verdicts", json=verdicts).json() == verdicts
    assert (is_listed("open"), is_listed("anomalous"), is_listed("any")) == (False, True, True)
    client.post("/v1/verdicts", json=[{"id": case_id, "verdict": None}])
    assert (is_listed("open"), is_listed("anomalous")) == (True, False)


@pytest.mark.parametrize(
    ("invalid_verdict", "field"),
    [
        ({"id": "nobody", "verdict": "normal"}, "id"),
        ({"id": "C0000001", "verdict": "fraud"}, "verdict"),
        ({"id": "C0000001"}, "verdict"),
        ({"id": "C0000001", "verdict": "normal", "note": "x" * 10_001}, "note"),
    ],
)
def test_invalid_verdict_is_located_and_nothing_is_stored(client, case_id, invalid_verdict, field):
    response = client.post(
        "/v1/verdicts", json=[{"id": case_id, "verdict": "normal"}, invalid_verdict]
    )
    assert (response.status_code, response.json()["record"], response.json()["field"]) == (
        422,
        1,
        field,
    )
    assert client.get(f"/v1/records/{case_id}").json()["verdicts"] == []


@pytest.mark.parametrize(
    "body",
    [b"", b"[", b"\xff\xff", b"[" * 100_000, b'[{"id": "\\ud800", "verdict": null}]', b"{}"],
    ids=lambda body: str(body[:12]),
)
def test_malformed_verdicts_body_returns_422(client, body):
    headers = {"Content-Type": "application/json"}
    assert client.post("/v1/verdicts", content=body, headers=headers).status_code == 422


def test_verdicts_are_parsed_as_json_regardless_of_content_type(client, case_id):
    body = f'[{{"id": "{case_id}", "verdict": "unsure"}}]'
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert client.post("/v1/verdicts", content=body, headers=headers).status_code == 200


def test_audit_trail_records_actor_verdict_and_model(server, client, case_id):
    for name, verdict in (("first", "normal"), ("first", "normal"), ("second", "anomalous")):
        verdicts = [{"id": case_id, "verdict": verdict, "note": "<b>seen</b>"}]
        server.create_client("review", name).post("/v1/verdicts", json=verdicts)
    *_, first_event, second_event = fetch_all_pages(client, "/v1/audit?limit=2")
    assert (first_event["actor"], second_event["actor"], second_event["kind"]) == (
        "first",
        "second",
        "verdicts",
    )
    assert second_event["at"].endswith("Z")
    assert second_event["verdicts"] == [
        {"id": case_id, "verdict": "anomalous", "previous": "normal", "note": "<b>seen</b>"}
        | {"overpayment": None, "scheme": None}
    ]
    member = client.get(f"/v1/records/{case_id}").json()["versions"][0]["record"]["Member"]
    server.create_client("submit", "billing").post(
        "/v1/records", json=[make_unique_claim(ClaimID=case_id, Member=member, Paid=1)]
    )
    record = client.get(f"/v1/records/{case_id}").json()
    original, corrected = record["versions"]
    assert (original["record"]["Paid"], corrected["record"]["Paid"], corrected["actor"]) == (
        8e5,
        1,
        "billing",
    )
    assert original["model"] < first_event["event"] < second_event["event"] == corrected["model"]
    assert [entry["actor"] for entry in record["verdicts"]] == ["first", "second"]


def test_unknown_record_returns_404(client):
    assert client.get("/v1/records/no/such").status_code == 404


def test_status_omits_record_values_for_the_submit_role(server):
    assert "absorbed_groups" in server.create_client("review").get("/v1/status").json()["detector"]
    assert (
        "absorbed_groups" not in server.create_client("submit").get("/v1/status").json()["detector"]
    )


def test_roles_file_error_omits_the_server_path(start, tmp_path, history):
    server = start(tmp_path / "workspace")
    client, rows = server.create_client("submit"), to_json_records(history[:300])
    roles_path = server.directory / "roles.toml"
    roles_path.write_text("[")
    detail = client.post("/v1/records", json=rows).json()["detail"]
    assert "roles.toml" in detail and str(tmp_path) not in detail


def test_status_omits_paths_for_the_submit_role(server, history_file, tmp_path_factory):
    base_path = str(tmp_path_factory.getbasetemp())
    assert base_path in server.create_client("admin").get("/v1/status").text
    client = server.create_client("submit")
    assert client.get("/v1/status").json()["files"][0]["name"] == history_file.name
    for path in ("/v1/status", "/healthz", "/metrics", "/health"):
        assert base_path not in client.get(path).text


def test_metrics_count_records_and_label_by_route_template(client):
    def read_metrics():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    before = read_metrics()
    client.post("/v1/records", json=[make_unique_claim(), make_unique_claim()])
    client.get("/v1/records/private")
    after = read_metrics()
    for name in ("claimsift_records_total", "claimsift_stored_records"):
        assert after[name,] == before[name,] + 2
    assert after["claimsift_request_seconds_count", "/v1/records", "200"] >= 1
    assert "private" not in str(after)


def test_openapi_describes_bodies_and_documentation_pages_are_disabled(client):
    schema = client.get("/openapi.json").json()
    operation = schema["paths"]["/v1/records"]["post"]
    table_types = {"application/json", "application/vnd.apache.arrow.stream"}
    fhir_types = {"application/fhir+json", "application/fhir+ndjson"}
    x12_types = {"application/edi-x12", "application/x12", "application/x-x12", "text/x12"}
    assert set(operation["requestBody"]["content"]) == table_types | fhir_types | x12_types
    assert set(operation["responses"]["200"]["content"]) == table_types
    assert schema["security"] == [{"token": []}]
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_admin_can_erase_and_set_retention_while_serving(
    start, create_fitted_workspace, tmp_path, history
):
    client, (record_id, member) = (
        start(create_fitted_workspace(tmp_path / "workspace")).create_client(),
        history.row(0)[:2],
    )
    assert client.get(f"/v1/records/{record_id}").status_code == 200
    erased = client.post("/v1/erasures", json={"column": "member", "values": [member]}).json()
    assert erased == {"records": (history["Member"] == member).sum(), "joined_rows": 0}
    assert client.get(f"/v1/records/{record_id}").status_code == 404
    assert client.post("/v1/records", json=[make_unique_claim()]).status_code == 200
    assert client.put("/v1/retention", json={"days": 0}).status_code == 422
    assert client.put("/v1/retention", json={"days": 30}).json() == {"deleted": 0}
    assert client.get("/v1/status").json()["retention_days"] == 30


def test_openapi_operation_ids_are_stable(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {operation["operationId"] for path in paths.values() for operation in path.values()} == {
        "score_records_v1_records_post",
        "health_healthz_get",
        "metrics_metrics_get",
        "status_v1_status_get",
        "list_cases_v1_cases_get",
        "list_finding_lines_v1_findings__id__lines_get",
        "list_ranking_v1_ranking_get",
        "add_outcomes_v1_outcomes_post",
        "give_verdicts_v1_verdicts_post",
        "read_record_v1_records__id__get",
        "audit_trail_v1_audit_get",
        "list_transfers_v1_audit_transfers_get",
        "erase_v1_erasures_post",
        "set_retention_v1_retention_put",
        "list_investigations_v1_investigations_get",
        "create_investigation_v1_investigations_post",
        "update_investigation_v1_investigations__number__patch",
        "get_investigation_v1_investigations__number__get",
        "list_claims_v1_investigations__number__claims_get",
        "suggest_sample_sizes_v1_investigations__number__sample_size_get",
        "draw_sample_v1_investigations__number__sample_post",
        "list_sampled_claims_v1_investigations__number__sample_get",
        "add_reviews_v1_investigations__number__reviews_post",
        "get_estimate_v1_investigations__number__estimate_get",
        "export_packet_v1_investigations__number__packet_get",
        "record_recovery_v1_investigations__number__recoveries_post",
        "rescore_records_v1_rescore_post",
        "list_similar_records_v1_similar_get",
        "list_rules_v1_rules_get",
        "get_rule_version_v1_rules__version__get",
        "run_backtest_v1_rules_test_post",
        "apply_rules_v1_rules_post",
        "list_reference_tables_v1_reference_tables_get",
        "add_reference_tables_v1_reference_tables_post",
        "remove_reference_table_v1_reference_tables__id__delete",
    }
