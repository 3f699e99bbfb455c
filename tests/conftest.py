"""A temporary PostgreSQL server, for the tests that run on both databases."""

import gc
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.databases import create_postgres_database

pytest_plugins = ["tests.table_fixtures", "tests.workspace_fixtures"]

SLOWEST_PATHS = (
    "tests/backfill/",
    "tests/cli/",
    "tests/server/",
    "tests/stored/",
    "tests/test_docs.py",
    "tests/workspace/",
)

# With the default thresholds, each full collection traverses every imported library.
gc.set_threshold(200_000)
# Idle OpenBLAS threads otherwise spin on the cores that the other workers need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that parallel workers finish at about the same time."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOWEST_PATHS))


def _find_postgres_bin_directory():
    initdb_path = shutil.which("initdb")
    candidates = (
        [Path(initdb_path)]
        if initdb_path
        else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    )
    if not candidates:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("PostgreSQL is not installed")
    return candidates[-1].parent


@pytest.fixture(scope="session")
def postgres_socket():
    """The socket directory of a server that has no TCP listener."""
    bin_directory = _find_postgres_bin_directory()
    # PostgreSQL refuses to run as root, and a socket's path must be short.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [bin_directory / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, capture_output=True)

        run_program(
            "initdb", "--no-sync", "--auth=trust", "--username=claimsift", "--encoding=UTF8"
        )
        settings = f"-c listen_addresses='' -c fsync=off -k {directory}"
        run_program("pg_ctl", "start", "--wait", "--log", f"{directory}/log", "-o", settings)
        yield directory
        run_program("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def postgres_url(postgres_socket):
    """The URL of a new, empty database."""
    return create_postgres_database(postgres_socket)


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """The value of `--database`: None for SQLite."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None
