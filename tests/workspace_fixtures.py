import polars as pl
import pytest

from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims
from tests.workspace_template import WorkspaceTemplate


@pytest.fixture(scope="session")
def history():
    return make_claims(1500, days=200)


@pytest.fixture(scope="session")
def later():
    return make_claims(600, seed=1, first_id=1500, first_day=200, days=100)


@pytest.fixture
def workspace_directory(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def scan_tables(tmp_path, workspace_directory):
    """Return a function that scans frames as CSV files and returns the reports and the output."""

    def scan_frames(*frames, directory=workspace_directory, url=None, **options):
        files = [tmp_path / f"claims-{index}.csv" for index in range(len(frames))]
        for frame, file in zip(frames, files, strict=True):
            frame.write_csv(file)
        output_path = tmp_path / "scored.parquet"
        with WorkspaceWriter(directory, url) as workspace:
            reports = scan_files(workspace, ScanOptions(files, "analyst", output_path, **options))
        return reports, pl.read_parquet(output_path)

    return scan_frames


@pytest.fixture(scope="session")
def history_template(history, tmp_path_factory):
    history.write_csv(path := tmp_path_factory.mktemp("history") / "history.csv")
    return WorkspaceTemplate(path)


@pytest.fixture
def fitted(history_template, workspace_directory):
    """The directory of a workspace that has scanned `history`."""
    return history_template.copy_to(workspace_directory)


@pytest.fixture
def workspace(fitted):
    with WorkspaceWriter(fitted) as workspace:
        yield workspace
