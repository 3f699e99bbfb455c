"""An 837P file to a table: claimsift against openx12, each in a process of its own."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import print_table, run_command
from tests.io.x12.samples import build_claims, format_837

_CLAIMS_PER_INTERCHANGE = 5_000
# Imports are not timed. Each script prints its line count, wall seconds and CPU seconds.
_SCRIPT = """
import sys, time
from pathlib import Path
{imports}
path = Path(sys.argv[1])
wall, cpu = time.perf_counter(), time.process_time()
line_count = {expression}
print(line_count, time.perf_counter() - wall, time.process_time() - cpu)
"""
_CANDIDATES = {
    "openx12": (
        "from openx12 import x837p",
        "sum(len(claim['services']) for claim in x837p.parse(path.read_text()).claims)",
    ),
    "`read_claims`": ("from claimsift.io.conversion import read_claims", "len(read_claims(path))"),
    "`convert` to Parquet": (
        "from claimsift.io.conversion import ReadOptions, convert_files",
        "convert_files([path], path.with_suffix('.parquet'), ReadOptions())[0]",
    ),
}


def write_claims(path: Path, claim_count: int) -> None:
    with path.open("w") as file:
        for seed, start in enumerate(range(0, claim_count, _CLAIMS_PER_INTERCHANGE)):
            count = min(_CLAIMS_PER_INTERCHANGE, claim_count - start)
            file.write(format_837(build_claims(count, seed)))


def measure_candidate(name: str, path: Path, rounds: int) -> list[float]:
    """Return the line count and the minimum wall seconds, CPU seconds and peak megabytes."""
    imports, expression = _CANDIDATES[name]
    command = [sys.executable, "-c", _SCRIPT.format(imports=imports, expression=expression), path]
    runs = [run_command(command) for _ in range(rounds)]
    figures = [[*map(float, stdout.split()), megabytes] for _, megabytes, stdout in runs]
    return list(map(min, zip(*figures, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claims", type=int, nargs="+", default=[20_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    for claim_count in arguments.claims:
        with tempfile.TemporaryDirectory() as directory:
            write_claims(path := Path(directory, "claims.837"), claim_count)
            results = {
                name: measure_candidate(name, path, arguments.rounds) for name in _CANDIDATES
            }
        _, peer_wall, peer_cpu, _ = results["openx12"]
        for name, (line_count, wall, cpu, megabytes) in results.items():
            speedups = f"{peer_wall / wall:.1f}x", f"{peer_cpu / cpu:.1f}x"
            counts = f"{claim_count:,}", f"{line_count:,.0f}"
            rows.append([name, *counts, wall, cpu, *speedups, f"{megabytes:,.0f}"])
    header = [
        "Reader",
        "Claims",
        "Lines",
        "Seconds",
        "CPU seconds",
        "Speed",
        "CPU speed",
        "Peak MB",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
