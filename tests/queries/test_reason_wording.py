"""Only the text that users read depends on the wording of reasons."""

import re
import shutil

import polars as pl

from claimsift.explanations import templates
from claimsift.queries.case_detail import get_case_detail
from claimsift.queries.entity_ranking import rank_entities
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.store import cases
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim


def run_review(directory, later):
    """Return all non-text results that derive from reasons, and the first case's sentences."""
    with WorkspaceWriter(directory) as workspace:
        reader = workspace.reader
        overpriced = later[::75].with_columns(Provider=pl.lit("P-dear"), Paid=pl.col("Paid") * 80)
        workspace.add_records(overpriced, "api")
        pair = [make_claim(name, 300, Paid=400.0) for name in ("FIRST", "SECOND")]
        duplicate_number = workspace.add_records(pair, "api")["number"][1]
        for claim_ids in (overpriced["ClaimID"][:3], overpriced["ClaimID"][3:5]):
            workspace.add_verdicts([Verdict(claim, "anomalous") for claim in claim_ids], "ann")
            workspace.rerank_cases()

        read_model = ReadModelCache(reader).get_snapshot()
        details = [
            get_case_detail(reader, read_model, number)
            for number in (duplicate_number, *range(1500, 1508))
        ]
        ranking = rank_entities(reader, "Provider")
        outcome = {
            "related": [
                detail.matched_record and detail.matched_record.row.id for detail in details
            ],
            "cited": [detail.cited_columns for detail in details],
            "peers": [detail.peer_group and detail.peer_group.quantity for detail in details],
            "similar": [[row.id for row in detail.similar_cases] for detail in details],
            "ranking": ranking.drop("reasons").rows(),
            "groups": [
                re.findall(r"and \d+ like it", str(row)) for row in ranking["reasons"].to_list()
            ],
        }
        with reader.database.begin_read() as connection:
            outcome["reasons"] = cases.decode_case_reasons(cases.find_cases(connection))
        erase_records(workspace, "ClaimID", ["FIRST"], "admin")
        with reader.database.begin_read() as connection:
            duplicate = cases.find_cases_by_record(connection, [duplicate_number])
        [outcome["erased"]] = cases.decode_case_reasons(duplicate)
        return outcome, details[0].reasons


def test_rewording_every_template_changes_only_the_text(fitted, later, tmp_path, monkeypatch):
    copy = shutil.copytree(fitted, tmp_path / "copy")
    expected, sentences = run_review(fitted, later)
    assert expected["related"][0] == "FIRST"
    assert {"Member", "Paid"} <= expected["cited"][0]
    assert any(expected["groups"]) and any(expected["similar"])
    assert any(reasons[-1].family == "verdicts" for reasons in expected["reasons"] if reasons)
    assert ["[erased]"] in [reason.related_record_ids for reason in expected["erased"]]

    for code in templates.TEMPLATES:
        monkeypatch.setitem(templates.TEMPLATES, code, lambda reason: "Reworded")
    outcome, reworded_sentences = run_review(copy, later)
    assert outcome == expected
    assert reworded_sentences == ["Reworded"] * len(sentences)
