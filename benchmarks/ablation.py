"""Review-loop yield with every combination of the learner, the kernel ridge and exploration.

The prior is always in the blend. Each cell is the mean over a group of tables and the seeds.
"""

from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import datasets
from benchmarks.review_loop import DETECTOR_NAME, MAX_ROWS, TABLE_LOADERS, run_backtest
from claimsift import simulate_claim_lines, simulate_claims
from claimsift.feedback import supervised_ensemble

THINNED_TABLES = ("Cardiotocography", "landsat", "skin", "SpamBase")
NOISE_RATES = (0.0, 0.1)


def load_table_groups(data_directory: Path) -> dict[str, list[datasets.LabeledTable]]:
    claims, lines = simulate_claims(MAX_ROWS, seed=40), simulate_claim_lines(MAX_ROWS, seed=40)
    return {
        "Public": [load_table(data_directory) for load_table in TABLE_LOADERS.values()],
        "Thinned": [
            datasets.thin_anomalies(datasets.load_adbench(data_directory, name))
            for name in THINNED_TABLES
        ],
        "Simulated": [
            (table, truth["scheme"].is_not_null().to_numpy().astype(float))
            for table, truth in ((claims.claims, claims.truth), (lines.lines, lines.line_truth))
        ],
    }


def disable_components(has_learner: bool, has_kernel: bool, has_exploration: bool) -> ExitStack:
    stack = ExitStack()
    for name, is_enabled in (("learner", has_learner), ("kernel", has_kernel)):
        if not is_enabled:
            stack.enter_context(patch.dict(supervised_ensemble.INITIAL_WEIGHTS, {name: 0}))
    if not has_exploration:
        for name in ("compute_exploration_weight", "compute_outlier_penalty"):
            stack.enter_context(patch.object(supervised_ensemble, name, return_value=0.0))
    return stack


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    groups = load_table_groups(options.data)
    headers = [f"{name}, {rate:.0%} wrong" for rate in NOISE_RATES for name in groups]
    print(f"| Learner | Kernel | Exploration | {' | '.join(headers)} |")
    print("|---" * (len(headers) + 3) + "|")
    for switches in product([True, False], repeat=3):
        cells = ["yes" if is_enabled else "no" for is_enabled in switches]
        with disable_components(*switches):
            for rate, (name, tables) in product(NOISE_RATES, groups.items()):
                # Simulated claims stay in time order, which their history signals need.
                results = [
                    run_backtest(DETECTOR_NAME, table, seed, rate, None, name != "Simulated")
                    for table, seed in product(tables, options.seeds)
                ]
                cells.append(f"{np.mean([result.review_yield for result in results]):.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
