"""Clients for the documented interfaces: the `claimsift` command and its HTTP API."""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import polars as pl

from tests.command_runner import run_in_process

EXECUTABLE = Path(sys.executable).with_name("claimsift")
ARROW_MEDIA_TYPE = "application/vnd.apache.arrow.stream"
# Includes the compilation of the kernels when their cache is empty.
TIMEOUT_SECONDS = 600


def run_command(workspace, *arguments):
    """Run `claimsift` in the parent directory of `workspace` and return its standard output."""
    process = run_in_process(
        *arguments, "--workspace", workspace.name, working_directory=workspace.parent
    )
    assert process.returncode == 0, f"{arguments} exited {process.returncode}: {process.stderr}"
    return process.stdout


def run_json_command(workspace, *arguments):
    return json.loads(run_command(workspace, *arguments, "--json"))


def scan_frame(workspace, frame, name, *options):
    """Scan `frame` as the file `name`.parquet and return the table written by `--out`."""
    frame.write_parquet(workspace.parent / f"{name}.parquet")
    run_command(workspace, "scan", f"{name}.parquet", "--out", f"{name}-scored.parquet", *options)
    return pl.read_parquet(workspace.parent / f"{name}-scored.parquet")


def export_frame(workspace, *options):
    path = workspace.parent / "export.parquet"
    path.unlink(missing_ok=True)
    run_command(workspace, "export", path.name, *options)
    # These depend on the clock and the user, or magnify a rounding error in the priority.
    unstable_columns = "verdict_author", "verdict_date", "probability", "expected_loss"
    empty_columns = "overpayment", "scheme_label"
    return pl.read_parquet(path).drop(*unstable_columns, *empty_columns, strict=False)


def submit_verdicts(workspace, verdicts):
    verdicts.write_csv(workspace.parent / "verdicts.csv")
    run_command(workspace, "verdicts", "verdicts.csv", "--reviewer", "reviewer")


def create_token(workspace, name, role):
    return run_command(workspace, "token", "create", name, "--role", role).strip()


def build_authorization(token):
    return {"Authorization": f"Bearer {token}"}


@contextmanager
def run_server(workspace, token, *, kill_on_exit=False):
    """Yield an HTTP client for a `claimsift serve` process on a free loopback port."""
    command = [EXECUTABLE, "serve", "--workspace", workspace.name, "--port", "0"]
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            command, cwd=workspace.parent, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            matches = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)
            if not (match := next(filter(None, matches), None)):
                log.seek(0)
                raise RuntimeError(f"claimsift serve printed no URL: {log.read()}")
            with httpx.Client(
                base_url=match[0],
                headers=build_authorization(token),
                timeout=TIMEOUT_SECONDS,
                trust_env=False,
            ) as client:
                yield client
        finally:
            if kill_on_exit:
                process.kill()
            else:
                process.terminate()
            process.communicate(timeout=TIMEOUT_SECONDS)


def get_json(client, path, **parameters):
    return client.get(path, params=parameters).raise_for_status().json()


def post_json(client, path, body, headers=None):
    content = body.write_json() if isinstance(body, pl.DataFrame) else json.dumps(body)
    headers = {"Content-Type": "application/json", **(headers or {})}
    return client.post(path, content=content, headers=headers).raise_for_status().json()


def post_arrow(client, frame):
    response = client.post(
        "/v1/records",
        content=frame.write_ipc_stream(None).getvalue(),
        headers={"Content-Type": ARROW_MEDIA_TYPE, "Accept": ARROW_MEDIA_TYPE},
    )
    return pl.read_ipc_stream(response.raise_for_status().content)
