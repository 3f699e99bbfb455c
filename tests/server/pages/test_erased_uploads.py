import pytest

from tests.server.pages.test_files import list_uploaded_files, upload_file


@pytest.mark.parametrize("is_stored", [True, False])
def test_erasure_discards_a_pending_upload_and_its_preview(site, claims, is_stored):
    member = claims["Member"][0] if is_stored else "ONLY-IN-THE-UPLOAD"
    table = claims[:1].with_columns(claims["Member"][:1].scatter(0, member))
    assert member in upload_file(site, table).text
    response = site.post("/v1/erasures", "admin", json={"column": "Member", "values": [member]})
    assert response.status_code == 200
    assert member not in site.get("/files", "admin").text
    assert list_uploaded_files(site) == []
