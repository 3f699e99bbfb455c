"""Side-by-side timing and Markdown tables for the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

# A child inherits its parent's peak RSS, so each command is started from a small process.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
seconds = time.perf_counter() - start
print(f"\\n{seconds} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", end="")
"""


def measure_min_seconds(
    functions: Mapping[str, Callable[[], object]], rounds: int = 3, warm_up: bool = True
) -> dict[str, float]:
    """Return each function's minimum wall time. Runs are interleaved, so load affects all."""
    if warm_up:
        for function in functions.values():
            function()
    min_seconds = dict.fromkeys(functions, float("inf"))
    for _ in range(rounds):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            min_seconds[name] = min(min_seconds[name], time.perf_counter() - start)
    return min_seconds


def run_command(command: Sequence[object]) -> tuple[float, float, str]:
    """Run `command`, and return its wall time in seconds, peak memory in MB and stdout."""
    launcher_command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    stdout, _, timing = subprocess.check_output(launcher_command, text=True).rpartition("\n")
    seconds, kilobytes = map(float, timing.split())
    return seconds, kilobytes / 1024, stdout


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as it is produced. Floats get three decimals."""
    _print_row(header)
    print("|" + "---|" * len(header))
    for row in rows:
        _print_row(row)
    print()


def _print_row(cells: Sequence[object]) -> None:
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)
