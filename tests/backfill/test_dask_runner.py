import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import polars as pl
import psutil
import pytest
from distributed import LocalCluster

from claimsift.backfill import dask_runner
from claimsift.backfill.dask_runner import LOCAL_ADDRESS, ClusterError, open_dask_runner
from claimsift.errors import InputError
from tests.backfill.harness import BackfillHarness, copy_row, get_reasons
from tests.claim_factory import make_claims

COMMAND = [sys.executable, "-c", "from claimsift.cli.app import main; main()"]


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    """Twelve input files, with their single-process output in `expected_output`."""
    harness = BackfillHarness(tmp_path_factory.mktemp("cluster"))
    claims = make_claims(7500)
    harness.scan_frame(claims[:1500])
    harness.write_input_files(
        *pl.concat([claims[1500:], copy_row(claims, 1600, ClaimID="COPY")]).iter_slices(501)
    )
    harness.expected_output = harness.run_backfill(batch_rows=2000)
    return harness


@pytest.fixture(scope="module")
def local_runner(harness):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLAIMSIFT_THREADS", "2")
        with open_dask_runner(LOCAL_ADDRESS, [harness.input_directory]) as runner:
            yield runner


@contextmanager
def start_scheduler(worker_count):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=worker_count, threads_per_worker=2, processes=False, protocol="tcp", **addresses
    ) as cluster:
        yield cluster.scheduler_address


def get_worker_pids(runner):
    return list(runner.client.run(os.getpid).values())


def test_cluster_output_equals_single_process_output(harness, local_runner):
    assert len(set(get_worker_pids(local_runner)) - {os.getpid()}) == 2
    output = harness.run_backfill(nullcontext(local_runner), batch_rows=2000)
    assert output.equals(harness.expected_output)
    assert "C0001600" in get_reasons(output, "COPY")[0]


def test_local_cluster_listens_only_on_loopback_with_tls(local_runner):
    processes = map(psutil.Process, [os.getpid(), *get_worker_pids(local_runner)])
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    assert local_runner.client.scheduler.address.startswith("tls://")


def test_local_workers_survive_sigint(local_runner):
    pids = get_worker_pids(local_runner)
    local_runner.client.run(signal.raise_signal, signal.SIGINT)
    assert get_worker_pids(local_runner) == pids
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_local_cluster_restores_dask_config():
    code = (
        "import dask; from claimsift.backfill.dask_runner import open_dask_runner\n"
        "with open_dask_runner('local', []): pass\n"
        "assert dask.config.get('distributed.worker.profile.enabled') is True"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_worker_error_propagates_unchanged(tmp_path, harness, local_runner):
    other_harness = BackfillHarness(tmp_path)
    other_harness.workspace_path = harness.workspace_path
    other_harness.write_input_files(make_claims(10).drop("Paid"))
    with pytest.raises(InputError, match=r"claims-0\.csv.*'Paid'"):
        other_harness.run_backfill(nullcontext(local_runner))


def test_external_scheduler_runs_tasks_and_checks_shared_paths(harness):
    with start_scheduler(1) as address:
        assert harness.run_backfill(open_dask_runner(address, [harness.input_directory])).equals(
            harness.expected_output
        )
        with (
            pytest.raises(ClusterError, match="cannot see"),
            open_dask_runner(address, [harness.directory / "missing"]),
        ):
            pass


def test_scheduler_without_workers_or_unreachable_raises(monkeypatch):
    monkeypatch.setattr(dask_runner, "CONNECT_TIMEOUT_SECONDS", 1)
    with (
        start_scheduler(0) as address,
        pytest.raises(ClusterError, match="no workers"),
        open_dask_runner(address, []),
    ):
        pass
    with pytest.raises(ClusterError, match="No Dask scheduler"), open_dask_runner(address, []):
        pass


def test_missing_dependency_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with (
        pytest.raises(ClusterError, match=r"claimsift\[cluster\].*pip install"),
        open_dask_runner(LOCAL_ADDRESS, []),
    ):
        pass


def test_command_resumes_after_sigkill(harness, tmp_path):
    arguments = [
        "backfill",
        harness.input_directory,
        "--out",
        tmp_path,
        "--workspace",
        harness.workspace_path,
    ]
    kill_before_writing = (
        "import os; from claimsift.backfill import scoring_tasks; "
        "scoring_tasks.write_partition = lambda *_: os.kill(os.getpid(), 9); "
    )
    killed = subprocess.run([*COMMAND[:2], kill_before_writing + COMMAND[2], *arguments])
    assert killed.returncode == -signal.SIGKILL
    assert not list(Path(tmp_path).glob("*.parquet"))
    resumed = subprocess.run([*COMMAND, *arguments, "--json"], capture_output=True, check=True)
    assert json.loads(resumed.stdout)["resumed"] >= 36
    assert pl.read_parquet(tmp_path).equals(harness.expected_output)
