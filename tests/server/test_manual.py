import re
from pathlib import Path

from tests.claim_factory import make_claims

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
HTTP_MANUAL = (DOCS_DIRECTORY / "http.md").read_text()


def test_the_manual_lists_every_route(server):
    paths = server.create_client().get("/openapi.json").json()["paths"]
    assert all(
        f"`{method.upper()} {path}`" in HTTP_MANUAL for path in paths for method in paths[path]
    )


def test_the_manual_lists_every_metric(server):
    names = re.findall(r"# TYPE (claimsift_\w+)", server.create_client().get("/metrics").text)
    documented_names = re.findall(
        r"`(claimsift_\w+)`", (DOCS_DIRECTORY / "production.md").read_text()
    )
    assert {name for name in names if not name.endswith("_created")} == set(documented_names)


def test_the_examples_run(server):
    client = server.create_client()
    response = client.post("/v1/records", content=re.search(r"-d '(.*)'", HTTP_MANUAL)[1])
    assert list(response.json()[0]) == ["id", "score", "flagged", "reasons"]
    verdicts = re.search(r"```json\n(\[.*)", HTTP_MANUAL)[1]
    assert client.post("/v1/verdicts", content=verdicts).status_code == 200
    claims = make_claims(5, seed=2, first_id=900_000)
    namespace = {"url": server.url, "token": server.get_token(), "claims": claims}
    exec(re.search(r"```python\n(.*?)```", HTTP_MANUAL, re.DOTALL)[1], namespace)
    assert namespace["scores"]["id"].to_list() == claims["ClaimID"].to_list()
