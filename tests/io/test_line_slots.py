import numpy as np
import polars as pl
import pytest

from claimsift.io.chunk import Chunk
from claimsift.io.input_file import ReadOptions
from claimsift.io.line_slots import convert_wide_chunk, expand_line_slots, find_line_slots
from claimsift.io.read import infer_roles_from_files, read_batches
from claimsift.schema.roles import Roles

WIDE = """\
DESYNPUF_ID,CLM_ID,CLM_FROM_DT,ICD9_DGNS_CD_1,ICD9_DGNS_CD_2,ICD9_DGNS_CD_3,\
HCPCS_CD_1,HCPCS_CD_2,HCPCS_CD_3,LINE_NCH_PMT_AMT_1,LINE_NCH_PMT_AMT_2,LINE_NCH_PMT_AMT_3
A1,11,20090725,7245,6272,,01996,,G0008,50.00,0.00,10.00
B2,12,20090726,3598,,,,,,0.00,0.00,0.00
A1,13,20090727,3598,,,99213,,,0.00,20.00,0.00
"""


@pytest.fixture
def wide_path(tmp_path):
    (path := tmp_path / "wide.csv").write_text(WIDE)
    return path


@pytest.mark.parametrize("batch_rows", [None, 1])
def test_each_used_slot_is_a_record(wide_path, batch_rows):
    batches = list(read_batches(wide_path, batch_rows=batch_rows))
    ids = [record_id for batch in batches for record_id in batch.records.get_ids()]
    assert ids == ["11#1", "11#3", "12#1", "13#1", "13#2"]
    frame = pl.concat(batch.records.to_frame() for batch in batches)
    assert frame["LINE_NCH_PMT_AMT"].to_list() == [50, 10, 0, 0, 20]
    assert frame["ICD9_DGNS_CD_2"].to_list() == ["6272", "6272", None, None, None]
    assert [row for batch in batches for row in batch.line_numbers] == [2, 2, 3, 4, 4]


def test_a_backfill_infers_roles_from_the_lines(wide_path):
    roles = infer_roles_from_files([wide_path], {}, ReadOptions(), [])
    assert roles.id_columns == ["CLM_ID", "claim_line_number"]


def test_roles_that_name_a_slot_keep_the_table_wide(wide_path):
    roles = Roles({"CLM_ID": "id", "LINE_NCH_PMT_AMT_1": "amount"})
    assert len(next(read_batches(wide_path, roles=roles)).records) == 3


def test_slot_numbers_may_lead_and_dtypes_may_differ():
    frame = pl.DataFrame(
        {
            "Paid": [30],
            **{"L1_CPT": [99213], "L1_Mod1": ["25"], "L1_Paid": [10]},
            **{"L2_CPT": ["G0008"], "L2_Mod1": [None], "L2_Paid": [20]},
        }
    )
    assert expand_line_slots(Chunk(frame, np.array([2]))).frame.rows() == [
        (30, 1, "99213", "25", 10),
        (30, 2, "G0008", None, 20),
    ]


def test_a_slot_does_not_overwrite_the_header_column_of_its_name():
    slots = find_line_slots(["Paid", "Proc1", "Proc2", "Paid1", "Paid2"])
    assert list(slots) == ["Proc", "line_Paid"]


@pytest.mark.parametrize(
    "names",
    [
        ["Proc1", "Proc2", "Paid"],
        ["Proc1", "Proc2", "Proc3", "Paid1", "Paid2"],
        ["Revenue1", "Revenue2", "Cost1", "Cost2"],
        ["LineNo", "Proc1", "Proc2", "Paid1", "Paid2"],
    ],
)
def test_other_numbered_columns_are_not_slots(names):
    assert find_line_slots(names) == {}


def test_conversion_uses_the_standard_names():
    frame = pl.read_csv(WIDE.encode(), infer_schema=False)
    line = convert_wide_chunk(Chunk(frame, np.arange(3))).frame.row(1, named=True)
    expected = {"claim_id": "11", "claim_line_number": 3, "member_id": "A1", "hcpcs_code": "G0008"}
    assert line.items() >= (expected | {"paid_amount": "10.00"}).items()
