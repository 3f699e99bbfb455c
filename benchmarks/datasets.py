"""Loaders for the public tables that the benchmarks read from `--data DIR`."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

# A feature table and its labels: 1 anomalous, 0 normal, NaN unknown.
LabeledTable = tuple[pl.DataFrame, np.ndarray]


def build_argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the directory of public tables")
    return parser


def load_outpatient(data_directory: Path) -> pl.DataFrame:
    """Load the claims with dates and amounts parsed, and codes as strings."""
    table = pl.read_csv(
        data_directory / "claims/outpatient.csv.gz", infer_schema=False, null_values=["NA", ""]
    )
    return table.with_columns(
        pl.col("ClaimStartDt", "ClaimEndDt").str.to_date(),
        pl.col("InscClaimAmtReimbursed", "DeductibleAmtPaid").cast(pl.Float64),
    )


def load_sales(data_directory: Path) -> LabeledTable:
    """Load every row. The label is NaN for rows that were not inspected."""
    table = pl.read_csv(
        data_directory / "records/sales.csv.gz", infer_schema_length=None, null_values="NA"
    )
    label = table["Insp"].replace_strict({"fraud": 1.0, "ok": 0.0, "unkn": np.nan})
    return table.drop("Insp"), label.to_numpy()


def load_inspected_sales(data_directory: Path) -> LabeledTable:
    table, labels = load_sales(data_directory)
    is_inspected = ~np.isnan(labels)
    return table.filter(is_inspected), labels[is_inspected]


def load_carclaims(data_directory: Path) -> LabeledTable:
    table = pl.read_csv(data_directory / "records/carclaims.csv.gz", infer_schema_length=None)
    labels = (table["FraudFound"] == "Yes").cast(pl.Float64).to_numpy()
    return table.drop("FraudFound", "PolicyNumber"), labels


def load_cn_members(data_directory: Path) -> LabeledTable:
    """Drop the first column, which leaks the label. The row order leaks too: shuffle the rows."""
    table = pl.read_csv(
        data_directory / "claims/cn_members_gbk.csv", encoding="gbk", infer_schema_length=None
    )
    return table.drop(table.columns[0], "label"), table["label"].cast(pl.Float64).to_numpy()


def list_adbench_tables(data_directory: Path) -> list[str]:
    names = (path.stem.partition("_")[2] for path in (data_directory / "adbench").glob("*.npz"))
    return sorted(names, key=str.lower)


def load_adbench(data_directory: Path, name: str) -> LabeledTable:
    (path,) = (data_directory / "adbench").glob(f"*_{name}.npz")
    with np.load(path) as arrays:
        values, labels = arrays["X"].astype(float), arrays["y"].astype(float)
    return pl.DataFrame(values, [f"x{i}" for i in range(values.shape[1])], orient="row"), labels


def shuffle_rows(labeled_table: LabeledTable, seed: int, max_rows: int) -> LabeledTable:
    table, labels = labeled_table
    rows = np.random.default_rng(seed).permutation(len(labels))[:max_rows]
    return table[rows], labels[rows]


def thin_anomalies(labeled_table: LabeledTable, rate: float = 0.03) -> LabeledTable:
    """Keep up to 10,000 normal rows, and enough random anomalous ones to make up `rate`."""
    table, labels = shuffle_rows(labeled_table, 0, len(labeled_table[1]))
    normal_rows = np.flatnonzero(labels == 0)[:10_000]
    anomalous_rows = np.flatnonzero(labels == 1)[: int(len(normal_rows) * rate / (1 - rate))]
    rows = np.concatenate([normal_rows, anomalous_rows])
    return table[rows], labels[rows]
