import polars as pl

from tests.rescoring_tables import make_scheme_claims


def test_verdicts_announce_what_rescore_opens(run_cli):
    claims, scheme_ids = make_scheme_claims()
    claims.write_csv("claims.csv")
    pl.DataFrame({"ClaimID": scheme_ids[-10:], "verdict": "anomalous"}).write_csv("verdicts.csv")
    run_cli("scan claims.csv")
    assert "No case is confirmed yet" in run_cli("rescore").stdout
    assert "run claimsift rescore" in run_cli("verdicts verdicts.csv").stdout
    awaiting_count = run_cli("verdicts verdicts.csv --json").json["awaiting_rescore"]
    assert f"{awaiting_count}; add --open" in run_cli(f"rescore --like {scheme_ids[0]}").stdout
    assert run_cli(f"rescore --like {scheme_ids[0]} --json").json["count"] == 60
    assert run_cli("rescore --json").json["opened"] == awaiting_count > 30
    assert "Part of finding-1" in run_cli("rescore").stdout
    assert run_cli("rescore --like X").stderr == "Error: No record has the id 'X'.\n"
