import json
import sys
from typing import NamedTuple

import pytest

from claimsift.cli.app import main
from tests.claim_factory import make_claims


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def claims(tmp_path, monkeypatch):
    """1,500 claims in claims.csv, of which C0001400 has an extreme amount."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    frame = make_claims(1500)
    frame[1400, "Paid"] = 250_000.0
    frame.write_csv("claims.csv")
    return frame


@pytest.fixture
def run_cli(claims, monkeypatch, capfd):
    """A function that runs a command line in this process, in the directory of claims.csv."""

    def run_cli(command_line):
        monkeypatch.setattr(sys, "argv", ["claimsift", *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capfd.readouterr())

    return run_cli
