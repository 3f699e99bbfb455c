"""Scenarios shared by the recorder and the tests. Each returns its results by step name."""

import shutil
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from claimsift import Detector, join_frames
from tests.pinned.datasets import (
    FIT_ROW_COUNT,
    MEMBERS_PATH,
    build_second_file,
    build_training_verdicts,
    build_verdicts,
    get_erasable_members,
    read_input,
    select_reviewed,
)
from tests.pinned.interfaces import (
    create_token,
    export_frame,
    post_arrow,
    post_json,
    run_command,
    run_json_command,
    run_server,
    scan_frame,
    submit_verdicts,
)

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
# Steps with this prefix depend on models fitted on verdicts.
LEARNED_PREFIX = "learned_"
RESULT_COLUMNS = ("ClaimID", "record_id", "score", "flagged", "reasons", "verdict", "note")


def select_results(frame):
    return frame.select(name for name in RESULT_COLUMNS if name in frame.columns)


def export_cases(workspace):
    """Return the cases in id order, because rounding can swap nearly equal priorities."""
    cases = export_frame(workspace)
    assert cases.filter(pl.col("verdict").is_null())["priority"].is_sorted(descending=True)
    return cases.sort("ClaimID")


class Context:
    """The claims, and a workspace that has scanned two files, of which scenarios get copies."""

    def __init__(self, directory):
        self.directory = directory
        self.claims = read_input("claims")
        self.workspace = directory / "workspace"

    @cached_property
    def initial_scans(self):
        options = "--join", MEMBERS_PATH, "--budget", "5%"
        return (
            scan_frame(self.workspace, self.claims[:FIT_ROW_COUNT], "first", *options),
            scan_frame(
                self.workspace, build_second_file(self.claims), "second", "--accept-corrections"
            ),
        )

    def copy_workspace(self, name):
        assert self.initial_scans
        return shutil.copytree(self.workspace, self.directory / name / "workspace")


def run_scan_scenario(context):
    first, second = context.initial_scans
    return {
        "first_file": select_results(first),
        "second_file": second,
        "rank": run_json_command(context.workspace, "rank", "ProviderID", "--top", 20),
    }


def run_http_scenario(context):
    workspace, claims = context.copy_workspace("http"), context.claims
    with run_server(workspace, create_token(workspace, "sender", "submit")) as client:
        without_ids, key = claims[3200:3210].drop("ClaimID"), {"Idempotency-Key": "request-1"}
        return {
            "single_records": [
                post_json(client, "/v1/records", claims[index]) for index in range(2600, 2630)
            ],
            "json_batch": post_json(client, "/v1/records", claims[2630:2900]),
            "arrow_batch": post_arrow(client, claims[2900:3200]),
            "retry_by_id": post_json(client, "/v1/records", claims[2620:2640]),
            "idempotent_request": post_json(client, "/v1/records", without_ids, key),
            "idempotent_retry": post_json(client, "/v1/records", without_ids, key),
            "batch_after_retries": post_json(client, "/v1/records", claims[3210:3300]),
        }


def run_backfill_scenario(context):
    workspace, claims = context.copy_workspace("backfill"), context.claims
    input_directory = workspace.with_name("input")
    input_directory.mkdir()
    claims[3000:3400].write_parquet(input_directory / "a.parquet")
    claims[2600:3000].write_parquet(input_directory / "b.parquet")
    results = {}
    for step, options in {"read_only": (), "learn_option": ("--learn",)}.items():
        run_command(workspace, "backfill", "input", "--out", step, *options)
        results[step] = select_results(pl.read_parquet(workspace.with_name(step)))
    return results | {"next_scan": select_results(scan_frame(workspace, claims[3400:4000], "next"))}


def run_verdict_scenario(context):
    workspace, claims = context.copy_workspace("verdicts"), context.claims
    submit_verdicts(workspace, build_verdicts(context.initial_scans[0]))
    results = {
        "learned_cases": export_cases(workspace),
        "learned_next_scan": select_results(scan_frame(workspace, claims[2600:4400], "next")),
    }
    submit_verdicts(workspace, build_training_verdicts(claims))
    run_command(workspace, "train", "--level", 0.45)
    scored = scan_frame(workspace, claims[4400:], "last", "--rule", "learner")
    return results | {"learned_learner_rule": select_results(scored)}


def run_erasure_scenario(context):
    workspace, claims = context.copy_workspace("erasure"), context.claims
    run_command(workspace, "erase", "MemberID", get_erasable_members(claims)[0], "--yes")
    return {
        "records": select_results(export_frame(workspace, "--all")),
        "next_scan": select_results(scan_frame(workspace, claims[2600:3000], "next")),
    }


def run_detector_scenario(context):
    claims = join_frames(context.claims, read_input("members"))
    detector = Detector(budget=0.05, random_state=3)
    first = detector.fit_score(claims[:FIT_ROW_COUNT])
    second = detector.process(claims[FIT_ROW_COUNT:2600])
    results = {
        "fit_score": select_results(first),
        "process": select_results(second),
        "score": select_results(detector.score(claims[2600:2800])),
        "status": detector.status(),
    }
    reviewed = select_reviewed(first.hstack(claims[:FIT_ROW_COUNT].select("ClaimID", "ProviderID")))
    normal = reviewed.filter(~pl.col("anomalous"))
    detector.teach(normal.select(first.columns), [0] * len(normal))
    results["learned_normal_only"] = select_results(detector.score(claims[2600:3200]))
    detector.teach(reviewed.select(first.columns), reviewed["anomalous"])
    detector.teach(reviewed.select(first.columns)[:2], [None, None])
    indexes = np.arange(FIT_ROW_COUNT, 2600)
    recalled = detector.recall(claims[indexes], second["signals"], indexes)
    return results | {
        "learned_recall": select_results(recalled),
        "learned_dicts": select_results(detector.process(claims[2600:2610].to_dicts())),
        "learned_process": select_results(detector.process(claims[2610:])),
        "learned_status": detector.status(),
    }


def score_table(table, fit_row_count, budget):
    detector = Detector(budget=budget)
    return {
        "fit_score": select_results(detector.fit_score(table[:fit_row_count])),
        "process": select_results(detector.process(table[fit_row_count:])),
        "status": detector.status(),
    }


def run_table_scenario(context):
    """Score other kinds of table. High budgets expose the reasons of weak signals."""
    stays, numeric = read_input("stays"), read_input("numeric")
    undated = context.claims[:1200].drop("StartDate", "EndDate")
    return {
        "stays": score_table(stays, 1200, 0.15),
        "numeric": score_table(numeric, 800, 0.05),
        "numeric_high_budget": score_table(numeric[:300], 200, 0.9),
        "claims_high_budget": score_table(context.claims[:3000], 2000, 0.3),
        "claims_without_dates": score_table(undated, 800, 0.1),
        "numeric_scan": select_results(scan_frame(context.directory / "plain", numeric, "numeric")),
    }


def run_edge_case_scenario(context):
    """Score records constructed to produce the rarer variants of the reasons."""
    stays, numeric = read_input("stays"), read_input("numeric")
    late_stays = stays[1100:1110].with_columns(
        pl.col("StayID") + "-late", pl.col("AdmissionDate", "DischargeDate").dt.offset_by("-2d")
    )
    without_ids = stays.drop("StayID")
    burst = stays[1200:1230].with_columns(
        HospitalID=pl.lit("H99"), AdmissionDate=pl.col("AdmissionDate").first()
    )
    outliers = numeric[:3].with_columns(
        x5=pl.Series([54.0, 20.0, 20.0]), rate=pl.Series([2.5, 9, 0])
    )
    numeric_detector = Detector(budget=0.2, roles={"rate": "number"}).fit(numeric[:800])
    uniform = pl.DataFrame({"x": [1.0, 2.0] * 100, "code": ["a", "b"] * 100})
    results = {
        "late_stays": Detector(budget=0.2)
        .fit(stays[:1200])
        .process(pl.concat([late_stays, burst])),
        "without_ids": Detector(budget=0.05).fit_score(without_ids[:1000]),
        "outliers": numeric_detector.score(outliers),
        "without_hospital": Detector(budget=0.05).fit_score(stays[:1000].drop("HospitalID")),
        "uniform": Detector(budget=0.5).fit_score(uniform),
    }
    incomplete = numeric[800:860].with_columns(x5=pl.lit(None, pl.Float64))
    numeric_detector.teach(numeric_detector.process(incomplete[:3]), [1] * 3)
    numeric_detector.teach(numeric_detector.process(numeric[860:890]), [0] * 30)
    results["learned_missing_values"] = numeric_detector.score(incomplete[3:])
    return {step: select_results(frame) for step, frame in results.items()}


SCENARIOS = {
    "scan": run_scan_scenario,
    "http": run_http_scenario,
    "backfill": run_backfill_scenario,
    "verdicts": run_verdict_scenario,
    "erasure": run_erasure_scenario,
    "detector": run_detector_scenario,
    "tables": run_table_scenario,
    "edge_cases": run_edge_case_scenario,
}


def get_expected_path(scenario_name):
    return EXPECTED_DIRECTORY / f"{scenario_name}.json.xz"
