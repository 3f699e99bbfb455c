import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.io.lookup_files import read_lookup_table
from claimsift.io.read import read_batches
from claimsift.records.lookup_join import join_dicts, join_frames
from claimsift.records.lookup_table import LookupTable
from claimsift.records.table_parsing import to_records
from claimsift.schema.roles import Roles

CLAIMS = pl.DataFrame({"MemberID": ["7", " 8", "9", None, "7"], "State": list("abcde")})
MEMBERS = pl.DataFrame({"member_id": [8, 7, None], "State": list("xyz"), "Sex": list("FMF")})


def test_join_adds_lookup_columns_with_nulls_for_unmatched_rows():
    joined = join_frames(CLAIMS, MEMBERS)
    assert joined.columns == ["MemberID", "State", "member_id_State", "Sex"]
    assert joined["Sex"].to_list() == ["M", "F", None, None, "M"]


def test_dict_join_matches_frame_join():
    rows = LookupTable("members", MEMBERS).attach_to_dicts(CLAIMS.to_dicts(), CLAIMS.columns)
    expected = join_frames(CLAIMS, MEMBERS)
    assert pl.DataFrame(rows).select(expected.columns).equals(expected)


def test_duplicate_lookup_rows_do_not_multiply_records():
    assert join_frames(CLAIMS, MEMBERS.vstack(MEMBERS)).equals(join_frames(CLAIMS, MEMBERS))


def test_conflicting_rows_for_a_key_are_rejected():
    with pytest.raises(InputError, match=r"more than one row for 'member_id' '8'.*'Sex'"):
        join_frames(CLAIMS, MEMBERS.vstack(MEMBERS.with_columns(Sex=pl.lit("U"))))


def test_tables_without_a_common_column_are_rejected():
    with pytest.raises(InputError, match="shares no column"):
        join_frames(CLAIMS, pl.DataFrame({"Person": [7]}))


def test_joined_file_adds_features_but_no_output_columns(claims, saved):
    join = read_lookup_table(
        saved("MemberID;Name;Born\nM001;A;25.12.1950\nM002;B;01.02.1960\n", "m.csv")
    )
    (batch,) = read_batches(saved(claims.write_csv()), joins=[join])
    roles = batch.records.roles
    assert {name: roles.by_column[name] for name in roles.joined_columns} == {
        "Name": "ignored",
        "Born": "date",
    }
    assert batch.records.get_text(claims["MemberID"].index_of("M002"), "Born") == "1960-02-01"
    assert batch.raw_frame.columns == batch.get_typed_cells().columns == claims.columns
    assert any("have no row in" in note for note in batch.notes)
    with pytest.raises(InputError, match=r"'Born'.*--join"):
        list(read_batches(saved(claims.write_csv()), roles=roles))


@pytest.mark.parametrize("record_values", [{}, {"Age": 99}, {"Age": None}])
def test_dict_join_is_independent_of_batch_size(record_values):
    roles = Roles({"Member": "entity", "Paid": "amount", "Age": "number"}, joined=["Age"])
    joins = [LookupTable("members", pl.DataFrame({"Member": ["7", "B"], "Age": [30, 40]}))]
    rows = [{"Member": 7, **record_values}, {"member": "b"}, {"Member": "C"}, {"Paid": 1.5}]
    small_batch, large_batch = (
        to_records(join_dicts(rows * n, joins, roles), roles) for n in (1, 100)
    )
    assert small_batch.to_frame()["Age"].to_list() == [record_values.get("Age", 30), 40, None, None]
    assert large_batch.to_frame().to_dicts() == small_batch.to_frame().to_dicts() * 100
