"""Id conflicts, sources and claim lines over HTTP."""

from tests.server_harness import make_unique_claim


def test_unrelated_record_needs_a_source_or_confirmation(server):
    client, claim = server.create_client(), make_unique_claim()
    claim_id, unrelated = claim["ClaimID"], [claim | {"Member": "M-other"}]

    def count_versions(record_id):
        return len(client.get(f"/v1/records/{record_id}").json()["versions"])

    client.post("/v1/records", json=[claim]).raise_for_status()
    conflict = client.post("/v1/records", json=unrelated)
    assert conflict.status_code == 409
    assert "?source=NAME" in conflict.json()["detail"]
    for _ in range(2):
        [result] = client.post("/v1/records?source=south", json=unrelated).json()
        assert result["id"] == f"south:{claim_id}"
    assert (count_versions(claim_id), count_versions(result["id"])) == (1, 1)
    conflict = client.post("/v1/records?source=south", json=[claim])
    assert (conflict.status_code, "?source" in conflict.text) == (409, False)
    client.post("/v1/records?accept_corrections=true", json=unrelated).raise_for_status()
    assert count_versions(claim_id) == 2


def test_lookup_ignores_case_only_where_that_is_unambiguous(server):
    client = server.create_client()

    def find_id(text):
        return client.get(f"/v1/records/{text}").json().get("id")

    for claim_id in ("K0002", "aB1cD", "aB1Cd"):
        claim = make_unique_claim() | {"ClaimID": claim_id}
        client.post("/v1/records?source=south", json=[claim]).raise_for_status()
        assert find_id(f"SOUTH:{claim_id.lower()}") == (
            None if claim_id == "aB1Cd" else f"south:{claim_id}"
        )
    assert [find_id("south:aB1cD"), find_id("south:aB1Cd")] == ["south:aB1cD", "south:aB1Cd"]


def test_reversal_closes_the_case_of_its_claim(server):
    client, claim = server.create_client(), make_unique_claim() | {"Paid": 9.9e9}

    def is_largest_case():
        cases = client.get("/v1/cases?order=amount&limit=1").json()
        return cases[0]["id"] == claim["ClaimID"]

    client.post("/v1/records", json=[claim]).raise_for_status()
    assert is_largest_case()
    [result] = client.post("/v1/records", json=[claim | {"Paid": -9.9e9}]).json()
    assert not result["flagged"]
    assert not is_largest_case()


def test_invalid_query_parameters_are_rejected(server):
    for query in ("source=", "source=a/b", "accept_corrections=maybe"):
        response = server.create_client().post(f"/v1/records?{query}", json=[make_unique_claim()])
        assert response.status_code == 422


def test_further_line_has_its_own_id_in_every_response(server):
    client, claim = server.create_client(), make_unique_claim()
    lines = [claim, claim | {"Procedure": "99207"}]
    for _ in range(2):
        response = client.post("/v1/records", json=lines, headers={"Idempotency-Key": "lines"})
        ids = [result["id"] for result in response.json()]
        assert ids == [claim["ClaimID"], f"{claim['ClaimID']}#2"]
