"""Adding a signal source takes one file and one line in the registry."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from claimsift import Detector, ModelFileError
from claimsift.signals import registry
from tests.claim_factory import make_claim, make_claims
from tests.pinned import interfaces
from tests.stored import archives

REGISTRY_LINE = "tests.signals.toy_source:RoundAmountSource"
ROUND_CLAIM = make_claim("round", Paid=200.0)
ROUND_REASON = "Paid 200 is a round amount"


@pytest.fixture
def extended_command(monkeypatch, tmp_path):
    """Make the `claimsift` command that tests run one with the toy source in its registry."""
    script = tmp_path / "claimsift-extended"
    script.write_text(
        f"#!{sys.executable}\n"
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
        "from claimsift.signals.registry import SOURCE_PATHS\n"
        f"SOURCE_PATHS.append({REGISTRY_LINE!r})\n"
        "from claimsift.cli.app import main; main()\n"
    )
    script.chmod(0o700)

    def run_script(*arguments, working_directory):
        command = [script, *map(str, arguments)]
        return subprocess.run(command, cwd=working_directory, capture_output=True, text=True)

    monkeypatch.setattr(interfaces, "EXECUTABLE", script)
    monkeypatch.setattr(interfaces, "run_in_process", run_script)


def test_registered_source_flags_and_explains(monkeypatch):
    assert not Detector().fit(make_claims()).process([ROUND_CLAIM])["flagged"].item()
    monkeypatch.setattr(registry, "SOURCE_PATHS", [*registry.SOURCE_PATHS, REGISTRY_LINE])
    result = Detector().fit(make_claims()).process([ROUND_CLAIM])
    assert result["reasons"].to_list() == [[ROUND_REASON]]


def test_model_with_an_unregistered_source_is_rejected(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(registry, "SOURCE_PATHS", [*registry.SOURCE_PATHS, REGISTRY_LINE])
        Detector().fit(make_claims(500)).save(tmp_path / "detector.npz")
    with pytest.raises(ModelFileError, match="'round_amount' signals"):
        Detector.load(tmp_path / "detector.npz")


def test_stored_reason_of_a_new_source_renders_in_another_process(extended_command, tmp_path):
    claims = pl.concat([make_claims(), pl.DataFrame([ROUND_CLAIM])])
    interfaces.scan_frame(tmp_path / "workspace", claims, "claims")
    cases = interfaces.export_frame(tmp_path / "workspace").filter(ClaimID="round")
    assert cases["reasons"].item().to_list() == [ROUND_REASON]


def test_old_workspace_continues_and_gains_the_source_at_a_refit(extended_command, tmp_path):
    directory = archives.extract_archive("format-1-full", tmp_path)
    workspace, expected = directory / "workspace", archives.read_expected_results(directory)
    manifest = json.loads((directory / "manifest.json").read_text())
    archives.assert_server_matches(archives.query_server(workspace, manifest), expected["server"])
    archives.assert_continues(archives.scan_next_file(workspace), expected["next_scan"])

    # Erasure refits the detector, and replays verdicts whose stored signals lack the new family.
    archives.erase_member(workspace, manifest)
    [model_path] = (workspace / "models").iterdir()
    with pytest.raises(ModelFileError, match="'round_amount' signals"):
        Detector.load(model_path)
    status = interfaces.run_json_command(workspace, "status")
    assert status["detector"]["verdicts"]["anomalous"] > 0
