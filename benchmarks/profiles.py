"""Provider profiles on simulated claim lines: detection with default settings, and speed."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.profiles_sql import compute_measures
from benchmarks.timing import measure_min_seconds, print_table
from claimsift import Detector, simulate_claim_lines
from claimsift.evaluation.simulator.professional.schemes import STRENGTHS
from claimsift.profiles.line_table import encode_lines, list_profile_columns
from claimsift.profiles.profiler import compute_profiles
from claimsift.queries.entity_ranking import rank_entities
from claimsift.records.life_cycle import resolve_life_cycle
from claimsift.workspace.profiling import load_profiles
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter

PROVIDER_COLUMN = "ProviderID"
TOP_FRACTION = 0.1
FIT_LINE_COUNT = 20_000


def scan_simulated_year(seed: int, with_schemes: bool) -> pl.DataFrame:
    """Return the truth for each provider with lines, with `is_in_top` and `has_finding`."""
    simulation = simulate_claim_lines(seed=seed, with_schemes=with_schemes)
    provider = pl.col(PROVIDER_COLUMN)
    truth = simulation.provider_truth.join(simulation.lines, on=PROVIDER_COLUMN, how="semi")
    with tempfile.TemporaryDirectory() as directory:
        lines_path, members_path = Path(directory, "lines.csv"), Path(directory, "members.csv")
        simulation.lines.write_csv(lines_path)
        simulation.members.write_csv(members_path)
        with WorkspaceWriter(Path(directory, "workspace")) as workspace:
            scan_files(
                workspace, ScanOptions([lines_path], "benchmark", lookup_paths=[members_path])
            )
            top_count = round(TOP_FRACTION * truth.height)
            ranking = rank_entities(workspace.reader, PROVIDER_COLUMN, top_count)
            with workspace.reader.database.begin_read() as connection:
                findings = load_profiles(connection, PROVIDER_COLUMN).findings
    named = [value for finding in findings for value in (finding.value, *finding.partner_values)]
    return truth.with_columns(
        is_in_top=provider.is_in(ranking["value"].to_list()), has_finding=provider.is_in(named)
    )


def format_share(mask: pl.Series) -> str:
    return f"{mask.mean():.3f} ({mask.sum()} of {len(mask)})" if len(mask) else ""


def print_detection(seeds: Sequence[int]) -> None:
    providers = pl.concat(scan_simulated_year(seed, with_schemes=True) for seed in seeds)
    scheme_providers = providers.drop_nulls("scheme").sort("scheme")
    groups = [
        *scheme_providers.group_by("scheme", maintain_order=True),
        (["**All**"], scheme_providers),
    ]
    print_table(
        ["Scheme", "In the top tenth", *map(str.title, STRENGTHS), "With a finding"],
        (
            [
                name,
                format_share(group["is_in_top"]),
                *(format_share(group.filter(strength=s)["is_in_top"]) for s in STRENGTHS),
                format_share(group["has_finding"]),
            ]
            for (name,), group in groups
        ),
    )
    baseline = pl.concat(scan_simulated_year(seed, with_schemes=False) for seed in seeds)
    print_table(
        ["Year", "Legitimate providers with a finding"],
        [
            ["No schemes", format_share(baseline["has_finding"])],
            ["Schemes", format_share(providers.filter(pl.col("scheme").is_null())["has_finding"])],
        ],
    )


def print_speed(line_count: int, seed: int) -> None:
    lines = simulate_claim_lines(line_count, seed).lines
    schema = Detector().fit(lines.head(FIT_LINE_COUNT)).schema_
    is_in_force = resolve_life_cycle(lines, schema)["is_in_force"]
    frame = lines.filter(is_in_force).select(list_profile_columns(schema)).rechunk()
    record_numbers = np.arange(frame.height)
    seconds = measure_min_seconds(
        {
            "peer": lambda: compute_measures(frame),
            "claimsift": lambda: compute_profiles(encode_lines(frame, record_numbers, schema)),
        }
    )
    ratio = seconds["peer"] / seconds["claimsift"]
    print_table(
        ["Lines", "In force", "DuckDB (s)", "claimsift (s)", "Ratio"],
        [[f"{line_count:,}", f"{frame.height:,}", *seconds.values(), f"{ratio:.1f}x"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["detection", "speed"])
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(1000, 1005), help="speed uses the first"
    )
    parser.add_argument("--lines", type=int, default=1_000_000, help="how many to time")
    options = parser.parse_args()
    if options.only != "speed":
        print_detection(options.seeds)
    if options.only != "detection":
        print_speed(options.lines, options.seeds[0])


if __name__ == "__main__":
    main()
