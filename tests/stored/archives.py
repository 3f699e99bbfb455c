"""Extraction of the archives, and the steps that both the recorder and the tests run on them."""

import json
import tarfile
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import polars as pl
import sqlalchemy as sa

from tests.pinned.comparison import BLAS_TOLERANCE, assert_matches
from tests.pinned.interfaces import (
    export_frame,
    get_json,
    post_json,
    run_command,
    run_json_command,
    run_server,
    scan_frame,
)

ARCHIVE_DIRECTORY = Path(__file__).parent
PREDICTION_METHODS = {
    "AdaptiveIsolationForest": "anomaly_score",
    "DensityScreen": "predict",
    "FTRLFMClassifier": "predict_proba",
    "KBLSClassifier": "predict_proba",
    "ProgressiveKBLSClassifier": "predict_proba",
}
MIN_SCORE_CORRELATION, MIN_FLAG_RECALL = 0.6, 0.75
# The first profiles, which a server computes in the background, fold these cases into a finding.
FOLDED_IDS = [f"C00000{number}" for number in (3050, 3099, 3183, 3204, 3225, 3288)]
# These are derived from the priorities on reading.
ESTIMATED_KEYS = ("probability", "expected_loss")
RESULT_COLUMNS = ("score", "flagged", "reasons")


def extract_archive(name, output_directory):
    with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def move_store_to_postgres(workspace, url):
    """Copy the SQLite store to the empty database at `url` without migrating its schema."""
    source = sa.create_engine(f"sqlite:///{workspace / 'store.sqlite'}", poolclass=sa.NullPool)
    target_url = sa.make_url(url).set(drivername="postgresql+psycopg")
    target = sa.create_engine(target_url, poolclass=sa.NullPool)
    metadata = sa.MetaData()

    @sa.event.listens_for(metadata, "column_reflect")
    def convert_column(inspector, table, column):
        column["type"], column["autoincrement"] = column["type"].as_generic(), False
        # These row ids are INTEGER on SQLite and BIGINT on PostgreSQL.
        if column["name"] in ("event", "first", "number"):
            column["type"] = sa.BigInteger()

    metadata.reflect(source)
    assert "alembic_version" in metadata.tables
    with source.connect() as reader, target.begin() as writer:
        metadata.create_all(writer)
        for table in metadata.sorted_tables:
            if rows := reader.execute(table.select()).mappings().all():
                writer.execute(table.insert(), rows)
    for path in workspace.glob("store.sqlite*"):
        path.unlink()
    (workspace / "database.url").write_text(url)


def read_expected_results(directory):
    """Return the recorded results. Stored reasons must keep their text.

    Reasons that are computed after loading have today's wording, which tests/pinned covers, and
    match anything here.
    """
    results = json.loads((directory / "expected.json").read_text())
    scans = [results["next_scan"], results["learner_scan"]]
    new_ids = {claim_id for scan in scans for claim_id in scan["ClaimID"]}
    for name in ("process", "score_after_teach", "learner_rule"):
        del results["detector"][name]["reasons"]
    for frame in (*scans, *results["erasure"].values()):
        frame["reasons"] = [
            ANY if claim_id in new_ids else reasons
            for claim_id, reasons in zip(frame["ClaimID"], frame["reasons"], strict=True)
        ]
    for status in (
        *map(results["detector"].get, ("loaded_status", "status")),
        results["commands"]["status"]["detector"],
    ):
        for key in ("threshold", "weights", "second_look"):
            del status[key]
    # An unscored column that a record lacks is absent or null, depending on the merging of batches.
    for response in results["server"]["records"].values():
        for version in (*response["versions"], *response.get("claim_lines", ())):
            if version["record"].get("Comment") is None:
                version["record"].pop("Comment", None)
    return results | {name: mask_learned_reasons(results[name]) for name in ("server", "erasure")}


def assert_server_matches(responses, expected):
    """Compare `query_server`'s responses, except for what a server computes in the background."""
    responses, expected = (
        results
        | {
            "cases": [
                {
                    key: value
                    for key, value in case.items()
                    if key not in ESTIMATED_KEYS
                    and (key not in ("priority", "reasons") or case["verdict"])
                }
                for case in results["cases"]
                if case["id"] not in ("finding-1", *FOLDED_IDS) and case.get("origin") != "rescore"
            ]
        }
        for results in (responses, expected)
    )
    assert_matches(responses, expected, BLAS_TOLERANCE)


def assert_continues(results, expected):
    """Compare later scores loosely: what verdicts teach is computed by today's models."""
    assert np.corrcoef(results["score"], expected["score"])[0, 1] > MIN_SCORE_CORRELATION
    assert results["flagged"].filter(pl.Series(expected["flagged"])).mean() > MIN_FLAG_RECALL


def mask_learned_reasons(value):
    if isinstance(value, dict):
        return {key: mask_learned_reasons(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(mask_learned_reasons, value))
    return ANY if isinstance(value, str) and "Reviewers confirmed" in value else value


def export_workspace(workspace):
    return {"records": export_frame(workspace, "--all"), "cases": export_frame(workspace)}


def query_commands(workspace):
    status = run_json_command(workspace, "status")
    del status["workspace"], status["database"]
    ranking = run_json_command(workspace, "rank", "ProviderID", "--by", "cases")
    return {"status": status, "rank": ranking}


def query_server(workspace, manifest):
    """Return the responses of the read routes, and of a retry of the stored idempotent request."""
    with run_server(workspace, manifest["tokens"]["admin"]) as client:
        retry = manifest["idempotent_request"]
        return {
            "records": {
                record_id: get_json(client, f"/v1/records/{record_id}")
                for record_id in manifest["record_ids"]
            },
            "cases": get_json(client, "/v1/cases", verdict="any", order="received", limit=1000),
            # Opening the store with a later version appends an upgrade event.
            "audit": get_json(client, "/v1/audit", limit=1000)[: manifest["audit_entry_count"]],
            "retry": post_json(client, "/v1/records", retry["records"], retry["headers"]),
            "token_status_codes": {
                name: client.get(
                    "/v1/cases", headers={"Authorization": f"Bearer {token}"}
                ).status_code
                for name, token in manifest["tokens"].items()
            },
        }


def scan_next_file(workspace):
    claims = pl.read_parquet(workspace.with_name("next-claims.parquet"))
    return scan_frame(workspace, claims, "next").select("ClaimID", *RESULT_COLUMNS)


def scan_with_learner(workspace):
    claims = pl.read_parquet(workspace.with_name("last-claims.parquet"))
    scored = scan_frame(workspace, claims, "last", "--rule", "learner")
    return scored.select("ClaimID", *RESULT_COLUMNS)


def erase_member(workspace, manifest):
    """Return the exports after the erasure; cases in id order, as rounding can swap priorities."""
    # This claim was corrected to the erasable member. 0.2.0 erased its earlier version too, which
    # belongs to another member and is now retained, so it is erased separately.
    run_command(workspace, "erase", "ClaimID", "C000001900", "--yes")
    run_command(workspace, "erase", "MemberID", manifest["erasable_member"], "--yes")
    exports = export_workspace(workspace)
    return {
        "records": exports["records"].select("ClaimID", *RESULT_COLUMNS, "verdict", "note"),
        "cases": exports["cases"].sort("ClaimID"),
    }


def continue_detector(detector, directory):
    claims = pl.read_parquet(directory / "detector-claims.parquet")
    results = {"loaded_status": detector.status()}
    # The last element of the signals follows the flag.
    results["signals"] = detector.score(claims[:100])["signals"].to_numpy()[:, :-1]
    processed = detector.process(claims[:-200])
    results |= {"process": processed.select(RESULT_COLUMNS), "status": detector.status()}
    detector.teach(processed[:10], [1, 0] * 5)
    results["score_after_teach"] = detector.score(claims[-200:]).select(RESULT_COLUMNS)
    detector.rule = "learner"
    return results | {"learner_rule": detector.score(claims[-200:]).select(RESULT_COLUMNS)}


def read_estimator_input(directory, name):
    """Return features and labels. The forest accepts only the numeric columns."""
    frame = pl.read_parquet(directory / "estimator-input.parquet")
    features = frame.drop("label")
    if name == "AdaptiveIsolationForest":
        features = features.select(pl.selectors.numeric())
    return features, frame["label"].to_numpy()


def continue_estimator(estimator, directory):
    """Predict on the rows from 400, update with them where supported, and predict again."""
    name = type(estimator).__name__
    features, labels = (part[400:] for part in read_estimator_input(directory, name))
    predict = getattr(estimator, PREDICTION_METHODS[name])
    results = {"parameters": estimator.get_params(), "prediction": predict(features)}
    match name:
        case "AdaptiveIsolationForest":
            results["score_and_update"] = estimator.score_and_update(features[:100])
            estimator.partial_fit(features[100:])
            results |= {"updated": predict(features), "decide": estimator.decide(features)}
        case "FTRLFMClassifier":
            results["progressive"] = estimator.progressive_proba(features[:100], labels[:100])
            estimator.partial_fit(features[100:], labels[100:])
            results |= {"updated": predict(features), "maturity": estimator.maturity_}
            results["classes"] = estimator.predict(features)
        case "DensityScreen":
            results["groups"] = [(group.size, group.description) for group in estimator.groups_]
            results["predict_group"] = estimator.predict_group(features)
            results["score_samples"] = estimator.score_samples(features)
        case _:
            results["classes"] = estimator.predict(features)
            results["staged"] = np.array(list(estimator.staged_predict_proba(features[:20])))
            results["probably_wrong_labels"] = estimator.probably_wrong_labels()
    return results
