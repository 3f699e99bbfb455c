import pytest

from claimsift import Workspace
from claimsift.errors import InputError
from tests.claim_factory import make_claims
from tests.io.reference_samples import build_mue


def test_rules_and_a_current_table_apply_to_older_claims(tmp_path):
    claims, workspace = make_claims(200), Workspace.open(tmp_path / "workspace")
    code = claims["Procedure"][0]
    (table_path := tmp_path / "mue_2030Q1.csv").write_bytes(build_mue({code: 0}))
    (rules_path := tmp_path / "rules.toml").write_text(
        '[[rule]]\nname = "watched"\nwhen = "provider IN watch"'
    )
    assert workspace.list_reference_tables() == workspace.get_rules()["rules"] == []
    with pytest.raises(InputError, match="`kind` must be one of ptp"):
        workspace.add_reference_tables("limits", table_path)
    with pytest.warns(UserWarning, match="also applies to lines before 2030-01-01"):
        [table] = workspace.add_reference_tables("mue", table_path)
    claims.write_csv(tmp_path / "claims.csv")
    workspace.scan_files(tmp_path / "claims.csv")
    [result] = workspace.backtest_rules(rules_path, {"watch": ["P1"]})["rules"]
    assert result["hits"] == len(claims.filter(Provider="P1")) > 0
    assert workspace.apply_rules(rules_path, {"watch": ["P1"]})["version"] == 1
    expected = {"mue": len(claims.filter(Procedure=code)), "watched": result["hits"]}
    assert workspace.get_status()["rule_hits"] == expected
    workspace.remove_reference_table(table["id"])
    assert workspace.get_status()["rule_hits"] == {"watched": result["hits"]}
