import pytest

from claimsift.cli.status import show_status
from claimsift.errors import WorkspaceError
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter


def test_status_reports_a_missing_model_file(tmp_path, history):
    history[:100].write_csv(path := tmp_path / "claims.csv")
    with WorkspaceWriter(directory := tmp_path / "workspace") as workspace:
        scan_files(workspace, ScanOptions([path], "ann"))
    show_status(directory)
    next(workspace.directory.models_path.glob("*.npz")).unlink()
    with pytest.raises(WorkspaceError, match=r"is missing.*claimsift refit"):
        show_status(directory)
