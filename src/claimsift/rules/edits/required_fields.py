"""The claim fields that each edit needs, and the note that says which ones the records lack."""

from claimsift.explanations.formatting import format_list
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import ReferenceKind

_VISIT_FIELDS = ("member", "billing_provider", "service_date", "procedure")
_REQUIRED_FIELDS: dict[str, tuple[str, ...]] = {
    ReferenceKind.PTP: _VISIT_FIELDS,
    ReferenceKind.MUE: _VISIT_FIELDS,
    ReferenceKind.ADD_ON: _VISIT_FIELDS,
    ReferenceKind.EXCLUSIONS: ("billing_provider", "service_date"),
}


def list_missing_fields(kind: str, schema: ClaimSchema) -> list[str]:
    """Return the fields, as `--field` spells them, without which the edit of `kind` cannot run."""
    columns = {
        "member": schema.member,
        "billing_provider": schema.provider or schema.rendering_provider,
        "service_date": schema.start_date,
        "procedure": schema.has_procedure_codes,
    }
    return [field for field in _REQUIRED_FIELDS.get(kind, ()) if not columns[field]]


def describe_missing_fields(kind: str, schema: ClaimSchema) -> str | None:
    """Return a sentence on what the edit of `kind` cannot do with these records, if anything."""
    if fields := list_missing_fields(kind, schema):
        consequence = "cannot run"
    elif kind == ReferenceKind.MUE and not schema.units:
        fields, consequence = ["units"], "counts each line as one unit"
    elif kind == ReferenceKind.PTP and not schema.modifiers:
        fields, consequence = ["modifiers"], "assumes that no line has a modifier"
    else:
        return None
    return (
        f"The {kind} edit {consequence}: the records have no {format_list(fields)} field. "
        f"To name its column, use `claimsift refit --field {fields[0]}=COLUMN`."
    )
