import re
from pathlib import Path

import pytest
from typer.main import get_command

from claimsift.cli.app import app

MANUAL = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
SECTIONS = dict(re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", MANUAL, re.MULTILINE | re.DOTALL))
SHARED_OPTIONS = set(re.findall(r"`(--[a-z-]+)", SECTIONS["Shared options"]))


def iterate_commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iterate_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


COMMANDS = dict(iterate_commands(get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_manual_documents_each_option_of_the_command(name):
    options = {
        option
        for parameter in COMMANDS[name].params
        for option in parameter.opts
        if option.startswith("--")
    }
    usage = re.match(rf"\s*`claimsift {name}\b(.*?)`", SECTIONS[name], re.DOTALL)[1]
    command_options = set(re.findall(r"--[a-z-]+", usage))
    assert command_options <= options <= command_options | SHARED_OPTIONS
