"""Rule hits in the API's replies, the queue, the pages of a group and of a line, and Health."""

import io
import json
import shutil

import polars as pl
import pytest

from claimsift.server.ingest_batcher import ARROW_MEDIA_TYPE
from claimsift.store.subjects import FINDING_OFFSET
from claimsift.workspace.rule_hits.active_checks import CheckLoader
from tests.claim_factory import make_claim
from tests.workspace.toy_checks import ALLOWED, PAIR

LINES = [
    make_claim("FIRST", Procedure="A"),
    make_claim("SECOND", Procedure="B"),
    make_claim("HIGH", Member="M-high", Paid=95_000.0),
]
BODY = json.dumps(LINES, default=str)


@pytest.fixture
def site(create_site, scanned_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(CheckLoader, "load_checks", lambda *_: [PAIR, ALLOWED])
    site = create_site(shutil.copytree(scanned_directory, tmp_path / "workspace"))
    site.run_on_writer(lambda workspace: workspace.reload_checks())
    return site


def test_replies_retries_and_lookups_have_the_hits(site):
    replies = site.post_records(BODY).json()
    assert [reply["rule_hits"] for reply in replies] == [[], ["pair"], []]
    assert [reply["suppressed_by"] for reply in replies] == [[], [], ["allowed"]]
    assert replies[1]["reasons"][0] == "pair hits B beside FIRST"
    assert not replies[2]["flagged"]
    assert site.post_records(BODY).json() == replies
    arrow_reply = site.post_records(BODY, Accept=ARROW_MEDIA_TYPE).content
    assert pl.read_ipc_stream(io.BytesIO(arrow_reply)).to_dicts() == replies
    for reply in replies:
        [version] = site.get(f"/v1/records/{reply['id']}").json()["versions"]
        assert version | reply == version | {"id": reply["id"]}


def test_group_is_reviewed_from_the_queue_and_counted_on_health(site):
    site.post_records(BODY)
    group = next(case for case in site.get("/v1/cases?rule=pair").json() if case["finding"])
    assert (group["finding"]["rule"], group["finding"]["line_count"]) == ("pair", 1)
    assert "1 line hits the rule pair" in site.get("/?rule=pair").text
    number = int(group["id"].removeprefix("finding-"))
    assert "pair hits B beside FIRST" in site.get(f"/findings/{number}").text
    assert "pair hits B beside FIRST" in site.get_case_html("SECOND")
    assert site.get("/entity?column=Provider&value=P1").status_code == 200
    site.submit_verdict("SECOND", "anomalous", number=FINDING_OFFSET + number)
    assert "1 (100%)" in site.get("/health").text
    assert site.get("/v1/cases?rule=other").status_code == 422


def test_suppressed_record_is_findable(site):
    site.post_records(BODY)
    assert ">HIGH<" not in site.get("/").text
    assert ">HIGH<" in site.get("/?rule=allowed").text
    assert "Suppressed by the rule" in site.get_case_html("HIGH")
    assert ", 1 suppressed" in site.get("/health").text
