import json

import polars as pl
import pytest
from typer.testing import CliRunner

from claimsift.cli.app import app
from claimsift.errors import InputError
from claimsift.evaluation.simulator.stream import simulate_claims


@pytest.fixture(scope="module")
def simulation():
    return simulate_claims(6000)


@pytest.fixture
def labeled_claims(simulation, tmp_path, monkeypatch):
    """Simulated claims with their outcomes, saved as audits.csv in the working directory."""
    monkeypatch.chdir(tmp_path)
    outcome = pl.when(simulation.truth["scheme"].is_null()).then(pl.lit("No"))
    table = simulation.claims.with_columns(Outcome=outcome.otherwise(pl.lit("Yes")))
    table.write_csv("audits.csv")
    return table


def run_evaluate(*options):
    arguments = ["evaluate", "audits.csv", "--label", "outcome", *options]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_prints_three_rankers_and_writes_only_the_report(labeled_claims, tmp_path):
    output = run_evaluate()
    for expected_text in ("claimsift  ", "Static forest", "Random review", "in order of StartDate"):
        assert expected_text in output
    assert {path.name for path in tmp_path.iterdir()} == {"audits.csv", "claimsift-evaluation.html"}
    assert "<svg" in (tmp_path / "claimsift-evaluation.html").read_text(encoding="utf-8")


def test_detector_outperforms_baselines_on_simulated_schemes(labeled_claims):
    rankers = json.loads(run_evaluate("--json"))["rankers"]
    finds = {name: ranker["finds"] for name, ranker in rankers.items()}
    assert finds["claimsift"] > 2 * max(finds["static_forest"], finds["random"])


def test_result_is_independent_of_label_encoding(labeled_claims):
    expected = json.loads(run_evaluate("--json"))["rankers"]
    labeled_claims.with_columns(Outcome=(pl.col("Outcome") == "No").cast(int)).write_csv(
        "audits.csv"
    )
    assert json.loads(run_evaluate("--json", "--anomalous", "0"))["rankers"] == expected


def test_budget_role_and_join_options_are_applied(labeled_claims, simulation):
    simulation.members.write_csv("members.csv")
    options = ["--budget", "10%", "--ignore", "Status", "--join", "members.csv"]
    summary = json.loads(run_evaluate("--json", *options))
    assert summary["reviews"] == 540
    assert (summary["roles"]["Status"], summary["roles"]["BirthDate"]) == ("ignored", "date")


def test_control_characters_in_labels_are_sanitized(labeled_claims):
    labeled_claims.with_columns(labeled_claims["Outcome"].scatter(5, "\x1b]0;x\x07")).write_csv(
        "audits.csv"
    )
    output = run_evaluate()
    assert "]0;x" in output and "\x1b" not in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "audits.csv"], "must end in .html"),
        (["--out", "absent/report.html"], "no folder absent"),
        (["--label", "Verdict"], "Verdict"),
        (["--label", ""], "needs the name"),
        (["--budget", "2"], "share"),
    ],
)
def test_invalid_option_raises_and_writes_no_files(labeled_claims, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_evaluate(*options)
    assert [path.name for path in tmp_path.iterdir()] == ["audits.csv"]
