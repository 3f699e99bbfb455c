"""FHIR NDJSON to a table: claimsift against a plain `json` loop, each in a process of its own."""

import argparse
import json
import sys
import tempfile
from itertools import batched
from pathlib import Path

from benchmarks.timing import print_table, run_command
from tests.io.fhir.samples import format_ndjson, iter_explanations

# Imports are not timed. Each script prints its line count, paid sum, wall seconds and CPU seconds.
# The CPU seconds include those of worker processes. The peak memory is that of the largest process.
_SCRIPT = """
import os, sys, time
{imports}
wall, cpu = time.perf_counter(), sum(os.times()[:4])
lines = {reader}(sys.argv[1])
wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
print(len(lines), {paid_sum}, wall, cpu)
"""
_PEER = "`json` loop"
_CANDIDATES = {
    _PEER: {
        "imports": "from benchmarks.fhir import read_with_json",
        "reader": "read_with_json",
        "paid_sum": "sum(line[-1] for line in lines)",
    },
    "`read_claims`": {
        "imports": "import claimsift.io.formats.fhir.linking\nfrom claimsift import read_claims",
        "reader": "read_claims",
        "paid_sum": "lines['paid_amount'].sum()",
    },
}


def get_code(concept: dict | None) -> str | None:
    return concept["coding"][0]["code"] if concept else None


def read_with_json(path: str) -> list[tuple]:
    """Extract the fields that the generated resources fill. Dates stay text; nothing is checked."""
    rows = []
    with Path(path).open(encoding="utf-8") as file:
        for line in file:
            claim = json.loads(line)
            period, team = claim.get("billablePeriod", {}), claim.get("careTeam", ())
            member = next((m for m in team if get_code(m.get("role")) == "rendering"), None)
            header = (
                claim["resourceType"],
                claim["id"],
                claim["identifier"][0]["value"],
                claim["status"],
                get_code(claim["type"]),
                claim["patient"]["reference"].rpartition("/")[2],
                claim["provider"]["identifier"]["value"],
                member and member["provider"]["reference"].rpartition("/")[2],
                member and get_code(member.get("qualification")),
                period.get("start"),
                period.get("end"),
                claim.get("payment", {}).get("date"),
                [get_code(entry["diagnosisCodeableConcept"]) for entry in claim["diagnosis"]],
            )
            for item in claim["item"]:
                amounts = {
                    get_code(entry["category"]): entry["amount"]["value"]
                    for entry in item["adjudication"]
                    if "amount" in entry
                }
                rows.append(
                    (
                        *header,
                        item["sequence"],
                        item.get("servicedDate"),
                        get_code(item.get("locationCodeableConcept")),
                        get_code(item["productOrService"]),
                        [get_code(modifier) for modifier in item.get("modifier", ())],
                        item.get("quantity", {}).get("value"),
                        amounts.get("submitted"),
                        amounts.get("eligible"),
                        amounts.get("benefit"),
                    )
                )
    return rows


def measure_candidates(path: Path, rounds: int) -> dict[str, list[float]]:
    """Return by name the line count, the paid sum, and the minimum seconds, CPU seconds and MB."""
    figures: dict[str, list[list[float]]] = {name: [] for name in _CANDIDATES}
    for _ in range(rounds):
        for name, parts in _CANDIDATES.items():
            _, megabytes, stdout = run_command(
                [sys.executable, "-c", _SCRIPT.format(**parts), path]
            )
            figures[name].append([*map(float, stdout.split()), megabytes])
    return {name: list(map(min, zip(*runs, strict=True))) for name, runs in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claims", type=int, nargs="+", default=[20_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    for claim_count in arguments.claims:
        with tempfile.TemporaryDirectory() as directory:
            with (path := Path(directory, "claims.ndjson")).open("w") as file:
                batches = batched(iter_explanations(claim_count), 1_000, strict=False)
                file.writelines(map(format_ndjson, batches))
            results = measure_candidates(path, arguments.rounds)
        *peer_totals, peer_wall, peer_cpu, _ = results[_PEER]
        for name, (*totals, wall, cpu, megabytes) in results.items():
            assert totals == peer_totals, f"{name} read {totals}, expected {peer_totals}."
            speedups = f"{peer_wall / wall:.1f}x", f"{peer_cpu / cpu:.1f}x"
            counts = f"{claim_count:,}", f"{totals[0]:,.0f}"
            rows.append([name, *counts, wall, cpu, *speedups, f"{megabytes:,.0f}"])
    names = "Reader, Claims, Lines, Seconds, CPU seconds, Speed, CPU speed, Peak MB"
    print_table(names.split(", "), rows)


if __name__ == "__main__":
    main()
