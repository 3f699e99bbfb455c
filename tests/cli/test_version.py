from importlib.metadata import version

from typer.testing import CliRunner

from claimsift.cli.app import app


def test_version_option_prints_the_installed_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"claimsift {version('claimsift')}\n")
