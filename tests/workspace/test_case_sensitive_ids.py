"""Ids that differ only in letter case, in new workspaces and in those that version 0.2.0 fitted."""

import itertools

import numpy as np
import polars as pl
import pytest

from claimsift.errors import WorkspaceError
from claimsift.queries import entity_detail
from claimsift.queries.entity_ranking import rank_entities
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.records.lookup_join import join_frames
from claimsift.records.lookup_table import LookupTable
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import CASE_INSENSITIVE, CASE_SENSITIVE, Roles
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.stored.archives import extract_archive

MIXED_IDS, SHORT_IDS = ("a0B5eAbCdE", "a0B5eaBcDe"), ("ab1", "AB1")


@pytest.mark.parametrize("row_count", [2, 200, 5_000])
@pytest.mark.parametrize("as_dicts", [False, True])
def test_ids_and_entities_keep_case_and_codes_ignore_it(row_count, as_dicts):
    roles = Roles(
        {"Claim": "id", "Line": "id", "Member": "entity", "Test": "code", "Tag": "ignored"}
    )
    values = MIXED_IDS * (row_count // 2)
    frame = pl.DataFrame(dict.fromkeys(roles.by_column, values)).with_columns(Line=1)
    records = to_records(frame.to_dicts() if as_dicts else frame, roles)
    distinct_counts = [len(np.unique(codes)) for codes in records.codes.T]
    assert dict(zip(roles.hashed_columns, distinct_counts, strict=True)) == {
        "Claim": 2,
        "Line": 1,
        "Member": 2,
        "Test": 1,
    }
    assert len(np.unique(records.keys)) == 2


def test_join_keeps_case_of_members_and_ignores_case_of_codes():
    members = pl.DataFrame({"MemberID": [*MIXED_IDS, "M1"], "Age": [30, 60, 45]})
    claims = [{"MemberID": member} for member in (*MIXED_IDS, "a0B5eABCDE", "M1")]
    assert join_frames(claims, members)["Age"].to_list() == [30, 60, None, 45]
    joined = LookupTable("members", members).attach_to_dicts(claims, ["MemberID"])
    assert [row.get("Age") for row in joined] == [30, 60, None, 45]
    prices = [{"TestCode": "HbA1c", "Price": 9}]
    assert join_frames([{"TestCode": "HBA1C"}], prices)["Price"].to_list() == [9]


@pytest.mark.parametrize(
    ("column_format", "members", "claim_ids"),
    [
        (None, MIXED_IDS, ("cLmX1", "cLmx1")),
        (CASE_SENSITIVE, SHORT_IDS, ("clm1", "CLM1")),
        (CASE_INSENSITIVE, MIXED_IDS, ("cLmX1", "cLmX2")),
    ],
)
def test_members_are_listed_and_erased_separately(
    scan_tables, history, workspace_directory, database_url, column_format, members, claim_ids
):
    claims = [
        make_claim(claim_id, 100 + index, Member=member)
        for index, (claim_id, member) in enumerate(zip(claim_ids, members, strict=True))
    ]
    formats = dict.fromkeys(("ClaimID", "Member"), column_format) if column_format else {}
    roles_path = workspace_directory.with_name("roles.toml")
    roles_path.write_text(Roles(infer_roles(history).by_column, formats).to_toml())
    scan_tables(history[:300].vstack(pl.DataFrame(claims)), url=database_url, roles_file=roles_path)

    with WorkspaceWriter(workspace_directory) as workspace:
        reader = workspace.reader
        workspace.add_records(claims, "api")
        assert reader.get_status()["records"] == 302
        numbers = reader.find_numbers(claim_ids).tolist()
        assert reader.get_records(np.array(numbers))["Member"].to_list() == list(members)
        note = f"{members[0]} is not {members[1]}"
        workspace.add_verdicts([Verdict(name, "anomalous", note) for name in claim_ids], "ann")
        assert set(members) <= set(rank_entities(reader, "Member", 300)["value"])
        read_model = ReadModelCache(reader).get_snapshot()
        for member, number in zip(members, numbers, strict=True):
            timeline = entity_detail.build_timeline(reader, read_model, "Member", member)
            assert timeline.record_numbers.tolist() == [number]

        assert erase_records(workspace, "Member", [members[0]], "admin").record_count == 1

        assert reader.find_numbers(claim_ids).tolist() == [-1, numbers[1]]
        assert reader.get_verdict_history(numbers[1])[0]["note"] == f"[erased] is not {members[1]}"


def test_base_62_columns_are_inferred_as_case_sensitive(history):
    ids = ["".join(letters) for letters in itertools.product("abcdABCD", repeat=3)]
    claims = history[: len(ids)].with_columns(ClaimID=pl.Series(ids))
    roles = infer_roles(claims)
    assert roles.id_columns == ["ClaimID"]
    assert [name for name, value in roles.formats.items() if value == CASE_SENSITIVE] == ["ClaimID"]
    assert len(np.unique(to_records(claims, roles).keys)) == len(ids)


def test_version_0_2_workspace_ignores_case_until_a_refit(tmp_path):
    with WorkspaceWriter(extract_archive("format-1", tmp_path) / "workspace") as workspace:
        assert workspace.reader.get_roles().formats["ClaimID"] == CASE_INSENSITIVE
        workspace.add_records([make_claim(MIXED_IDS[0])], "api")
        first, second = workspace.find_numbers(MIXED_IDS)
        assert first == second >= 0

        refit_workspace(workspace, "admin")

        assert workspace.find_numbers(MIXED_IDS).tolist() == [first, -1]
        assert workspace.reader.find_numbers(MIXED_IDS).tolist() == [first, -1]


def test_editing_a_case_format_requires_a_refit(fitted, scan_tables, later):
    path = fitted / "roles.toml"
    roles = Roles.from_toml(path.read_text())
    path.write_text(Roles(roles.by_column, {"Member": CASE_SENSITIVE}).to_toml())
    with pytest.raises(WorkspaceError, match="letter case"):
        scan_tables(later)
