import html
import re

from tests.claim_factory import make_claim

RULES = '[[rule]]\nname = "watched"\nwhen = "provider IN watch AND paid > 6000"\nmessage = "<b>"'


def get_hidden_fields(response):
    fields = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', response.text)
    return {name: html.unescape(value) for name, value in fields}


def test_update_with_an_uploaded_list_is_backtested_then_applied(site):
    form = get_hidden_fields(site.get("/rules", "admin")) | {"text": RULES, "action": "test"}
    refused = site.post("/rules", "admin", **form)
    assert refused.status_code == 422
    assert "there is no list" in refused.text
    assert "provider IN watch AND paid &gt; 6000" in refused.text

    tested = site.post("/rules", "admin", {"list_file": ("watch.csv", b"P7\nP9")}, **form)
    assert "DEAR5" in tested.text
    assert "42,015.00" in tested.text
    assert "Rule watched: &lt;b&gt;" in tested.text
    assert site.get("/v1/rules", "admin").json()["version"] == 0

    form |= get_hidden_fields(tested) | {"action": "apply"}
    assert "Version 1 is applied: added watched" in site.post("/rules", "admin", **form).text
    assert site.post("/rules", "admin", **form).status_code == 409
    assert "Rules version 1: added watched" in site.get("/audit", "admin").text
    assert site.get("/v1/rules/1", "admin").json()["lists"] == {"watch": ["P7", "P9"]}

    site.post("/v1/rules", "admin", json={"text": "", "lists": {"watch": None}})
    form = get_hidden_fields(site.get("/rules?version=1", "admin"))
    restored = site.post("/rules", "admin", text=RULES, action="apply", **form)
    assert "Version 3 is applied: added watched; lists: watch" in restored.text


def test_api_applies_rules_before_the_first_record(empty_site):
    body = {"text": RULES, "lists": {"watch": ["P7", 5]}}
    assert "No rules yet" in empty_site.get("/rules", "admin").text
    assert empty_site.post("/v1/rules/test", "admin", json=body).json()["lines"] == 0
    assert empty_site.post("/v1/rules", "admin", json={"text": "[[rule]"}).status_code == 422
    assert empty_site.post("/v1/rules", "admin", json=body).json()["version"] == 1
    assert empty_site.post("/v1/rules", "admin", json=body | {"base_version": 0}).status_code == 409
    assert empty_site.get("/v1/rules/2", "admin").status_code == 404


def test_applied_rule_hits_the_next_record(site):
    site.post("/v1/rules", "admin", json={"text": RULES, "lists": {"watch": ["P7"]}})
    claim = make_claim("NEW", Provider="P7", Paid=6001, Start="2024-12-01", End="2024-12-01")
    assert site.post("/v1/records", "submit", json=[claim]).json()[0]["rule_hits"] == ["watched"]
