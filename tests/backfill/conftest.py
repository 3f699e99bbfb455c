import shutil
from types import SimpleNamespace

import pytest

from tests.backfill.harness import BackfillHarness


@pytest.fixture
def harness(tmp_path):
    return BackfillHarness(tmp_path)


@pytest.fixture(scope="session")
def initial_scan(tmp_path_factory, history):
    harness = BackfillHarness(tmp_path_factory.mktemp("first-fit"))
    return SimpleNamespace(
        workspace_path=harness.workspace_path, output=harness.scan_frame(history)
    )


@pytest.fixture
def fitted_harness(harness, initial_scan, later):
    """A workspace that has scanned `history`, with `later` as input in three files."""
    shutil.copytree(initial_scan.workspace_path, harness.workspace_path)
    harness.write_input_files(*later.iter_slices(200))
    return harness
