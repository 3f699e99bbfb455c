"""A SeaweedFS server, for tests of S3 input and output."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pyarrow.fs
import pytest

BUCKET = "claims"
_STARTUP_SECONDS = 120


def abort_test(message):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)


def build_environment(host, port):
    """Return every setting that an AWS client would otherwise look for on another host."""
    return {
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{host}:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": host,
        "NO_PROXY": host,
    }


@contextmanager
def run_process(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def run_s3_server(directory, host="127.0.0.1", command_prefix=()):
    """Start a server without waiting for it, and yield its clients' environment variables."""
    if not shutil.which("weed"):
        abort_test("SeaweedFS (weed) is not installed")
    services = ("s3", "master", "volume", "filer")
    names = [f"-{service}.{port}" for service in services for port in ("port", "port.grpc")]
    ports = dict(zip(names, _find_free_ports(len(names)), strict=True))
    environment = build_environment(host, ports["-s3.port"])
    directory.mkdir(exist_ok=True)
    command = [
        *(*command_prefix, "weed", f"-logdir={directory}", "server", "-s3", f"-dir={directory}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-s3.ip.bind={host}", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.raftHashicorp", "-master.volumeSizeLimitMB=64"),
        *("-volume.max=20", "-volume.minFreeSpace=0"),
        *(f"{name}={port}" for name, port in ports.items()),
    ]
    with (
        (directory / "server.log").open("w") as log,
        run_process(command, env=os.environ | environment, cwd=directory, stdout=log, stderr=log),
    ):
        yield environment


def create_bucket():
    """Wait for the server that the environment names, and return a client of it."""
    host, port = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://").split(":")
    deadline = time.monotonic() + _STARTUP_SECONDS
    while True:
        with socket.socket() as connection:
            if not connection.connect_ex((host, int(port))):
                break
        assert time.monotonic() < deadline, "The S3 server did not start."
        time.sleep(0.1)
    client = pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region=os.environ["AWS_REGION"],
        allow_bucket_creation=True,
    )
    client.create_dir(BUCKET)
    return client


def upload_directory(client, directory, prefix):
    for path in directory.rglob("*.*"):
        target = f"{BUCKET}/{prefix}/{path.relative_to(directory)}"
        pyarrow.fs.copy_files(str(path), target, destination_filesystem=client)


def _find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]
