from tests.databases import sqlite_only
from tests.server.pages.test_files import parse_error_message, parse_selected_roles, upload_file


@sqlite_only
def test_upload_applies_the_fields_that_were_changed(empty_site, claims):
    def submit_fields(**fields):
        form = {f"field-{name}": column for name, column in fields.items()}
        return empty_site.post("/upload/scan", "admin", role=roles, **form)

    preview = upload_file(empty_site, claims[:300])
    assert 'name="field-diagnoses" form="scan" value="Dx1, Dx2, Dx3"' in preview.text
    roles = list(parse_selected_roles(preview).values())
    rejected = submit_fields(member="Sex", billing_provider="Sex")
    assert "cannot be both" in parse_error_message(rejected)
    submit_fields(member="Member", billing_provider="Sex", diagnoses="Dx2, Dx3", units="Units")
    schema = empty_site.reader.get_claim_schema()
    assert (schema.parties, schema.diagnoses) == (["Member", "Sex"], ["Dx2", "Dx3"])
    assert "units" not in schema.roles.fields
