"""A scheduler, three workers and a coordinator, each in its own network namespace.

The last also has the bridge and the S3 server. The coordinator runs this module as a script.
"""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import pyarrow.fs

from claimsift.backfill.dask_runner import open_dask_runner
from claimsift.backfill.job import BackfillOptions, run_backfill
from claimsift.backfill.locations import parse_location
from claimsift.workspace.scan import ScanOptions
from tests.backfill import s3_server

HOSTS = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"]
COORDINATOR_HOST, SCHEDULER_HOST, *WORKER_HOSTS = HOSTS
SCHEDULER_ADDRESS = f"tcp://{SCHEDULER_HOST}:8786"
PARTITION_ROWS = 1000
RUN_DASK = "from dask.cli import run_cli; run_cli()"
# This worker dies between two shuffles, while it holds blocks of both.
KILL_IN_SHUFFLE = (
    "import os; from claimsift.backfill import history_tasks; "
    "history_tasks._compute_bucket_signals = lambda *_: os.kill(os.getpid(), 9); "
)


@contextmanager
def open_cluster(directory):
    """Start the servers. Yield the workers, and a function that runs the coordinator."""
    with ExitStack() as stack:
        prefixes = stack.enter_context(_open_namespaces())
        environment = os.environ | stack.enter_context(
            s3_server.run_s3_server(directory / "s3", COORDINATOR_HOST, prefixes[COORDINATOR_HOST])
        )

        def start_dask(host, arguments, code=RUN_DASK):
            # `ip netns exec` has its own mounts: each host sees an empty disk at `directory`.
            mount = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', directory]
            command = [*prefixes[host], *mount, sys.executable, "-c", code, *arguments]
            command += ["--host", host, "--no-dashboard", "--dashboard-address", f"{host}:0"]
            settings = {"TMPDIR": str(directory), "CLAIMSIFT_THREADS": "1"}
            return stack.enter_context(s3_server.run_process(command, env=environment | settings))

        start_dask(SCHEDULER_HOST, ["scheduler"])
        arguments = ["worker", SCHEDULER_ADDRESS, "--nthreads", "1", "--no-nanny"]
        workers = [
            start_dask(host, arguments, prefix + RUN_DASK)
            for host, prefix in zip(WORKER_HOSTS, [KILL_IN_SHUFFLE, "", ""], strict=True)
        ]

        command = [*prefixes[COORDINATOR_HOST], sys.executable, "-m", __name__, directory]
        yield workers, partial(subprocess.run, command, env=environment, check=True, timeout=400)


@contextmanager
def _open_namespaces():
    """Yield the prefix that runs a command on each of `HOSTS`, which reach only each other."""
    names = {host: f"claimsift-{uuid.uuid4().hex[:8]}" for host in HOSTS}
    hub = names[COORDINATOR_HOST]

    def run_ip(arguments):
        subprocess.run(["ip", *arguments.split()], check=True)

    with ExitStack() as stack:
        for name in names.values():
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
                s3_server.abort_test("Network namespaces need iproute2 and root")
            stack.callback(run_ip, f"netns delete {name}")
            run_ip(f"-n {name} link set lo up")
        run_ip(f"-n {hub} link add eth0 type bridge")
        for index, (host, name) in enumerate(names.items()):
            if name != hub:
                run_ip(f"-n {hub} link add port{index} type veth peer name eth0 netns {name}")
                run_ip(f"-n {hub} link set port{index} master eth0 up")
            run_ip(f"-n {name} address add {host}/24 dev eth0")
            run_ip(f"-n {name} link set eth0 up")
        yield {host: ["ip", "netns", "exec", name] for host, name in names.items()}


def _run_backfills(directory):
    client = s3_server.create_bucket()
    s3_server.upload_directory(client, directory / "input", "input")
    input_url = f"s3://{s3_server.BUCKET}/input"
    with open_dask_runner(SCHEDULER_ADDRESS, [parse_location(input_url)]) as runner:
        runner.client.wait_for_workers(len(WORKER_HOSTS), timeout=120)
        for name, learn in (("checked", False), ("learned", True)):
            prefix = f"{s3_server.BUCKET}/{name}"
            scan = ScanOptions([input_url], "analyst", f"s3://{prefix}", batch_rows=PARTITION_ROWS)
            options = BackfillOptions(scan, directory / "cluster", learn=learn)
            run_backfill(options, nullcontext(runner))
            (directory / name).mkdir()
            pyarrow.fs.copy_files(prefix, str(directory / name), source_filesystem=client)


if __name__ == "__main__":
    _run_backfills(Path(sys.argv[1]))
