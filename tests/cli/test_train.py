import re
from pathlib import Path

import polars as pl
import pytest

from claimsift.cli.options import DEFAULT_WORKSPACE
from claimsift.detector.pipeline import ScoringPipeline
from claimsift.workspace import training
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims

IS_FRAUD = pl.col("Procedure").is_in(["99203", "99207"]) & (pl.col("Units") == 3)


@pytest.fixture(autouse=True)
def training_files(claims):
    """`Checked` is learnable in audit.csv and noise in noise.csv; next.csv has later claims."""
    table = make_claims(4000)
    table.with_columns(Checked=IS_FRAUD).write_csv("audit.csv")
    table.with_columns(Checked=pl.int_range(4000) % 11 == 0).write_csv("noise.csv")
    make_claims(1000, 1, 10_000, 360, 90).write_csv("next.csv")


def test_mature_learner_flags_scores_above_one_half(run_cli):
    assert run_cli("train audit.csv --label checked --json").json["mature"]
    assert run_cli("scan next.csv --rule learner --out out.parquet").exit_code == 0
    scored = pl.read_parquet("out.parquet")
    assert scored["flagged"].equals(scored["score"] > 0.5)
    assert scored.filter(IS_FRAUD)["flagged"].mean() > 0.9
    assert scored.filter(~IS_FRAUD)["flagged"].mean() < 0.25
    assert "Procedure 9920" in scored.filter(IS_FRAUD, "flagged")["reasons"][0][0]
    assert "a labelled file" in run_cli("status").stdout


def test_scan_rejects_immature_learner_with_reason(run_cli):
    train_result = run_cli("train noise.csv --label Checked")
    assert (train_result.exit_code, "Not mature" in train_result.stdout) == (0, True)
    result = run_cli("scan next.csv --rule learner")
    assert (result.exit_code, "where 0.8 is needed" in result.stderr) == (1, True)
    assert run_cli("status --json").json["records"] == 4000


def test_failed_training_retains_mature_learner(run_cli):
    run_cli("train audit.csv --label Checked")
    report = run_cli("train noise.csv --label Checked --json").json
    assert (report["mature"], report["kept_earlier"]) == (False, True)
    assert run_cli("scan next.csv --rule learner").exit_code == 0


def test_screen_labels_replace_file_labels_only_with_screen_option(run_cli):
    run_cli("train audit.csv --label Checked")
    assert "--screen" in run_cli("train").stderr
    report = run_cli("train --screen --json").json
    assert report["rests_on"] == "the screen's labels"


def test_training_without_file_uses_stored_verdicts(run_cli):
    run_cli("scan audit.csv --ignore Checked")
    audit = pl.read_csv("audit.csv").select("ClaimID", verdict="Checked")
    audit[:3000].write_csv("verdicts.csv")
    run_cli("verdicts verdicts.csv")
    report = run_cli("train --json").json
    assert (report["rests_on"], report["mature"]) == ("verdicts", True)
    assert report["anomalous"] == audit["verdict"][:3000].sum()


def test_interrupted_training_resumes_to_the_same_learner(run_cli, monkeypatch):
    command = "train audit.csv --label Checked --level 0.95 --json"
    expected = run_cli(f"{command} --workspace reference").json
    train_classifier = ScoringPipeline.train_classifier

    def train_until_interrupted(*arguments):
        for status in train_classifier(*arguments):
            if status["steps"] == 4:
                raise OSError("stopped")
            yield status

    with monkeypatch.context() as patched:
        patched.setattr(training, "SAVE_INTERVAL_SECONDS", 0)
        patched.setattr(ScoringPipeline, "train_classifier", train_until_interrupted)
        assert run_cli(command).exit_code == 1
    assert run_cli(command).json == expected | {"steps_before": 3}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train", "no records yet"),
        ("train next.csv", "no label column"),
        ("train audit.csv --label Absent", "Absent"),
        ("train audit.csv --label Procedure", "must mark some records"),
        ("train audit.csv --screen", "not both"),
        ("train audit.csv --level 80", "level"),
    ],
)
def test_invalid_training_input_is_rejected_before_storing_records(run_cli, command_line, message):
    result = run_cli(command_line)
    assert (result.exit_code, message in result.stderr) == (1, True)
    assert run_cli("status --json").json["records"] == 0


def test_feature_column_is_rejected_as_label(run_cli):
    run_cli("scan next.csv")
    assert "would only copy it" in run_cli("train audit.csv --label Units").stderr


def test_labels_that_only_identify_providers_do_not_reach_maturity(run_cli):
    table = make_claims(3000)
    table.with_columns(Checked=pl.col("Provider").str.contains("[147]$")).write_csv("labels.csv")
    report = run_cli("train labels.csv --label Checked --json").json
    assert 0 < report["value"] < 0.6
    assert report["reason"].endswith("held out by Provider and by Start.")


def test_published_form_restarts_training_and_ignores_signals(run_cli):
    command = "train audit.csv --label Checked --json"
    run_cli(command)
    report = run_cli(f"{command} --as-described").json
    assert (report["mature"], report["steps_before"]) == (True, 0)
    with WorkspaceWriter(DEFAULT_WORKSPACE) as workspace:
        pipeline = workspace.detector.pipeline
        trainer, batch = pipeline.classifiers.active, pipeline.recent
    assert (trainer.model.params.interactions, trainer.model.params.rank) == ("adjacent", 1)
    signals = batch.signals._replace(family_scores=batch.signals.family_scores + 5)
    assert (
        trainer.predict_probabilities(batch._replace(signals=signals))
        == trainer.predict_probabilities(batch)
    ).all()
    run_cli("scan next.csv --rule learner --out out.parquet")
    scored = pl.read_parquet("out.parquet").filter(IS_FRAUD)
    assert scored["flagged"].mean() > 0.9
    reason = scored.filter("flagged")["reasons"][0][0]
    assert "Procedure 9920" in reason and "Units" in reason


def test_documented_pipeline_stores_the_records_above_one_half(run_cli):
    is_outlier = pl.int_range(pl.len()) % 25 == 0
    outlier_values = {
        "Units": pl.lit(40.0),
        "Paid": pl.col("Paid") * 300,
        "Procedure": pl.format("X{}", pl.int_range(pl.len()) % 7),
    }
    table = make_claims(5000).with_columns(
        pl.when(is_outlier).then(value).otherwise(name).alias(name)
        for name, value in outlier_values.items()
    )
    table[:4000].write_csv("history.csv")
    table[4000:].write_csv("new.csv")
    page = Path(__file__).parents[2] / "docs" / "methods" / "learner.md"
    results = list(map(run_cli, re.findall(r"^\$ claimsift (.*)", page.read_text(), re.M)))
    assert [result.exit_code for result in results] == [0] * 4, results[1].stdout
    assert "agreement with the screen's labels" in " ".join(results[1].stdout.split())
    scored = pl.read_csv("scored.csv")
    stored = pl.read_csv("anomalies.csv").join(scored, on="ClaimID", how="semi")
    assert set(stored["ClaimID"]) == set(scored.filter(pl.col("score") > 0.5)["ClaimID"])
    assert scored.filter(is_outlier)["flagged"].mean() > 0.9
    assert scored.filter(~is_outlier)["flagged"].mean() < 0.25
