from claimsift.io.input_file import ReadOptions
from claimsift.io.reference_files import read_reference_file
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.workspace.reference_tables import add_reference_tables


def test_audit_page_distinguishes_a_reference_table_from_a_joined_table(site, tmp_path):
    (path := tmp_path / "minutes.csv").write_text("code,minutes\nS9000,40\n")
    table = read_reference_file(ReferenceKind.PROCEDURE_MINUTES, path, ReadOptions())
    site.run_on_writer(add_reference_tables, [table], "ana")
    html = site.get("/audit", "admin").text
    assert "Loaded reference table minutes.csv" in html
    assert "Joined" not in html
