from tests.claim_factory import make_claim
from tests.server.pages.test_files import parse_error_message, parse_selected_roles


def submit_refit(site, files=None, user="admin", **role_changes):
    roles = parse_selected_roles(site.get("/refit", "admin"))
    selected = list((roles | role_changes).values())
    return site.post(
        "/refit", user, files, column=list(roles), initial_role=list(roles.values()), role=selected
    )


def test_an_admin_changes_a_role_and_joins_a_table(site, claims):
    site.submit_verdict("DEAR0", "anomalous")
    site.post(
        "/v1/records", "submit", json=[make_claim("X1", Copay=5.5) | {"Start": None, "End": None}]
    )
    assert "Not scored: Copay" in site.get("/health").text
    members = claims.select("Member").unique().with_row_index("Age").write_csv()
    response = submit_refit(site, {"join": ("members.csv", members)}, Dx3="ignored")
    assert "Rebuilt from 1,508 records" in response.text
    assert parse_selected_roles(response).items() >= {("Dx3", "ignored"), ("Age", "number")}
    assert site.get_verdicts() == {"DEAR0": "anomalous"}
    assert "Not scored" not in site.get("/health").text
    assert "Dx3 is now ignored" in site.get("/audit", "admin").text
    assert "DEAR1" in site.get("/").text
    assert "DEAR1" in site.get_case_html("DEAR1")


def test_a_refused_refit_changes_nothing(site):
    roles = site.reader.get_roles()
    assert site.get("/refit").status_code == 403
    assert submit_refit(site, user="ana", Dx3="ignored").status_code == 403
    response = submit_refit(site, ClaimID="ignored", Provider="id")
    assert "cannot be the id" in parse_error_message(response)
    assert site.reader.get_roles() == roles
