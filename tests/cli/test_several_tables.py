import polars as pl

from tests.claim_factory import make_claims


def test_scan_reads_several_parquet_files(run_cli):
    for index, frame in enumerate(make_claims(400).iter_slices(200)):
        frame.write_parquet(f"{index}.parquet")
    assert not run_cli("scan 0.parquet 1.parquet --out scored.parquet").exit_code
    assert len(pl.read_parquet("scored.parquet")) == 400
