from contextlib import ExitStack

import pytest

from tests.server_harness import ServerProcess


@pytest.fixture(scope="session")
def history_file(history_template):
    return history_template.path


@pytest.fixture(scope="session")
def create_fitted_workspace(history_template):
    """Return a factory of workspaces that have scanned `history`, on SQLite or PostgreSQL."""
    return history_template.copy_to


@pytest.fixture
def start():
    """Return a factory of `ServerProcess` instances that are stopped when the test ends."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(
            ServerProcess(*arguments, **options)
        )


@pytest.fixture(scope="session")
def server(create_fitted_workspace, tmp_path_factory):
    """A server fitted on `history`, shared between tests because startup takes seconds.

    It does not profile or rescore in the background, so its cases change only with a request.
    """
    with ServerProcess(
        create_fitted_workspace(tmp_path_factory.mktemp("shared") / "workspace"),
        updates_cases=False,
    ) as server_process:
        yield server_process
