"""Exports that come back, to a scan or as verdicts."""

import polars as pl
import pytest

from claimsift import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.workspace.export import export_table
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdict_import.verdict_files import read_verdicts
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims


def test_scan_rejects_or_reports_an_export_with_verdicts(tmp_path):
    claims_path, export_path = tmp_path / "claims.csv", tmp_path / "export.csv"
    make_claims()[:600].write_csv(claims_path)
    export_options = ScanOptions([export_path], "analyst")
    with WorkspaceWriter(tmp_path / "fitted") as workspace:
        scan_files(workspace, ScanOptions([claims_path], "analyst"))
        export_table(workspace.reader, str(export_path), all_records=True, actor="analyst")
        [report] = scan_files(workspace, export_options)
        assert report.repeat_count == 600

        verdicts = pl.when(pl.int_range(pl.len()) == 599).then(pl.lit("anomalous"))
        pl.read_csv(export_path).with_columns(verdict=verdicts).write_csv(export_path)
        with pytest.raises(InputError, match="Save them with `claimsift verdicts`"):
            scan_files(workspace, export_options)

    with WorkspaceWriter(tmp_path / "empty") as workspace:
        [report] = scan_files(workspace, export_options)
    assert report.new_count == 600
    assert any("`claimsift verdicts`" in note for note in report.notes)


def test_notes_return_unchanged_from_a_csv_export(tmp_path):
    claims, path = make_claims()[:600], tmp_path / "export.csv"
    notes = ["=billed twice", "- ask the clinic", "@ana", "'quoted'", "-5", None]
    verdicts = [Verdict(claims["ClaimID"][row], "normal", note) for row, note in enumerate(notes)]
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        claims.write_csv(tmp_path / "claims.csv")
        scan_files(workspace, ScanOptions([tmp_path / "claims.csv"], "analyst"))
        workspace.add_verdicts(verdicts, "analyst")
        export_table(workspace.reader, str(path), all_records=False, actor="analyst")
        assert set(read_verdicts(workspace, path, ReadOptions()).verdicts) == set(verdicts)


def test_input_columns_named_reasons_and_outcome_are_not_verdicts(tmp_path):
    claims = make_claims(300).with_columns(reasons=pl.lit("CO-45"), outcome=pl.lit("paid"))
    claims_path, export_path = tmp_path / "claims.csv", tmp_path / "export.csv"
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        for part in (claims[:250], claims[250:]):
            part.write_csv(claims_path)
            [report] = scan_files(workspace, ScanOptions([claims_path], "analyst"))
            assert report.new_count == len(part)

        export_table(workspace.reader, str(export_path), all_records=True, actor="analyst")
        pl.read_csv(export_path).with_columns(verdict=pl.lit("normal")).write_csv(export_path)
        with pytest.raises(InputError, match="Save them with `claimsift verdicts`"):
            scan_files(workspace, ScanOptions([export_path], "analyst"))
