"""Reading a file into arrays that a model can score, against pandas."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import datasets
from benchmarks.timing import measure_min_seconds, print_table
from claimsift.io.read import read_batches, read_frame

COPY_COUNT = 8


def factorize_columns(frame: pd.DataFrame) -> np.ndarray:
    return np.column_stack(
        [
            column if pd.api.types.is_numeric_dtype(column) else pd.factorize(column)[0]
            for _, column in frame.items()
        ]
    )


def main() -> None:
    claims = pl.concat(
        [datasets.load_outpatient(datasets.build_argument_parser(__doc__).parse_args().data)]
        * COPY_COUNT
    )
    claims = claims.with_columns(ClaimID="CLM" + pl.int_range(pl.len()).cast(pl.String))
    genes = pl.DataFrame(np.random.default_rng(0).normal(size=(100, 20_000)).round(4))
    with tempfile.TemporaryDirectory() as directory:
        csv_path, parquet_path, wide_csv_path = (
            Path(directory, name) for name in ("a.csv", "a.parquet", "b.csv")
        )
        claims.write_csv(csv_path)
        claims.write_parquet(parquet_path)
        genes.write_csv(wide_csv_path)
        size = f"{claims.height:,} x {claims.width}"
        jobs = {
            f"Claims, {size}, CSV": {
                "peer": lambda: factorize_columns(pd.read_csv(csv_path, engine="pyarrow")),
                "claimsift": lambda: list(read_batches(csv_path)),
            },
            f"Claims, {size}, Parquet": {
                "peer": lambda: factorize_columns(pd.read_parquet(parquet_path)),
                "claimsift": lambda: list(read_batches(parquet_path)),
            },
            "Random numbers, 100 x 20,000, CSV": {
                "peer": lambda: pd.read_csv(wide_csv_path).to_numpy(),
                "claimsift": lambda: read_frame(wide_csv_path, parse_numbers=True).frame.to_numpy(),
            },
        }
        timings = ((name, measure_min_seconds(job, rounds=2)) for name, job in jobs.items())
        print_table(
            ["File", "pandas (s)", "claimsift (s)", "Ratio"],
            (
                [
                    name,
                    seconds["peer"],
                    seconds["claimsift"],
                    f"{seconds['peer'] / seconds['claimsift']:.1f}x",
                ]
                for name, seconds in timings
            ),
        )


if __name__ == "__main__":
    main()
