"""Recall in the top 2%, by synthetic scheme, with default settings and no labels."""

import numpy as np
import polars as pl

from benchmarks import datasets
from benchmarks.planting import plant_schemes
from benchmarks.sklearn_forest import compute_forest_scores
from claimsift import Detector
from claimsift.evaluation.simulator.stream import simulate_claims
from claimsift.records.lookup_join import join_frames

TOP_FRACTION = 0.02


def select_top_scores(scores: np.ndarray) -> np.ndarray:
    """Return a mask of the highest scores. Ties are broken randomly, never by row order."""
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))
    is_selected = np.zeros(len(scores), bool)
    is_selected[order[: int(TOP_FRACTION * len(scores))]] = True
    return is_selected


def flag_scheme_claims(claims: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Return the fraudulent rows of `truth`, with whether each model flags them."""
    return truth.with_columns(
        detector=select_top_scores(Detector().fit_score(claims)["score"].to_numpy()),
        peer=select_top_scores(compute_forest_scores(claims.drop("ClaimID"))),
    ).drop_nulls("scheme")


def print_recall(rows: pl.DataFrame, group_columns: list[str]) -> None:
    recall = (
        rows.group_by(group_columns)
        .agg(pl.len(), pl.col("detector", "peer").mean())
        .sort(group_columns)
    )
    print(f"| {' | '.join(group_columns).title()} | Claims | claimsift | scikit-learn forest |")
    print("|---" * (len(group_columns) + 3) + "|")
    for *names, claim_count, detector_recall, peer_recall in recall.iter_rows():
        label = " | ".join(names).replace("_", " ")
        print(f"| {label} | {claim_count} | {detector_recall:.2f} | {peer_recall:.2f} |")
    means = " | ".join(
        f"**{mean:.3f}**" for mean in recall.select("detector", "peer").mean().row(0)
    )
    print(f"| **Mean** {'| ' * len(group_columns)}| {means} |\n", flush=True)


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument("--only", choices=["planted", "simulated"])
    parser.add_argument("--claims", type=int, default=200_000, help="how many to simulate")
    parser.add_argument("--seed", type=int, default=0, help="for planting and simulating")
    options = parser.parse_args()
    if options.only != "simulated":
        claims, scheme = plant_schemes(datasets.load_outpatient(options.data), options.seed)
        print("Planted in the outpatient claims:\n")
        print_recall(flag_scheme_claims(claims, scheme.to_frame()), ["scheme"])
    if options.only != "planted":
        claims, members, truth = simulate_claims(options.claims, options.seed)
        print("Simulated claims, with members joined:\n")
        print_recall(
            flag_scheme_claims(join_frames(claims, members), truth), ["scheme", "strength"]
        )


if __name__ == "__main__":
    main()
