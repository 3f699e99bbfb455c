import polars as pl
import pytest

from claimsift import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.schema.roles import Role
from claimsift.workspace.verdict_import.verdict_files import read_verdicts
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter


def parse_verdict_text(workspace, text, **columns):
    path = workspace.directory.path.parent / "verdicts.csv"
    path.write_text(text)
    return read_verdicts(workspace, path, ReadOptions(), **columns)


def test_verdict_synonyms_case_and_whitespace_are_normalized(workspace):
    parsed = parse_verdict_text(
        workspace,
        "Claim ID;Decision;Comments\nC0000001; Fraud ;called twice\nc0000002;OK;\nC0000003;;\n"
        "C0000004;?;\nC0000005;1;\nC0000006;Withdrawn;\n",
    )
    assert parsed.verdicts == [
        Verdict("C0000001", "anomalous", "called twice"),
        Verdict("c0000002", "normal"),
        Verdict("C0000004", "unsure"),
        Verdict("C0000005", "anomalous"),
        Verdict("C0000006", None),
    ]
    assert parsed.blank_row_count == 1


def test_blank_verdict_rows_are_counted_and_skipped(workspace):
    assert parse_verdict_text(workspace, "ClaimID,verdict\nC0000001,\n")[:2] == ([], 1)


def test_id_and_verdict_columns_can_be_specified(workspace):
    parsed = parse_verdict_text(workspace, "a,b\nC0000001,no\n", id_column="a", verdict_column="b")
    assert parsed.verdicts == [Verdict("C0000001", "normal")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,verdict\nC0000001,ok\nC0000002,frog\n", "row 3, column 'verdict': 'frog' is not a"),
        ("id,verdict\nC0000001,\nX9,ok\n", "row 3: no record in the workspace has the id 'X9'"),
        ("id,verdict\n,ok\n", "row 2: no record"),
        ("id,verdict\nrec-1,ok\n", "row 2: no record"),
        ("C0000001,ok\nC0000002,ok\n", "Name it with --verdict"),
        ("what,verdict\nC0000001,ok\n", "Name it with --id"),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(workspace, text, message):
    with pytest.raises(InputError, match=message):
        parse_verdict_text(workspace, text)


def test_composite_id_is_read_from_separate_or_combined_columns(
    scan_tables, history, workspace_directory
):
    row = pl.int_range(pl.len())
    lines = history.with_columns(ClaimID=pl.format("C{}", row // 2), Line=row % 2 + 1)
    scan_tables(lines, role_overrides={"ClaimID": Role.ID, "Line": Role.ID})
    with WorkspaceWriter(workspace_directory) as workspace:
        for text in ("Line,ClaimID,verdict\n2,C3,ok\n", "id,verdict\nC3#2,ok\n"):
            [verdict] = parse_verdict_text(workspace, text).verdicts
            assert workspace.find_numbers([verdict.id]).tolist() == [7]


def test_generated_id_takes_precedence_over_data_column_named_id(
    scan_tables, history, workspace_directory
):
    scan_tables(history.drop("ClaimID").rename({"Member": "ID"}))
    with WorkspaceWriter(workspace_directory) as workspace:
        parsed = parse_verdict_text(workspace, "ID,record_id,verdict\nM1,rec-8,ok\n")
        assert parsed.verdicts == [Verdict("rec-8", "normal")]


@pytest.fixture
def ambiguous_workspace(scan_tables, history, workspace_directory):
    """A workspace whose records have columns with typical verdict and note column names."""
    yes_or_no = pl.Series(["yes", "no"] * 750)
    scan_tables(history.with_columns(Decision=yes_or_no, Comment=pl.lit("sent"), Label=yes_or_no))
    with WorkspaceWriter(workspace_directory) as workspace:
        yield workspace


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("ClaimID,Paid,Decision,Comment,score,reasons,Fraud\nC0000001,5,yes,sent,0.5,,no\n", None),
        ("Fraud,ClaimID,Paid,decision,Comment,Label\nno,C0000001,5,yes,sent,yes\n", None),
        ("ClaimID,Paid,Decision,Label\nC0000001,5,yes,no\n", None),
        ("ClaimID,Paid,Comment,reasons,verdict,note\nC0000001,5,sent,,no,rang\n", "rang"),
        ("ClaimID,Decision,Comment\nC0000001,no,rang\n", "rang"),
    ],
)
def test_record_columns_are_not_inferred_as_reviewer_columns(ambiguous_workspace, text, note):
    assert parse_verdict_text(ambiguous_workspace, text).verdicts == [
        Verdict("C0000001", "normal", note)
    ]


def test_record_column_supplies_verdicts_only_when_specified(ambiguous_workspace):
    text = "ClaimID,Paid,Decision,Checked\nC0000001,5,yes,no\n"
    with pytest.raises(InputError, match="'Decision' is a column of the records"):
        parse_verdict_text(ambiguous_workspace, text)
    [verdict] = parse_verdict_text(ambiguous_workspace, text, verdict_column="Decision").verdicts
    assert verdict.verdict == "anomalous"


def test_verdict_for_another_source_needs_its_name(scan_tables, fitted, history):
    scan_tables(history[1].with_columns(Member=pl.lit("S1")), source_name="south")
    text = "ClaimID,Member,verdict\nC0000001,S1,fraud\n"
    with WorkspaceWriter(fitted) as workspace:
        with pytest.raises(InputError, match=r"row 2: .* another Member.*--source"):
            parse_verdict_text(workspace, text)
        parsed = parse_verdict_text(workspace, text, source_name="south")
    assert parsed.verdicts == [Verdict("south:C0000001", "anomalous")]
