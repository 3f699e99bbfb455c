"""Record what this version stores and returns, for later versions to open.

Run `python -m tests.stored.record NAME` when a stored format changes. An existing archive is never
recorded again: its value is that an earlier version wrote it.
"""

import json
import lzma
import shutil
import sys
import tarfile
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

import claimsift
from tests.pinned import datasets
from tests.pinned.comparison import convert_to_json
from tests.pinned.interfaces import (
    build_authorization,
    create_token,
    get_json,
    post_arrow,
    post_json,
    run_command,
    run_server,
    scan_frame,
    submit_verdicts,
)
from tests.stored import archives, line_workspace

ESTIMATOR_PARAMETERS = {
    "AdaptiveIsolationForest": {
        "n_estimators": 12, "max_samples": 64, "max_depth": 5, "half_life": 300.0,
        "regrow_every": 150, "regrow_trees": 3, "threshold": 0.55, "undecided_band": 0.04,
        "flagged_weight": 0.5, "add_first": True, "random_state": 7,
    },
    "DensityScreen": {
        "min_samples": 4, "small_share": 0.1, "max_samples": 256, "categorical": ["Units"],
        "random_state": 7,
    },
    "FTRLFMClassifier": {
        "interactions": "all_pairs", "rank": 3, "bits": 12, "alpha": 0.1, "l2": 0.01, "n_bins": 5,
        "categorical": ["Units"], "maturity_e": 0.4, "maturity_level": 0.7,
    },
    "KBLSClassifier": {
        "n_groups": 3, "group_size": 8, "n_landmarks": 30, "C": 10.0, "class_weight": "balanced",
        "random_state": 7,
    },
    "ProgressiveKBLSClassifier": {
        "n_groups": 3, "group_size": 8, "n_landmarks": 30, "max_members": 4, "tol": 0.02,
        "random_state": 7,
    },
}  # fmt: skip
# The server publishes its status and writes a due checkpoint between requests.
SERVER_IDLE_SECONDS = 2


def build_overlapping_stays(claims):
    """Return two inpatient claims of one member that share four days."""
    stay = claims[:2600].filter(pl.col("EndDate") > pl.col("StartDate"))[-1]
    start = claims["StartDate"][2600]
    return pl.concat(
        stay.with_columns(
            ClaimID=pl.lit(f"STAY-{index}"),
            ProviderID=pl.lit(claims["ProviderID"][index]),
            StartDate=pl.lit(start + timedelta(index)),
            EndDate=pl.lit(start + timedelta(index + 5)),
            Paid=pl.col("Paid") * (1 + index),
        )
        for index in range(2)
    )


def build_third_file(claims):
    return pl.concat([build_overlapping_stays(claims), claims[2600:3100]])


def record_workspace(directory, claims):
    """Write the workspace and its backup, and return the manifest that the tests need."""
    workspace = directory / "workspace"
    shutil.copy(datasets.MEMBERS_PATH, directory)
    options = "--join", "members.parquet", "--budget", "5%"
    first = scan_frame(workspace, claims[: datasets.FIT_ROW_COUNT], "first", *options)
    scan_frame(workspace, datasets.build_second_file(claims), "second", "--accept-corrections")
    verdicts = datasets.build_verdicts(first)
    submit_verdicts(workspace, verdicts)
    erased_member, erasable_member = datasets.get_erasable_members(claims)
    # An erasure discards the trained learner, so it precedes the training.
    run_command(workspace, "erase", "MemberID", erased_member, "--yes")
    scan_frame(workspace, build_third_file(claims), "third")
    submit_verdicts(workspace, datasets.build_training_verdicts(claims))
    run_command(workspace, "train", "--level", 0.45)
    roles = {"admin": "admin", "reviewer": "review", "sender": "submit", "revoked": "review"}
    tokens = {name: create_token(workspace, name, role) for name, role in roles.items()}
    run_command(workspace, "token", "revoke", "revoked")
    request = {
        "records": json.loads(claims[3300:3303].drop("ClaimID").write_json()),
        "headers": {"Idempotency-Key": "request-1", **build_authorization(tokens["sender"])},
    }
    # SIGKILL prevents the final checkpoint, so that opening replays records and a verdict.
    with run_server(workspace, tokens["admin"], kill_on_exit=True) as client:
        changed_id = verdicts["ClaimID"][1]
        post_json(client, "/v1/verdicts", [{"id": changed_id, "verdict": None}])
        time.sleep(SERVER_IDLE_SECONDS)
        post_arrow(client, claims[3100:3200])
        post_json(client, "/v1/records", claims[3200:3300])
        verdict = {"id": "STAY-1", "verdict": "anomalous", "note": "Überlappung, 重叠"}
        post_json(client, "/v1/verdicts", [verdict])
        generated = post_json(client, "/v1/records", request["records"], request["headers"])
        for index in range(3303, 3308):
            post_json(client, "/v1/records", claims[index].with_columns(Comment=pl.lit("extra")))
        post_json(client, "/v1/records", claims[3304].with_columns(pl.col("Paid") * 30))
        audit_entry_count = len(get_json(client, "/v1/audit", limit=1000))
        time.sleep(SERVER_IDLE_SECONDS)
    run_command(workspace, "backup", "backup.zip")
    for name in ("*-scored.parquet", "second.parquet", "third.parquet", "verdicts.csv"):
        for path in directory.glob(name):
            path.unlink()
    claims[3308:4300].write_parquet(directory / "next-claims.parquet")
    claims[4300:4500].write_parquet(directory / "last-claims.parquet")
    indexes = [0, 900, 1500, 1900, 3105, 3250, 3303, 3304]
    return {
        "tokens": tokens,
        "idempotent_request": request,
        "audit_entry_count": audit_entry_count,
        "erasable_member": erasable_member,
        "record_ids": [*claims["ClaimID"][indexes], changed_id, generated[0]["id"]],
    }


def query_workspace(directory, manifest):
    """Return this version's results, from a copy so that the archived workspace is unchanged."""
    with tempfile.TemporaryDirectory() as temporary:
        workspace = shutil.copytree(directory, Path(temporary) / "copy") / "workspace"
        return {
            "exports": archives.export_workspace(workspace),
            "commands": archives.query_commands(workspace),
            "server": archives.query_server(workspace, manifest),
            "next_scan": archives.scan_next_file(workspace),
            "learner_scan": archives.scan_with_learner(workspace),
            "erasure": archives.erase_member(workspace, manifest),
        }


def record_lines(directory):
    line_workspace.record_line_workspace(directory)
    names = "workspace", line_workspace.NAME
    empty_tables = [line_workspace.list_empty_tables(directory / name) for name in names]
    assert not set.intersection(*empty_tables), f"Neither workspace fills: {empty_tables}"
    with tempfile.TemporaryDirectory() as temporary:
        workspace = shutil.copytree(directory, Path(temporary) / "copy") / line_workspace.NAME
        return {
            "stored": line_workspace.query_line_workspace(workspace),
            "next_scan": line_workspace.scan_next_lines(workspace),
        }


def record_detector(directory, claims):
    members = datasets.read_input("members")
    first_claims = claimsift.join_frames(claims[: datasets.FIT_ROW_COUNT], members)
    detector = claimsift.Detector(budget=0.05, random_state=3, roles={"Status": "ignored"})
    first = detector.fit_score(first_claims)
    detector.process(claimsift.join_frames(datasets.build_second_file(claims), members))
    reviewed = datasets.select_reviewed(first.hstack(first_claims.select("ClaimID", "ProviderID")))
    detector.teach(reviewed.select(first.columns), reviewed["anomalous"])
    third = detector.process(claimsift.join_frames(build_third_file(claims), members))
    labels = first_claims["Procedure"] == "80053"
    *_, maturity = detector.train(first, labels, "labels")
    assert maturity["mature"], maturity
    detector.teach(third[:2], [0, 1])
    detector.save(directory / "Detector.npz")
    following = claimsift.join_frames(claims[3100:4300], members)
    following.write_parquet(directory / "detector-claims.parquet")
    return archives.continue_detector(detector, directory)


def record_estimators(directory, claims):
    frame = claims[1400:2000].select(
        "Specialty", "Setting", "Diagnosis2", "Units", "Billed", "Paid",
        label=pl.when(pl.col("Paid") > 90).then(pl.lit("high")).otherwise(pl.lit("low")),
    )  # fmt: skip
    is_mislabeled = np.arange(len(frame)) % 50 == 0
    frame = frame.with_columns(frame["label"].scatter(np.flatnonzero(is_mislabeled), "high"))
    frame.write_parquet(directory / "estimator-input.parquet")
    results = {}
    for name, parameters in ESTIMATOR_PARAMETERS.items():
        features, labels = archives.read_estimator_input(directory, name)
        estimator = getattr(claimsift, name)(**parameters).fit(features[:300], labels[:300])
        if hasattr(estimator, "partial_fit"):
            estimator.partial_fit(features[300:400], labels[300:400])
        estimator.save(directory / f"{name}.npz")
        results[name] = archives.continue_estimator(estimator, directory)
    return results


def main():
    archive_path = archives.ARCHIVE_DIRECTORY / f"{sys.argv[1]}.tar.xz"
    if archive_path.exists():
        sys.exit(f"{archive_path.name} already exists. Choose another NAME.")
    claims = datasets.read_input("claims")
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        expected = {"estimators": record_estimators(directory, claims)}
        expected["detector"] = record_detector(directory, claims)
        manifest = record_workspace(directory, claims)
        expected |= query_workspace(directory, manifest)
        expected["lines"] = record_lines(directory)
        (directory / "manifest.json").write_text(json.dumps(manifest))
        (directory / "expected.json").write_text(json.dumps(convert_to_json(expected)))
        with tarfile.open(archive_path, "w:xz", preset=8 | lzma.PRESET_EXTREME) as archive:
            archive.add(directory, ".")


if __name__ == "__main__":
    main()
