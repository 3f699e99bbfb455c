"""A real `claimsift serve` process on loopback."""

import json
import re
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import httpx

from claimsift.auth.tokens import TokenStore
from claimsift.workspace.directory import WorkspaceDirectory
from tests.claim_factory import make_claim

COMMAND = [sys.executable, "-c", "from claimsift.cli.app import main; main()"]
# Disables the tasks that add, fold and rescore cases at an unpredictable time after a write.
_DISABLE_CASE_UPDATES = """
from math import inf
from claimsift.workspace.maintenance import MaintenanceScheduler
for name in ("_update_profiles", "_run_rescore_step"):
    assert hasattr(MaintenanceScheduler, name), name
    setattr(MaintenanceScheduler, name, lambda self: inf)
"""


def to_json_records(frame):
    return json.loads(frame.write_json())


def make_unique_claim(**overrides):
    """Return a JSON-compatible claim with a unique id and member, and `overrides` applied."""
    suffix = uuid.uuid4().hex[:12]
    return (
        json.loads(json.dumps(make_claim(f"C{suffix}", 200, Member=f"M{suffix}"), default=str))
        | overrides
    )


class ServerProcess:
    """A server on a free port. The constructor returns once it is listening."""

    def __init__(self, directory, *arguments, command="serve", updates_cases=True):
        *interpreter, script = COMMAND
        if not updates_cases:
            script = _DISABLE_CASE_UPDATES + script
        self.directory = Path(directory)
        self._secrets = {}
        self._clients = []
        self._log_file = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*interpreter, script, command, "--workspace", directory, "--port", "0", *arguments],
            stdout=subprocess.PIPE,
            stderr=self._log_file,
            text=True,
        )
        for line in self.process.stdout:
            if match := re.match(r"Serving .* at (\S+)", line):
                self.url = match[1]
                return
        raise RuntimeError(f"The server did not start: {self.read_log()}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._log_file.close()

    def get_token(self, role="admin", name=None):
        """Return the secret of a token, creating it on first use. `name` defaults from `role`."""
        name = name or f"{role}-{self.process.pid}"
        if name not in self._secrets:
            self._secrets[name] = TokenStore(WorkspaceDirectory(self.directory)).create_token(
                name, role, "test"
            )
        return self._secrets[name]

    def get_sign_in_url(self, role="admin", name=None):
        """Return a sign-in URL for a browser."""
        return f"{self.url}/session?token={self.get_token(role, name)}"

    def create_client(self, role="admin", name=None):
        """Return an httpx client with a token of `role`, or without a token if `role` is None."""
        headers = {"Authorization": f"Bearer {self.get_token(role, name)}"} if role else {}
        client = httpx.Client(
            base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False
        )
        self._clients.append(client)
        return client

    def read_log(self):
        self._log_file.seek(0)
        return self._log_file.read()

    def stop(self):
        """Terminate the server and return its unread standard output."""
        for client in self._clients:
            client.close()
        if self.process.stdout.closed:
            return ""
        self.process.terminate()
        with self.process:
            return self.process.stdout.read()
