"""`Detector.process_one` against River's encoder, scaler and HalfSpaceTrees."""

import polars as pl
from river import anomaly, compose, preprocessing

from benchmarks import datasets
from benchmarks.timing import measure_min_seconds, print_table
from claimsift import Detector
from claimsift.evaluation.simulator.stream import simulate_claims

HISTORY_LENGTH, RECORDS_PER_ROUND, ROUND_COUNT = 20_000, 2000, 3


def build_river_pipeline(claims: pl.DataFrame):
    """Use ordinal encoding: River's one-hot encoder would be far slower on thousands of values."""
    numeric_columns = [name for name, dtype in claims.schema.items() if dtype.is_numeric()]
    code_columns = [name for name in claims.columns if name not in (*numeric_columns, "ClaimID")]
    encoder = compose.Select(*numeric_columns) + (
        compose.Select(*code_columns) | preprocessing.OrdinalEncoder()
    )
    return encoder | preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(100, height=8, seed=0)


def compare_latency(name: str, claims: pl.DataFrame, with_verdicts: bool) -> list:
    detector = Detector()
    history_result = detector.fit_score(claims[:HISTORY_LENGTH])
    if with_verdicts:
        cases = history_result.filter("flagged")[:200]
        detector.teach(cases, cases["score"] > cases["score"].median())
    new_claims = claims[HISTORY_LENGTH : HISTORY_LENGTH + RECORDS_PER_ROUND * (ROUND_COUNT + 1)]
    claimsift_rounds = iter(
        [chunk.to_dicts() for chunk in new_claims.iter_slices(RECORDS_PER_ROUND)]
    )
    river_rounds = iter(
        [chunk.to_dicts() for chunk in new_claims.fill_null(0).iter_slices(RECORDS_PER_ROUND)]
    )
    pipeline = build_river_pipeline(claims)

    def run_claimsift() -> None:
        for record in next(claimsift_rounds):
            detector.process_one(record)

    def run_river() -> None:
        for record in next(river_rounds):
            pipeline.score_one(record)
            pipeline.learn_one(record)

    times = measure_min_seconds({"claimsift": run_claimsift, "river": run_river}, ROUND_COUNT)
    latencies = (
        f"{1e6 * times[library] / RECORDS_PER_ROUND:,.0f}" for library in ("claimsift", "river")
    )
    return [name, *latencies, f"{times['river'] / times['claimsift']:.1f}x"]


def main() -> None:
    data_directory = datasets.build_argument_parser(__doc__).parse_args().data
    outpatient = datasets.load_outpatient(data_directory).sort("ClaimStartDt", maintain_order=True)
    cases = [
        ("Outpatient claims, 27 columns", outpatient, False),
        ("The same, after 200 verdicts", outpatient, True),
        ("Simulated claims, 16 columns", simulate_claims(40_000, seed=11).claims, False),
    ]
    header = ["One record", "claimsift, µs", "River, µs", "Ratio"]
    print_table(header, (compare_latency(*case) for case in cases))


if __name__ == "__main__":
    main()
