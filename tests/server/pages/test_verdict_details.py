"""The overpayment and scheme of a verdict, on the case page and in the API."""

import io
import re
import zipfile


def get_details(site):
    cases = site.get("/v1/cases?verdict=anomalous").json()
    return {case["id"]: (case["overpayment"], case["scheme"]) for case in cases}


def test_form_stores_one_amount_and_undo_restores_the_previous_one(site):
    detailed_number, other_number = map(site.get_record_number, ["DEAR0", "DEAR1"])
    form = {"details_for": detailed_number, "scheme": "<b>upcoding</b>"}
    numbers = [other_number, detailed_number]
    site.submit_verdict("DEAR0", "anomalous", number=numbers, overpayment="$1,234.50", **form)
    expected = {"DEAR0": (1234.5, "<b>upcoding</b>"), "DEAR1": (None, "<b>upcoding</b>")}
    assert get_details(site) == expected
    html = site.get_case_html("DEAR0")
    assert 'name="overpayment" value="1,234.50"' in html
    assert "1,234.50 overpaid, &lt;b&gt;upcoding" in html

    for verdict, amount in ("anomalous", ""), ("normal", "1,234.50"):
        response = site.submit_verdict(
            "DEAR0", verdict, overpayment=amount, stored_overpayment="1,234.50", **form
        )
        assert get_details(site).get("DEAR0", [None])[0] is None
        site.post("/undo", event=re.search(r'name="event" value="(\d+)"', response.text)[1])
        assert get_details(site) == expected

    assert site.submit_verdict("DEAR0", "anomalous", overpayment="lots", **form).status_code == 422
    assert get_details(site) == expected


def test_api_stores_details_and_a_stale_page_does_not_replace_them(site):
    verdict = {"id": "DEAR0", "verdict": "anomalous"}
    site.post("/v1/verdicts", json=[verdict])
    seen = re.search(r'name="seen" value="(\d+)"', site.get_case_html("DEAR0"))[1]
    site.post("/v1/verdicts", "bob", json=[verdict | {"overpayment": 80, "scheme": "phantom"}])
    form = {"seen": seen, "details_for": site.get_record_number("DEAR0")}
    assert site.submit_verdict("DEAR0", "anomalous", **form).status_code == 409
    history = site.get("/v1/records/DEAR0").json()["verdicts"]
    assert [entry["overpayment"] for entry in history] == [None, 80]
    invalid = verdict | {"verdict": "normal", "overpayment": 80}
    assert site.post("/v1/verdicts", json=[verdict, invalid]).status_code == 422
    assert get_details(site) == {"DEAR0": (80, "phantom")}


def test_health_shows_money_and_the_page_links_to_the_packet(site):
    verdict = {"id": "DEAR0", "verdict": "anomalous", "overpayment": 6500, "scheme": "<i>price"}
    site.post("/v1/verdicts", json=[verdict, {"id": "DEAR1", "verdict": "normal"}])
    html = site.get("/health").text
    assert all(text in html for text in ("6,500.00", "3,250.00", "&lt;i&gt;price"))
    assert site.get("/v1/status").json()["money"]["identified"] == 6500
    assert "money" not in site.get("/v1/status", "submit").json()
    site.post("/v1/investigations", json={"providers": ["P7"]})
    packet_path = re.search(r'href="([^"]+/packet)"', site.get("/investigations/1").text)[1]
    report = zipfile.Path(io.BytesIO(site.get(packet_path).content), "investigation-1.html")
    assert "Marked DEAR0 anomalous, overpaid 6,500.00" in report.read_text()
