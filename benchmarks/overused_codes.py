"""Which modifier-25 lines are flagged after ten lines of a modifier-25 scheme are confirmed."""

import copy

import numpy as np
import polars as pl

from benchmarks.timing import print_table
from claimsift import Detector, simulate_claim_lines

SEEDS = (20, 21, 22, 23, 25, 26)
LINE_COUNT, FIT_LINE_COUNT = 40_000, 28_000
CONFIRMED_ROWS = {"None": slice(0), "The first 10": slice(10), "The latest 10": slice(-10, None)}


def flag_modifier_lines(seed: int) -> pl.DataFrame:
    """Return the later modifier-25 lines' provider `scheme`, and their flags in each scenario."""
    simulation = simulate_claim_lines(LINE_COUNT, seed=seed)
    is_scheme = simulation.line_truth["scheme"].eq_missing("modifier 25")[:FIT_LINE_COUNT]
    fitted, later_lines = Detector(), simulation.lines[FIT_LINE_COUNT:]
    results = fitted.fit_score(simulation.lines[:FIT_LINE_COUNT]).filter(is_scheme)
    flags = {}
    for name, rows in CONFIRMED_ROWS.items():
        detector = copy.deepcopy(fitted)
        detector.teach(results[rows], np.ones(len(results[rows])))
        flags[name] = detector.process(later_lines)["flagged"]
    return (
        later_lines.with_columns(**flags)
        .filter(pl.any_horizontal(pl.col("^Modifier.*$") == "25"))
        .join(simulation.provider_truth, "ProviderID")
    )


def main() -> None:
    lines = pl.concat(map(flag_modifier_lines, SEEDS))
    abusive = lines.filter(scheme="modifier 25")
    legitimate = lines.filter(pl.col("scheme").is_null())
    print_table(
        [
            "Confirmed",
            f"Scheme providers' ({len(abusive)})",
            f"Legitimate providers' ({len(legitimate)})",
        ],
        ([name, abusive[name].mean(), legitimate[name].mean()] for name in CONFIRMED_ROWS),
    )


if __name__ == "__main__":
    main()
