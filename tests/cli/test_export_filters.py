import polars as pl


def test_filters_select_the_matching_rows_of_the_whole_export(run_cli):
    run_cli("scan claims.csv")
    run_cli("export all.csv")
    all_cases = pl.read_csv("all.csv", infer_schema=False)
    day, provider = all_cases["Start"][0][:10], all_cases["Provider"][0]
    predicates = {
        "--min-amount 200000": pl.col("ClaimID") == "C0001400",
        "--search MEDIAN --verdict open": pl.col("reasons").str.contains("median"),
        f"--since {day} --until {day}": pl.col("Start").str.starts_with(day),
        "--verdict normal": pl.lit(False),
        f"--column Provider --value {provider}": pl.col("Provider") == provider,
    }
    for index, (options, predicate) in enumerate(predicates.items()):
        assert run_cli(f"export {index}.csv {options}").exit_code in (0, None)
        exported = pl.read_csv(f"{index}.csv", infer_schema=False)
        assert exported["ClaimID"].to_list() == all_cases.filter(predicate)["ClaimID"].to_list()
    assert "'duplicate'" in run_cli("export some.csv --signal twice").stderr
    assert "takes no filter" in run_cli("export some.csv --all --search a").stderr
    assert "Give both" in run_cli("export some.csv --column Provider").stderr


def test_expected_loss_order_survives_a_round_trip_through_verdicts(run_cli):
    run_cli("scan claims.csv")
    run_cli("export losses.csv --order expected_loss")
    exported = pl.read_csv("losses.csv")
    assert exported["expected_loss"].is_sorted(descending=True)
    assert not exported["priority"].is_sorted(descending=True)
    products = exported["probability"] * exported["Paid"]
    assert (exported["expected_loss"] - products).abs().max() < 0.006

    exported.head(2).with_columns(verdict=pl.lit("anomalous")).write_csv("first.csv")
    run_cli("verdicts first.csv --reviewer ann")
    run_cli("export decided.xlsx --verdict anomalous")
    assert run_cli("verdicts decided.xlsx --reviewer bob").exit_code in (0, None)
    exported.head(1).with_columns(verdict=pl.lit("yes"), note=pl.lit("rang")).write_csv("note.csv")
    run_cli("verdicts note.csv --reviewer bob")
    for option in ("", "--all"):
        run_cli(f"export latest.parquet {option}")
        decided = pl.read_parquet("latest.parquet").drop_nulls("verdict_date")
        assert decided["verdict", "verdict_author"].rows() == [("anomalous", "ann")] * 2
        assert "rang" in decided["note"]
